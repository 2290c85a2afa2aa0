#!/bin/sh
# Usage: unpack-kernel.sh PACKAGE. Downloads a Debian kernel, and puts what a guest needs of it in ./kernel.
set -eu
apt-get download -qq "$1"
dpkg-deb --fsys-tarfile "$1"_*.deb | tar x --wildcards './boot/vmlinuz-*' '*/brd.ko*'
image=$(echo boot/vmlinuz-*)
mkdir kernel
mv "$image" kernel/vmlinuz
# Newer packages compress their modules.
find . -name brd.ko.xz -exec busybox unxz {} +
mv "$(find . -name brd.ko)" "kernel/brd-${image#boot/vmlinuz-}.ko"
