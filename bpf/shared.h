/* Every type that user space shares with the BPF programs. */
#pragma once

#include "kernel.h"

enum limits {
	MAX_USER_FRAMES = 1024,
	MAX_KERNEL_FRAMES = 64,
	ROWS_PER_NODE = 252, /* A node and its hash-map header fill one page. */
	MAX_SITES = 1 << 16,
	MAX_LINK_SLOTS = 1 << 14,
	LIBRARY_PREFIX_BYTES = 6,
	MAX_WANTED_EXPORTS = 32,
	MAX_VALUES = 12,
	MAX_ITEMS = 4096,
	REGISTER_ARGUMENTS = 6,
	SNAPSHOT_PIECES = 255,
	SNAPSHOT_BYTES = 32 << 10,
	MAX_PIECE_BYTES = 1024, /* Of a snapshot, other than its first. */
	TASK_BATCH_MS = 10, /* Forks, execs and exits wake the reader this often at most. */
	SYSTEM_CALL_BATCH = 1024, /* Of the system calls on a CPU, one in so many is charged for all. */
	REMEMBERED_TICKETS = 1 << 16, /* User space knows the stacks of the last so many. */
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
	EVENT_PAUSED, /* header alone. Its place is set if the thread is still inside execve. */
	EVENT_PAUSE_ENDED, /* header alone. Its place is how long the pause took, in microseconds. */
	EVENT_SYSTEM_CALLS, /* header alone: a batch of them has passed the tracepoint that pauses */
	EVENT_ENTER, /* call_event */
	EVENT_ENTER_HOOKED, /* call_event: the call stays open through a tail call */
	EVENT_EXIT, /* call_event */
	EVENT_ENTRY_ITEM, /* call_event, after its entry */
	EVENT_EXIT_ITEM, /* call_event, before its exit */
	EVENT_UNWOUND, /* call_event: the calls up to its frame were left without an exit */
	EVENT_COST, /* call_event: probes have been hit for a while with nothing else to report */
	EVENT_PATH, /* file_event, with a ticket for its id */
	EVENT_HANDLE, /* handle_event */
	EVENT_ARRAY, /* array_event */
	EVENT_WAIT, /* stack_event */
	EVENT_WAIT_AGAIN, /* header alone: a wait at the same place as an earlier one */
	EVENT_RESUME, /* header alone */
	EVENT_CALL_STACK, /* stack_event, before its entry. Its header's place is a ticket. */
	EVENT_TEXT, /* header, with a ticket for its place, and a string. It comes before its call_event. */
	EVENT_MOVED, /* header alone: any process has changed its cgroup */
	EVENT_STEP, /* header alone: slurmstepd has started a program that is not selected */
	EVENT_COUNT, /* stack_event. Its header's place is the index of a perf event. */
};

enum loss {
	LOST_SAMPLES,
	LOST_CALLS,
	LOST_TASKS,
	LOST_WAITS,
	LOSS_KINDS,
};

/* Ids are those of the profiler's pid namespace. Times are CLOCK_MONOTONIC. */
struct header {
	u32 kind;
	u32 pid;
	u32 tid;
	u32 place; /* For a wait, a hash of ip and sp. Its low bit is set if the thread is runnable. */
	u64 time;
	u32 uid; /* The thread's effective user at that time, to whom the event belongs. */
	u32 unused;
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
	u64 weight; /* How many occurrences of a perf event it stands for. */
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
	u64 has_trapped; /* Whether the thread has hit a breakpoint since its fork or exec. */
	u64 task; /* Tells threads apart. A tid does not, since an exec can change it. */
	u64 page_faults;
	s64 read_bytes; /* These two are negative if the kernel does not count them. */
	s64 written_bytes;
	u8 name[16];
};

/* The arguments and then the environment follow. */
struct exec_event {
	struct task_event task;
	u32 arguments_len;
	u32 len;
};

/* Only the values in use are sent. */
struct call_event {
	struct header header;
	u32 function;
	u16 lost_before; /* Whether call events of this thread were lost since its last. */
	u16 places; /* A bit for each value that is a frame, as in stack_event. */
	u64 cost_ns; /* What probes have cost the thread since its last event, by estimate. */
	u64 frame; /* The caller's stack pointer, which pairs an exit with its entry. */
	s64 values[MAX_VALUES];
};

