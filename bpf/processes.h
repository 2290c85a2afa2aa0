/* Follows the selection through fork, exec and exit, and reports processes that may belong in it. */
#pragma once

#include "events.h"
#include "threads.h"
#include "totals.h"

static __always_inline void describe(struct task_event *event, enum event_kind kind,
				     struct task_struct *task)
{
	*event = (struct task_event){
		.header = new_header(kind, task),
		.cpu_ns = task->se.sum_exec_runtime,
		.has_trapped = task->utask != NULL,
	};
	bpf_core_read_str(event->name, sizeof(event->name), &task->comm);
	read_totals(event, task);
}

static __always_inline void note_parents_calls(struct task_struct *parent, struct task_struct *child)
{
	struct thread *from = bpf_task_storage_get(&threads, parent, NULL, 0);
	struct thread *to = from && from->depth ? thread_of(child) : NULL;

	for (int i = 0; to && i < OPEN_CALLS; i++)
		to->parents_calls[i] = key_of_call(from->open[i].frame, from->open[i].function);
}

SEC("tp_btf/sched_process_fork")
int on_fork(u64 *arguments)
{
	struct task_struct *parent = (void *)arguments[0], *child = (void *)arguments[1];
	struct process *process = process_of(parent), new_process = {};
	struct task_event event;

	if (!process)
		return 0;
	/* A child of vfork() shares its parent's memory, and runs nothing of interest before its exec. */
	new_process.has_named_functions =
		process->has_named_functions && (u64)BPF_CORE_READ(child, mm) != (u64)BPF_CORE_READ(parent, mm);
	if (child->pid == child->tgid)
		note_parents_calls(parent, child);
	describe(&event, EVENT_FORK, child);
	event.parent_pid = pid_of(parent);
	event.parent_tid = tid_of(parent);
	if ((event.header.pid != event.parent_pid &&
	     bpf_map_update_elem(&processes, &event.header.pid, &new_process, BPF_ANY)) ||
	    !send_task_event(&event))
		count_loss(LOST_TASKS);
	return 0;
}

/* The ring takes only sizes that the verifier can see, hence one instance for each. */
static __always_inline void send_exec(struct task_struct *task, struct process *process, u64 len,
				      const u64 room)
{
	struct exec_event *event = bpf_ringbuf_reserve(&events, sizeof(*event) + room, 0);
	struct mm_struct *mm = task->mm;

	if (!event) {
		process->unreported_exec_at = bpf_ktime_get_ns();
		count_loss(LOST_TASKS);
		return;
	}
	describe(&event->task, EVENT_EXEC, task);
	barrier_var(len);
	if (len > room)
		len = room;
	event->arguments_len = mm->arg_end - mm->arg_start;
	event->len = bpf_probe_read_user(event + 1, len, (void *)mm->arg_start) ? 0 : len;
	bpf_ringbuf_submit(event, wakeup_for_task(event->task.header.time));
}

/* Slurm's daemon starts a job's tasks, so they descend from nothing that we follow. */
static __always_inline void announce_step(struct task_struct *task)
{
	struct header step = new_header(EVENT_STEP, task);
	u64 name = 0;

	bpf_core_read(&name, sizeof(name), &task->real_parent->comm);
	if (name == *(u64 *)"slurmste" && step.pid && !send_now(&step, sizeof(step)))
		count_loss(LOST_TASKS);
}

/* The command line and environment are copied here, as a short process is gone before /proc is read. */
SEC("tp_btf/sched_process_exec")
int on_exec(u64 *arguments)
{
	struct task_struct *task = (void *)arguments[0];
	struct process *process = process_of(task);
	u64 len;

	if (!process) {
		announce_step(task);
		return 0;
	}
	*process = (struct process){ .is_command = process->is_ours, .has_paused = process->has_paused_in_exec };
	bpf_task_storage_delete(&threads, task);
	len = task->mm->env_end - task->mm->arg_start;
	if (len <= 16 << 10)
		send_exec(task, process, len, 16 << 10);
	else
		send_exec(task, process, len, 256 << 10);
	return 0;
}

SEC("tp_btf/task_rename")
int on_rename(u64 *arguments)
{
	struct task_struct *task = (void *)arguments[0];
	struct task_event event;

	if (!process_of(task))
		return 0;
	describe(&event, EVENT_RENAME, task);
	bpf_probe_read_kernel_str(event.name, sizeof(event.name), (void *)arguments[1]);
	if (!send(&event, sizeof(event)))
		count_loss(LOST_TASKS);
	return 0;
}

SEC("tp_btf/sched_process_exit")
int on_exit(u64 *arguments)
{
	struct task_struct *task = (void *)arguments[0];
	/* A process can outlive its main thread. */
	bool is_last = task->signal->live.counter == 0;
	struct task_event event;

	if (!process_of(task))
		return 0;
	describe(&event, is_last ? EVENT_PROCESS_EXIT : EVENT_THREAD_EXIT, task);
	if (is_last)
		bpf_map_delete_elem(&processes, &event.header.pid);
	if (!(is_last ? send_task_event(&event) : send(&event, sizeof(event))))
		count_loss(LOST_TASKS);
	return 0;
}

SEC("tp_btf/cgroup_attach_task")
int on_move(u64 *arguments)
{
	struct header moved = new_header(EVENT_MOVED, (void *)arguments[2]);

	if (moved.pid && !send_now(&moved, sizeof(moved)))
		count_loss(LOST_TASKS);
	return 0;
}
