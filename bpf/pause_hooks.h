/*
 * The places from which a thread can be paused. User space attaches the first that works.
 *
 * A probe on the dynamic loader would need a link for every process, placed before that process runs.
 */
#pragma once

#include "pause.h"

#define MAP_FIXED 0x10
/* The kernel ignores this flag, and only glibc's loader still passes it. */
#define MAP_DENYWRITE 0x800

enum system_call {
	SYS_MMAP = 9,
	SYS_CLONE = 56,
	SYS_FORK = 57,
	SYS_EXECVE = 59,
	SYS_EXECVEAT = 322,
	SYS_CLONE3 = 435,
};

/* The kernel accepts a security hook even where BPF is not among its security modules. */
u32 has_security_hook_run;

/* Whether the loader is about to map the second segment of `file`, and that turns out to be a runtime. */
static __always_inline bool finds_runtime_before_mmap(struct task_struct *task, u64 file)
{
	void *registers = (void *)bpf_task_pt_regs(task);
	struct mapping whole = {};
	u64 flags, address;

	bpf_probe_read_kernel(&flags, sizeof(flags), registers + __builtin_offsetof(struct pt_regs, r10));
	bpf_probe_read_kernel(&address, sizeof(address), registers + __builtin_offsetof(struct pt_regs, di));
	if (!file || ~flags & (MAP_FIXED | MAP_DENYWRITE) || BPF_CORE_READ_BITFIELD_PROBED(task, in_execve))
		return false;
	return find_mapping(address, &whole) && whole.file && judge_by_exports(file, whole.start - whole.offset);
}

/*
 * This comes before a mapping is made, so the pause is at the next one. There always is one, since a
 * file's data is mapped after its code. It never changes the kernel's decision.
 */
SEC("lsm.s/mmap_file")
int pause_before_mmap(u64 *arguments)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct process *process = process_of(task);
	struct thread *thread;
	u64 file;

	if (!has_security_hook_run)
		has_security_hook_run = true;
	thread = process ? thread_of(task) : NULL;
	if (!thread)
		return 0;
	bpf_probe_read_kernel(&file, sizeof(file), arguments);
	/* If this is not its code, then its first segment was. */
	if (finds_runtime_before_mmap(task, file) && !(arguments[2] & PROT_EXEC))
		thread->owes_pause = needs_pause(file, process_of(task));
	if (thread->owes_pause) {
		thread->owes_pause = false;
		pause_current_thread();
	}
	process = process_of(task);
	if (process && arguments[2] & PROT_EXEC)
		thread->owes_pause = needs_pause(file, process);
	return 0;
}

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, u32);
} system_calls SEC(".maps");

/* How many batches of system calls the processes outside the selection have made. */
u64 batches_of_others;

/* The tracepoint slows every system call, and user space detaches it when that costs too much. */
static __always_inline void count_system_call(void)
{
	u32 first = 0, *count = bpf_map_lookup_elem(&system_calls, &first);
	struct task_struct *task;
	struct header event;

	if (!count || ++*count % SYSTEM_CALL_BATCH)
		return;
	task = bpf_get_current_task_btf();
	if (!process_of(task)) {
		__sync_fetch_and_add(&batches_of_others, 1);
	} else if (is_recording) {
		event = new_header(EVENT_SYSTEM_CALLS, task);
		send(&event, sizeof(event));
	}
}

/* The newest kernels let this tracepoint sleep. Every system call on the node passes through it. */
SEC("tp_btf/sys_exit")
int pause_after_system_call(u64 *arguments)
{
	struct pt_regs *registers = (void *)arguments[0];
	u64 number = registers->orig_ax;
	bool maps_code = number == SYS_MMAP && registers->dx & PROT_EXEC && (s64)arguments[1] > 0;
	bool starts_library = number == SYS_MMAP && registers->r10 & MAP_DENYWRITE && !registers->r9 && (s64)arguments[1] > 0;
	bool has_executed = (number == SYS_EXECVE || number == SYS_EXECVEAT) && arguments[1] == 0;
	bool is_child = (number == SYS_CLONE || number == SYS_FORK || number == SYS_CLONE3) && arguments[1] == 0;
	struct task_struct *task;
	struct process *process;
	bool must_pause;

	count_system_call();
	if (starts_library && process_of(bpf_get_current_task_btf()))
		judge_by_exports((u64)open_file((u32)registers->r8), arguments[1]);
	if (!maps_code && !has_executed && !is_child)
		return 0;
	task = bpf_get_current_task_btf();
	process = process_of(task);
	if (!process)
		return 0;
	if (is_child)
		must_pause = process->has_named_functions && task->pid == task->tgid && is_user_space_ready();
	else if (has_executed)
		must_pause = needs_pause((u64)BPF_CORE_READ(task, mm, exe_file), process);
	else
		must_pause = needs_pause((u64)open_file((u32)registers->r8), process);
	if (must_pause)
		pause_current_thread();
	return 0;
}
