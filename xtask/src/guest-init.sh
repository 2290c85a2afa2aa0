#!/bin/busybox sh
# shellcheck shell=sh
# The first process of a QEMU guest. vmtest.rs fills in the words between @ signs.
/bin/busybox mkdir -p /proc /sys /dev /disk /tmp /sbin /usr/sbin /usr/bin
/bin/busybox --install -s
mount -t proc none /proc
mount -t sysfs none /sys
mount -t devtmpfs none /dev
mkdir /dev/shm
export PATH=/bin:/usr/bin:/sbin:/usr/sbin
echo "Linux $(uname -r)"
mount -t tmpfs none /sys/fs/cgroup
mkdir /sys/fs/cgroup/unified /sys/fs/cgroup/freezer
mount -t cgroup2 none /sys/fs/cgroup/unified
mount -t cgroup -o freezer none /sys/fs/cgroup/freezer
ip link set lo up
# A file system that a test may freeze, which one without a disk cannot be.
insmod "/brd-$(uname -r).ko" rd_nr=1 rd_size=262144
mke2fs /dev/ram0 > /dev/null
mount -t ext4 /dev/ram0 /disk
# These files do not depend on the kernel, and are slow to write under emulation.
export BPFTRACE_PROF_USE_HTML=off BPFTRACE_PROF_USE_PERFETTO=off BPFTRACE_PROF_USE_TIMEMORY=off
@PROGRAM@ --color never @TESTS@ &&
	echo 1 > /sys/devices/system/cpu/cpu2/online &&
	@PROGRAM@ --color never --ignored --test-threads 1 whole_node:: stalls:: &&
	echo "@PASSED@"
poweroff -f
