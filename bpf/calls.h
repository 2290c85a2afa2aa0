/* Reports the entries and exits of traced functions. What is traced is data, in `sites`. */
#pragma once

#include "call_stack.h"
#include "catch_up.h"
#include "requests.h"
#include "values.h"

/* A longer chain of tail calls is a loop, and its calls are given up as partial. */
#define MAX_JUMPS 8
/* Hits that have no event of their own are reported when they have cost this much. */
#define UNREPORTED_COST_NS 100000
/* No hit takes this long, unless a hypervisor has taken the CPU away meanwhile. */
#define MAX_HIT_NS 20000000

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, MAX_SITES);
	__type(key, u32);
	__type(value, struct site);
} sites SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1 << 10);
	__type(key, u32);
	__type(value, struct reading);
} readings SEC(".maps");

/*
 * For each file probed in each process: the pid, and the tag of the links that count. One store
 * moves it from an old set of links to a new one, so no call is missed or seen twice.
 */
u64 link_slots[MAX_LINK_SLOTS];

static __always_inline bool flags_meet(u64 flags, u8 code)
{
	u32 carry = flags & 1, parity = flags >> 2 & 1, zero = flags >> 6 & 1;
	u32 sign = flags >> 7 & 1, overflow = flags >> 11 & 1, less = sign ^ overflow;
	/* The eight conditions in the order of their codes. An odd code is the negation. */
	u32 met = overflow | carry << 1 | zero << 2 | (carry | zero) << 3 | sign << 4 | parity << 5 |
		  less << 6 | (less | zero) << 7;

	return (met >> (code >> 1 & 7) ^ code) & 1;
}

static __always_inline bool meets_condition(struct pt_regs *context, struct site *site, u64 *registers)
{
	s64 target;

	switch (site->condition) {
	case EXIT_IF_FLAGS:
		return flags_meet(context->flags, site->condition_operand);
	case EXIT_IF_OUTSIDE:
		target = registers[site->condition_operand & 15] - context->ip;
		return target <= site->function_start || target >= site->function_end;
	default:
		return true;
	}
}

/* Sends thread->event with its first `count` values. */
__noinline int send_call(struct thread *thread, enum event_kind kind, u64 count)
{
	struct call_event *event;

	if (!thread || count > MAX_VALUES)
		return 0;
	event = &thread->event;
	event->header.kind = kind;
	if (!is_behind(thread) && !drops_calls &&
	    send(event, __builtin_offsetof(struct call_event, values) + 8 * count))
		event->cost_ns = 0;
	else
		note_lost_call(thread, kind);
	return 0;
}

/* Reads `count` values from number `first`, and sends them. */
static __always_inline void send_values(struct thread *thread, struct reading *reading,
					enum event_kind kind, u32 first, u32 count)
{
	thread->event.places = 0;
	for (u32 i = 0; i < MAX_VALUES && i < count; i++)
		read_value(thread, reading, first + i, i);
	send_call(thread, kind, count);
}

struct item_loop {
	struct thread *thread;
	struct reading *reading;
	enum event_kind kind;
};

static long send_item(u32 index, struct item_loop *loop)
{
	loop->thread->item = index;
	send_values(loop->thread, loop->reading, loop->kind, loop->reading->count, loop->reading->item_count);
	return 0;
}

/* The analysis drops a library's own calls, so those must leave a ring's entries to the call around them. */
__noinline int is_within_call_with_requests(struct thread *thread)
{
	struct reading *outer;
	u32 index;

	if (!thread || thread->depth < 2)
		return false;
	index = call_at_depth(thread, thread->depth - 1)->exit_reading;
	outer = bpf_map_lookup_elem(&readings, &index);
	return outer && outer->requests;
}

static __always_inline void send_items(struct thread *thread, struct reading *reading, enum event_kind kind)
{
	struct item_loop loop = { thread, reading, kind };
	s64 count, condition;

	if (reading->requests && !is_within_call_with_requests(thread))
		send_requests(thread, reading->requests, kind);
	if (!reading->item_count)
		return;
	count = read_operand(thread, &reading->items);
	condition = read_operand(thread, &reading->items_if);
	if (count > 0 && condition != 0 && condition != 1)
		bpf_loop(count < MAX_ITEMS ? count : MAX_ITEMS, send_item, &loop, 0);
	thread->item = 0;
}

/* Sends an entry or an exit, with what reading number `index` asks for. */
__noinline int report(struct thread *thread, enum event_kind kind, u32 index)
{
	struct reading *reading = bpf_map_lookup_elem(&readings, &index);

	if (!thread || !reading)
		return 0;
	if (kind == EVENT_EXIT)
		send_items(thread, reading, EVENT_EXIT_ITEM);
	send_values(thread, reading, kind, 0, reading->count);
	if (kind != EVENT_EXIT)
		send_items(thread, reading, EVENT_ENTRY_ITEM);
	return 0;
}

