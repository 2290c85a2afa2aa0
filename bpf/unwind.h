/* Walks the current thread's user stack. bprof_binary::unwind::walk does the same, step for step. */
#pragma once

#include "rules.h"
#include "uprobe_state.h"

#define SIGNAL_CONTEXT 40
#define ALL_REGISTERS 0xffff
#define KNOWN_STACK_FRAMES 60

/* It lives in a map, where the verifier tracks no values and so checks the loop only once. */
struct walk {
	u64 is_busy;
	u64 ip; /* In a caller, its return address less one. */
	u64 registers[16];
	u32 known; /* A bit for each register whose value we have, */
	u32 saved; /* or whose entry is the address of its value. Few rules ever need that read. */
	u32 mappings_version;
	u64 initial_sp;
	u64 trampoline;
	/* How far above the first rsp each return address was, if they all were on this stack and fit. */
	u64 first_sp;
	u32 slots[KNOWN_STACK_FRAMES];
	bool has_slots;
	struct recent_mapping recent;
	struct place place;
	struct stack_event event;
};

struct walk_context {
	struct walk *walk;
	struct place_cache *cache;
};

/* The registers in a signal frame. */
struct signal_context {
	u64 r8, r9, r10, r11, r12, r13, r14, r15, di, si, bp, bx, dx, ax, cx, sp, ip;
};

static __always_inline bool stop(struct walk *walk, enum stack_status status)
{
	bool is_guess = walk->place.file == FILE_ANONYMOUS &&
			(status == STACK_UNREADABLE || status == STACK_BAD_ADDRESS);

	walk->event.status = is_guess ? STACK_NO_RULE : status;
	return false;
}

static __always_inline bool get_register(struct walk *walk, u32 number, u64 *value)
{
	u64 *entry = &walk->registers[number & 15];
	u32 bit = 1 << (number & 15);

	if (!(walk->known & bit))
		return stop(walk, STACK_UNSUPPORTED_RULE);
	if (walk->saved & bit) {
		if (!read_user_word(*entry, entry))
			return stop(walk, STACK_UNREADABLE);
		walk->saved &= ~bit;
	}
	*value = *entry;
	return true;
}

static __always_inline void recover(struct walk *walk, u32 number, enum saved_at base, s16 words,
				    u64 cfa, u64 bp)
{
	if (base == SAVED_UNCHANGED)
		return;
	walk->registers[number] = (base == SAVED_AT_CFA ? cfa : bp) + 8 * words;
	walk->saved |= 1 << number;
	walk->known |= 1 << number;
	if (base == SAVED_LOST)
		walk->known &= ~(1 << number);
}

__noinline int leave_signal_frame(struct walk *walk)
{
	struct signal_context context;

	if (!walk)
		return false;
	if (bpf_probe_read_user(&context, sizeof(context), (void *)walk->registers[SP] + SIGNAL_CONTEXT))
		return stop(walk, STACK_UNREADABLE);
	LOAD_REGISTERS(walk->registers, &context);
	walk->ip = context.ip;
	walk->known = ALL_REGISTERS;
	walk->saved = 0;
	if (walk->ip - walk->trampoline < XOL_SLOT_BYTES)
		leave_trampoline(&walk->ip, &walk->registers[SP]);
	return true;
}

