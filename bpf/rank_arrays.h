/* Values over an array that has an item for each rank of a communicator, as MPI_Alltoallv's counts. */
#pragma once

#include "handles.h"
#include "operands.h"

#define MAX_RANKS (1 << 20)

/* Before its communicator is known, so many items of an array with datatypes are sent. */
#define EARLY_TYPED_ITEMS 64
#define MAX_TYPED_ITEMS 512

struct typed_items {
	struct array_event event;
	s64 items[MAX_TYPED_ITEMS][2]; /* A count, and a size or its ticket. */
};

struct sum_loop {
	struct thread *thread;
	struct value *value;
	u64 skipped; /* A bit for each of the first items that does not count. */
	struct typed_items *copy;
};

/* The size of the current item's datatype, or its ticket. With a count of 0, that need not be valid. */
static __always_inline s64 item_size(struct thread *thread, struct value *value, s64 count)
{
	s64 handle;

	if (count <= 0 || value->datatypes.source == SOURCE_NONE)
		return 1;
	handle = read_operand(thread, &value->datatypes);
	return handle == UNKNOWN_VALUE ? handle : datatype_size(thread, handle, value->datatypes.width);
}

static long add_item(u32 index, struct sum_loop *loop)
{
	struct thread *thread = loop->thread;
	s64 count, size;

	if (index < 64 && loop->skipped >> index & 1)
		return 0;
	thread->item = index;
	count = read_operand(thread, &loop->value->operand);
	size = item_size(thread, loop->value, count);
	if (count == UNKNOWN_VALUE || size < 0) {
		thread->sum = UNKNOWN_VALUE;
		return 1;
	}
	thread->sum += count * size;
	return 0;
}

static long copy_typed_item(u64 index, struct sum_loop *loop)
{
	s64 count;

	if (index >= MAX_TYPED_ITEMS)
		return 1;
	loop->thread->item = index;
	count = read_operand(loop->thread, &loop->value->operand);
	loop->copy->items[index][0] = count;
	loop->copy->items[index][1] = item_size(loop->thread, loop->value, count);
	return 0;
}

static __always_inline void describe_array(struct array_event *event, struct sum_loop *loop, u32 communicator)
{
	event->header = loop->thread->event.header;
	event->header.kind = EVENT_ARRAY;
	event->header.place = new_ticket();
	event->value = *loop->value;
	event->communicator = communicator;
	event->start = 0;
}

/* Has user space add up `count` items, once it knows the communicator and their datatypes. Gives the sum's ticket. */
static __always_inline s64 send_typed_items(struct sum_loop *loop, u32 communicator, u32 count)
{
	struct typed_items *copy = count <= MAX_TYPED_ITEMS ? bpf_ringbuf_reserve(&events, sizeof(*copy), 0) : NULL;
	u32 ticket;

	if (!copy)
		return UNKNOWN_VALUE;
	loop->copy = copy;
	bpf_loop(count, copy_typed_item, loop, 0);
	loop->thread->item = 0;
	describe_array(&copy->event, loop, communicator);
	copy->event.len = count * sizeof(copy->items[0]);
	ticket = copy->event.header.place;
	bpf_ringbuf_submit(copy, wakeup_if_filling());
	return UNKNOWN_VALUE + ticket;
}

/* Has user space work out a value once it knows the communicator. Gives the value's ticket. */
static __always_inline s64 send_array(struct sum_loop *loop, u32 communicator)
{
	struct operand pointer = { .source = loop->value->operand.source, .width = WIDTH_LONG };
	u64 address = read_operand(loop->thread, &pointer) + loop->value->operand.offset, page = address & -PAGE_SIZE;
	struct array_event *event = bpf_ringbuf_reserve(&events, sizeof(*event) + 2 * PAGE_SIZE, 0);
	u32 ticket;

	if (!event)
		return UNKNOWN_VALUE;
	describe_array(event, loop, communicator);
	ticket = event->header.place;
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
	has_datatypes = value->datatypes.source != SOURCE_NONE;
	communicator = answer_to(ticket);
	if (!communicator && has_datatypes)
		return send_typed_items(&loop, ticket, EARLY_TYPED_ITEMS);
	if (!communicator)
		return value->operand.is_indirect ? send_array(&loop, ticket) : UNKNOWN_VALUE;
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
		if (thread->sum == UNKNOWN_VALUE && has_datatypes)
			return send_typed_items(&loop, ticket, count);
	}
	thread->item = 0;
	return thread->sum;
}
