/* Times a statement in many short batches. Their median leaves out the moments when the thread had no CPU. */
#pragma once
#include <stdlib.h>
#include <time.h>

enum { BATCHES = 101, CALLS_IN_BATCH = 20 };

static inline double wall_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1e9 + now.tv_nsec;
}

/* Runs the statement once for each `i` of a batch, and stores the time of one run in `ns`. */
#define TIME_BATCH(ns, ...)                                   \
	do {                                                  \
		double start_ = wall_ns();                    \
		for (int i = 0; i < CALLS_IN_BATCH; i++) {    \
			__VA_ARGS__;                          \
		}                                             \
		(ns) = (wall_ns() - start_) / CALLS_IN_BATCH; \
	} while (0)

static inline int compare_times(const void *left, const void *right)
{
	double first = *(const double *)left, second = *(const double *)right;

	return (first > second) - (first < second);
}

static inline double median_ns(double ns[BATCHES])
{
	qsort(ns, BATCHES, sizeof(*ns), compare_times);
	return ns[BATCHES / 2];
}
