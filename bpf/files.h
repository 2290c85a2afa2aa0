/* Numbers the files that are mapped, and tells user space of each new one. */
#pragma once

#include "mappings.h"
#include "paths.h"

/* The size and time tell apart a program that was rebuilt in place. */
struct file_key {
	u64 inode;
	u64 size;
	u64 modified;
	u32 device;
	u32 generation;
};

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1 << 13);
	__type(key, struct file_key);
	__type(value, u32);
} files SEC(".maps");

u32 files_numbered;

static __always_inline u64 modified_ns(struct inode *inode)
{
	struct inode___6_7 *hidden = (void *)inode;
	struct inode___5_17 *plain = (void *)inode;

	if (bpf_core_field_exists(inode->i_mtime_sec))
		return BPF_CORE_READ(inode, i_mtime_sec) << 30 | BPF_CORE_READ(inode, i_mtime_nsec);
	if (bpf_core_field_exists(hidden->__i_mtime))
		return BPF_CORE_READ(hidden, __i_mtime.tv_sec) << 30 |
		       BPF_CORE_READ(hidden, __i_mtime.tv_nsec);
	return BPF_CORE_READ(plain, i_mtime.tv_sec) << 30 | BPF_CORE_READ(plain, i_mtime.tv_nsec);
}

static __always_inline struct file_key key_of_file(struct file *file)
{
	struct inode *inode = BPF_CORE_READ(file, f_inode);

	return (struct file_key){
		.inode = BPF_CORE_READ(inode, i_ino),
		.size = BPF_CORE_READ(inode, i_size),
		.modified = modified_ns(inode),
		.device = BPF_CORE_READ(inode, i_sb, s_dev),
		.generation = BPF_CORE_READ(inode, i_generation),
	};
}

/* The file that the current process has open as `descriptor`, if any. */
static __always_inline struct file *open_file(u64 descriptor)
{
	struct fdtable *table = BPF_CORE_READ((struct task_struct *)bpf_get_current_task(), files, fdt);
	struct file *file = NULL;

	if (descriptor < BPF_CORE_READ(table, max_fds))
		bpf_probe_read_kernel(&file, sizeof(file), BPF_CORE_READ(table, fd) + descriptor);
	return file;
}

/* The id of the file behind a mapping. A new file is announced if `announce` is set. */
__noinline u32 file_id(struct mapping *mapping, int announce)
{
	struct file_key key;
	u32 *known, id;

	if (!mapping)
		return FILE_UNKNOWN;
	key = key_of_file((void *)mapping->file);
	known = bpf_map_lookup_elem(&files, &key);
	if (known)
		return *known;

	id = FIRST_FILE_ID + __sync_fetch_and_add(&files_numbered, 1);
	if (bpf_map_update_elem(&files, &key, &id, BPF_NOEXIST)) {
		known = bpf_map_lookup_elem(&files, &key);
		return known ? *known : FILE_UNKNOWN;
	}
	/* The path lets user space find a file whose process has already gone. */
	if (announce && !send_path(EVENT_FILE, id, mapping)) {
		bpf_map_delete_elem(&files, &key);
		return FILE_UNKNOWN;
	}
	return id;
}

/*
 * User space maps a file and runs this, to learn the file's id. No other name for a file is the same
 * on both sides: on overlayfs and btrfs, stat() reports another device than the mapping has.
 */
SEC("raw_tp")
int identify_file(u64 *arguments)
{
	struct pid *pid = BPF_CORE_READ(bpf_get_current_task_btf(), thread_pid);
	u32 level = BPF_CORE_READ(pid, level);
	struct upid *own = (void *)pid + offset_in_kernel(struct pid, numbers) +
			   level * bpf_core_type_size(struct upid);
	struct mapping mapping = {};

	/* This runs as the profiler, before any other program. */
	pid_namespace = (u64)BPF_CORE_READ(own, ns);
	pid_level = level;
	if (!find_mapping(arguments[0], &mapping) || !mapping.file)
		return FILE_UNKNOWN;
	return file_id(&mapping, false);
}
