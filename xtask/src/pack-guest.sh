#!/bin/sh
# Copies the given files and folders, and the libraries that they need, under the current folder,
# and packs it as ../initramfs.cpio.
set -eu
cp --parents --recursive /bin/busybox "$@" .
find "$@" -type f -perm -u+x -exec ldd {} + 2> /dev/null |
	grep -o '/[^ ]* (0x' | cut -d ' ' -f 1 | sort -u |
	xargs cp --parents --dereference --target-directory .
# The guest names the profiler's own code in no test, and debug information is most of its size.
find . -type f -perm -u+x -size +10M -exec strip --strip-debug {} +
find . | cpio --quiet --create --format newc > ../initramfs.cpio
