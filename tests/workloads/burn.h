/* Spends a known amount of CPU time, however busy the machine is. */
#pragma once
#include <time.h>

/* A function that keeps its own frame and name, and is never ended by a tail call. */
#ifdef __clang__
#define FRAME __attribute__((noinline, disable_tail_calls))
#else
#define FRAME __attribute__((noipa, optimize("no-optimize-sibling-calls")))
#endif

static __attribute__((noinline, unused)) double cpu_seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec + now.tv_nsec * 1e-9;
}

/* Runs the statement that follows in batches, until `seconds` of CPU time have passed. */
#define FOR_CPU_SECONDS(seconds, batch)                                        \
	for (double end_ = cpu_seconds() + (seconds); cpu_seconds() < end_;) \
		for (long step_ = 0; step_ < (batch); step_++)

#define BURN(seconds) FOR_CPU_SECONDS(seconds, 500000) __asm__ volatile("")
