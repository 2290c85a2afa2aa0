/*
 * Values that user space must look at once: MPI's datatypes and communicators, whose layout is
 * private, GPU kernels' handles, and addresses that need probes. No thread waits for the answer.
 */
#pragma once

#include "events.h"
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
	if (!known) {
		struct handle asked = { .ticket = new_ticket() };

		*found = asked;
		if (bpf_map_update_elem(&handles, &event.key, &asked, BPF_NOEXIST))
			known = bpf_map_lookup_elem(&handles, &event.key);
	}
	if (known) {
		*found = *known;
		return 0;
	}
	event.header = thread->event.header;
	event.header.kind = EVENT_HANDLE;
	event.ticket = found->ticket;
	event.file = thread->file;
	event.function = thread->event.function;
	/* A question that was lost is asked again at the handle's next use. */
	if (!send_now(&event, sizeof(event))) {
		bpf_map_delete_elem(&handles, &event.key);
		count_loss(LOST_CALLS);
	}
	return 0;
}

/* A freed handle is reused at once, so the size is read on every call. */
static __always_inline s64 datatype_size(struct thread *thread, u64 handle, enum operand_width width)
{
	u32 file = thread->file;
	u64 *offset = bpf_map_lookup_elem(&size_offsets, &file), size;
	struct handle found = {};

	/* The MPICH ABI puts a predefined type's size in its handle. */
	if (width == WIDTH_UINT && handle >> 24 == 0x4c)
		return handle >> 8 & 0xff;
	/* In the standard ABI, predefined handles are small numbers and the others are pointers. */
	if (offset && handle >= PAGE_SIZE)
		found.size_address = handle + *offset;
	else
		find_handle(thread, VALUE_DATATYPE, handle, &found);
	if (!found.size_address)
		return UNKNOWN_VALUE + found.ticket;
	return read_user_word(found.size_address, &size) ? size : UNKNOWN_VALUE;
}

static __always_inline void await_last_answer(struct thread *thread)
{
}

/* Makes user space discard whatever it is still finding out about a handle that is being freed. */
static __always_inline void forget_handle(struct thread *thread, enum value_type type, u64 handle)
{
	struct handle_key key = key_of(type, handle);
	struct handle *known = bpf_map_lookup_elem(&handles, &key);

	/* Whichever datatype gets this handle next will have its size at the same address. */
	if (known && !known->size_address)
		bpf_map_delete_elem(&handles, &key);
}
