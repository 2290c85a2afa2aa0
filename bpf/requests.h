/*
 * Sends the asynchronous I/O that a traced call has submitted or seen complete, as the call's items.
 *
 * libaio passes both in arrays. io_uring has them in two rings, which are read through the kernel's
 * own pointers, so that it does not matter which library fills them. An entry stays in its ring after
 * it is consumed, so each call sends those that have been added since the last.
 */
#pragma once

#include "values.h"

/* How a call's arguments lead to its requests. */
enum request_source {
	REQUESTS_NONE,
	REQUESTS_LIBURING,
	REQUESTS_IO_URING_ENTER,
	REQUESTS_IO_SUBMIT,
	REQUESTS_IO_GETEVENTS,
	REQUESTS_SYSCALL,
};

/* Recordings have these numbers, and analysis/src/views/io/requests.rs reads them. */
enum request_step {
	STEP_SUBMITTED_OTHER,
	STEP_SUBMITTED_READ,
	STEP_SUBMITTED_WRITE,
	STEP_SUBMITTED_COPY,
	STEP_COMPLETED,
	STEP_PROGRESSED, /* A completion that another will follow. */
	STEP_MISSED, /* Entries were overwritten before they were read. */
	STEP_IS_SILENT = 8, /* Added to a submission that has no completion if it succeeds. */
};

/* The values of an item, in the order of capture/src/probes/requests.rs. */
enum request_value { ITEM_RING, ITEM_REQUEST, ITEM_STEP, ITEM_FILE, ITEM_SOURCE, ITEM_BYTES, ITEM_VALUES };

#define SYS_IO_GETEVENTS 208
#define SYS_IO_SUBMIT 209
#define SYS_IO_PGETEVENTS 333
#define SYS_IO_URING_ENTER 426
#define MAX_REQUESTS (1 << 16)
#define MAX_VECTORS 1024

/* Where liburing 2 keeps the descriptor in its struct io_uring. */
#define LIBURING_RING_FD 196
#define IORING_SETUP_SQE128 (1 << 10)
#define IORING_SETUP_CQE32 (1 << 11)
#define IORING_SETUP_NO_SQARRAY (1 << 16)
/* Later flags mix entries of two sizes in a ring, or change how it is indexed. */
#define IORING_SETUP_KNOWN ((1 << 18) - 1)
#define IORING_ENTER_REGISTERED_RING (1 << 4)
#define IOSQE_FIXED_FILE (1 << 0)
#define IOSQE_CQE_SKIP_SUCCESS (1 << 6)
#define IORING_CQE_F_MORE (1 << 1)
#define SPLICE_F_FD_IN_FIXED (1u << 31)

/* Sets of opcodes, with a bit for each. */
#define OP(code) (1ul << (code))
#define IORING_VECTORED (OP(1) | OP(2) | OP(60) | OP(61))
#define IORING_MESSAGES (OP(9) | OP(10) | OP(48))
#define IORING_READS (OP(1) | OP(4) | OP(10) | OP(22) | OP(27) | OP(49) | OP(60))
#define IORING_WRITES (OP(2) | OP(5) | OP(9) | OP(23) | OP(26) | OP(47) | OP(48) | OP(61))
#define IORING_COPIES (OP(30) | OP(33))
#define AIO_VECTORED (OP(7) | OP(8))
#define AIO_READS (OP(0) | OP(7))
#define AIO_WRITES (OP(1) | OP(8))

/* The starts of the system calls' own structures, which never change. */
struct submission_entry {
	u8 opcode, flags;
	u16 priority;
	s32 descriptor;
	u64 offset, address;
	u32 len, splice_flags;
	u64 user_data;
	u32 buffer_and_personality;
	s32 source_descriptor;
};

struct completion_entry {
	u64 user_data;
	s32 result;
	u32 flags;
};

struct aio_request {
	u64 data, key_and_flags;
	u16 opcode, priority;
	u32 descriptor;
	u64 address, len;
};

