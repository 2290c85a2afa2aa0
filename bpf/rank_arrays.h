/* Values over an array that has an item for each rank of a communicator, as MPI_Alltoallv's counts. */
#pragma once

#include "handles.h"
#include "operands.h"

#define MAX_RANKS (1 << 20)

struct sum_loop {
	struct thread *thread;
	struct value *value;
	u64 skipped; /* A bit for each of the first items that does not count. */
};

static long add_item(u32 index, struct sum_loop *loop)
{
	struct thread *thread = loop->thread;
	struct value *value = loop->value;
	s64 item, size;

	if (index < 64 && loop->skipped >> index & 1)
		return 0;
	thread->item = index;
	item = read_operand(thread, &value->operand);
	if (item == UNKNOWN_VALUE) {
		thread->sum = UNKNOWN_VALUE;
		return 1;
	}
	/* With a count of 0, the datatype need not be valid. */
	if (item && value->datatypes.source != SOURCE_NONE) {
		size = read_operand(thread, &value->datatypes);
		if (size != UNKNOWN_VALUE)
			size = datatype_size(thread, size, value->datatypes.width);
		/* The loop goes on, so that user space is asked about all new datatypes at once. */
		if (size < 0)
			thread->sum = UNKNOWN_VALUE;
		item *= size;
	}
	if (thread->sum != UNKNOWN_VALUE)
		thread->sum += item;
	return 0;
}

/* Has user space work out a value once it knows the communicator. Gives the value's ticket. */
static __always_inline s64 send_array(struct thread *thread, struct value *value, u32 communicator)
{
	struct operand pointer = { .source = value->operand.source, .width = WIDTH_LONG };
	u64 address = read_operand(thread, &pointer) + value->operand.offset, page = address & -PAGE_SIZE;
	struct array_event *event = bpf_ringbuf_reserve(&events, sizeof(*event) + 2 * PAGE_SIZE, 0);
	u32 ticket = new_ticket();

	if (!event)
		return UNKNOWN_VALUE;
	event->header = thread->event.header;
	event->header.kind = EVENT_ARRAY;
	event->header.place = ticket;
	event->value = *value;
	event->communicator = communicator;
	event->start = address - page;
	event->len = 2 * PAGE_SIZE;
	if (bpf_probe_read_user(event + 1, 2 * PAGE_SIZE, (void *)page))
		event->len = bpf_probe_read_user(event + 1, PAGE_SIZE, (void *)page) ? 0 : PAGE_SIZE;
	if (!event->len)
		event->start = 0;
	bpf_ringbuf_submit(event, wakeup_if_filling());
	return UNKNOWN_VALUE + ticket;
}

/* It is negative if that is not known. */
static __always_inline s32 ranks_in(struct handle *communicator, enum rank_range range)
{
	switch (range) {
	case RANGE_LOCAL:
		return communicator->local_size;
	case RANGE_REMOTE:
		return communicator->is_inter ? communicator->size : 0;
	case RANGE_NEIGHBOURS:
		return communicator->out_degree;
	default:
		return communicator->size;
	}
}

/* The sum of the array, or this rank's item. */
__noinline long read_per_rank(struct thread *thread, struct value *value)
{
	struct sum_loop loop = {};
	struct handle *communicator;
	bool has_datatypes;
	u32 ticket, count;
	s64 handle;

	if (!thread || !value)
		return UNKNOWN_VALUE;
	loop.thread = thread;
	loop.value = value;
	handle = read_operand(thread, &value->communicator);
	if (handle == UNKNOWN_VALUE)
		return UNKNOWN_VALUE;
	ticket = handle_ticket(thread, VALUE_COMMUNICATOR, handle);
	/* User space cannot size datatypes later, since they may be freed by then. */
	has_datatypes = value->datatypes.source != SOURCE_NONE;
	if (has_datatypes && !answer_to(ticket))
		await_last_answer(thread);
	communicator = answer_to(ticket);
	if (!communicator)
		return value->operand.is_indirect && !has_datatypes ? send_array(thread, value, ticket) : UNKNOWN_VALUE;
	count = ranks_in(communicator, value->range);
	if (communicator->state != HANDLE_RESOLVED || count > MAX_RANKS)
		return UNKNOWN_VALUE;
	if (value->type == VALUE_OWN) {
		thread->item = communicator->rank;
		thread->sum = read_operand(thread, &value->operand);
	} else {
		loop.skipped = value->range == RANGE_NEIGHBOURS ? communicator->null_neighbours : 0;
		thread->sum = 0;
		bpf_loop(count, add_item, &loop, 0);
		if (thread->sum == UNKNOWN_VALUE && has_datatypes) {
			await_last_answer(thread);
			thread->sum = 0;
			bpf_loop(count, add_item, &loop, 0);
		}
	}
	thread->item = 0;
	return thread->sum;
}
