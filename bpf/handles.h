/*
 * Values that user space must look at once: MPI's datatypes and communicators, whose layout is
 * private, GPU kernels' handles, and addresses that need probes.
 *
 * A handle gets a ticket at its first use, and user space is asked about it. The thread runs on. It
 * waits for the answer only if it is about to free the handle, or cannot size a call without it.
 */
#pragma once

#include "events.h"
#include "threads.h"

/* After this long, a question that has no answer or a useless one is asked again. No wait goes beyond it. */
#define ANSWER_DUE_NS 500000000
/* A process may spend this long's allowance for waiting at once. */
#define WAIT_BURST_NS 4000000000
#define MAX_ANSWER_POLLS (1 << 23)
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

struct asker {
	struct question last; /* Questions are answered in order. */
	u64 waits_paid_until;
};

/* By address space. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1 << 12);
	__type(key, u64);
	__type(value, struct asker);
} askers SEC(".maps");

/* For each library whose datatypes are pointers, where in them the size is. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 64);
	__type(key, u32);
	__type(value, u64);
} size_offsets SEC(".maps");

/* Whether on_call is sleepable. It can then yield its CPU, and bring in a page that was never touched. */
const volatile bool may_sleep;

/* How much of its time a process may spend waiting for answers, in thousandths. */
u32 wait_permille;
u32 tickets_issued;

static __always_inline u32 new_ticket(void)
{
	return 1 + __sync_fetch_and_add(&tickets_issued, 1);
}

static __always_inline u64 current_address_space(void)
{
	return bpf_get_current_task_btf()->mm->context.ctx_id;
}

static __always_inline struct handle_key key_of(enum value_type type, u64 handle)
{
	return (struct handle_key){ .address_space = current_address_space(), .handle = handle, .type = type };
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
	bool gets_answer = ANSWERED_TYPES >> type & 1;
	struct asker first = {}, *asker;
	struct handle *answer;

	if (!thread)
		return 0;
	first.last.asked_at = thread->event.header.time;
	if (known) {
		first.last.ticket = known->ticket;
		if (!gets_answer || first.last.asked_at < known->asked_at + ANSWER_DUE_NS)
			return first.last.ticket;
		answer = bpf_map_lookup_elem(&answers, &first.last.ticket);
		if (answer && answer->state == HANDLE_RESOLVED)
			return first.last.ticket;
		/* A datatype's handle, or one that could not be read, may stand for another object by now. */
		if (answer || type == VALUE_DATATYPE)
			first.last.ticket = new_ticket();
		*known = first.last;
	} else {
		first.last.ticket = new_ticket();
		if (bpf_map_update_elem(&handles, &key, &first.last, BPF_NOEXIST)) {
			known = bpf_map_lookup_elem(&handles, &key);
			return known ? known->ticket : 0;
		}
	}
	if (!send_question(thread, &key, first.last.ticket)) {
		/* It is asked again at the handle's next use. */
		bpf_map_delete_elem(&handles, &key);
		count_loss(LOST_CALLS);
	} else if (gets_answer) {
		asker = bpf_map_lookup_elem(&askers, &key.address_space);
		if (asker)
			asker->last = first.last;
		else
			bpf_map_update_elem(&askers, &key.address_space, &first, BPF_ANY);
	}
	return first.last.ticket;
}

#define find_handle(thread, type, handle, found) ((void)(found), handle_ticket(thread, type, handle))

struct awaited {
	u64 deadline;
	u64 readable; /* Any address of the process. */
	u32 ticket;
};

/* BPF cannot sleep for a time. Reading a process's memory is its only way to give up the CPU. */
static long poll_for_answer(u32 step, struct awaited *awaited)
{
	u8 byte;

	if (may_sleep)
		bpf_copy_from_user_task(&byte, 1, (void *)awaited->readable, bpf_get_current_task_btf(), 0);
	return bpf_map_lookup_elem(&answers, &awaited->ticket) || !is_recording ||
	       bpf_ktime_get_ns() > awaited->deadline;
}

/* Waits for an answer, within the process's allowance. The wait counts as the probes' cost, and not as the call's time. */
__noinline int await_answer(struct thread *thread, u32 ticket, u64 asked_at)
{
	u64 address_space = current_address_space(), start = bpf_ktime_get_ns(), permille = wait_permille, waited;
	struct asker *asker = bpf_map_lookup_elem(&askers, &address_space);
	struct awaited awaited = { .ticket = ticket };

	if (!may_sleep || !thread || !asker || !permille || bpf_map_lookup_elem(&answers, &awaited.ticket))
		return 0;
	if (asker->waits_paid_until + WAIT_BURST_NS < start)
		asker->waits_paid_until = start - WAIT_BURST_NS;
	if (asker->waits_paid_until >= start)
		return 0;
	awaited.deadline = start + (start - asker->waits_paid_until) / 1000 * permille;
	if (awaited.deadline > asked_at + ANSWER_DUE_NS)
		awaited.deadline = asked_at + ANSWER_DUE_NS;
	awaited.readable = thread->event.frame;
	bpf_loop(MAX_ANSWER_POLLS, poll_for_answer, &awaited, 0);
	waited = bpf_ktime_get_ns() - start;
	asker->waits_paid_until += waited * 1000 / permille;
	thread->event.cost_ns += waited;
	thread->event.header.time += waited;
	return 0;
}

/* Waits for the answers to all that the process has asked so far. */
static __always_inline void await_last_answer(struct thread *thread)
{
	u64 address_space = current_address_space();
	struct asker *asker = bpf_map_lookup_elem(&askers, &address_space);

	if (asker)
		await_answer(thread, asker->last.ticket, asker->last.asked_at);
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

/* Lets user space finish reading a handle that is about to be freed. What it reads later, it discards. */
static __always_inline void forget_handle(struct thread *thread, enum value_type type, u64 handle)
{
	struct handle_key key = key_of(type, handle);
	struct question *known = bpf_map_lookup_elem(&handles, &key);
	struct handle *answer;
	u32 ticket;

	if (!known)
		return;
	ticket = known->ticket;
	await_answer(thread, ticket, known->asked_at);
	answer = answer_to(ticket);
	/* Whichever datatype gets this handle next will have its size at the same address. */
	if (!answer || !answer->size_address)
		bpf_map_delete_elem(&handles, &key);
}
