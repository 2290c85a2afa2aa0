/* Makes a launched thread wait for user space. The wait ends by itself if user space has died. */
#pragma once

#include "events.h"

#define MAX_HOLD_NS 500000000
#define MAX_LOOP_STEPS (1 << 23)

/* The threads that are waiting. User space lets one go by deleting it. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1024);
	__type(key, u32);
	__type(value, u8);
} held SEC(".maps");

struct wait {
	u64 deadline;
	u32 tid;
};

static long wait_one_step(u32 step, struct wait *wait)
{
	struct task_struct *task = bpf_get_current_task_btf();
	u8 byte;

	/* BPF cannot sleep for a time, but this helper gives up the CPU if another task wants it. */
	bpf_copy_from_user_task(&byte, 1, (void *)task->mm->arg_start, task, 0);
	return !is_recording || !bpf_map_lookup_elem(&held, &wait->tid) || bpf_ktime_get_ns() > wait->deadline;
}

/* Sends `event`, and waits until user space has dealt with it or has had long enough. */
static __always_inline void send_and_wait(struct header *event, u64 size)
{
	struct wait wait = { .deadline = event->time + MAX_HOLD_NS, .tid = event->tid };
	u8 yes = 1;

	bpf_map_update_elem(&held, &wait.tid, &yes, BPF_ANY);
	if (send_now(event, size))
		bpf_loop(MAX_LOOP_STEPS, wait_one_step, &wait, 0);
	bpf_map_delete_elem(&held, &wait.tid);
}
