/* Sends the path of an open file, as its process sees it. */
#pragma once

#include "events.h"
#include "mappings.h"

#define MAX_PATH_STEPS 48

struct path_cursor {
	struct file_event *event;
	struct dentry *dentry;
	struct mount *mount;
};

static long append_component(u32 step, struct path_cursor *at)
{
	struct dentry *dentry = at->dentry, *parent = BPF_CORE_READ(dentry, d_parent);
	struct mount *mount = at->mount;
	u64 len = at->event->path_len;
	long added;

	if (dentry == BPF_CORE_READ(mount, mnt.mnt_root)) {
		at->dentry = BPF_CORE_READ(mount, mnt_mountpoint);
		at->mount = BPF_CORE_READ(mount, mnt_parent);
		return at->mount == mount;
	}
	barrier_var(len);
	if (len >= PAGE_SIZE)
		return 1;
	added = bpf_probe_read_kernel_str(at->event->path + len, 256, BPF_CORE_READ(dentry, d_name.name));
	at->event->path_len = len + (added > 0 ? added : 0);
	at->dentry = parent;
	return parent == dentry;
}

/* Sends the path of the mapping's file. Only EVENT_FILE needs the addresses, and is urgent. */
static __always_inline bool send_path(enum event_kind kind, u32 id, struct mapping *mapping)
{
	struct file_event *event = bpf_ringbuf_reserve(&events, sizeof(*event), 0);
	struct file *file = (void *)mapping->file;
	struct path_cursor cursor = {
		.event = event,
		.dentry = BPF_CORE_READ(file, f_path.dentry),
		.mount = (void *)BPF_CORE_READ(file, f_path.mnt) - offset_in_kernel(struct mount, mnt),
	};
	u64 owner = bpf_get_current_uid_gid();

	if (!event)
		return false;
	event->header = new_header(kind, bpf_get_current_task_btf());
	event->file = id;
	event->uid = owner;
	event->gid = owner >> 32;
	event->start = mapping->start;
	event->end = mapping->end;
	event->path_len = 0;
	cursor.event = event;
	bpf_loop(MAX_PATH_STEPS, append_component, &cursor, 0);
	bpf_ringbuf_submit(event, kind == EVENT_FILE ? BPF_RB_FORCE_WAKEUP : wakeup_if_filling());
	return true;
}
