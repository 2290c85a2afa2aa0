/* Coroutines, switched either by swapcontext or by hand, as libraries of user-level threads do. */
#include "awkward.h"

#include <ucontext.h>

struct fiber {
	void (*function)(void);
	bool is_handwritten, has_ended;
	ucontext_t context, resumer_context;
	void **stack_pointer, **resumer_stack_pointer;
};

/* Saves the registers that a callee must keep and the stack pointer, and takes up those of another stack. */
void switch_stacks(void ***save, void **load) __attribute__((visibility("hidden")));
/* The outermost frame of a handwritten fiber. It calls the function in r12 with the argument in rbx. */
void enter_fiber(void) __attribute__((visibility("hidden")));
__asm__(".pushsection .text\n"
	"switch_stacks:\n"
	"	push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
	"	mov %rsp, (%rdi)\n"
	"	mov %rsi, %rsp\n"
	"	pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
	"	ret\n"
	"enter_fiber:\n"
	"	.cfi_startproc\n"
	"	.cfi_undefined rip\n"
	"	mov %rbx, %rdi\n"
	"	call *%r12\n"
	"	ud2\n"
	"	.cfi_endproc\n"
	".popsection\n");

static void run_to_end(struct fiber *fiber)
{
	fiber->function();
	fiber->has_ended = true;
	fiber_yield(fiber);
}

struct fiber *fiber_create(bool is_handwritten, char *stack, size_t bytes, void (*function)(void))
{
	struct fiber *fiber = calloc(1, sizeof(*fiber));

	fiber->function = function;
	fiber->is_handwritten = is_handwritten;
	if (is_handwritten) {
		void *saved[] = {NULL, NULL, NULL, run_to_end, fiber, NULL, enter_fiber};

		fiber->stack_pointer = memcpy(stack + bytes - sizeof(saved), saved, sizeof(saved));
	} else {
		getcontext(&fiber->context);
		fiber->context.uc_stack = (stack_t){.ss_sp = stack, .ss_size = bytes};
		makecontext(&fiber->context, (void (*)(void))run_to_end, 1, fiber);
	}
	return fiber;
}

bool fiber_resume(struct fiber *fiber)
{
	if (fiber->is_handwritten)
		switch_stacks(&fiber->resumer_stack_pointer, fiber->stack_pointer);
	else
		swapcontext(&fiber->resumer_context, &fiber->context);
	if (!fiber->has_ended)
		return true;
	free(fiber);
	return false;
}

void fiber_yield(struct fiber *fiber)
{
	if (fiber->is_handwritten)
		switch_stacks(&fiber->stack_pointer, fiber->resumer_stack_pointer);
	else
		swapcontext(&fiber->context, &fiber->resumer_context);
}
