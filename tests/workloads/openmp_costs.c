/*
 * Usage: openmp_costs THREADS. Times an empty parallel region, and a barrier.
 * It prints a line for each: its name, the nanoseconds of one, and how many the first thread made.
 */
#include <omp.h>
#include <stdio.h>
#include <unistd.h>

#include "batches.h"

static double region_ns[BATCHES], barrier_ns[BATCHES];
static long regions, barriers;

static __attribute__((noinline)) void empty_region(int threads)
{
	regions++;
#pragma omp parallel num_threads(threads)
	__asm__ volatile("" ::: "rbx");
}

static __attribute__((noinline)) void region_of_barriers(int threads, int batch)
{
	regions++;
#pragma omp parallel num_threads(threads)
	{
		double ns;

		TIME_BATCH(ns, _Pragma("omp barrier"));
		if (omp_get_thread_num() == 0) {
			barrier_ns[batch] = ns;
			barriers += CALLS_IN_BATCH;
		}
	}
}

int main(int argc, char **argv)
{
	int threads = atoi(argv[1]);

	/* A body may get its probes only after its first run, and the timed runs must pay for them. */
	empty_region(threads);
	region_of_barriers(threads, 0);
	usleep(500000);
	for (int batch = 0; batch < BATCHES; batch++) {
		TIME_BATCH(region_ns[batch], empty_region(threads));
		region_of_barriers(threads, batch);
	}
	printf("region %.1f %ld\n", median_ns(region_ns), regions);
	printf("barrier %.1f %ld\n", median_ns(barrier_ns), barriers);
	return 0;
}
