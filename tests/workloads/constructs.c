/* Usage: constructs MODE [SECONDS]. OpenMP constructs in known numbers, and work in known shares. */
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#ifdef WITH_MPI
#include <mpi.h>
#endif

#include "burn.h"

#define ROUNDS 5

static volatile int sink;
static double seconds;

FRAME void touch(void)
{
	sink = 1;
}

FRAME void worksharing(omp_lock_t *lock)
{
	long sum = 0;

#pragma omp parallel num_threads(2) /* mark: worksharing */
	{
#pragma omp for schedule(static)
		for (int i = 0; i < 8; i++)
			touch();
#pragma omp for schedule(dynamic) nowait
		for (int i = 0; i < 8; i++)
			touch();
#pragma omp for schedule(guided) reduction(+ : sum) nowait
		for (int i = 0; i < 8; i++)
			sum += i;
#pragma omp sections
		{
#pragma omp section
			touch();
#pragma omp section
			touch();
		}
#pragma omp single
		touch();
#pragma omp master
		touch();
#pragma omp critical
		touch();
		omp_set_lock(lock);
		omp_unset_lock(lock);
#pragma omp barrier
		touch();
	}
	sink = sum;
}

FRAME void tasking(void)
{
#pragma omp parallel num_threads(2)
#pragma omp single nowait
	{
		for (int i = 0; i < 6; i++) {
#pragma omp task
			touch();
		}
#pragma omp taskwait
#pragma omp taskloop num_tasks(4)
		for (int i = 0; i < 8; i++)
			touch();
	}
}

FRAME void inner(void)
{
	volatile int shared = 1;

#pragma omp parallel num_threads(2)
	sink = shared;
}

FRAME void nesting(void)
{
#pragma omp parallel num_threads(2)
	inner();
}

FRAME void serialized(int is_parallel)
{
#pragma omp parallel if (is_parallel)
	touch();
}

FRAME void league(void)
{
#pragma omp teams num_teams(2)
	touch();
}

FRAME void kernel(double share)
{
	BURN(share);
}

/* Work is wall time here, so that its shares hold on a busy machine too. */
FRAME void imbalanced(void)
{
#pragma omp parallel num_threads(2)
	usleep(omp_get_thread_num() ? 100000 : 300000);
}

FRAME void solve(void)
{
#pragma omp parallel num_threads(2)
	{
		kernel(seconds);
#ifdef WITH_MPI
#pragma omp master
		MPI_Barrier(MPI_COMM_WORLD);
#endif
		touch();
	}
}

FRAME void tiny(void)
{
#pragma omp parallel num_threads(2)
	for (int i = omp_get_thread_num() ? 2000 : 6000; i > 0; i--)
		__asm__ volatile("");
}

#ifdef HIDDEN_BODY
void GOMP_parallel(void (*)(void *), void *, unsigned, unsigned);

FRAME void hidden_body(void *unused)
{
	kernel(seconds);
}

/* No reading of this code shows which function is the body. */
FRAME void hidden(void)
{
	static void (*volatile body)(void *) = hidden_body;

	GOMP_parallel(body, NULL, 2, 0);
}
#endif

FRAME int main(int argc, char **argv)
{
	omp_lock_t lock;

	seconds = argc > 2 ? atof(argv[2]) : 0;
#ifdef WITH_MPI
	MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, (int[1]){});
#endif
	omp_init_lock(&lock);
	omp_set_max_active_levels(2);
	omp_set_num_threads(2);
	for (int i = 0; i < ROUNDS && !strcmp(argv[1], "all"); i++) {
		worksharing(&lock);
		tasking();
		nesting();
		serialized(argc > 9);
	}
	if (!strcmp(argv[1], "teams"))
		league();
	for (int i = 0; i < ROUNDS && !strcmp(argv[1], "imbalanced"); i++)
		imbalanced();
	if (!strcmp(argv[1], "solve") || !strcmp(argv[1], "late")) {
		puts("ready");
		fflush(stdout);
		do
			solve();
		while (!strcmp(argv[1], "late"));
	}
#ifdef HIDDEN_BODY
	for (int i = 0; i < 3; i++)
		hidden();
#endif
	if (!strcmp(argv[1], "tiny"))
		FOR_CPU_SECONDS(seconds, 10)
			tiny();
#ifdef WITH_MPI
	MPI_Finalize();
#endif
	return 0;
}
