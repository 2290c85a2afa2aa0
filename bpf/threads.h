/* What we remember about each selected thread. The kernel frees it with the thread. */
#pragma once

#include "shared.h"

#define OPEN_CALLS 32
#define OUTERMOST_CALLS 8
#define RECENT_WAITS 8
#define RECENT_FRAME_BITS 4

struct open_call {
	u64 frame;
	u64 return_address;
	u64 arguments[REGISTER_ARGUMENTS];
	u32 function;
	u32 file;
	u16 exit_reading;
	u8 roles; /* Those of its entry site. */
	u8 jumps; /* How many tail calls have led to it. */
	bool is_unreported; /* Whether its entry was lost. */
};

struct recent_frame {
	u64 address;
	u64 frame;
	u32 mappings_version;
};

struct thread {
	/* The probe being handled. A probe can be preempted, so this cannot be kept per CPU. */
	struct call_event event;
	u64 registers[16];
	u64 ip;
	u64 result;
	s64 sum;
	u32 file;
	u32 item;
	u32 stack_ticket;

	/* The outermost and the innermost traced calls. Deep nesting overwrites those between. */
	u32 depth;
	struct open_call open[OPEN_CALLS];
	/* The frame and the return address of the last that ended. */
	u64 returned_frame;
	u64 returned_to;
	/* The calls up to this frame have ended, and the events that would show it were lost. */
	u64 unreported_end;
	/* The function that most of the lost events were of, by a majority vote, and its lead. */
	u32 most_lost;
	u32 most_lost_lead;
	/* In a forked child, the keys of the calls that its parent was in. The parent counts those. */
	u64 parents_calls[OPEN_CALLS];

	struct recent_frame recent_frames[1 << RECENT_FRAME_BITS];
	u32 recent_waits[RECENT_WAITS];
	u64 walks_paid_until;
	bool has_lost_wait;
	bool owes_pause;
	bool is_paused;
};

struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct thread);
} threads SEC(".maps");

static __always_inline struct thread *thread_of(struct task_struct *task)
{
	return bpf_task_storage_get(&threads, task, NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
}

static __always_inline struct open_call *call_at_depth(struct thread *thread, u32 depth)
{
	if (depth >= OPEN_CALLS)
		depth = OUTERMOST_CALLS + (depth - OUTERMOST_CALLS) % (OPEN_CALLS - OUTERMOST_CALLS);
	barrier_var(depth);
	return &thread->open[depth % OPEN_CALLS];
}

static __always_inline struct open_call *innermost_call(struct thread *thread)
{
	return call_at_depth(thread, thread->depth);
}

/* An address on the stack has 48 bits at most. */
static __always_inline u64 key_of_call(u64 frame, u32 function)
{
	return frame ^ (u64)function << 48;
}
