/* Steps that switch stacks while a traced call is under way. */
#include "awkward.h"

static char low_stack[STACK_BYTES] __attribute__((aligned(16)));
static struct fiber *fiber;
static const struct way *current;
static int variant, progress;

/* Both switches, each on a stack below and on one above the thread's own. */
#define FOR_EACH_VARIANT for (variant = 0; variant < 4; variant++)

static void create(void (*function)(void))
{
	fiber = fiber_create(variant & 1, variant & 2 ? high_stack : low_stack, STACK_BYTES, function);
}

static FRAME void call_and_yield(void)
{
	call_runtime();
	progress++;
	fiber_yield(fiber);
	call_runtime();
	progress++;
}

static FRAME void run_whole_coroutine(void)
{
	create(call_and_yield);
	while (fiber_resume(fiber))
		call_runtime();
}

/* A callback runs a coroutine, which makes traced calls on its own stack. */
STEP(coroutines_within_calls)
{
	FOR_EACH_WAY(way) {
		progress = 0;
		for (int round = 0; round < size; round++)
			FOR_EACH_VARIANT
				way->run(run_whole_coroutine);
		printf("%s: %d\n", way->name, progress);
	}
}

static FRAME void yield_from_callback(void)
{
	current->run(call_and_yield);
	progress++;
}

/* A coroutine yields from a callback, and its thread makes other calls before it resumes it. */
STEP(calls_suspended_in_coroutines)
{
	FOR_EACH_WAY(way) {
		if (way->changes_thread)
			continue;
		current = way;
		progress = 0;
		for (int round = 0; round < size; round++)
			FOR_EACH_VARIANT {
				create(yield_from_callback);
				while (fiber_resume(fiber))
					call_runtime();
			}
		printf("%s: %d\n", way->name, progress);
	}
}

static FRAME void resume(void)
{
	fiber_resume(fiber);
}

static FRAME void *resume_on_thread(void *unused)
{
	resume();
	call_runtime();
	return NULL;
}

/* Where the runtime allows it, the traced call itself begins on one thread and returns on another. */
STEP(coroutines_that_change_threads)
{
	FOR_EACH_WAY(way) {
		current = way;
		progress = 0;
		for (int round = 0; round < size; round++)
			FOR_EACH_VARIANT {
				if (way->may_be_left) {
					create(yield_from_callback);
					resume();
					run_on_new_thread(resume_on_thread, NULL);
					create(yield_from_callback);
					run_on_new_thread(resume_on_thread, NULL);
					resume();
				} else {
					create(call_and_yield);
					way->run(resume);
					run_on_new_thread(resume_on_thread, NULL);
				}
			}
		printf("%s: %d\n", way->name, progress);
	}
}
