/* Walks the current stack and sends it, with a copy of whatever could not be walked. */
#pragma once

#include "stack_copy.h"

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, WALKERS);
	__type(key, u32);
	__type(value, struct walk);
} walks SEC(".maps");

/* Sends the current thread's user stack, and for a sample its kernel stack too. */
static __always_inline bool send_stack(void *context, struct header header, bool in_kernel, u32 walker,
				       u64 weight)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct walk *walk = bpf_map_lookup_elem(&walks, &walker);
	struct place_cache *cache = bpf_map_lookup_elem(&place_caches, &walker);
	struct stack_event *event;
	long kernel_bytes = 0;
	u64 size;

	if (!walk || !cache)
		return false;
	event = &walk->event;
	event->header = header;
	event->weight = weight;
	if (in_kernel && (header.kind == EVENT_SAMPLE || header.kind == EVENT_COUNT))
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