static __always_inline bool is_still_on_stack(struct open_call *call)
{
	u64 return_address = 0;

	return call->roles & SITE_HOOKS_RETURN ||
	       (read_user_word(call->frame - 8, &return_address) && return_address == call->return_address);
}

static __always_inline void close_innermost_call(struct thread *thread)
{
	innermost_call(thread)->frame = 0;
	thread->depth--;
}

/*
 * Forgets the calls that cannot enclose a new one with this frame. An exception or a longjmp leaves
 * no exit, and the next call may be deeper in the stack. The old return address is then gone from it.
 * A call with the same frame and return address has jumped to the new one.
 */
__noinline int forget_ended_calls(struct thread *thread, u64 frame)
{
	if (!thread)
		return 0;
	for (int i = 0; i < OPEN_CALLS && thread->depth; i++) {
		struct open_call *call = innermost_call(thread);

		if (call->frame > frame || (call->frame == frame && call->roles & SITE_OUTLIVES_JUMP)) {
			if (is_still_on_stack(call) &&
			    (call->frame > frame ||
			     (call->function != thread->event.function && call->jumps < MAX_JUMPS)))
				break;
			thread->event.frame = call->frame;
			send_call(thread, EVENT_UNWOUND, 0);
		}
		close_innermost_call(thread);
	}
	return 0;
}

/* Has user space put a probe where the innermost call will return to. */
static __always_inline void watch_return(struct thread *thread)
{
	handle_ticket(thread, VALUE_RETURN_SITE, frame_at(thread, innermost_call(thread)->return_address));
}

static __always_inline void enter(struct thread *thread, struct site *site, u64 frame)
{
	struct open_call *call;
	u8 jumps;

	forget_ended_calls(thread, frame);
	call = innermost_call(thread);
	jumps = thread->depth && call->frame == frame ? call->jumps + 1 : 0;
	thread->depth++;
	call = innermost_call(thread);
	call->frame = thread->event.frame = frame;
	call->function = site->function;
	call->file = site->file;
	call->exit_reading = site->exit_reading;
	call->roles = site->roles;
	call->jumps = jumps;
	call->is_unreported = false;
	read_user_word(frame - 8, &call->return_address);
	if (site->entry_reading || site->exit_reading)
		for (int i = 0; i < REGISTER_ARGUMENTS; i++)
			call->arguments[i] = thread->registers[site->argument_registers[i] & 15];
	report(thread, site->roles & SITE_OUTLIVES_JUMP ? EVENT_ENTER_HOOKED : EVENT_ENTER, site->entry_reading);
	if (site->roles & SITE_WATCHES_RETURN)
		watch_return(thread);
}

static __always_inline u64 result_of(struct thread *thread, struct outcome *outcome, u64 frame)
{
	u64 result = (s64)outcome->number;

	if (outcome->kind == OUTCOME_RESULT_IN_REGISTER)
		result = thread->registers[outcome->number & 15];
	else if (outcome->kind == OUTCOME_RESULT_IN_FRAME)
		read_user_word(frame + outcome->number, &result);
	return outcome->is_32_bits ? (u32)result : result;
}

/* Whether the innermost call has this frame, and the site can tell that it ends. */
__noinline int ends_innermost_call(struct thread *thread, struct site *site, u64 frame, int has_values)
{
	struct open_call *call;

	if (!thread || !site)
		return false;
	call = innermost_call(thread);
	if (!thread->depth || call->frame != frame)
		return false;
	if (!(site->roles & SITE_IN_OTHER_CODE) && call->function == site->function)
		return true;
	/* A longjmp can get to a caller's site with another call's frame. */
	if (site->roles & SITE_IN_CALLER && call->return_address != thread->ip + site->function_start)
		return false;
	/* A call that has a return probe, or needs values that are not there yet, has a later site. */
	if (call->roles & SITE_HOOKS_RETURN || (call->exit_reading && !has_values))
		return false;
	return site->roles & SITE_HOOKS_RETURN || is_still_on_stack(call);
}

/* Forgets the calls below the frame of an exit. Returns false if the exit has nothing to do with ours. */
__noinline int forget_deeper_calls(struct thread *thread, struct site *site, u64 frame)
{
	if (!thread || !site)
		return false;
	for (int i = 0; i < OPEN_CALLS && thread->depth && innermost_call(thread)->frame < frame; i++) {
		/* Other code may be running on another stack, while our calls go on. */
		if (site->roles & SITE_IN_OTHER_CODE && is_still_on_stack(innermost_call(thread)))
			return false;
		close_innermost_call(thread);
	}
	return true;
}