/* Applies the rule of walk->place. Returns false, with the status set, if there is no caller. */
__noinline int step_to_caller(struct walk *walk)
{
	u64 cfa, return_address, bp = 0;
	struct rule *rule;

	if (!walk)
		return false;
	rule = &walk->place.rule;
	/* The dynamic loader's entry code has no rule that ends the stack. */
	if (rule->kind == RULE_OUTERMOST || walk->registers[SP] - walk->initial_sp + 16 <= 32)
		return stop(walk, STACK_COMPLETE);
	switch (rule->kind) {
	case RULE_MISSING:
		return stop(walk, STACK_NO_RULE);
	case RULE_UNSUPPORTED:
		return stop(walk, STACK_UNSUPPORTED_RULE);
	case RULE_NOT_LOADED:
		return stop(walk, STACK_RULES_NOT_LOADED);
	case RULE_SIGNAL:
		return leave_signal_frame(walk);
	}

	if (!get_register(walk, rule->reg, &cfa))
		return false;
	cfa += rule->offset;
	if (rule->kind == RULE_INDIRECT) {
		if (!read_user_word(cfa, &cfa))
			return stop(walk, STACK_UNREADABLE);
		cfa += 8 * rule->extra;
	}
	if (cfa < walk->registers[SP])
		return stop(walk, STACK_BAD_ADDRESS);
	if (rule->kind == RULE_RETURN_IN_REGISTER) {
		if (!get_register(walk, rule->extra, &return_address))
			return false;
	} else if (!read_user_word(cfa - 8, &return_address)) {
		return stop(walk, STACK_UNREADABLE);
	}
	if (return_address == walk->trampoline)
		return_address = replaced_return_address(cfa - 8);

	if (((rule->saved_at & 15) == SAVED_AT_BP || rule->saved_at >> 4 == SAVED_AT_BP) &&
	    !get_register(walk, BP, &bp))
		return false;
	recover(walk, BP, rule->saved_at & 15, rule->bp_words, cfa, bp);
	recover(walk, BX, rule->saved_at >> 4, rule->bx_words, cfa, bp);
	walk->registers[SP] = cfa;
	walk->known &= 1 << SP | 1 << BP | 1 << BX;
	walk->ip = return_address - 1;
	return true;
}

static long walk_one_frame(u32 index, struct walk_context *context)
{
	struct walk *walk = context->walk;
	struct place *cached = cache_slot(context->cache, walk->ip), *place = &walk->place;
	u64 position = walk->event.kernel_frames + walk->event.user_frames;

	if (cached->address == walk->ip && cached->mappings_version == walk->mappings_version) {
		*place = *cached;
	} else {
		*place = (struct place){ .address = walk->ip, .mappings_version = walk->mappings_version };
		if (!find_place(place, &walk->recent))
			return !stop(walk, STACK_BAD_ADDRESS);
		if (place->rule.kind != RULE_NOT_LOADED)
			*cached = *place;
	}
	barrier_var(position);
	if (position >= MAX_KERNEL_FRAMES + MAX_USER_FRAMES)
		return 1;
	walk->event.frames[position] = (u64)place->file << 32 | place->offset;
	walk->event.user_frames++;
	if (!step_to_caller(walk))
		return 1;
	position = index;
	barrier_var(position);
	if (position < KNOWN_STACK_FRAMES && place->rule.kind <= RULE_INDIRECT)
		walk->slots[position] = walk->registers[SP] - 8 - walk->first_sp;
	else
		walk->has_slots = false;
	return 0;
}

/* Appends the user frames to walk->event, and sets its status. */
static __always_inline void walk_user_stack(struct walk *walk, struct place_cache *cache,
					    struct task_struct *task, bool in_kernel)
{
	struct walk_context context = { .walk = walk, .cache = cache };
	struct pt_regs *registers = (void *)bpf_task_pt_regs(task);
	struct mm_struct *mm = task->mm;

	walk->event.user_frames = 0;
	walk->event.status = STACK_COMPLETE;
	/* A thread that is exiting has no user stack left. */
	if (!mm)
		return;
	LOAD_REGISTERS(walk->registers, registers);
	walk->ip = registers->ip;
	undo_probes(task, in_kernel && registers->orig_ax == -1, &walk->ip, &walk->registers[SP],
		    walk->registers);
	walk->known = ALL_REGISTERS;
	walk->saved = 0;
	walk->mappings_version = mappings_version(mm);
	walk->initial_sp = mm->start_stack;
	walk->first_sp = registers->sp;
	walk->has_slots = true;
	walk->trampoline = task->utask ? trampoline_of(task) : 0;
	walk->recent.mapping.end = 0;
	walk->event.status = STACK_TOO_DEEP;
	bpf_loop(MAX_USER_FRAMES, walk_one_frame, &context, 0);

	/* Nor has one in the middle of exec, whose registers are still the old program's. */
	if (walk->event.user_frames == 0 && BPF_CORE_READ_BITFIELD_PROBED(task, in_execve))
		walk->event.status = STACK_COMPLETE;
}
