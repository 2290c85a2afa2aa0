/*
 * Code that a process has copied to other memory at the same address, to get it onto huge pages.
 *
 * Only user space can tell which file it came from. So the first stack through a mapping that may be
 * such a copy is sent there, as if its rules were not loaded, and the answer is kept here.
 */
#pragma once

#include "events.h"
#include "mappings.h"

/* The first stack pointer tells apart the programs that run under one pid. */
struct moved_code_key {
	u64 pid;
	u64 initial_sp;
	u64 start;
	u64 end;
};

/* The file may be FILE_ANONYMOUS, or the mapping's own. */
struct code_origin {
	u64 offset;
	u64 file;
};

struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1 << 12);
	__type(key, struct moved_code_key);
	__type(value, struct code_origin);
} moved_code SEC(".maps");

/* Whether `mapping` has no file with a name, and is where a file's code belongs. `next` is scratch space. */
static __always_inline bool may_be_moved_code(struct mapping *mapping, struct mapping *next)
{
	struct mm_struct *mm = bpf_get_current_task_btf()->mm;
	struct file *file = (void *)mapping->file;

	if (file && BPF_CORE_READ(file, f_inode, i_nlink))
		return false;
	if (mapping->start < mm->end_code && mm->start_code < mapping->end)
		return file != BPF_CORE_READ(mm, exe_file);
	/* The loader leaves no hole in a library, so more of the file follows its code. */
	return find_mapping(mapping->end, next) && next->file && next->file != mapping->file && next->offset;
}

/*
 * The id of the file that user space says `mapping` holds, whose offset is then filled in, or -1 if it has
 * yet to say. It is a global function so that its key adds nothing to the stack of deeper calls.
 */
__noinline long origin_of_code(struct mapping *mapping)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct moved_code_key key = { .pid = pid_of(task), .initial_sp = task->mm->start_stack };
	struct code_origin *origin;

	if (!mapping)
		return -1;
	key.start = mapping->start;
	key.end = mapping->end;
	origin = bpf_map_lookup_elem(&moved_code, &key);
	if (!origin)
		return -1;
	mapping->offset = origin->offset;
	return (u32)origin->file;
}
