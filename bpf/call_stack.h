/*
 * The whole stack of a traced call. Calls come from the same few stacks, so one is walked only if
 * the return addresses that the last walk from there found are no longer all in their places.
 */
#pragma once

#include "handles.h"
#include "send_stack.h"

#define KNOWN_STACK_BITS 12
#define HASH_FACTOR 0x9e3779b97f4a7c15ul

/* Threads share these with no lock. The check covers every field, so a torn entry fails it. */
struct known_stack {
	u64 check;
	u32 ticket;
	u32 frames;
	u32 slots[KNOWN_STACK_FRAMES]; /* How far above rsp each return address is. */
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1 << KNOWN_STACK_BITS);
	__type(key, u32);
	__type(value, struct known_stack);
} known_stacks SEC(".maps");

/* A hash of `seed`, the entry, and the words that its slots hold now. */
__noinline long check_of(struct known_stack *known, u64 seed, u64 sp)
{
	u64 trampoline = trampoline_of(bpf_get_current_task_btf()), hash, word;

	if (!known)
		return 0;
	hash = (seed ^ known->ticket) * HASH_FACTOR;
	for (u32 i = 0; i < KNOWN_STACK_FRAMES && i < known->frames; i++) {
		u64 slot = sp + known->slots[i];

		read_user_word(slot, &word);
		if (word == trampoline)
			word = replaced_return_address(slot);
		hash = ((hash ^ hash >> 32) + word + slot) * HASH_FACTOR;
	}
	return hash | 1;
}

/* Walks and sends the stack, unless a thread that was preempted on this CPU is sending one. */
__noinline int send_call_stack(u32 ticket, struct known_stack *known)
{
	struct header header = new_header(EVENT_CALL_STACK, bpf_get_current_task_btf());
	u32 walker = WALKER_IN_PROBE;
	struct walk *walk = bpf_map_lookup_elem(&walks, &walker);
	bool is_known;

	if (!walk || !known || __sync_lock_test_and_set(&walk->is_busy, 1))
		return false;
	header.place = ticket;
	is_known = send_stack(NULL, header, false, WALKER_IN_PROBE, 0) && walk->event.status == STACK_COMPLETE &&
		   walk->has_slots;
	known->frames = is_known ? walk->event.user_frames - 1 : 0;
	__builtin_memcpy(known->slots, walk->slots, sizeof(known->slots));
	__sync_lock_test_and_set(&walk->is_busy, 0);
	return is_known;
}

/* The ticket of the stack of the probe at `ip`. */
static __always_inline u32 call_stack_ticket(u64 ip, u64 sp, u64 return_slot)
{
	u64 seed = (mappings_version(bpf_get_current_task_btf()->mm) * HASH_FACTOR + ip) * HASH_FACTOR + sp, caller;
	struct known_stack *known;
	u32 index, ticket;

	read_user_word(return_slot, &caller);
	index = (seed * HASH_FACTOR + caller) * HASH_FACTOR >> (64 - KNOWN_STACK_BITS);
	known = bpf_map_lookup_elem(&known_stacks, &index);
	if (!known)
		return 0;
	ticket = *(volatile u32 *)&known->ticket;
	if (tickets_issued - ticket < REMEMBERED_TICKETS / 2 && known->check == check_of(known, seed, sp) &&
	    ticket == *(volatile u32 *)&known->ticket)
		return ticket;
	known->ticket = ticket = new_ticket();
	known->check = send_call_stack(ticket, known) ? check_of(known, seed, sp) : 0;
	return ticket;
}