/* A value that could not be read. A ticket, which a later record explains, is this plus its id. */
#define UNKNOWN_VALUE ((s64)(1ul << 63))

struct handle_key {
	u64 address_space;
	u64 handle; /* For code that needs a probe, it is a frame as in stack_event. */
	u32 type; /* A value_type. */
	u32 unused;
};

/* That user space was asked about a handle. */
struct question {
	u64 asked_at;
	u32 ticket;
	u32 unused;
};

enum handle_state { HANDLE_UNREADABLE, HANDLE_RESOLVED };

/* What user space has found out about one of MPI's opaque handles. */
struct handle {
	u64 size_address; /* Where a datatype's size is. */
	u32 state; /* A handle_state. */
	s32 size; /* Of a datatype that has no such address. Of a communicator, or of its remote group. */
	s32 rank;
	s32 local_size;
	u32 is_inter;
	s32 out_degree; /* How many neighbours it has to send to. It is -1 with no known topology. */
	u64 null_neighbours; /* A bit for each of those that is MPI_PROC_NULL. Only the first 64 can be. */
};

/* Where MPICH keeps the objects of one type. */
struct pool {
	u64 direct; /* The address of an array with the first few. */
	u64 blocks_at; /* The address of a pointer to the addresses of further arrays. */
	u64 object_size;
	u64 has_pointers; /* In the standard ABI a handle points at its object, which begins with MPICH's own handle. */
};

/* The pages of MPICH's variables that are to be copied at MPI_Finalize, and how many of them were. */
struct wanted_variables {
	u64 start;
	u32 pages;
	u32 sent;
};

/* It is followed by the page's bytes. */
struct variables_page {
	u64 address_space;
	u64 address;
};

struct piece {
	u64 address;
	u32 start; /* In the snapshot's bytes. */
	u32 len;
};

/* A copy of a handle's object, and of what that points at. User space takes it apart by these offsets. */
struct snapshot {
	u32 count;
	u32 used;
	u32 searched_piece;
	u32 searched_bytes;
	struct piece pieces[SNAPSHOT_PIECES];
	u8 bytes[SNAPSHOT_BYTES];
	u16 piece_by_hash[256];
};

struct handle_event {
	struct header header;
	struct handle_key key;
	u32 ticket;
	u32 file;
	u32 function;
	u32 unused;
};

/* A thread as it is at the attach. */
struct thread_state {
	u32 pid;
	u32 tid;
	u32 is_runnable;
	u32 unused;
	u64 switches;
	u64 initial_sp;
	u64 ip;
	u64 registers[16];
};

struct process {
	u64 unreported_exec_at; /* When it ran an exec whose event was lost, or 0. */
	u64 code_pages;
	u16 is_ours; /* A command that we launch runs our own program until its exec. */
	u16 is_command; /* Whether this is the first program of the command that we launched. */
	u8 has_paused; /* In the program that it runs now. */
	u8 has_paused_in_exec;
	u16 has_named_functions; /* Whether it has probes on functions that the user named. */
};

/* What user space says of a file, or a pattern says of its name. */
enum interest {
	INTEREST_UNKNOWN,
	INTEREST_NONE,
	INTEREST_IF_PAUSED, /* It has probes, which are no reason to pause a process by themselves. */
	INTEREST_PAUSE,
};

enum pause_state {
	PAUSE_WAITING,
	PAUSE_RELEASED,
	PAUSE_RELEASED_WITH_NAMED_FUNCTIONS,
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
	SITE_HOOKS_RETURN = 4, /* A return probe is placed here too. */
	SITE_SENDS_STACK = 8,
	SITE_OUTLIVES_JUMP = 16, /* The function may end in a tail call, and its call then stays open. */
	SITE_WATCHES_RETURN = 32, /* The function only forwards, so its end is seen in its caller. */
	SITE_IN_OTHER_CODE = 64, /* An exit in the target of a tail call, or in a caller. */
	SITE_IN_CALLER = 128, /* It ends only the calls that return to its function_start. */
};

enum exit_condition {
	EXIT_ALWAYS,
	EXIT_IF_FLAGS,
	EXIT_IF_OUTSIDE,
};

