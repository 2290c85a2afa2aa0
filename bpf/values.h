/* Reads a call's arguments and results, as its probe set describes them. */
#pragma once

#include "files.h"
#include "rank_arrays.h"
#include "texts.h"
#include "variables.h"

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

static __always_inline s64 interpret(struct thread *thread, struct value *value, s64 raw)
{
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
		handle_ticket(thread, value->type, raw);
		return raw;
	case VALUE_STACK:
		return UNKNOWN_VALUE + thread->stack_ticket;
	case VALUE_FILE:
		return file_ticket((u64)open_file(raw));
	case VALUE_DATATYPE:
		return datatype_size(thread, raw, value->operand.width);
	case VALUE_COMMUNICATOR:
	case VALUE_NAMED:
		return UNKNOWN_VALUE + handle_ticket(thread, value->type, raw);
	case VALUE_FREED_DATATYPE:
		forget_handle(VALUE_DATATYPE, raw);
		return 0;
	case VALUE_FREED_COMMUNICATOR:
		forget_handle(VALUE_COMMUNICATOR, raw);
		return 0;
	case VALUE_STARTUP:
		announce_startup(thread);
		return 0;
	case VALUE_SHUTDOWN:
		send_variables(thread);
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
	/* The array of a sum over no ranks need not be there. */
	if (value->type != VALUE_PLAIN && (result != UNKNOWN_VALUE || value->type == VALUE_SUM)) {
		result = interpret(thread, value, result);
		if (FRAME_VALUES >> value->type & 1)
			thread->event.places |= 1 << position;
	}
	thread->event.values[position] = result;
	return 0;
}
