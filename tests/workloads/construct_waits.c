/*
 * Usage: construct_waits [portable]. In each region, one of two threads works while the other waits for it in
 * a construct. Prints each region's name and its seconds of work, by the program's own clock.
 * `portable` leaves out what libomp's GOMP_ layer lacks.
 */
#include <omp.h>
#include <stdio.h>
#include <unistd.h>

#include "burn.h"

#define PAIR _Pragma("omp parallel num_threads(2)")

static volatile int sink, has_begun;
static double worked[2];
static omp_lock_t lock;
static omp_nest_lock_t nest_lock;

/* Work is wall time here, so that it holds on a busy machine too. */
FRAME void work(void)
{
	double start = omp_get_wtime();

	has_begun = 1;
	usleep(120000);
	worked[omp_get_thread_num()] += omp_get_wtime() - start;
}

/* This is the program's own code, and so is work as well. */
FRAME void until_begun(void)
{
	double start = omp_get_wtime();

	while (!has_begun)
		usleep(200);
	worked[omp_get_thread_num()] += omp_get_wtime() - start;
}

FRAME void ordered(void)
{
	PAIR
#pragma omp for ordered schedule(static, 1) nowait
	for (int i = 0; i < 2; i++) {
#pragma omp ordered
		if (i == 0)
			work();
	}
}

/* The second thread has no ordered region to wait in, and waits before its next iteration. */
FRAME void ordered_skipped(void)
{
	PAIR
#pragma omp for ordered schedule(static, 1) nowait
	for (int i = 0; i < 4; i++) {
		if (i == 0) {
#pragma omp ordered
			work();
		}
	}
}

FRAME void doacross(void)
{
	PAIR
#pragma omp for ordered(1) schedule(static, 1) nowait
	for (int i = 0; i < 2; i++) {
#pragma omp ordered depend(sink : i - 1)
		if (i == 0)
			work();
#pragma omp ordered depend(source)
	}
}

FRAME void copyprivate(void)
{
	PAIR
	{
		int value;

#pragma omp single copyprivate(value)
		value = (work(), 1);
		sink = value;
	}
}

FRAME void reduction(void)
{
	int sum = 0;

	PAIR
	{
#pragma omp for reduction(+ : sum)
		for (int i = 0; i < 2; i++)
			sum += i ? (work(), 1) : 1;
		sink = sum;
	}
}

FRAME void task_reduction(void)
{
	int sum = 0;

	PAIR
	{
#pragma omp for reduction(task, + : sum)
		for (int i = 0; i < 1; i++) {
#pragma omp task in_reduction(+ : sum)
			sum += (work(), 1);
			until_begun();
		}
		sink = sum;
	}
}

FRAME void scan(void)
{
	int sum = 0;

	PAIR
	{
#pragma omp for reduction(inscan, + : sum)
		for (int i = 0; i < 2; i++) {
			sum += i ? 1 : (work(), 1);
#pragma omp scan inclusive(sum)
			sink = sum;
		}
		sink = sum;
	}
}

FRAME void cancelled(void)
{
	PAIR
	{
#pragma omp for schedule(static, 1)
		for (int i = 0; i < 2; i++) {
			if (i == 0)
				work();
			else
				until_begun();
#pragma omp cancel for if (i == 1)
		}
#pragma omp cancel parallel if (sink < 0)
	}
}

FRAME void locks(void)
{
	PAIR
	{
		if (omp_get_thread_num())
			until_begun();
		omp_set_lock(&lock);
		if (!omp_get_thread_num())
			work();
		omp_unset_lock(&lock);
	}
}

FRAME void nest_locks(void)
{
	PAIR
	{
		if (omp_get_thread_num())
			until_begun();
		omp_set_nest_lock(&nest_lock);
		if (!omp_get_thread_num())
			work();
		omp_unset_nest_lock(&nest_lock);
	}
}

/* Has the other thread run a task that later ones depend on. */
FRAME void start_task(void)
{
#pragma omp task depend(out : sink)
	work();
	until_begun();
}

FRAME void taskwait_depend(void)
{
	PAIR
#pragma omp master
	{
		start_task();
#pragma omp taskwait depend(in : sink)
	}
}

FRAME void undeferred_depend(void)
{
	PAIR
#pragma omp master
	{
		start_task();
#pragma omp task if (0) depend(in : sink)
		sink = 1;
	}
}

FRAME void taskgroup(void)
{
	PAIR
#pragma omp master
#pragma omp taskgroup
	start_task();
}

FRAME void target_depend(void)
{
	PAIR
#pragma omp master
	{
		start_task();
#pragma omp target depend(in : sink)
		__asm__ volatile("");
	}
}

FRAME void detached(void)
{
	static volatile omp_event_handle_t shared;

	PAIR
	if (omp_get_thread_num() == 0) {
		omp_event_handle_t event = 0;

#pragma omp task detach(event)
		sink = 1;
		shared = event;
		has_begun = 1;
#pragma omp taskwait
	} else {
		until_begun();
		work();
		omp_fulfill_event(shared);
	}
}

#ifndef __clang__
FRAME void target_update(void)
{
	PAIR
#pragma omp master
	{
		start_task();
#pragma omp target update to(sink) depend(in : sink)
	}
}

FRAME void scope(void)
{
	int sum = 0;

	PAIR
	{
#pragma omp scope reduction(task, + : sum)
		if (omp_get_thread_num() == 0)
			sum += (work(), 1);
		sink = sum;
	}
}
#endif

#define RUN(region) \
	(has_begun = worked[0] = worked[1] = 0, region(), printf(#region " %f\n", worked[0] + worked[1]))

int main(int argc, char **argv)
{
	omp_init_lock(&lock);
	omp_init_nest_lock(&nest_lock);
	RUN(ordered);
	RUN(ordered_skipped);
	RUN(doacross);
	RUN(copyprivate);
	RUN(reduction);
	RUN(cancelled);
	RUN(locks);
	RUN(nest_locks);
	RUN(taskwait_depend);
	RUN(undeferred_depend);
	RUN(taskgroup);
	if (argc > 1)
		return 0;
	RUN(task_reduction);
	RUN(scan);
	RUN(target_depend);
	RUN(detached);
#ifndef __clang__
	RUN(target_update);
	RUN(scope);
#endif
	return 0;
}
