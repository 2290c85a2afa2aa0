/* Undoes what uprobes do to a thread's registers and stack, so that the stack can be walked. */
#pragma once

#include "threads.h"

#define MAX_RETURN_PROBES 64
#define XOL_SLOT_BYTES 128
#define INT3 0xcc

/* The page from which probed instructions are stepped. Its first slot is the return trampoline. */
static __always_inline u64 trampoline_of(struct task_struct *task)
{
	return task->mm->uprobes_state.xol_area->vaddr;
}

static __always_inline struct return_instance *newest_return_probe(void)
{
	return BPF_CORE_READ((struct task_struct *)bpf_get_current_task(), utask, return_instances);
}

/* The return address that a return probe took from the stack word at `slot`, or 0. */
__noinline long replaced_return_address(u64 slot)
{
	struct return_instance *instance = newest_return_probe();
	struct thread *thread;

	for (int i = 0; i < MAX_RETURN_PROBES && instance; i++) {
		if (BPF_CORE_READ(instance, stack) == slot)
			return BPF_CORE_READ(instance, orig_ret_vaddr);
		instance = BPF_CORE_READ(instance, next);
	}
	/* The kernel replaces the address a moment before it lists the probe. */
	thread = bpf_task_storage_get(&threads, bpf_get_current_task_btf(), NULL, 0);
	return thread && innermost_call(thread)->frame == slot + 8 ? innermost_call(thread)->return_address : 0;
}

static __always_inline u8 code_byte(u64 address)
{
	u8 byte;

	bpf_probe_read_user(&byte, 1, (void *)address);
	return byte;
}

/* Moves a thread that is in the return trampoline to the call that it is returning from. */
static __always_inline void leave_trampoline(u64 *ip, u64 *sp)
{
	struct return_instance *instance = newest_return_probe();
	u64 caller_sp = BPF_CORE_READ(instance, stack) + 8;
	struct thread *thread = bpf_task_storage_get(&threads, bpf_get_current_task_btf(), NULL, 0);
	u8 next = code_byte(*ip);

	if (caller_sp - *sp <= 24) {
		*ip = BPF_CORE_READ(instance, orig_ret_vaddr) - 1;
		*sp = caller_sp;
		return;
	}
	/* The probe has run, and since Linux 6.11 `pop r11; pop rcx; ret` is left to do. */
	*sp += next == 0x41 ? 24 : next == 0x59 ? 16 : 8;
	/* The kernel drops the probe a moment before it puts the address on the stack. */
	if (thread && thread->returned_frame == *sp && thread->returned_to != trampoline_of(bpf_get_current_task_btf()))
		*ip = thread->returned_to;
	else
		read_user_word(*sp - 8, ip);
	*ip -= 1;
}

/* Whether the thread has hit a breakpoint, and the kernel has yet to move ip back onto it. */
static __always_inline bool is_past_breakpoint(u64 ip, u64 sp, const u64 *registers)
{
	u64 top;

	if (code_byte(ip - 1) != INT3 || code_byte(ip) == INT3 || !read_user_word(sp, &top))
		return false;
	/* A one-byte push that the kernel has emulated leaves ip at the same place. */
	for (int i = 0; i < 7; i++)
		if (registers[i] == top)
			return false;
	return true;
}

/* Sets ip and sp to what they would be with no probes. `registers` are by DWARF number. */
static __always_inline void undo_probes(struct task_struct *task, bool trapped, u64 *ip, u64 *sp,
					const u64 *registers)
{
	struct uprobe_task *probes = task->utask;
	u64 trampoline, in_slot;

	if (!probes)
		return;
	trampoline = trampoline_of(task);
	in_slot = *ip - probes->xol_vaddr;
	if (trampoline && *ip - trampoline < XOL_SLOT_BYTES)
		leave_trampoline(ip, sp);
	else if (trampoline && in_slot < XOL_SLOT_BYTES)
		*ip = probes->vaddr + in_slot;
	else if (trapped && is_past_breakpoint(*ip, *sp, registers))
		*ip -= 1;
}
