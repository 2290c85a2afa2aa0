/* Reports the entries and exits of traced functions. What is traced is data, in `sites`. */
#pragma once

#include "events.h"
#include "unwind.h"

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, MAX_SITES);
	__type(key, u32);
	__type(value, struct site);
} sites SEC(".maps");

/*
 * For each file probed in each process: the pid, and the tag of the links that count. One store
 * moves it from an old set of links to a new one, so no call is missed or seen twice.
 */
u64 link_slots[MAX_LINK_SLOTS];

struct thread {
	u32 lost_calls;
};

struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct thread);
} threads SEC(".maps");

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

static __always_inline void send_call(struct call_event *event, struct thread *thread)
{
	event->lost_before = thread->lost_calls;
	if (send(event, sizeof(*event))) {
		thread->lost_calls = 0;
	} else {
		thread->lost_calls++;
		count_loss(LOST_CALLS);
	}
}

/* User space attaches this as an entry probe and as a return probe, singly or in bulk. */
SEC("uprobe")
int on_call(struct pt_regs *context)
{
	struct task_struct *task = bpf_get_current_task_btf();
	u64 cookie = bpf_get_attach_cookie(context), registers[16];
	struct call_event event = { .header = new_header(EVENT_ENTER, task) };
	u32 site_index = cookie & 0xffff;
	struct thread *thread;
	struct site *site;

	if (silenced ||
	    link_slots[cookie >> 16 & (MAX_LINK_SLOTS - 1)] != ((cookie & ~0xfffffffful) | event.header.pid))
		return 0;
	site = bpf_map_lookup_elem(&sites, &site_index);
	thread = bpf_task_storage_get(&threads, task, NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
	if (!site || !thread) {
		count_loss(LOST_CALLS);
		return 0;
	}
	LOAD_REGISTERS(registers, context);
	event.function = site->function;
	event.frame = registers[SP] + site->frame_offset;
	if (site->roles & SITE_HOOKS_RETURN)
		event.header.kind = EVENT_ENTER_HOOKED;
	if (site->roles & SITE_ENTERS)
		send_call(&event, thread);
	if (site->roles & SITE_EXITS && is_leaving(context, site, registers)) {
		event.header.kind = EVENT_EXIT;
		send_call(&event, thread);
	}
	return 0;
}
