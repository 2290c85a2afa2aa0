/* Reads one integer of a call: an argument, the result, or what either points at. */
#pragma once

#include "mappings.h"
#include "threads.h"

static __always_inline long operand_value(struct thread *thread, struct operand *operand)
{
	struct open_call *call;
	u64 word = 0, source, address;
	bool has_entry;

	call = innermost_call(thread);
	has_entry = thread->depth && call->frame == thread->event.frame;
	source = operand->source;
	barrier_var(source);
	if (source == SOURCE_RESULT)
		word = thread->result;
	else if (source == SOURCE_R11)
		word = thread->registers[R11];
	else if (source == SOURCE_NONE || !has_entry)
		return UNKNOWN_VALUE;
	else if (source == SOURCE_RETURN_ADDRESS)
		word = call->return_address;
	else if (source < REGISTER_ARGUMENTS)
		word = call->arguments[source];
	else if (!read_user_word(call->frame + 8 * (source - REGISTER_ARGUMENTS), &word))
		return UNKNOWN_VALUE;

	if (operand->is_indirect) {
		address = word + operand->offset + (u64)thread->item * operand->stride;
		if (bpf_probe_read_user(&word, operand->width < WIDTH_HIGH ? 4 : 8, (void *)address))
			return UNKNOWN_VALUE;
	}
	switch (operand->width) {
	case WIDTH_INT:
		return (s32)word;
	case WIDTH_UINT:
		return (u32)word;
	case WIDTH_HIGH:
		return word >> 32;
	default:
		return word;
	}
}

__noinline long read_operand(struct thread *thread, struct operand *operand)
{
	return thread && operand ? operand_value(thread, operand) : UNKNOWN_VALUE;
}
