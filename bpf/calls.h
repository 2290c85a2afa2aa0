/* Reports the entries and exits of traced functions. What is traced is data, in `sites`. */
#pragma once

#include "call_stack.h"
#include "values.h"

#define ITEM_COST_NS 150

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

static __always_inline bool is_leaving(struct pt_regs *context, struct site *site, u64 *registers)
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
	if (send(event, __builtin_offsetof(struct call_event, values) + 8 * count)) {
		event->lost_before = 0;
		event->cost_ns = 0;
	} else {
		event->lost_before = 1;
		count_loss(LOST_CALLS);
	}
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
	loop->thread->event.cost_ns += ITEM_COST_NS;
	send_values(loop->thread, loop->reading, loop->kind, loop->reading->count, loop->reading->item_count);
	return 0;
}

static __always_inline void send_items(struct thread *thread, struct reading *reading, enum event_kind kind)
{
	struct item_loop loop = { thread, reading, kind };
	s64 count, condition;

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

/*
 * Forgets the calls that cannot enclose one with this frame. An exception or a longjmp leaves no
 * exit, and the next call may be deeper in the stack. The old return address is then gone from it.
 */
__noinline int forget_ended_calls(struct thread *thread, u64 frame)
{
	if (!thread)
		return 0;
	for (int i = 0; i < OPEN_CALLS && thread->depth; i++) {
		struct open_call *call = innermost_call(thread);
		u64 return_address = 0;

		if (call->is_hooked ? call->frame >= frame : call->frame > frame) {
			if (call->is_hooked || (read_user_word(call->frame - 8, &return_address) &&
						return_address == call->return_address))
				break;
			thread->event.frame = call->frame;
			send_call(thread, EVENT_UNWOUND, 0);
		}
		call->frame = 0;
		thread->depth--;
	}
	return 0;
}

static __always_inline void enter(struct thread *thread, struct site *site, u64 frame, u64 *registers)
{
	struct open_call *call;

	forget_ended_calls(thread, frame);
	thread->depth++;
	call = innermost_call(thread);
	call->frame = thread->event.frame = frame;
	call->is_hooked = site->roles & SITE_HOOKS_RETURN;
	read_user_word(frame - 8, &call->return_address);
	if (site->entry_reading || site->exit_reading)
		for (int i = 0; i < REGISTER_ARGUMENTS; i++)
			call->arguments[i] = registers[site->argument_registers[i] & 15];
	report(thread, site->roles & SITE_HOOKS_RETURN ? EVENT_ENTER_HOOKED : EVENT_ENTER, site->entry_reading);
}

static __always_inline void leave(struct thread *thread, struct site *site, u64 frame, u64 result)
{
	for (int i = 0; i < OPEN_CALLS && thread->depth && innermost_call(thread)->frame < frame; i++)
		thread->depth--;
	thread->event.frame = frame;
	thread->result = result;
	/* Before a tail call, the result and whatever the function returns in memory are yet to come. */
	report(thread, EVENT_EXIT, site->has_result ? site->exit_reading : 0);
	if (thread->depth && innermost_call(thread)->frame == frame) {
		thread->returned_frame = frame;
		thread->returned_to = innermost_call(thread)->return_address;
		innermost_call(thread)->frame = 0;
		thread->depth--;
	}
}

/* User space attaches this as an entry probe and as a return probe, singly or in bulk. */
SEC("uprobe.s")
int on_call(struct pt_regs *context)
{
	struct task_struct *task = bpf_get_current_task_btf();
	u64 cookie = bpf_get_attach_cookie(context), *registers, frame;
	struct header header = new_header(EVENT_ENTER, task);
	u32 site_index = cookie & 0xffff;
	struct thread *thread;
	struct site *site;

	if (!is_recording ||
	    link_slots[cookie >> 16 & (MAX_LINK_SLOTS - 1)] != ((cookie & ~0xfffffffful) | header.pid))
		return 0;
	site = bpf_map_lookup_elem(&sites, &site_index);
	thread = thread_of(task);
	if (!site || !thread) {
		count_loss(LOST_CALLS);
		return 0;
	}
	registers = thread->registers;
	LOAD_REGISTERS(registers, context);
	frame = registers[SP] + site->frame_offset;
	thread->file = site->file;
	thread->event.header = header;
	thread->event.function = site->function;
	thread->event.cost_ns += site->cost_ns;
	if (site->roles & SITE_SENDS_STACK)
		thread->stack_ticket = call_stack_ticket(context->ip, registers[SP], frame - 8);
	if (site->roles & SITE_ENTERS)
		enter(thread, site, frame, registers);
	if (site->roles & SITE_EXITS && is_leaving(context, site, registers))
		leave(thread, site, frame, registers[AX]);
	return 0;
}
