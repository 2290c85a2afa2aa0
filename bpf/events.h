/* The ring buffer, and who is selected to write to it. */
#pragma once

#include "shared.h"

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, PAGE_SIZE); /* User space sets the size. */
} events SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1 << 14);
	__type(key, u32);
	__type(value, struct process);
} processes SEC(".maps");

const volatile u64 ring_bytes;

u64 losses[LOSS_KINDS];
/* Set when we wake the reader and cleared by it, so that a filling ring costs one interrupt. */
u32 reader_woken;
u64 woken_for_tasks_at;
/* Clear while processes are still being selected, and while probes are still being detached. */
u32 is_recording;
/* The profiler's pid namespace, and how deeply it is nested. */
u32 pid_level;
u64 pid_namespace;

static __always_inline void count_loss(enum loss kind)
{
	__sync_fetch_and_add(&losses[kind], 1);
}

/* The id of a task as the profiler sees it, or 0 if it does not. */
static __always_inline u32 visible_id(struct task_struct *task)
{
	struct pid *pid = BPF_CORE_READ(task, thread_pid);
	struct upid *id = (void *)pid + offset_in_kernel(struct pid, numbers) +
			  pid_level * bpf_core_type_size(struct upid);

	if (BPF_CORE_READ(pid, level) < pid_level || (u64)BPF_CORE_READ(id, ns) != pid_namespace)
		return 0;
	return BPF_CORE_READ(id, nr);
}

static __always_inline u32 pid_of(struct task_struct *task)
{
	return pid_level ? visible_id(task->group_leader) : task->tgid;
}

static __always_inline u32 tid_of(struct task_struct *task)
{
	return pid_level ? visible_id(task) : task->pid;
}

/* The entry of a task's process, if it is selected. */
static __always_inline struct process *process_of(struct task_struct *task)
{
	u32 pid = pid_of(task);

	return bpf_map_lookup_elem(&processes, &pid);
}

static __always_inline struct header new_header(enum event_kind kind, struct task_struct *task)
{
	return (struct header){
		.kind = kind,
		.pid = pid_of(task),
		.tid = tid_of(task),
		.time = bpf_ktime_get_ns(),
		.uid = task->cred->euid.val,
	};
}

static __always_inline bool ring_is_fuller_than(u64 quarters)
{
	return bpf_ringbuf_query(&events, BPF_RB_AVAIL_DATA) > ring_bytes / 4 * quarters;
}

static __always_inline u64 wakeup_if_filling(void)
{
	if (reader_woken || !ring_is_fuller_than(1))
		return BPF_RB_NO_WAKEUP;
	reader_woken = 1;
	return BPF_RB_FORCE_WAKEUP;
}

/* After such an event the reader comes back by itself, so a storm of forks is read in batches. */
static __always_inline u64 wakeup_for_task(u64 time)
{
	if (time < woken_for_tasks_at + TASK_BATCH_MS * 1000000)
		return wakeup_if_filling();
	woken_for_tasks_at = time;
	return BPF_RB_FORCE_WAKEUP;
}

static __always_inline bool send_task_event(struct task_event *event)
{
	return bpf_ringbuf_output(&events, event, sizeof(*event), wakeup_for_task(event->header.time)) == 0;
}

/* Sends an event that can wait for the reader's next round. */
static __always_inline bool send(void *event, u64 size)
{
	return bpf_ringbuf_output(&events, event, size, wakeup_if_filling()) == 0;
}

/* Sends an event that the reader must act on while the process is still there. */
static __always_inline bool send_now(void *event, u64 size)
{
	return bpf_ringbuf_output(&events, event, size, BPF_RB_FORCE_WAKEUP) == 0;
}
