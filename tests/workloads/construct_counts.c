/*
 * Usage: construct_counts MODE. Constructs that the runtimes run in more than one way, in known numbers.
 * Prints the seconds that it slept.
 */
#include <omp.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "burn.h"

static volatile int sink;
static long slept_us;

/* Work is wall time here, so that it holds on a busy machine too. */
FRAME void nap(int microseconds)
{
	double start = omp_get_wtime();

	usleep(microseconds);
	__atomic_fetch_add(&slept_us, (long)(1e6 * (omp_get_wtime() - start)), __ATOMIC_RELAXED);
}

/* 10 untied tasks, and 3 undeferred ones. A team of one runs each part of a task within the one before. */
FRAME void tasks(int threads)
{
#pragma omp parallel num_threads(threads)
#pragma omp single
	{
		for (int i = 0; i < 10; i++) {
#pragma omp task untied
			{
				nap(10000);
#pragma omp taskyield
				nap(10000);
			}
		}
		for (int i = 0; i < 3; i++) {
#pragma omp task if (0)
			nap(20000);
		}
	}
}

FRAME void sometimes(int is_parallel)
{
#pragma omp parallel num_threads(2) if (is_parallel)
	nap(1000);
}

#pragma omp declare target
FRAME void kernel(void)
{
	BURN(0.1);
}
#pragma omp end declare target

FRAME void offload_nowait(void)
{
#pragma omp target parallel for num_threads(2) nowait
	for (int i = 0; i < 2; i++)
		kernel();
#pragma omp taskwait
}

FRAME void offload_teams(void)
{
#pragma omp target teams num_teams(2) thread_limit(1)
#pragma omp parallel
	usleep(1000);
}

/* The members of the first inner team yield, and those of the second take a lock. */
FRAME void mark_team(void)
{
	usleep(200);
	if (omp_get_ancestor_thread_num(1) == 0) {
#pragma omp taskyield
	} else {
#pragma omp critical
		sink = 1;
	}
}

FRAME void shares_nothing(void)
{
#pragma omp parallel num_threads(2)
	mark_team();
}

FRAME void shares_the_same(long a, long b, long c, long d)
{
#pragma omp parallel num_threads(2) firstprivate(a, b, c, d)
	{
		mark_team();
		sink = a + b + c + d;
	}
}

#ifdef __clang__
/* MLIR, and so flang, calls this for a region with an `if` clause. */
void __kmpc_fork_call_if(void *, int, void (*)(int *, int *, void *), int, void *);

FRAME void conditional_body(int *global_number, int *number, void *data)
{
	mark_team();
}

FRAME void conditional(void)
{
	static struct {
		int reserved, flags, more[2];
		const char *place;
	} location = { .flags = 2, .place = ";;;0;0;;" };
	int data;

	__kmpc_fork_call_if(&location, 1, conditional_body, 1, &data);
}
#else
/* gcc before 4.9, and Polly, start a region in this way. */
void GOMP_parallel_start(void (*)(void *), void *, unsigned);
void GOMP_parallel_end(void);

FRAME void split_body(void *unused)
{
	nap(omp_get_thread_num() ? 60000 : 20000);
}

FRAME void split(void)
{
	GOMP_parallel_start(split_body, NULL, 2);
	split_body(NULL);
	GOMP_parallel_end();
}
#endif

/* Waits for the test, which stops or resumes the profiler. */
static void step(int number)
{
	printf("step %d.\n", number);
	fflush(stdout);
	getchar();
}

FRAME void uneven(void)
{
#pragma omp parallel num_threads(2)
#pragma omp for schedule(dynamic)
	for (int i = 0; i < 2; i++)
		nap(i ? 10000 : 30000);
}

/* The events overflow within one region's loop, so that its end and all of the next region are lost. */
FRAME void overflow(void)
{
	step(1);
#pragma omp parallel num_threads(2)
#pragma omp for schedule(dynamic)
	for (long i = 20000 * (sysconf(_SC_NPROCESSORS_CONF) + 8); i > 0; i--)
		sink = 1;
	sometimes(1);
	step(2);
	sometimes(1);
	slept_us = 0;
	for (int i = 0; i < 5; i++)
		uneven();
}

FRAME void nesting(void)
{
	omp_set_max_active_levels(2);
	omp_set_num_threads(2);
#pragma omp parallel num_threads(2)
	for (int i = 0; i < 50; i++) {
#pragma omp barrier
		shares_nothing();
#pragma omp barrier
		shares_the_same(1, 2, 3, 4);
#ifdef __clang__
#pragma omp barrier
		conditional();
#endif
	}
}

int main(int argc, char **argv)
{
	const char *mode = argc > 1 ? argv[1] : "";

	if (!strcmp(mode, "tasks")) {
		tasks(2);
		tasks(1);
	}
	for (int i = 0; i < 5 && !strcmp(mode, "sometimes"); i++)
		sometimes(i % 2);
	for (int i = 0; i < 3 && !strcmp(mode, "nowait"); i++)
		offload_nowait();
	for (int i = 0; i < 3 && !strcmp(mode, "teams"); i++)
		offload_teams();
	if (!strcmp(mode, "overflow"))
		overflow();
	if (!strcmp(mode, "nesting"))
		nesting();
#ifndef __clang__
	for (int i = 0; i < 3 && !strcmp(mode, "split"); i++)
		split();
#endif
	if (!strcmp(mode, "late")) {
		offload_nowait();
		puts("ready");
		fflush(stdout);
		for (;;)
			offload_nowait();
	}
	printf("%f\n", slept_us * 1e-6);
	return 0;
}
