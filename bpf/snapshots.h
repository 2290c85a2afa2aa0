/*
 * Copies an MPI object, and what it points at, when its handle is first used. The object may be freed
 * before user space gets to read it, and no thread waits for that.
 *
 * Its layout is private, so any word that looks like a pointer is followed, breadth first.
 */
#pragma once

#include "events.h"
#include "threads.h"

#define MAX_OBJECT_BYTES 2048
#define DATATYPE_BYTES 256
#define DATATYPE_ROOM (2 * DATATYPE_BYTES + MAX_OBJECT_BYTES)
/* Of what the object points at, this much is copied if malloc tells no size, and this much is searched in turn. */
#define DEFAULT_PIECE_BYTES 128
#define SEARCHED_BYTES 64
#define MAX_UNREAD_SNAPSHOTS 1024
#define POOL_BLOCKS_BYTES 12 /* The address of the table of blocks, and their number. */
#define MPICH_DIRECT 2
#define MPICH_INDIRECT 3

/* By address space and type of handle. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1 << 12);
	__type(key, struct handle_key);
	__type(value, struct pool);
} pools SEC(".maps");

/* User space counts it down. */
u32 unread_snapshots;

struct snapshot_event {
	struct array_event array;
	struct snapshot snapshot;
};

struct search {
	struct snapshot *snapshot;
};

/* The size that glibc's malloc keeps before a block, up to `most`, or `otherwise` if that is not one. */
static __always_inline u64 block_size(u64 address, u64 most, u64 otherwise)
{
	u64 size;

	if (address & 15 || !read_user_word(address - 8, &size) || size & 8 || size < 32 || size > 1 << 24)
		return otherwise;
	size = (size & ~7) - 8;
	return size < most ? size : most;
}

/* Of the snapshot's bytes, only `room` exist. */
static __always_inline void add_piece(struct snapshot *snapshot, const u64 room, u64 address, u64 len)
{
	u64 used = snapshot->used, count;

	/* Older kernels forget a bound that is checked after the value was spilled, so each is checked at its use. */
	barrier_var(len);
	if (len > MAX_OBJECT_BYTES)
		return;
	barrier_var(used);
	if (used > room - MAX_OBJECT_BYTES || bpf_probe_read_user(snapshot->bytes + used, len, (void *)address))
		return;
	count = *(volatile u32 *)&snapshot->count;
	if (count >= SNAPSHOT_PIECES)
		return;
	snapshot->pieces[count] = (struct piece){ address, used, len };
	snapshot->count = count + 1;
	snapshot->used = used + len;
}

/* Looks at the next word of the pieces so far. */
static long follow_word(u32 step, struct search *search)
{
	struct snapshot *snapshot = search->snapshot;
	u64 index = snapshot->searched_piece, at = snapshot->searched_bytes, word;
	u16 *seen;

	if (index >= SNAPSHOT_PIECES || index >= snapshot->count)
		return 1;
	if (at + 8 > snapshot->pieces[index].len || (index && at >= SEARCHED_BYTES)) {
		snapshot->searched_piece++;
		snapshot->searched_bytes = 0;
		return 0;
	}
	snapshot->searched_bytes = at + 8;
	at += snapshot->pieces[index].start;
	barrier_var(at);
	if (at > SNAPSHOT_BYTES - 8)
		return 1;
	word = *(u64 *)(snapshot->bytes + at);
	if (word < 1 << 16 || word >> 47 || word & 3)
		return 0;
	/* The ring's memory is not cleared, so an entry counts only if its piece agrees. */
	seen = &snapshot->piece_by_hash[word * 0x9e3779b97f4a7c15ul >> 56];
	index = *seen;
	barrier_var(index);
	if (index < SNAPSHOT_PIECES && index < snapshot->count && snapshot->pieces[index].address == word)
		return 0;
	*seen = snapshot->count;
	add_piece(snapshot, SNAPSHOT_BYTES, word, block_size(word, MAX_PIECE_BYTES, DEFAULT_PIECE_BYTES));
	return snapshot->count >= SNAPSHOT_PIECES || snapshot->used > SNAPSHOT_BYTES - MAX_OBJECT_BYTES;
}

