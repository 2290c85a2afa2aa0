/* Reads a call's arguments and results, as its probe set describes them. */
#pragma once

#include "files.h"
#include "texts.h"

#define MAX_RANKS (1 << 20)
#define FRAME_VALUES (1 << VALUE_CODE | 1 << VALUE_REGION | 1 << VALUE_TASK | 1 << VALUE_SYMBOL)
#define S_IFMT 0170000
#define S_IFSOCK 0140000
#define S_IFIFO 0010000

/* What VALUE_FILE gives for descriptors that have no path. */
enum pathless { A_SOCKET = -1, A_PIPE = -2 };

/* The ticket of each open file's path. The name is part of the key, since files get renamed. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1 << 13);
	__type(key, struct file_key);
	__type(value, u32);
} path_tickets SEC(".maps");

static __always_inline long operand_value(struct thread *thread, struct operand *operand)
{
	struct open_call *call;
	u64 word = 0, source, address;
	bool has_entry;

	call = innermost_call(thread);
	has_entry = thread->depth && call->frame == thread->event.frame;
	source = operand->source;
	barrier_var(source);
	if (source == SOURCE_RESULT)
		word = thread->result;
	else if (source == SOURCE_R11)
		word = thread->registers[R11];
	else if (source == SOURCE_NONE || !has_entry)
		return UNKNOWN_VALUE;
	else if (source == SOURCE_RETURN_ADDRESS)
		word = call->return_address;
	else if (source < REGISTER_ARGUMENTS)
		word = call->arguments[source];
	else if (!read_user_word(call->frame + 8 * (source - REGISTER_ARGUMENTS), &word))
		return UNKNOWN_VALUE;

	if (operand->is_indirect) {
		address = word + operand->offset + (u64)thread->item * operand->stride;
		if (bpf_probe_read_user(&word, operand->width < WIDTH_HIGH ? 4 : 8, (void *)address))
			return UNKNOWN_VALUE;
	}
	switch (operand->width) {
	case WIDTH_INT:
		return (s32)word;
	case WIDTH_UINT:
		return (u32)word;
	case WIDTH_HIGH:
		return word >> 32;
	default:
		return word;
	}
}

__noinline long read_operand(struct thread *thread, struct operand *operand)
{
	return thread && operand ? operand_value(thread, operand) : UNKNOWN_VALUE;
}

/* An address as a frame. */
__noinline long frame_at(struct thread *thread, u64 address)
{
	u32 version = mappings_version(bpf_get_current_task_btf()->mm);
	struct mapping mapping = {};
	struct recent_frame *recent;

	if (!thread)
		return 0;
	recent = &thread->recent_frames[address * 0x9e3779b97f4a7c15ul >> (64 - RECENT_FRAME_BITS)];
	if (recent->address == address && recent->mappings_version == version)
		return recent->frame;
	if (!find_mapping(address, &mapping) || !mapping.file)
		return (u64)FILE_ANONYMOUS << 32;
	recent->address = address;
	recent->mappings_version = version;
	recent->frame = (u64)file_id(&mapping, true) << 32 | (u32)(address - mapping.start + mapping.offset);
	return recent->frame;
}

/* The kernel's own table also knows the files that were opened before the attach. */
__noinline long file_ticket(u64 address)
{
	struct file *file = (void *)address;
	struct mapping opened = {};
	struct file_key key = {};
	struct inode *inode;
	u32 *known, ticket;

	if (!file)
		return UNKNOWN_VALUE;
	inode = BPF_CORE_READ(file, f_inode);
	switch (BPF_CORE_READ(inode, i_mode) & S_IFMT) {
	case S_IFSOCK:
		return A_SOCKET;
	case S_IFIFO:
		return A_PIPE;
	}
	key.inode = BPF_CORE_READ(inode, i_ino);
	key.device = BPF_CORE_READ(inode, i_sb, s_dev);
	key.generation = BPF_CORE_READ(inode, i_generation);
	key.modified = BPF_CORE_READ(file, f_path.dentry, d_name.hash_len);
	known = bpf_map_lookup_elem(&path_tickets, &key);
	if (known)
		return UNKNOWN_VALUE + *known;
	ticket = new_ticket();
	opened.file = (u64)file;
	if (!send_path(EVENT_PATH, ticket, &opened))
		return UNKNOWN_VALUE;
	bpf_map_update_elem(&path_tickets, &key, &ticket, BPF_ANY);
	return UNKNOWN_VALUE + ticket;
}