struct aio_event {
	u64 data, request;
	s64 result, second_result;
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct io_uring {
	u32 head;
	u32 tail;
};

struct io_uring_cqe {
	u64 user_data;
};

struct io_rings {
	struct io_uring sq, cq;
	struct io_uring_cqe cqes[];
};

struct io_rsrc_node {
	unsigned long file_ptr;
};

struct io_rsrc_data {
	unsigned int nr;
	struct io_rsrc_node **nodes;
};

struct io_fixed_file {
	unsigned long file_ptr;
};

/* It has `files` up to Linux 6.12, and `data` after that. */
struct io_file_table {
	struct io_fixed_file *files;
	struct io_rsrc_data data;
};

struct io_ring_ctx {
	unsigned int flags;
	struct io_rings *rings;
	u32 *sq_array;
	struct io_uring_sqe *sq_sqes;
	unsigned int sq_entries, cq_entries;
	struct io_file_table file_table;
	unsigned int nr_user_files;
};

struct file___with_data {
	void *private_data;
};

#pragma clang attribute pop

/* How far the two rings have been sent. */
struct ring_position {
	u32 submitted;
	u32 completed;
};

/* By the number of the ring's inode, which each has to itself. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1 << 12);
	__type(key, u64);
	__type(value, struct ring_position);
} ring_positions SEC(".maps");

int send_call(struct thread *thread, enum event_kind kind, u64 count);

struct request_loop {
	struct thread *thread;
	u64 queue; /* The kernel's struct io_ring_ctx, or the address of libaio's array. */
	u32 first;
	enum event_kind kind;
};

struct vector_loop {
	struct thread *thread;
	u64 address;
};

static long add_vector(u32 index, struct vector_loop *loop)
{
	u64 len = 0;

	read_user_word(loop->address + 16 * (u64)index + 8, &len);
	loop->thread->sum += len;
	return 0;
}

/* The bytes of `count` struct iovec. */
__noinline long bytes_of_vectors(struct thread *thread, u64 address, u64 count)
{
	struct vector_loop loop = { thread, address };

	if (!thread || count > MAX_VECTORS)
		return UNKNOWN_VALUE;
	thread->sum = 0;
	bpf_loop(count, add_vector, &loop, 0);
	return thread->sum;
}

/* The address of a struct file, by its descriptor or by its index among those registered with a ring. */
__noinline u64 file_of_request(u64 queue, u32 index, int is_registered)
{
	struct io_ring_ctx *ring = (void *)queue;
	struct io_rsrc_node *node = NULL;
	u64 file = 0;

	if (!is_registered)
		return (u64)open_file(index);
	if (bpf_core_field_exists(ring->file_table.data)) {
		if (index < BPF_CORE_READ(ring, file_table.data.nr))
			bpf_probe_read_kernel(&node, sizeof(node), BPF_CORE_READ(ring, file_table.data.nodes) + index);
		file = BPF_CORE_READ(node, file_ptr);
	} else if (bpf_core_field_exists(ring->file_table.files) && index < BPF_CORE_READ(ring, nr_user_files)) {
		bpf_probe_read_kernel(&file, sizeof(file), (u64 *)BPF_CORE_READ(ring, file_table.files) + index);
	}
	/* The low bits are flags. */
	return file & ~7ul;
}

static __always_inline s64 *begin_item(struct thread *thread, u64 request, enum request_step step, s64 bytes)
{
	s64 *values = thread->event.values;

	values[ITEM_REQUEST] = request;
	values[ITEM_STEP] = step;
	values[ITEM_FILE] = values[ITEM_SOURCE] = UNKNOWN_VALUE;
	values[ITEM_BYTES] = bytes;
	return values;
}

/*
 * Sends a submission whose files are still the addresses of their struct file. Reading it and naming
 * its files are calls one after the other, since older kernels allow a chain only 512 bytes of stack.
 */
static __always_inline void send_with_paths(struct thread *thread, enum event_kind kind)
{
	s64 *values = thread->event.values;

	for (int i = ITEM_FILE; i <= ITEM_SOURCE; i++)
		if (values[i] != UNKNOWN_VALUE)
			values[i] = file_ticket(values[i]);
	send_call(thread, kind, ITEM_VALUES);
}

/* Makes an item of the submission at `position` of a ring. Returns whether it could be read. */
__noinline int read_submission(struct thread *thread, u64 queue, u32 position)
{
	struct io_ring_ctx *ring = (void *)queue;
	u32 flags = BPF_CORE_READ(ring, flags), mask = BPF_CORE_READ(ring, sq_entries) - 1, slot = position & mask;
	struct submission_entry entry;
	u64 op, offset;
	s64 *values;

	if (!thread)
		return false;
	if (!(flags & IORING_SETUP_NO_SQARRAY))
		bpf_probe_read_kernel(&slot, sizeof(slot), BPF_CORE_READ(ring, sq_array) + slot);
	offset = (u64)slot << (flags & IORING_SETUP_SQE128 ? 7 : 6);
	if (slot > mask || bpf_probe_read_kernel(&entry, sizeof(entry), (void *)BPF_CORE_READ(ring, sq_sqes) + offset))
		return false;
	op = entry.opcode < 64 ? OP(entry.opcode) : 0;
	values = begin_item(thread, entry.user_data, STEP_SUBMITTED_OTHER, op & IORING_MESSAGES ? UNKNOWN_VALUE : entry.len);
	if (op & (IORING_READS | IORING_WRITES | IORING_COPIES)) {
		values[ITEM_STEP] = op & IORING_READS  ? STEP_SUBMITTED_READ :
				    op & IORING_WRITES ? STEP_SUBMITTED_WRITE :
							 STEP_SUBMITTED_COPY;
		values[ITEM_FILE] = file_of_request(queue, entry.descriptor, entry.flags & IOSQE_FIXED_FILE);
	}
	if (op & IORING_COPIES)
		values[ITEM_SOURCE] =
			file_of_request(queue, entry.source_descriptor, !!(entry.splice_flags & SPLICE_F_FD_IN_FIXED));
	if (op & IORING_VECTORED)
		values[ITEM_BYTES] = bytes_of_vectors(thread, entry.address, entry.len);
	if (entry.flags & IOSQE_CQE_SKIP_SUCCESS)
		values[ITEM_STEP] |= STEP_IS_SILENT;
	return true;
}

