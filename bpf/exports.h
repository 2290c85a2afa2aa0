/*
 * Tells whether a library that the loader is mapping exports a runtime's symbols, from its GNU hash table.
 *
 * The loader first maps a library's whole extent from offset 0, and then each further segment over that.
 * In between, the file can be read at its offsets. These are pages that the loader is about to read too.
 */
#pragma once

#include "shared.h"

#define ELF_MAGIC_64 0x02464c457f /* With the byte for the class. */
#define PT_LOAD 1
#define PT_DYNAMIC 2
#define DT_GNU_HASH 0x6ffffef5
#define MAX_SEGMENTS 32
#define MAX_DYNAMIC_ENTRIES 256
#define MAX_HASH_CHAIN 64

/* The hashes of the symbols that make a library worth a pause. The list ends at a 0. */
u32 wanted_exports[MAX_WANTED_EXPORTS];

struct segment {
	u32 type;
	u32 flags;
	u64 offset;
	u64 address;
	u64 physical_address;
	u64 file_size;
	u64 memory_size;
	u64 alignment;
};

/* It is 0 if it cannot be read. */
static __always_inline u64 integer_at(u64 address, const u32 bytes)
{
	u64 value = 0;

	bpf_copy_from_user(&value, bytes, (void *)address);
	return value;
}

/* The file offset of the segment of this type, or for PT_LOAD that of `address`. It is 0 if there is none. */
__noinline long offset_in_library(u64 base, u32 type, u64 address)
{
	u64 table = base + integer_at(base + 32, 8), count = integer_at(base + 56, 2);
	struct segment segment;

	for (u32 i = 0; i < MAX_SEGMENTS && i < count; i++) {
		if (bpf_copy_from_user(&segment, sizeof(segment), (void *)table + i * sizeof(segment)))
			break;
		if (segment.type == type && type == PT_DYNAMIC)
			return segment.offset;
		if (segment.type == type && address - segment.address < segment.file_size)
			return segment.offset + address - segment.address;
	}
	return 0;
}

__noinline long hash_table_offset(u64 base)
{
	u64 entries = offset_in_library(base, PT_DYNAMIC, 0), tag;

	for (u32 i = 0; i < MAX_DYNAMIC_ENTRIES && entries; i++) {
		tag = integer_at(base + entries + 16 * i, 8);
		if (tag == DT_GNU_HASH)
			return offset_in_library(base, PT_LOAD, integer_at(base + entries + 16 * i + 8, 8));
		if (!tag)
			break;
	}
	return 0;
}

/* The names are not compared, since a chance match of 31 bits costs only a pause. */
__noinline int has_hash(u64 table, u32 hash)
{
	u64 bucket_count = integer_at(table, 4), first_symbol = integer_at(table + 4, 4);
	u64 buckets = table + 16 + 8 * integer_at(table + 8, 4), symbol, entry;

	if (!bucket_count)
		return false;
	symbol = integer_at(buckets + 4 * (hash % bucket_count), 4);
	if (!symbol || symbol < first_symbol)
		return false;
	for (u32 i = 0; i < MAX_HASH_CHAIN; i++) {
		entry = integer_at(buckets + 4 * (bucket_count + symbol - first_symbol + i), 4);
		if ((entry | 1) == (hash | 1))
			return true;
		/* The low bit ends a chain. */
		if (!entry || entry & 1)
			break;
	}
	return false;
}

/* `base` is where the file's start is mapped. Only a sleepable program may call this. */
__noinline int exports_wanted_symbol(u64 base)
{
	u64 table = wanted_exports[0] && integer_at(base, 5) == ELF_MAGIC_64 ? hash_table_offset(base) : 0;

	for (u32 i = 0; i < MAX_WANTED_EXPORTS && table && wanted_exports[i]; i++)
		if (has_hash(base + table, wanted_exports[i]))
			return true;
	return false;
}
