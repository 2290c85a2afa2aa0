/* Sends the rest of a stack to user space, when the walk meets a file whose rules are not loaded. */
#pragma once

#include "unwind.h"

/* An epilogue's rules still refer to registers that it has popped. */
#define RED_ZONE 128

static __always_inline void restore_word(struct copy_event *copy, const u64 room, u64 slot, u64 trampoline,
					 u64 original)
{
	u64 index = (slot - copy->base) / 8, *words = (u64 *)(copy + 1);

	barrier_var(index);
	if (index < room / 8 && words[index] == trampoline)
		words[index] = original;
}

/* Puts back the return addresses that return probes took from the copied stack. */
static __always_inline void restore_return_addresses(struct copy_event *copy, const u64 room)
{
	struct thread *thread = bpf_task_storage_get(&threads, bpf_get_current_task_btf(), NULL, 0);
	struct return_instance *instance = newest_return_probe();
	u64 trampoline = trampoline_of(bpf_get_current_task_btf());

	for (int i = 0; i < MAX_RETURN_PROBES && instance; i++) {
		restore_word(copy, room, BPF_CORE_READ(instance, stack), trampoline,
			     BPF_CORE_READ(instance, orig_ret_vaddr));
		instance = BPF_CORE_READ(instance, next);
	}
	/* The kernel replaces the address a moment before it lists the probe. */
	if (thread)
		restore_word(copy, room, innermost_call(thread)->frame - 8, trampoline,
			     innermost_call(thread)->return_address);
}

/* The ring takes only sizes that the verifier can see, hence one instance for each. */
static __always_inline bool send_copy_of_size(struct walk *walk, u64 base, u64 len, const u64 room)
{
	struct copy_event *copy = bpf_ringbuf_reserve(&events, sizeof(*copy) + room, 0);

	if (!copy)
		return false;
	copy->header = walk->event.header;
	copy->header.kind = EVENT_COPY;
	copy->ip = walk->ip;
	for (int i = 0; i < 16; i++)
		copy->registers[i] = walk->registers[i];
	copy->initial_sp = walk->initial_sp;
	copy->code_pages = bpf_get_current_task_btf()->mm->exec_vm;
	copy->base = base;
	copy->len = len < room ? len : room;
	/* A large frame has pages that were never touched. They fail to read, and become zeros. */
	for (u64 done = 0; done < room && done < len; done += PAGE_SIZE)
		bpf_probe_read_user((void *)(copy + 1) + done, PAGE_SIZE, (void *)base + done);
	restore_return_addresses(copy, room);
	bpf_ringbuf_submit(copy, BPF_RB_NO_WAKEUP);
	return true;
}

__noinline int send_stack_copy(struct walk *walk)
{
	struct mapping stack = {};
	u64 base, end, unused;

	/* Copies are large. They leave half of the ring to everything else. */
	if (!walk || ring_is_fuller_than(2) || !find_mapping(walk->registers[SP], &stack))
		return false;
	get_register(walk, BP, &unused);
	get_register(walk, BX, &unused);
	base = (walk->registers[SP] - RED_ZONE) & -PAGE_SIZE;
	end = stack.start < walk->initial_sp && walk->initial_sp < stack.end ? walk->initial_sp : stack.end;
	if (end - base <= 16 << 10)
		return send_copy_of_size(walk, base, end - base, 16 << 10);
	return send_copy_of_size(walk, base, end - base, 128 << 10);
}