static __always_inline struct pool *pool_of(struct handle_key *key)
{
	u64 handle = key->handle;
	struct pool *pool;

	key->handle = 0;
	pool = bpf_map_lookup_elem(&pools, key);
	key->handle = handle;
	return pool;
}

/* Where an indirect handle's pool has the address of its block. It is 0 if there is no such place. */
static __always_inline u64 block_entry(struct pool *pool, u64 handle)
{
	u64 table;

	if (!pool || handle >> 30 != MPICH_INDIRECT || !read_user_word(pool->blocks_at, &table))
		return 0;
	return table + 8 * (handle >> 12 & 0x3fff);
}

/* Where the object of a handle is, and at most how large. The address is 0 if that is not known. */
static __always_inline u64 object_of(struct pool *pool, u64 handle, u64 *len)
{
	u64 block;

	if (!pool) {
		*len = block_size(handle, MAX_OBJECT_BYTES, MAX_OBJECT_BYTES);
		return handle;
	}
	/* MPICH's handles have their kind in the top two bits, and then an index or a block and an index. */
	*len = pool->object_size < MAX_OBJECT_BYTES ? pool->object_size : MAX_OBJECT_BYTES;
	if (handle >> 30 == MPICH_DIRECT)
		return pool->direct + (handle & 0x3ffffff) * pool->object_size;
	if (read_user_word(block_entry(pool, handle), &block))
		return block + (handle & 0xfff) * pool->object_size;
	return 0;
}

static __always_inline void send_snapshot_of(struct thread *thread, struct handle_key *key, u32 ticket, const bool is_datatype)
{
	const u64 room = is_datatype ? DATATYPE_ROOM : SNAPSHOT_BYTES;
	struct pool *pool = pool_of(key);
	struct snapshot_event *event;
	struct search search;
	u64 handle = key->handle, address, len;

	if (pool && pool->has_pointers)
		handle = read_user_word(handle, &handle) ? (u32)handle : 0;
	address = object_of(pool, handle, &len);
	if (address < PAGE_SIZE || unread_snapshots >= MAX_UNREAD_SNAPSHOTS || ring_is_fuller_than(2))
		return;
	event = bpf_ringbuf_reserve(&events, sizeof(*event) - SNAPSHOT_BYTES + room, 0);
	if (!event)
		return;
	search.snapshot = &event->snapshot;
	event->snapshot.count = event->snapshot.used = 0;
	event->snapshot.searched_piece = event->snapshot.searched_bytes = 0;
	add_piece(&event->snapshot, room, address, is_datatype ? DATATYPE_BYTES : len);
	if (!event->snapshot.count) {
		bpf_ringbuf_discard(event, BPF_RB_NO_WAKEUP);
		return;
	}
	/* The way to the object may be gone by the time that it is read, or newer than user space's copy. */
	address = block_entry(pool, handle);
	if (pool && address) {
		add_piece(&event->snapshot, room, pool->blocks_at, POOL_BLOCKS_BYTES);
		add_piece(&event->snapshot, room, address, sizeof(address));
	}
	if (!is_datatype)
		bpf_loop(SNAPSHOT_BYTES / 8, follow_word, &search, 0);
	event->array.header = thread->event.header;
	event->array.header.kind = EVENT_ARRAY;
	event->array.header.place = ticket;
	event->array.value.type = key->type;
	event->array.start = 0;
	event->array.len = __builtin_offsetof(struct snapshot, bytes) + event->snapshot.used;
	__sync_fetch_and_add(&unread_snapshots, 1);
	bpf_ringbuf_submit(event, BPF_RB_NO_WAKEUP);
}

/* It comes just before the question that has this ticket. A ring that is filling has no room for it. */
static __always_inline void send_snapshot(struct thread *thread, struct handle_key *key, u32 ticket)
{
	if (key->type == VALUE_DATATYPE)
		send_snapshot_of(thread, key, ticket, true);
	else if (key->type == VALUE_COMMUNICATOR)
		send_snapshot_of(thread, key, ticket, false);
}
