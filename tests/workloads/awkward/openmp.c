/* Callbacks from regions and tasks. The standard lets nothing leave either but by its end. */
#include "awkward.h"

#include <omp.h>

static omp_lock_t lock;

static FRAME void on_thread(int number, void (*callback)(void))
{
#pragma omp parallel num_threads(2)
	{
		if (omp_get_thread_num() == number)
			callback();
#pragma omp barrier
	}
}

static FRAME void on_first_thread(void (*callback)(void))
{
	on_thread(0, callback);
}

static FRAME void on_worker(void (*callback)(void))
{
	on_thread(1, callback);
}

/* The team has one thread, so that the task always runs at the same place. */
static FRAME void in_task(void (*callback)(void))
{
#pragma omp parallel num_threads(1)
	{
#pragma omp task
		callback();
#pragma omp taskwait
	}
}

static FRAME void in_undeferred_task(void (*callback)(void))
{
#pragma omp parallel num_threads(2)
	if (omp_get_thread_num() == 1) {
#pragma omp task if (0)
		callback();
	}
}

const struct way ways[] = {
	{"a region's first thread", on_first_thread},
	{"a region's worker", on_worker, .changes_thread = true},
	{"a task", in_task},
	{"a worker's undeferred task", in_undeferred_task, .changes_thread = true},
	{},
};

void start_runtime(void)
{
	omp_init_lock(&lock);
}

void stop_runtime(void)
{
	omp_destroy_lock(&lock);
}

FRAME void call_runtime(void)
{
	static volatile long entered;

#pragma omp critical
	entered++;
}

void mark_end_of_step(void)
{
	REQUIRE(omp_test_lock(&lock));
	omp_unset_lock(&lock);
}

static FRAME void set_bad_lock(void)
{
	omp_set_lock((omp_lock_t *volatile)8);
}

FRAME void crash_in_runtime(void)
{
	in_task(set_bad_lock);
}
