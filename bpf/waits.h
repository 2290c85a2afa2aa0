/* Reports when a selected thread leaves its CPU, with its stack, and when it is back. */
#pragma once

#include "send_stack.h"

/* At a place where it has waited before, a thread's stack is walked this often, after a burst. */
#define WALK_EVERY_NS 1000000
#define WALK_BURST_NS (200 * WALK_EVERY_NS)

static __always_inline bool should_walk(struct thread *thread, struct header *wait)
{
	u32 *recent = &thread->recent_waits[wait->place / 2 % RECENT_WAITS];

	if (*recent == wait->place && thread->walks_paid_until > wait->time + WALK_BURST_NS)
		return false;
	*recent = wait->place;
	if (thread->walks_paid_until < wait->time)
		thread->walks_paid_until = wait->time;
	thread->walks_paid_until += WALK_EVERY_NS;
	return true;
}

static __always_inline bool report_wait(void *context, struct task_struct *task, bool is_runnable)
{
	struct pt_regs *registers = (void *)bpf_task_pt_regs(task);
	struct header wait = new_header(EVENT_WAIT, task);
	struct thread *thread = thread_of(task);

	/* A pause is our cost, and no wait of the program. */
	if (thread && thread->is_paused)
		return true;
	wait.place = ((registers->ip ^ registers->sp << 20) * 0x9e3779b97f4a7c15ul >> 32 & ~1) | is_runnable;
	if (!thread || should_walk(thread, &wait))
		return send_stack(context, wait, true, WALKER_IN_INTERRUPT, 0);
	wait.kind = EVENT_WAIT_AGAIN;
	return send(&wait, sizeof(wait));
}

static __always_inline void note_lost_wait(struct task_struct *task)
{
	struct thread *thread = thread_of(task);

	if (thread)
		thread->has_lost_wait = true;
	count_loss(LOST_WAITS);
}

SEC("tp_btf/sched_switch")
int on_switch(u64 *arguments)
{
	struct task_struct *previous = (void *)arguments[1], *next = (void *)arguments[2];
	bool was_preempted = (u8)arguments[0];
	struct process *process;

	if (!is_recording)
		return 0;
	process = previous->mm ? process_of(previous) : NULL;
	if (process && !process->is_ours &&
	    !report_wait(arguments, bpf_get_current_task_btf(), was_preempted || previous->__state == 0))
		note_lost_wait(previous);
	if (next->mm && process_of(next)) {
		struct header resume = new_header(EVENT_RESUME, next);

		if (!send(&resume, sizeof(resume)))
			note_lost_wait(next);
	}
	return 0;
}
