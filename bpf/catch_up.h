/*
 * Brings the recording up to date with a thread whose events were lost. Once one of its entries or
 * exits is lost, all further ones are dropped until the recording knows which calls it is in.
 */
#pragma once

#include "events.h"
#include "threads.h"

/* Set while the disk is too slow for all entries and exits. They are then lost as in a full ring. */
u32 drops_calls;

static __always_inline bool is_behind(struct thread *thread)
{
	return thread->event.lost_before;
}

/* Remembers what the recording has missed with the event in thread->event. */
static __always_inline void note_lost_call(struct thread *thread, enum event_kind kind)
{
	bool is_entry = kind == EVENT_ENTER || kind == EVENT_ENTER_HOOKED;
	/* An entry shows only that the calls below its frame have ended. */
	u64 ended = thread->event.frame - (is_entry || kind == EVENT_ENTRY_ITEM);

	if (ended > thread->unreported_end)
		thread->unreported_end = ended;
	if (is_entry)
		innermost_call(thread)->is_unreported = true;
	if (!is_behind(thread) || !thread->most_lost_lead) {
		thread->most_lost = thread->event.function;
		thread->most_lost_lead = 0;
	}
	thread->most_lost_lead += thread->most_lost == thread->event.function ? 1 : -1;
	thread->event.lost_before = 1;
	count_loss(LOST_CALLS);
}

static __always_inline bool send_without_values(struct call_event *event, enum event_kind kind, u64 frame)
{
	event->header.kind = kind;
	event->frame = frame;
	return send(event, __builtin_offsetof(struct call_event, values));
}

/*
 * Reports the calls that have ended, and then those that have begun and are still open. The first
 * and the last event each mark a gap, which makes all calls that overlap the loss partial.
 */
__noinline int catch_up(struct thread *thread, struct header *header)
{
	struct call_event event = { .lost_before = 1 };
	u32 depth, first;

	if (!thread || !header || drops_calls)
		return 0;
	event.header = *header;
	/* The next call must not be shed for what the lost ones have cost. */
	event.function = thread->most_lost;
	event.cost_ns = thread->event.cost_ns;
	if (!send_without_values(&event, EVENT_UNWOUND, thread->unreported_end))
		return 0;
	thread->event.cost_ns = event.cost_ns = 0;
	thread->unreported_end = 0;
	event.lost_before = 0;
	depth = thread->depth;
	first = depth < OPEN_CALLS ? 1 : depth - (OPEN_CALLS - OUTERMOST_CALLS) + 1;
	for (u32 i = 0; i < OPEN_CALLS && first + i <= depth; i++) {
		struct open_call *call = call_at_depth(thread, first + i);
		enum event_kind kind = call->roles & SITE_OUTLIVES_JUMP ? EVENT_ENTER_HOOKED : EVENT_ENTER;

		if (!call->frame || !call->is_unreported)
			continue;
		event.function = call->function;
		if (!send_without_values(&event, kind, call->frame))
			return 0;
		call->is_unreported = false;
	}
	event.lost_before = 1;
	if (send_without_values(&event, EVENT_UNWOUND, 0))
		thread->event.lost_before = 0;
	return 0;
}

/* For programs other than the probes. The thread must be asleep or in its own code. */
static __always_inline void catch_up_if_behind(struct thread *thread, struct task_struct *task)
{
	struct header header;

	if (!thread || !is_behind(thread))
		return;
	header = new_header(EVENT_UNWOUND, task);
	catch_up(thread, &header);
}

static __always_inline void list_thread(struct bpf_iter__task *context, struct task_struct *task)
{
	struct pt_regs *registers = (void *)bpf_task_pt_regs(task);
	struct thread_state state = {};

	state.pid = pid_of(task);
	state.tid = tid_of(task);
	state.is_runnable = task->__state == 0;
	state.switches = task->nvcsw + task->nivcsw;
	state.initial_sp = task->mm->start_stack;
	state.ip = registers->ip;
	LOAD_REGISTERS(state.registers, registers);
	bpf_seq_write(context->meta->seq, &state, sizeof(state));
}

/* Lists the registers of the selected threads, for those that have been asleep since before we came. */
SEC("iter/task")
int list_threads(struct bpf_iter__task *context)
{
	struct task_struct *task = context->task;

	if (task && task->mm && process_of(task))
		list_thread(context, task);
	return 0;
}

/*
 * A sleeping thread sends nothing, so user space runs this after a loss. It catches up for those
 * threads, and lists the ones whose present wait the recording may have wrong.
 */
SEC("iter/task")
int list_threads_after_loss(struct bpf_iter__task *context)
{
	struct task_struct *task = context->task;
	struct thread *thread;

	if (!task || !task->mm || !process_of(task))
		return 0;
	thread = bpf_task_storage_get(&threads, task, NULL, 0);
	if (!thread)
		return 0;
	if (task->__state != 0)
		catch_up_if_behind(thread, task);
	if (thread->has_lost_wait)
		list_thread(context, task);
	thread->has_lost_wait = false;
	return 0;
}