/* Whether this exit ends a call that began before a fork, in the parent. That is so only once. */
__noinline int ends_parents_call(struct thread *thread, u64 frame)
{
	for (int i = 0; thread && i < OPEN_CALLS; i++)
		if (thread->parents_calls[i] == key_of_call(frame, thread->event.function)) {
			thread->parents_calls[i] = 0;
			return true;
		}
	return false;
}

/*
 * A return ends every call that has its frame: the function's own, and those that jumped to it.
 * This must be inlined, since reading a value takes all of the eight frames that older kernels allow.
 */
static __always_inline void leave(struct thread *thread, struct site *site, struct outcome *outcome, u64 frame)
{
	bool has_values = outcome->kind != OUTCOME_RETURNS;
	int ended;

	if (!forget_deeper_calls(thread, site, frame))
		return;
	thread->event.frame = frame;
	if (outcome->kind == OUTCOME_JUMPS_AWAY) {
		if (thread->depth && innermost_call(thread)->frame == frame) {
			/* If the call returns before that probe is there, it is known to have lasted until now. */
			thread->event.function = innermost_call(thread)->function;
			send_call(thread, EVENT_ENTRY_ITEM, 0);
			watch_return(thread);
		}
		return;
	}
	thread->result = result_of(thread, outcome, frame);
	for (ended = 0; ended <= MAX_JUMPS && ends_innermost_call(thread, site, frame, has_values); ended++) {
		struct open_call *call = innermost_call(thread);

		thread->event.function = call->function;
		thread->file = call->file;
		report(thread, EVENT_EXIT, has_values ? call->exit_reading : 0);
		thread->returned_frame = frame;
		thread->returned_to = call->return_address;
		close_innermost_call(thread);
	}
	/* The entry came before the probes, or was made on another stack or thread. */
	if (!ended && !(site->roles & SITE_IN_OTHER_CODE) && !ends_parents_call(thread, frame))
		report(thread, EVENT_EXIT, has_values ? site->exit_reading : 0);
}

static __always_inline void report_cost_if_high(struct thread *thread, struct site *site)
{
	if (thread->event.cost_ns <= UNREPORTED_COST_NS || is_behind(thread))
		return;
	thread->event.header = new_header(EVENT_COST, bpf_get_current_task_btf());
	thread->event.function = site->function;
	if (send(&thread->event, __builtin_offsetof(struct call_event, values)))
		thread->event.cost_ns = 0;
}

/* User space attaches this as an entry probe and as a return probe, singly or in bulk. */
SEC("uprobe.s")
int on_call(struct pt_regs *context)
{
	struct task_struct *task = bpf_get_current_task_btf();
	u64 cookie = bpf_get_attach_cookie(context), switches = task->nvcsw + task->nivcsw;
	u32 site_index = cookie & 0xffff;
	u64 *registers, frame, took;
	struct outcome *outcome;
	struct thread *thread;
	struct site *site;

	if (!is_recording ||
	    link_slots[cookie >> 16 & (MAX_LINK_SLOTS - 1)] != ((cookie & ~0xfffffffful) | pid_of(task)))
		return 0;
	site = bpf_map_lookup_elem(&sites, &site_index);
	thread = thread_of(task);
	if (!site || !thread) {
		count_loss(LOST_CALLS);
		return 0;
	}
	registers = thread->registers;
	LOAD_REGISTERS(registers, context);
	thread->event.cost_ns += site->trap_ns;
	outcome = meets_condition(context, site, registers) ? &site->outcomes[1] : &site->outcomes[0];
	if (!(site->roles & SITE_ENTERS) && outcome->kind == OUTCOME_STAYS) {
		report_cost_if_high(thread, site);
		return 0;
	}

	frame = registers[site->frame_register & 15] + site->frame_offset;
	thread->ip = context->ip;
	thread->file = site->file;
	thread->event.header = new_header(EVENT_ENTER, task);
	thread->event.function = site->function;
	if (is_behind(thread))
		catch_up(thread, &thread->event.header);
	if (site->roles & SITE_SENDS_STACK)
		thread->stack_ticket = call_stack_ticket(context->ip, registers[SP], frame - 8);
	if (site->roles & SITE_ENTERS)
		enter(thread, site, frame);
	if (outcome->kind != OUTCOME_STAYS)
		leave(thread, site, outcome, frame);

	/* The work of a hit is timed, so that long arrays, strings and stacks are charged in full. */
	took = bpf_ktime_get_ns() - thread->event.header.time;
	if (task->nvcsw + task->nivcsw == switches)
		thread->event.cost_ns += took < MAX_HIT_NS ? took : MAX_HIT_NS;
	report_cost_if_high(thread, site);
	return 0;
}

/* Attached through a live thread, this keeps a breakpoint in a process whose main thread has exited. */
SEC("uprobe")
int keep_breakpoint(void *context)
{
	return 0;
}
