/* Takes a sample of the current thread each time its perf event fires. */
#pragma once

#include "stack_copy.h"

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct walk);
} walks SEC(".maps");

/* The time spent in on_sample, which the summary reports as part of our cost. */
u64 sampling_ns;

/* Sends the kernel and user stack of the current thread. */
static __always_inline bool send_stack(void *context, enum event_kind kind, bool in_kernel)
{
	struct task_struct *task = bpf_get_current_task_btf();
	u32 zero = 0;
	struct walk *walk = bpf_map_lookup_elem(&walks, &zero);
	struct place_cache *cache = bpf_map_lookup_elem(&place_caches, &zero);
	struct stack_event *event;
	long kernel_bytes = 0;
	u64 size;

	if (!walk || !cache)
		return false;
	event = &walk->event;
	event->header = new_header(kind, task);
	if (in_kernel)
		kernel_bytes = bpf_get_stack(context, event->frames, MAX_KERNEL_FRAMES * 8, 0);
	event->kernel_frames = kernel_bytes > 0 ? kernel_bytes / 8ul : 0;
	walk_user_stack(walk, cache, task, in_kernel);

	size = __builtin_offsetof(struct stack_event, frames) + 8 * (event->kernel_frames + event->user_frames);
	barrier_var(size);
	if (size > sizeof(*event))
		return false;
	if (event->status != STACK_RULES_NOT_LOADED)
		return send(event, size);
	event->status = send_stack_copy(walk) ? STACK_COPIED : STACK_RULES_NOT_LOADED;
	return send_now(event, size);
}

SEC("perf_event")
int on_sample(void *context)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct process *process = process_of(task);
	u64 code_segment = *(u64 *)(context + __builtin_offsetof(struct pt_regs, cs));
	u64 code_pages = task->mm->exec_vm;
	u64 start = bpf_ktime_get_ns();

	if (!process)
		return 0;
	/* This is how we learn of dlopen and dlclose without touching the process. */
	if (code_pages && code_pages != process->code_pages) {
		struct header changed = new_header(EVENT_CODE_MAPPED, task);

		if (send_now(&changed, sizeof(changed)))
			process->code_pages = code_pages;
	}
	if (!send_stack(context, EVENT_SAMPLE, (code_segment & 3) == 0))
		count_loss(LOST_SAMPLES);
	__sync_fetch_and_add(&sampling_ns, bpf_ktime_get_ns() - start);
	return 0;
}
