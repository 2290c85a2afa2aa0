/*
 * Pauses a launched thread that has just mapped a runtime, or a function that the user named, until
 * user space has placed the probes.
 *
 * The thread waits inside the kernel, at the start or the end of a system call.
 * No signal, breakpoint or ptrace is involved, so the job cannot notice anything but the delay.
 */
#pragma once

#include "exports.h"
#include "files.h"
#include "threads.h"

#define MAX_PAUSE_NS 10000000000
/* User space gives a sign of life several times in this time, unless it was stopped or killed. */
#define MAX_SILENCE_NS 500000000
#define POLL_NS 20000
#define MAX_POLL_STEPS 10000

/* The pause_state of each thread that is paused. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1 << 12);
	__type(key, u32);
	__type(value, u32);
} paused_threads SEC(".maps");

/* The interest of each file that user space has searched for functions. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1 << 13);
	__type(key, struct file_key);
	__type(value, u32);
} file_interests SEC(".maps");

/* The interest of any other file, by the first bytes of its name. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1024);
	__type(key, u64);
	__type(value, u32);
} name_interests SEC(".maps");

/* Set if any file may have a function that the user named. */
const volatile bool wants_every_file;

/* When user space was last ready to end a pause. It is 0 while pauses are over their budget. */
u64 sign_of_life;

static __always_inline bool is_user_space_ready(void)
{
	return is_recording && bpf_ktime_get_ns() < *(volatile u64 *)&sign_of_life + MAX_SILENCE_NS;
}

/* Whether a process that has mapped the code of the struct file at `address` must pause. */
__noinline int needs_pause(u64 address, struct process *process)
{
	struct file *file = (void *)address;
	struct file_key key = key_of_file(file);
	u32 *interest = bpf_map_lookup_elem(&file_interests, &key);
	u64 prefix = 0;

	if (!process || !file || !is_user_space_ready())
		return false;
	if (!interest) {
		bpf_probe_read_kernel_str(&prefix, LIBRARY_PREFIX_BYTES + 1,
					  BPF_CORE_READ(file, f_path.dentry, d_name.name));
		interest = bpf_map_lookup_elem(&name_interests, &prefix);
		if (!interest || wants_every_file)
			return wants_every_file;
	}
	return *interest == INTEREST_PAUSE ||
	       (*interest == INTEREST_IF_PAUSED && (process->has_paused || process->is_command || process->is_ours));
}

/* Makes a library that user space has not seen yet worth a pause, if its exports say so. Returns whether it did. */
__noinline int judge_by_exports(u64 address, u64 base)
{
	struct file_key key = key_of_file((struct file *)address);
	u32 interest = INTEREST_PAUSE;

	if (!address || bpf_map_lookup_elem(&file_interests, &key) || !exports_wanted_symbol(base))
		return false;
	return !bpf_map_update_elem(&file_interests, &key, &interest, BPF_NOEXIST);
}

struct pause {
	u64 deadline;
	u64 next_poll;
	u32 tid;
	u32 state;
};

static long until_next_poll(u32 step, struct pause *pause)
{
	return bpf_ktime_get_ns() > pause->next_poll;
}

/* These are missing before Linux 6.2. */
extern struct task_struct *bpf_task_from_pid(s32 pid) __ksym __weak;
extern void bpf_task_release(struct task_struct *task) __ksym __weak;
const volatile bool can_find_tasks;

/* A process of ours that does nothing and maps no library, by its id in the first pid namespace. */
u32 idle_pid;

/*
 * Gives up the CPU if another task wants it. Reading a process's memory is the only way for BPF.
 *
 * With preempt=none the kernel yields while it holds that process's mmap lock. Placing a probe takes
 * the lock of every process that maps the file, hence the idle process. Other kernels yield before
 * they take the lock, so a read that fails at once is enough.
 */
static __always_inline void yield(void)
{
	struct task_struct *idle = can_find_tasks ? bpf_task_from_pid(idle_pid) : NULL;
	u8 byte;

	if (idle) {
		bpf_copy_from_user_task(&byte, 1, (void *)BPF_CORE_READ(idle, mm, arg_start), idle, 0);
		bpf_task_release(idle);
	} else {
		bpf_copy_from_user_task(&byte, 1, NULL, bpf_get_current_task_btf(), 0);
	}
}

/* BPF cannot sleep for a time, so this polls. The profiler's threads have the higher priority. */
static long poll_for_release(u32 step, struct pause *pause)
{
	u32 *state;

	pause->next_poll = bpf_ktime_get_ns() + POLL_NS;
	bpf_loop(MAX_POLL_STEPS, until_next_poll, pause, 0);
	yield();
	state = bpf_map_lookup_elem(&paused_threads, &pause->tid);
	pause->state = state ? *state : PAUSE_RELEASED;
	return pause->state != PAUSE_WAITING || !is_user_space_ready() || pause->next_poll > pause->deadline;
}

/* Only a sleepable program may call this. */
static __always_inline void pause_current_thread(void)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct thread *thread = thread_of(task);
	struct pause pause = {};
	struct process *process;
	struct header event;

	if (!thread)
		return;
	thread->is_paused = true;
	event = new_header(EVENT_PAUSED, task);
	event.place = BPF_CORE_READ_BITFIELD_PROBED(task, in_execve);
	pause.deadline = event.time + MAX_PAUSE_NS;
	pause.tid = event.tid;
	if (!bpf_map_update_elem(&paused_threads, &pause.tid, &pause.state, BPF_ANY) && send_now(&event, sizeof(event)))
		bpf_loop(MAX_PAUSE_NS / POLL_NS, poll_for_release, &pause, 0);
	bpf_map_delete_elem(&paused_threads, &pause.tid);
	process = process_of(task);
	if (process) {
		process->has_paused = true;
		process->has_paused_in_exec = event.place;
		process->has_named_functions = pause.state == PAUSE_RELEASED_WITH_NAMED_FUNCTIONS;
	}
	event.kind = EVENT_PAUSE_ENDED;
	event.place = (bpf_ktime_get_ns() - event.time) / 1000;
	thread->is_paused = false;
	send(&event, sizeof(event));
}

/*
 * User space runs this with one of its descriptors and that file's interest. The key is made from an
 * open file on both sides, since on overlayfs a mapping has another inode.
 */
SEC("raw_tp")
int set_interest(u64 *arguments)
{
	struct file_key key = key_of_file(open_file(arguments[0]));
	u32 interest = arguments[1];

	return bpf_map_update_elem(&file_interests, &key, &interest, BPF_ANY);
}

/* The idle process runs this. */
SEC("raw_tp")
int become_idle_process(u64 *arguments)
{
	idle_pid = BPF_CORE_READ((struct task_struct *)bpf_get_current_task(), pid);
	return 0;
}
