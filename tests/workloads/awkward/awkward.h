/*
 * Correct programs that a tracer easily harms. main.c runs the steps that its arguments name, on the
 * runtime that it is linked with: no_runtime.c, openmp.c or mpi.c.
 *
 * Whatever a step prints is the same in every run, so it prints no address, pid or time.
 */
#pragma once
#define _GNU_SOURCE
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>
#include <unistd.h>

#include "../burn.h"

/* main.c finds a step by its name. What `size` means is up to the step. */
#define STEP(name) FRAME void step_##name(int size)

/* Ends the program with status 99 unless the condition holds. */
#define REQUIRE(condition) ((condition) ? (void)0 : give_up(#condition, __FILE__, __LINE__))
_Noreturn void give_up(const char *condition, const char *file, int line);

/* A way to have a function of ours called from within a call that the profiler traces. */
struct way {
	const char *name;
	void (*run)(void (*callback)(void));
	/* The callback runs on another thread than the one that called `run`. */
	bool changes_thread;
	/* The callback may be left by an exception, a longjmp or a cancellation, or end on another thread. */
	bool may_be_left;
};

#define FOR_EACH_WAY(way) for (const struct way *way = ways; way->name; way++)

/* Each runtime defines these. The last of its ways has no name. */
extern const struct way ways[];
void start_runtime(void);
void stop_runtime(void);
/* Makes a short traced call. It may be made from a callback. */
void call_runtime(void);
/* Makes a traced call that nothing else makes, by which the test knows that a step was traced to its end. */
void mark_end_of_step(void);
/* Passes a bad pointer to the runtime, which faults on it. */
void crash_in_runtime(void);

/* main.c */
/* Memory that lies above every thread's stack pointer, which to the kernel looks like a frame that has returned. */
extern char *high_stack;
enum { STACK_BYTES = 256 << 10 };
/* This program's own path. */
extern const char *self;
/* Returns once the program's input has ended. */
void wait_for_end_of_input(void);
/* A function of plugin.cpp, which is loaded at the first use. */
void *from_plugin(const char *name);
void run_on_new_thread(void *(*function)(void *), void *argument);
/* Waits for a child, and prints how it ended. */
void print_ending(const char *what, pid_t child);

/* backtraces.c */
void print_backtrace(void);

/* children.c */
/* What the program does when it is run again as `--child ROLE NUMBER`. */
int run_as_child(const char *role, int number);
/* Replaces the process with such a child. */
_Noreturn void exec_child(const char *role, int number);

/* loading.c */
/* Loads an OpenMP runtime, runs a region, unloads it, and gives the region's result. */
int use_loaded_runtime(int which);

/* fibers.c, a library of its own that knows nothing of any runtime */
struct fiber;
struct fiber *fiber_create(bool is_handwritten, char *stack, size_t bytes, void (*function)(void));
/* Runs the fiber until it yields or ends. Returns false, and frees it, if it has ended. */
bool fiber_resume(struct fiber *fiber);
void fiber_yield(struct fiber *fiber);
