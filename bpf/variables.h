/*
 * Copies MPICH's variables as MPI_Finalize begins, if user space has not kept them yet. Snapshots of
 * handles cannot be read without them, and a short program ends before user space gets a CPU.
 */
#pragma once

#include "handles.h"

/* By address space. User space deletes an entry when it has the variables. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1 << 12);
	__type(key, u64);
	__type(value, struct wanted_variables);
} wanted_variables SEC(".maps");

struct variables_event {
	struct array_event array;
	struct variables_page page;
	u8 bytes[PAGE_SIZE];
};

struct variables_copy {
	struct thread *thread;
	u64 address_space;
	u64 start;
	u64 sent;
};

static long send_variables_page(u32 index, struct variables_copy *copy)
{
	u64 address = copy->start + (u64)index * PAGE_SIZE;
	struct variables_event *event;

	if (ring_is_fuller_than(2))
		return 1;
	event = bpf_ringbuf_reserve(&events, sizeof(*event), 0);
	if (!event)
		return 1;
	if (bpf_probe_read_user(event->bytes, PAGE_SIZE, (void *)address)) {
		bpf_ringbuf_discard(event, BPF_RB_NO_WAKEUP);
		return 0;
	}
	event->array.header = copy->thread->event.header;
	event->array.header.kind = EVENT_ARRAY;
	event->array.value.type = VALUE_SHUTDOWN;
	event->array.start = 0;
	event->array.len = sizeof(event->page) + PAGE_SIZE;
	event->page = (struct variables_page){ copy->address_space, address };
	bpf_ringbuf_submit(event, BPF_RB_NO_WAKEUP);
	copy->sent++;
	return 0;
}

static __always_inline void send_variables(struct thread *thread)
{
	u64 address_space = key_of(VALUE_SHUTDOWN, 0).address_space;
	struct wanted_variables *wanted = bpf_map_lookup_elem(&wanted_variables, &address_space);
	struct variables_copy copy = { thread, address_space };

	if (!wanted)
		return;
	copy.start = wanted->start;
	bpf_loop(wanted->pages, send_variables_page, &copy, 0);
	wanted->sent = copy.sent;
	announce_startup(thread);
}