static long send_submission(u32 index, struct request_loop *loop)
{
	if (read_submission(loop->thread, loop->queue, loop->first + index))
		send_with_paths(loop->thread, loop->kind);
	return 0;
}

static long send_completion(u32 index, struct request_loop *loop)
{
	struct io_ring_ctx *ring = (void *)loop->queue;
	u64 slot = (loop->first + index) & (BPF_CORE_READ(ring, cq_entries) - 1);
	void *entries = (void *)BPF_CORE_READ(ring, rings) + offset_in_kernel(struct io_rings, cqes);
	struct completion_entry entry;

	entries += slot << (BPF_CORE_READ(ring, flags) & IORING_SETUP_CQE32 ? 5 : 4);
	if (bpf_probe_read_kernel(&entry, sizeof(entry), entries))
		return 0;
	begin_item(loop->thread, entry.user_data, entry.flags & IORING_CQE_F_MORE ? STEP_PROGRESSED : STEP_COMPLETED,
		   entry.result);
	send_call(loop->thread, loop->kind, ITEM_VALUES);
	return 0;
}

/* Takes the entries from loop->first up to `tail`, unless another thread was first. Gives their number. */
static __always_inline u32 take_entries(struct request_loop *loop, u32 *position, u32 tail, u32 capacity)
{
	u32 count = tail - loop->first;

	if (!count || __sync_val_compare_and_swap(position, loop->first, tail) != loop->first)
		return 0;
	if (count <= capacity)
		return count;
	begin_item(loop->thread, 0, STEP_MISSED, UNKNOWN_VALUE);
	send_call(loop->thread, loop->kind, ITEM_VALUES);
	return 0;
}

/* Gives the struct io_ring_ctx behind `descriptor`, if there is one, and makes it the ring of the next items. */
__noinline u64 select_ring(struct thread *thread, u32 descriptor)
{
	struct file *file = open_file(descriptor);
	struct dentry *dentry = BPF_CORE_READ(file, f_path.dentry);
	struct ring_position start;
	struct io_ring_ctx *ring;
	u64 name = 0, inode;

	if (!thread || !bpf_core_type_exists(struct io_ring_ctx))
		return 0;
	bpf_probe_read_kernel(&name, sizeof(name), BPF_CORE_READ(dentry, d_name.name));
	/* A file on a disk can have any name, but it is in a folder. */
	if (name != *(u64 *)"[io_urin" || BPF_CORE_READ(dentry, d_parent) != dentry)
		return 0;
	ring = BPF_CORE_READ((struct file___with_data *)file, private_data);
	if (BPF_CORE_READ(ring, flags) & ~IORING_SETUP_KNOWN)
		return 0;
	thread->event.values[ITEM_RING] = inode = BPF_CORE_READ(file, f_inode, i_ino);
	if (!bpf_map_lookup_elem(&ring_positions, &inode)) {
		start = (struct ring_position){ BPF_CORE_READ(ring, rings, sq.head), BPF_CORE_READ(ring, rings, cq.tail) };
		bpf_map_update_elem(&ring_positions, &inode, &start, BPF_NOEXIST);
	}
	return (u64)ring;
}

