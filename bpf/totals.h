/* What each thread has used since its start. A process's counters are the sums over its threads. */
#pragma once

#include "events.h"

#define PF_EXITING 4

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct task_io_accounting {
	u64 rchar;
	u64 wchar;
};

struct task_struct___with_totals {
	unsigned int flags;
	unsigned long min_flt, maj_flt;
	struct task_io_accounting ioac;
};

#pragma clang attribute pop

static __always_inline void read_totals(struct task_event *event, struct task_struct *task)
{
	struct task_struct___with_totals *totals = (void *)task;
	bool counts_bytes = bpf_core_field_exists(totals->ioac.rchar);

	event->task = (u64)task;
	event->page_faults = BPF_CORE_READ(totals, min_flt) + BPF_CORE_READ(totals, maj_flt);
	event->read_bytes = counts_bytes ? BPF_CORE_READ(totals, ioac.rchar) : -1;
	event->written_bytes = counts_bytes ? BPF_CORE_READ(totals, ioac.wchar) : -1;
}

/* Lists the selected threads, but for those whose exit reports their totals. */
SEC("iter/task")
int list_totals(struct bpf_iter__task *context)
{
	struct task_struct *task = context->task;
	struct task_event event = {};

	if (!task || !process_of(task) || BPF_CORE_READ((struct task_struct___with_totals *)task, flags) & PF_EXITING)
		return 0;
	event.header.pid = pid_of(task);
	event.cpu_ns = task->se.sum_exec_runtime;
	read_totals(&event, task);
	bpf_seq_write(context->meta->seq, &event, sizeof(event));
	return 0;
}
