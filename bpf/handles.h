/*
 * Values that user space must look at once: MPI's datatypes and communicators, whose layout is
 * private, GPU kernels' handles, and the addresses of OpenMP's outlined functions, which need probes.
 */
#pragma once

#include "hold.h"
#include "threads.h"

struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1 << 14);
	__type(key, struct handle_key);
	__type(value, struct handle);
} handles SEC(".maps");

/* For each library whose datatypes are pointers, where in them the size is. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 64);
	__type(key, u32);
	__type(value, u64);
} size_offsets SEC(".maps");

/* Whether a thread may wait while a new handle is worked out. One that we attached to may not. */
const volatile bool may_wait;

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

/* Fills in what is known of a handle, and asks about one that is new. */
__noinline int find_handle(struct thread *thread, enum value_type type, u64 handle, struct handle *found)
{
	struct handle_event event = { .key = key_of(type, handle) };
	struct handle *known = bpf_map_lookup_elem(&handles, &event.key);

	if (!thread || !found)
		return 0;
	if (!known || known->is_awaited) {
		struct handle asked = { .ticket = new_ticket(), .is_awaited = may_wait };

		if (bpf_map_update_elem(&handles, &event.key, &asked, BPF_NOEXIST)) {
			known = bpf_map_lookup_elem(&handles, &event.key);
			asked.ticket = known ? known->ticket : 0;
		}
		event.header = thread->event.header;
		event.header.kind = EVENT_HANDLE;
		found->ticket = event.ticket = asked.ticket;
		event.file = thread->file;
		if (may_wait) {
			send_and_wait(&event.header, sizeof(event));
			/* The wait is our cost, and no part of the call. */
			thread->event.header.time = bpf_ktime_get_ns();
			thread->event.cost_ns += thread->event.header.time - event.header.time;
		} else {
			send_now(&event, sizeof(event));
		}
		known = bpf_map_lookup_elem(&handles, &event.key);
		if (known)
			known->is_awaited = false;
	}
	if (known)
		*found = *known;
	return 0;
}

/* A freed handle is reused at once, so the size is read on every call. */
static __always_inline s64 datatype_size(struct thread *thread, u64 handle)
{
	u32 file = thread->file;
	u64 *offset = bpf_map_lookup_elem(&size_offsets, &file), size;
	struct handle found = {};

	/* The MPICH ABI puts a predefined type's size in its handle. */
	if (!offset && handle >> 24 == 0x4c)
		return handle >> 8 & 0xff;
	if (offset)
		found.size_address = handle + *offset;
	else
		find_handle(thread, VALUE_DATATYPE, handle, &found);
	if (!found.size_address)
		return UNKNOWN_VALUE + found.ticket;
	return read_user_word(found.size_address, &size) ? size : UNKNOWN_VALUE;
}

/* Makes user space discard whatever it is still finding out about a handle that is being freed. */
static __always_inline void forget_handle(enum value_type type, u64 handle)
{
	struct handle_key key = key_of(type, handle);
	struct handle *known = bpf_map_lookup_elem(&handles, &key);

	/* Whichever datatype gets this handle next will have its size at the same address. */
	if (known && !known->size_address)
		bpf_map_delete_elem(&handles, &key);
}