/* Sends what is new in the io_uring that the process has open as `descriptor`. */
__noinline int send_ring(struct thread *thread, enum event_kind kind, u32 descriptor)
{
	struct ring_position *position;
	struct request_loop loop;
	struct io_ring_ctx *ring;
	u64 inode;
	u32 count;

	if (!thread || !bpf_core_type_exists(struct io_ring_ctx))
		return 0;
	ring = (void *)select_ring(thread, descriptor);
	inode = thread->event.values[ITEM_RING];
	position = ring ? bpf_map_lookup_elem(&ring_positions, &inode) : NULL;
	if (!position)
		return 0;
	loop = (struct request_loop){ thread, (u64)ring, *(volatile u32 *)&position->submitted, kind };
	count = take_entries(&loop, &position->submitted, BPF_CORE_READ(ring, rings, sq.tail), BPF_CORE_READ(ring, sq_entries));
	bpf_loop(count, send_submission, &loop, 0);
	loop.first = *(volatile u32 *)&position->completed;
	count = take_entries(&loop, &position->completed, BPF_CORE_READ(ring, rings, cq.tail), BPF_CORE_READ(ring, cq_entries));
	bpf_loop(count, send_completion, &loop, 0);
	return 0;
}

/* Makes an item of libaio's request at `address`. Returns whether it could be read. */
__noinline int read_aio_request(struct thread *thread, u64 address)
{
	struct aio_request request;
	s64 *values;
	u64 op;

	if (!thread || bpf_probe_read_user(&request, sizeof(request), (void *)address))
		return false;
	op = request.opcode < 64 ? OP(request.opcode) : 0;
	values = begin_item(thread, address, STEP_SUBMITTED_OTHER, request.len);
	if (op & (AIO_READS | AIO_WRITES)) {
		values[ITEM_STEP] = op & AIO_READS ? STEP_SUBMITTED_READ : STEP_SUBMITTED_WRITE;
		values[ITEM_FILE] = (u64)open_file(request.descriptor);
	}
	if (op & AIO_VECTORED)
		values[ITEM_BYTES] = bytes_of_vectors(thread, request.address, request.len);
	return true;
}

static long send_aio_request(u32 index, struct request_loop *loop)
{
	u64 address = 0;

	read_user_word(loop->queue + 8 * (u64)index, &address);
	if (read_aio_request(loop->thread, address))
		send_with_paths(loop->thread, loop->kind);
	return 0;
}

static long send_aio_event(u32 index, struct request_loop *loop)
{
	struct aio_event event;

	if (bpf_probe_read_user(&event, sizeof(event), (void *)loop->queue + sizeof(event) * index))
		return 1;
	begin_item(loop->thread, event.request, STEP_COMPLETED, event.result);
	send_call(loop->thread, loop->kind, ITEM_VALUES);
	return 0;
}

/* Sends the items of libaio's array at `address`. The call's result is their number. */
__noinline int send_aio(struct thread *thread, u64 address, int are_events)
{
	struct request_loop loop = { .thread = thread, .queue = address, .kind = EVENT_EXIT_ITEM };

	if (!thread || (u32)thread->result > MAX_REQUESTS)
		return 0;
	thread->event.values[ITEM_RING] = 0;
	if (are_events)
		bpf_loop(thread->result, send_aio_event, &loop, 0);
	else
		bpf_loop(thread->result, send_aio_request, &loop, 0);
	return 0;
}

static __always_inline enum request_source source_of_system_call(u64 number)
{
	switch (number) {
	case SYS_IO_SUBMIT:
		return REQUESTS_IO_SUBMIT;
	case SYS_IO_GETEVENTS:
	case SYS_IO_PGETEVENTS:
		return REQUESTS_IO_GETEVENTS;
	case SYS_IO_URING_ENTER:
		return REQUESTS_IO_URING_ENTER;
	default:
		return REQUESTS_NONE;
	}
}

/* Sends the requests of the innermost call. `kind` is that of the items. */
__noinline int send_requests(struct thread *thread, enum request_source source, enum event_kind kind)
{
	struct open_call *call;
	u64 *arguments;
	u32 descriptor;

	if (!thread)
		return 0;
	call = innermost_call(thread);
	if (!thread->depth || call->frame != thread->event.frame)
		return 0;
	arguments = call->arguments;
	if (source == REQUESTS_SYSCALL)
		source = source_of_system_call(*arguments++);
	thread->event.places = 0;
	if (source == REQUESTS_LIBURING) {
		if (!bpf_probe_read_user(&descriptor, sizeof(descriptor), (void *)arguments[0] + LIBURING_RING_FD))
			send_ring(thread, kind, descriptor);
	} else if (source == REQUESTS_IO_URING_ENTER) {
		if (!(arguments[3] & IORING_ENTER_REGISTERED_RING))
			send_ring(thread, kind, arguments[0]);
	} else if (source != REQUESTS_NONE && kind == EVENT_EXIT_ITEM) {
		send_aio(thread, source == REQUESTS_IO_SUBMIT ? arguments[2] : arguments[3], source != REQUESTS_IO_SUBMIT);
	}
	return 0;
}
