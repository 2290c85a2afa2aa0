/*
 * Values that user space must look at once: MPI's datatypes and communicators, whose layout is
 * private, GPU kernels' handles, and addresses that need probes.
 *
 * A handle gets a ticket at its first use, and user space is asked about it. No thread waits for the answer.
 */
#pragma once

#include "snapshots.h"

/* After this long, a question that has no answer or a useless one is asked again. */
#define ANSWER_DUE_NS 500000000
/* The other types ask for a probe, and get no answer. */
#define ANSWERED_TYPES (1 << VALUE_DATATYPE | 1 << VALUE_COMMUNICATOR | 1 << VALUE_NAMED)

/* The question about each handle. Only BPF writes here. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1 << 14);
	__type(key, struct handle_key);
	__type(value, struct question);
} handles SEC(".maps");

/* The answers go by ticket, so that a late one cannot be taken for that of the handle's next object. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1 << 14);
	__type(key, u32);
	__type(value, struct handle);
} answers SEC(".maps");

/* For each library whose datatypes are pointers, where in them the size is. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 64);
	__type(key, u32);
	__type(value, u64);
} size_offsets SEC(".maps");

u32 tickets_issued;

static __always_inline u32 new_ticket(void)
{
	return 1 + __sync_fetch_and_add(&tickets_issued, 1);
}

static __always_inline struct handle_key key_of(enum value_type type, u64 handle)
{
	return (struct handle_key){
		.address_space = bpf_get_current_task_btf()->mm->context.ctx_id,
		.handle = handle,
		.type = type,
	};
}

static __always_inline struct handle *answer_to(u32 ticket)
{
	return bpf_map_lookup_elem(&answers, &ticket);
}

static __always_inline bool send_question(struct thread *thread, struct handle_key *key, u32 ticket)
{
	struct handle_event *event = bpf_ringbuf_reserve(&events, sizeof(*event), 0);

	if (!event)
		return false;
	event->header = thread->event.header;
	event->header.kind = EVENT_HANDLE;
	event->key = *key;
	event->ticket = ticket;
	event->file = thread->file;
	event->function = thread->event.function;
	bpf_ringbuf_submit(event, BPF_RB_FORCE_WAKEUP);
	return true;
}

/* Gives a handle's ticket, and asks user space about one that is new or whose answer was lost. */
__noinline u32 handle_ticket(struct thread *thread, enum value_type type, u64 handle)
{
	struct handle_key key = key_of(type, handle);
	struct question *known = bpf_map_lookup_elem(&handles, &key);
	struct question asked = {};
	struct handle *answer;

	if (!thread)
		return 0;
	asked.asked_at = thread->event.header.time;
	if (known) {
		asked.ticket = known->ticket;
		if (!(ANSWERED_TYPES >> type & 1) || asked.asked_at < known->asked_at + ANSWER_DUE_NS)
			return asked.ticket;
		answer = bpf_map_lookup_elem(&answers, &asked.ticket);
		if (answer && answer->state == HANDLE_RESOLVED)
			return asked.ticket;
		/* A datatype's handle, or one that could not be read, may stand for another object by now. */
		if (answer || type == VALUE_DATATYPE)
			asked.ticket = new_ticket();
		*known = asked;
	} else {
		asked.ticket = new_ticket();
		if (bpf_map_update_elem(&handles, &key, &asked, BPF_NOEXIST)) {
			known = bpf_map_lookup_elem(&handles, &key);
			return known ? known->ticket : 0;
		}
	}
	send_snapshot(thread, &key, asked.ticket);
	if (!send_question(thread, &key, asked.ticket)) {
		/* It is asked again at the handle's next use. */
		bpf_map_delete_elem(&handles, &key);
		count_loss(LOST_CALLS);
	}
	return asked.ticket;
}

/* A freed handle is reused at once, so the size is read on every call. */
static __always_inline s64 datatype_size(struct thread *thread, u64 handle, enum operand_width width)
{
	u32 file = thread->file, ticket; /* Older kernels take no key from a function's argument. */
	u64 *offset = bpf_map_lookup_elem(&size_offsets, &file), size;
	struct handle *answer;

	/* The MPICH ABI puts a predefined type's size in its handle. */
	if (width == WIDTH_UINT && handle >> 24 == 0x4c)
		return handle >> 8 & 0xff;
	/* In the standard ABI, predefined handles are small numbers and the others are pointers. */
	if (offset && handle >= PAGE_SIZE)
		return read_user_word(handle + *offset, &size) ? size : UNKNOWN_VALUE;
	ticket = handle_ticket(thread, VALUE_DATATYPE, handle);
	answer = answer_to(ticket);
	if (answer && answer->size_address)
		return read_user_word(answer->size_address, &size) ? size : UNKNOWN_VALUE;
	return answer && answer->size > 0 ? answer->size : UNKNOWN_VALUE + ticket;
}

/* Makes user space discard what it reads of this handle from now on, and turn to the snapshot. */
static __always_inline void forget_handle(enum value_type type, u64 handle)
{
	struct handle_key key = key_of(type, handle);
	struct question *known = bpf_map_lookup_elem(&handles, &key);
	struct handle *answer = known ? answer_to(known->ticket) : NULL;

	/* Whichever datatype gets this handle next will have its size at the same address. */
	if (known && (!answer || !answer->size_address))
		bpf_map_delete_elem(&handles, &key);
}

static __always_inline void announce_startup(struct thread *thread)
{
	struct handle_key key = key_of(VALUE_STARTUP, 0);

	send_question(thread, &key, 0);
}
