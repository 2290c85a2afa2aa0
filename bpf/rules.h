/* From an address of the current process to its file, offset and unwind rule. */
#pragma once

#include "files.h"
#include "moved_code.h"

#define MAX_TREE_HEIGHT 3
#define CACHE_BITS 10

enum rule_kind {
	RULE_MISSING,
	RULE_OFFSET,
	RULE_INDIRECT,
	RULE_RETURN_IN_REGISTER,
	RULE_SIGNAL,
	RULE_OUTERMOST,
	RULE_UNSUPPORTED,
	RULE_NOT_LOADED,
};

enum saved_at { SAVED_UNCHANGED, SAVED_AT_CFA, SAVED_AT_BP, SAVED_LOST };

struct place {
	u64 address;
	u32 mappings_version;
	u32 file;
	u32 offset;
	struct rule rule;
};

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 1 << 16);
	__type(key, struct rule_key);
	__type(value, struct rule_node);
} rules SEC(".maps");

/* A sample can interrupt a probe, and a counter anything, so each CPU has the state for three walks. */
enum walker { WALKER_IN_INTERRUPT, WALKER_IN_PROBE, WALKER_IN_NMI, WALKERS };

/* Callers repeat from sample to sample, so most frames cost one cache line. */
struct place_cache {
	struct place places[1 << CACHE_BITS];
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, WALKERS);
	__type(key, u32);
	__type(value, struct place_cache);
} place_caches SEC(".maps");

static __always_inline struct place *cache_slot(struct place_cache *cache, u64 address)
{
	return &cache->places[address * 0x9e3779b97f4a7c15ul >> (64 - CACHE_BITS)];
}

/* Searches one node. Returns 1 with the rule filled in, or 0 with `key` moved down a level. */
__noinline int search_node(struct rule_key *key, struct place *place)
{
	struct rule_key on_stack; /* Linux 6.1 takes no map key from a global function's argument. */
	struct rule_node *node;
	u64 found = 0;

	if (!key || !place)
		return 1;
	on_stack = *key;
	node = bpf_map_lookup_elem(&rules, &on_stack);
	if (!node) {
		place->rule.kind = RULE_NOT_LOADED;
		return 1;
	}
	for (u64 step = 128; step; step /= 2) {
		u64 probe = found + step;

		barrier_var(probe);
		/* A comparison that is computed, not branched on, leaves the verifier one path. */
		if (probe < ROWS_PER_NODE)
			found += step & ((s64)((u64)node->starts[probe] - place->offset - 1) >> 63);
	}
	barrier_var(found);
	if (found >= ROWS_PER_NODE)
		return 1;
	key->level++;
	key->index = key->index * ROWS_PER_NODE + found;
	place->rule = node->rules[found];
	return node->is_leaf != 0;
}

/* The mapping that the last lookup found. Neighbouring frames are mostly in one file. */
struct recent_mapping {
	struct mapping mapping;
	struct mapping next;
	u32 file;
};

/* Finds the file of recent->mapping and its offset there, or returns false if user space must. */
static __always_inline bool identify_mapping(struct recent_mapping *recent)
{
	struct mapping *mapping = &recent->mapping;
	long origin;

	if (mapping->start == (u64)bpf_get_current_task_btf()->mm->context.vdso) {
		recent->file = FILE_VDSO;
		mapping->offset = 0;
	} else if (may_be_moved_code(mapping, &recent->next)) {
		origin = origin_of_code(mapping);
		recent->file = origin;
		return origin >= 0;
	} else {
		recent->file = mapping->file ? file_id(mapping, true) : FILE_ANONYMOUS;
	}
	return true;
}

/* Fills in `place` for its address, or returns 0 if no code is mapped there. */
__noinline int find_place(struct place *place, struct recent_mapping *recent)
{
	struct rule_key key = {};
	struct mapping *mapping;

	if (!place || !recent)
		return 0;
	mapping = &recent->mapping;
	if (place->address < mapping->start || place->address >= mapping->end) {
		if (!find_mapping(place->address, mapping) || !mapping->executable) {
			mapping->end = 0;
			return 0;
		}
		if (!identify_mapping(recent)) {
			mapping->end = 0;
			place->file = FILE_ANONYMOUS;
			place->rule.kind = RULE_NOT_LOADED;
			return 1;
		}
	}
	place->file = key.file = recent->file;
	if (key.file == FILE_ANONYMOUS) {
		/* Generated code has no rules. Most of it keeps a frame pointer. */
		place->offset = 0;
		place->rule = (struct rule){
			.kind = RULE_OFFSET,
			.reg = BP,
			.offset = 16,
			.bp_words = -2,
			.saved_at = SAVED_AT_CFA | SAVED_LOST << 4,
		};
		return 1;
	}
	place->offset = place->address - mapping->start + mapping->offset;
	for (int level = 0; level < MAX_TREE_HEIGHT; level++)
		if (search_node(&key, place))
			break;
	return 1;
}