enum outcome_kind {
	OUTCOME_STAYS,
	OUTCOME_JUMPS_AWAY, /* A tail call to code that has no probes for it. */
	OUTCOME_RETURNS, /* What it returns is not in place yet. With the kinds below, it is. */
	OUTCOME_RESULT_IN_REGISTER,
	OUTCOME_RESULT_IN_FRAME,
	OUTCOME_RESULT_CONSTANT,
};

/* What a function does after an exit site. */
struct outcome {
	u16 kind;
	u16 is_32_bits;
	s32 number; /* A register's DWARF number, a distance from the frame, or the result itself. */
};

enum operand_source {
	/* Below these are the arguments, by number. */
	SOURCE_RESULT = 32,
	SOURCE_RETURN_ADDRESS,
	SOURCE_R11,
	SOURCE_NONE,
};

enum operand_width { WIDTH_INT, WIDTH_UINT, WIDTH_HIGH, WIDTH_LONG };

/* An integer: the source itself, or what is at source + offset + item * stride. */
struct operand {
	u8 source;
	u8 width;
	u8 is_indirect;
	u8 stride;
	s32 offset;
};

enum value_type {
	VALUE_PLAIN,
	VALUE_CODE, /* An address, sent as a frame. */
	VALUE_FILE, /* A descriptor, sent as the ticket of its path. */
	VALUE_DATATYPE, /* Sent as its size or a ticket. */
	VALUE_COMMUNICATOR, /* Sent as a ticket. */
	VALUE_FREED_DATATYPE,
	VALUE_FREED_COMMUNICATOR,
	VALUE_STARTUP, /* The library is starting, so user space may learn how to read its handles. */
	VALUE_SHUTDOWN, /* The library is about to take its objects apart. */
	VALUE_SUM, /* Over an array with an item for each rank of the communicator. */
	VALUE_OWN, /* This rank's item of such an array. */
	VALUE_REGION, /* The address of a function that is to be probed too, sent as a frame. */
	VALUE_TASK, /* The same, for another kind of function. */
	VALUE_STACK, /* The ticket of the whole stack. */
	VALUE_SYMBOL, /* The address of a function or a variable, sent as a frame. */
	VALUE_TEXT, /* A pointer to a string, sent as a ticket. */
	VALUE_NAMED, /* A handle that its library can name, sent as a ticket. */
	VALUE_RETURN_SITE, /* Never read from a call: a return address that needs a probe. */
};

/* The ranks of a communicator for which an array has an item. */
enum rank_range {
	RANGE_PEERS, /* The remote group if there is one, and else the local one. */
	RANGE_LOCAL,
	RANGE_REMOTE,
	RANGE_NEIGHBOURS, /* Those that this rank sends to. */
};

struct value {
	struct operand operand;
	struct operand communicator;
	struct operand datatypes; /* Each item of a sum is multiplied by the size of this one. */
	u32 type;
	enum rank_range range;
};

/* What to read at an entry or an exit: `count` values, then `item_count` for each item of arrays. */
struct reading {
	u16 count;
	u16 item_count;
	u32 requests; /* A request_source: it also sends the asynchronous I/O that the call handles. */
	struct operand items; /* How many there are. */
	struct operand items_if; /* They are read only if this is not 0 or 1, MPI's null pointers. */
	struct value values[MAX_VALUES];
};

/*
 * An array with an item for each rank of a communicator whose size is not known yet. The header's
 * place is the ticket that stands for the value. The pages that the array begins in follow, or for a
 * value with datatypes, each item's count and size. If the value is a handle, its snapshot follows.
 */
struct array_event {
	struct header header;
	struct value value;
	u32 communicator; /* Its ticket. */
	u32 start; /* Where in the pages the array is. */
	u32 len;
};

/* One probed instruction. A probe's cookie is its link's tag, then 16 bits of slot and of site. */
struct site {
	u32 function;
	u32 file;
	u32 trap_ns;
	s32 frame_offset; /* From frame_register here to the caller's rsp. */
	s32 function_start; /* These two count from the site. */
	s32 function_end;
	u16 entry_reading; /* Indices of `readings`, in which 0 reads nothing. */
	u16 exit_reading;
	u8 roles;
	u8 condition;
	u8 condition_operand; /* An x86 condition code, or a register's DWARF number. */
	u8 frame_register;
	u8 argument_registers[REGISTER_ARGUMENTS + 2]; /* By DWARF number. */
	struct outcome outcomes[2]; /* If the condition fails, and if it holds. */
};
