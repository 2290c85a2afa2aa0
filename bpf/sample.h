/* Takes a sample of the current thread each time its perf event fires. */
#pragma once

#include "catch_up.h"
#include "send_stack.h"

/* The time spent in on_sample, which the summary reports as part of our cost. */
u64 sampling_ns;

/* A pause is our cost, and no part of the program's profile. */
static __always_inline bool is_paused(struct thread *thread)
{
	return thread && thread->is_paused;
}

SEC("perf_event")
int on_sample(void *context)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct process *process = process_of(task);
	struct thread *thread = bpf_task_storage_get(&threads, task, NULL, 0);
	u64 code_segment = *(u64 *)(context + __builtin_offsetof(struct pt_regs, cs));
	u64 code_pages = task->mm->exec_vm;
	u64 start = bpf_ktime_get_ns();

	if (!process || !is_recording || is_paused(thread))
		return 0;
	/* A thread may compute for long before its next traced call. */
	if (code_segment & 3)
		catch_up_if_behind(thread, task);
	/* This is how we learn of dlopen and dlclose without touching the process. */
	if (code_pages && code_pages != process->code_pages) {
		struct header changed = new_header(EVENT_CODE_MAPPED, task);

		if (send_now(&changed, sizeof(changed)))
			process->code_pages = code_pages;
	}
	if (!send_stack(context, new_header(EVENT_SAMPLE, task), (code_segment & 3) == 0, WALKER_IN_INTERRUPT, 0))
		count_loss(LOST_SAMPLES);
	__sync_fetch_and_add(&sampling_ns, bpf_ktime_get_ns() - start);
	return 0;
}

/* The same for an event that the user asked for. The context holds registers, and then the period. */
SEC("perf_event")
int on_count(void *context)
{
	struct task_struct *task = bpf_get_current_task_btf();
	u64 code_segment = *(u64 *)(context + __builtin_offsetof(struct pt_regs, cs));
	u64 period = *(u64 *)(context + sizeof(struct pt_regs));
	struct header header = new_header(EVENT_COUNT, task);

	if (!process_of(task) || !is_recording || is_paused(bpf_task_storage_get(&threads, task, NULL, 0)))
		return 0;
	header.place = BPF_CORE_READ((struct bpf_perf_event_data_kern *)context, event, attr.sig_data);
	if (!send_stack(context, header, (code_segment & 3) == 0, WALKER_IN_NMI, period))
		count_loss(LOST_SAMPLES);
	return 0;
}
