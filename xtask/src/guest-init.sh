#!/bin/busybox sh
# shellcheck shell=sh
# The first process of a QEMU guest. vmtest.rs fills in the words between @ signs.
/bin/busybox mkdir -p /proc /sys /dev /tmp /sbin /usr/sbin /usr/bin
/bin/busybox --install -s
mount -t proc none /proc
mount -t sysfs none /sys
mount -t devtmpfs none /dev
export PATH=/bin:/usr/bin
echo "Linux $(uname -r)"
@TESTS@ --color never && echo "@PASSED@"
poweroff -f