struct sum_loop {
	struct thread *thread;
	struct operand *operand;
};

static long add_item(u32 index, struct sum_loop *loop)
{
	struct thread *thread = loop->thread;
	s64 item;

	thread->item = index;
	item = read_operand(thread, loop->operand);
	thread->sum = item == UNKNOWN_VALUE ? item : thread->sum + item;
	return item == UNKNOWN_VALUE;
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
	bpf_ringbuf_submit(event, wakeup_if_filling());
	return UNKNOWN_VALUE + ticket;
}

/* The sum of an array that has an item for each rank, or this rank's item. */
__noinline long read_per_rank(struct thread *thread, struct value *value)
{
	struct handle communicator = {};
	struct sum_loop loop;

	if (!thread || !value)
		return UNKNOWN_VALUE;
	find_handle(thread, VALUE_COMMUNICATOR, read_operand(thread, &value->communicator), &communicator);
	if (communicator.state == HANDLE_ASKED && value->operand.is_indirect)
		return send_array(thread, value, communicator.ticket);
	if (communicator.state != HANDLE_RESOLVED || (u32)communicator.size > MAX_RANKS)
		return UNKNOWN_VALUE;
	loop = (struct sum_loop){ thread, &value->operand };
	thread->sum = 0;
	if (value->type == VALUE_OWN)
		add_item(communicator.rank, &loop);
	else
		bpf_loop(communicator.size, add_item, &loop, 0);
	thread->item = 0;
	return thread->sum;
}

static __always_inline s64 interpret(struct thread *thread, struct value *value, s64 raw)
{
	struct handle found = {};

	switch (value->type) {
	case VALUE_CODE:
		return frame_at(thread, raw - 1);
	case VALUE_SYMBOL:
		return frame_at(thread, raw);
	case VALUE_TEXT:
		return text_ticket(raw);
	case VALUE_REGION:
	case VALUE_TASK:
		/* By the time that user space looks, another file may be mapped at the address. */
		raw = frame_at(thread, raw);
		find_handle(thread, value->type, raw, &found);
		return raw;
	case VALUE_STACK:
		return UNKNOWN_VALUE + thread->stack_ticket;
	case VALUE_FILE:
		return file_ticket((u64)open_file(raw));
	case VALUE_DATATYPE:
		return datatype_size(thread, raw, value->operand.width);
	case VALUE_COMMUNICATOR:
	case VALUE_NAMED:
		find_handle(thread, value->type, raw, &found);
		return UNKNOWN_VALUE + found.ticket;
	case VALUE_FREED_DATATYPE:
		forget_handle(thread, VALUE_DATATYPE, raw);
		return 0;
	case VALUE_FREED_COMMUNICATOR:
		forget_handle(thread, VALUE_COMMUNICATOR, raw);
		return 0;
	case VALUE_FREED_ALL:
		await_last_answer(thread);
		return 0;
	case VALUE_SUM:
	case VALUE_OWN:
		return read_per_rank(thread, value);
	default:
		return raw;
	}
}

/* Reads value number `index` of a reading into thread->event.values[position]. */
__noinline int read_value(struct thread *thread, struct reading *reading, u64 index, u64 position)
{
	struct value *value;
	s64 result;

	if (!thread || !reading || index >= MAX_VALUES || position >= MAX_VALUES)
		return 0;
	value = &reading->values[index];
	result = operand_value(thread, &value->operand);
	if (value->type != VALUE_PLAIN && result != UNKNOWN_VALUE) {
		result = interpret(thread, value, result);
		if (FRAME_VALUES >> value->type & 1)
			thread->event.places |= 1 << position;
	}
	thread->event.values[position] = result;
	return 0;
}
