// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The one BPF object. Each header has one concern, and brings in those it builds on. */

#include "calls.h"
#include "kernel_names.h"
#include "pause_hooks.h"
#include "processes.h"
#include "sample.h"
#include "waits.h"

/* Reading user and kernel memory takes helpers that only GPL programs may call. */
char LICENSE[] SEC("license") = "Dual MIT/GPL";

/* The skeleton has Rust types only for what a variable or a map holds. */
union {
	struct stack_event stack;
	struct copy_event copy;
	struct file_event file;
	struct task_event task;
	struct exec_event exec;
	struct call_event call;
	enum event_kind kind;
	enum stack_status status;
	enum special_file special_file;
	enum loss loss;
	enum site_role role;
	enum exit_condition condition;
	enum outcome_kind outcome;
	enum interest interest;
	enum pause_state pause_state;
	struct handle_event handle;
	struct array_event array;
	struct variables_page variables_page;
	enum handle_state handle_state;
	struct thread_state thread_state;
	enum operand_source source;
	enum operand_width width;
	enum value_type type;
	enum request_source request_source;
	enum limits limits;
} exported_types SEC(".data.types");
