/* Every type that user space shares with the BPF programs. */
#pragma once

#include "kernel.h"

enum limits {
	MAX_USER_FRAMES = 1024,
	MAX_KERNEL_FRAMES = 64,
	ROWS_PER_NODE = 252, /* A node and its hash-map header fill one page. */
	MAX_SITES = 1 << 16,
	MAX_LINK_SLOTS = 1 << 14,
	MAX_LIBRARY_PREFIX = 60,
};

enum event_kind {
	EVENT_SAMPLE, /* stack_event */
	EVENT_COPY, /* copy_event, just before the stack_event that it continues */
	EVENT_FILE, /* file_event */
	EVENT_FORK, /* task_event */
	EVENT_EXEC, /* exec_event */
	EVENT_RENAME, /* task_event */
	EVENT_THREAD_EXIT, /* task_event */
	EVENT_PROCESS_EXIT, /* task_event, for the last thread */
	EVENT_CODE_MAPPED, /* header alone */
	EVENT_HELD, /* header alone */
	EVENT_ENTER, /* call_event */
	EVENT_ENTER_HOOKED, /* call_event */
	EVENT_EXIT, /* call_event */
};

enum loss {
	LOST_SAMPLES,
	LOST_CALLS,
	LOST_TASKS,
	LOSS_KINDS,
};

/* Ids are those of the profiler's pid namespace. Times are CLOCK_MONOTONIC. */
struct header {
	u32 kind;
	u32 pid;
	u32 tid;
	u32 unused;
	u64 time;
};

enum stack_status {
	STACK_COMPLETE,
	STACK_TOO_DEEP,
	STACK_NO_RULE,
	STACK_UNSUPPORTED_RULE,
	STACK_UNREADABLE,
	STACK_BAD_ADDRESS,
	STACK_RULES_NOT_LOADED,
	STACK_COPIED, /* The rest is in the copy_event before. */
};

/* A user frame is a file id in the high half of a word, and a file offset in the low half. */
enum special_file {
	FILE_UNKNOWN,
	FILE_ANONYMOUS,
	FILE_VDSO,
	FIRST_FILE_ID,
};

/* Kernel addresses, then user frames, each innermost first. Only those in use are sent. */
struct stack_event {
	struct header header;
	u32 status;
	u16 kernel_frames;
	u16 user_frames;
	u64 frames[MAX_KERNEL_FRAMES + MAX_USER_FRAMES];
};

/* The state at the last frame that was walked. The bytes of the stack follow. */
struct copy_event {
	struct header header;
	u64 ip;
	u64 registers[16]; /* By DWARF number. */
	u64 initial_sp;
	u64 code_pages; /* Changes when code is mapped or unmapped. */
	u64 base;
	u64 len;
};

struct file_event {
	struct header header;
	u32 file;
	u32 path_len;
	u32 uid;
	u32 gid;
	u64 start;
	u64 end;
	u8 path[PAGE_SIZE + 256]; /* Its components, last first, each ending in NUL. */
};

struct task_event {
	struct header header;
	u32 parent_pid;
	u32 parent_tid;
	u64 cpu_ns;
	u8 name[16];
};

/* The arguments and then the environment follow. */
struct exec_event {
	struct task_event task;
	u32 arguments_len;
	u32 len;
};

struct call_event {
	struct header header;
	u32 function;
	u32 lost_before; /* Call events of this thread that were lost since its last. */
	u64 frame; /* The caller's stack pointer, which pairs an exit with its entry. */
};

struct process {
	u64 code_pages;
	u64 wanted_libraries;
};

/* The fields are those of bprof_binary::unwind::Rule. */
struct rule {
	s32 offset;
	s16 bp_words;
	s16 bx_words;
	u8 kind;
	u8 reg;
	u8 extra;
	u8 saved_at; /* rbp's in the low nibble, rbx's in the high. */
};

/*
 * A file's rules are a static B-tree. Entry i of node n leads to node n * ROWS_PER_NODE + i, one
 * level down. Unlike an array per file, it can be loaded without waiting for an RCU grace period.
 */
struct rule_key {
	u32 file;
	u32 level; /* The root is 0. */
	u32 index;
};

struct rule_node {
	u32 is_leaf;
	u32 starts[ROWS_PER_NODE]; /* Unused entries are all ones. */
	struct rule rules[ROWS_PER_NODE];
};

enum site_role {
	SITE_ENTERS = 1,
	SITE_EXITS = 2,
	SITE_HOOKS_RETURN = 4, /* A return probe is placed here too. */
};

enum exit_condition {
	EXIT_ALWAYS,
	EXIT_IF_FLAGS,
	EXIT_IF_OUTSIDE,
};

/* One probed instruction. A probe's cookie is its link's tag, then 16 bits of slot and of site. */
struct site {
	u32 function;
	u32 frame_offset; /* From rsp here to the caller's. */
	s32 function_start; /* These two count from the site. */
	s32 function_end;
	u8 roles;
	u8 condition;
	u8 condition_operand; /* An x86 condition code, or a register's DWARF number. */
	u8 unused;
};

struct library_prefix {
	u32 bits;
	u8 name[MAX_LIBRARY_PREFIX];
};
