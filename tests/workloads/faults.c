/* Usage: faults FAULT planted|healthy. Each fault has a twin that does the same work well. */
#include <mpi.h>
#include <omp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "burn.h"

static int planted, rank;
static double x[1024], y[1024];

static FRAME void uneven_ranks(void)
{
	for (int step = 0; step < 5; step++) {
		BURN(!planted ? 0.2 : rank == 1 ? 0.3 : 0.1);
		MPI_Barrier(MPI_COMM_WORLD);
	}
}

static FRAME void uneven_threads(void)
{
	for (int step = 0; step < 5; step++) {
#pragma omp parallel
		BURN(!planted ? 0.05 : omp_get_thread_num() ? 0.09 : 0.01);
	}
}

static FRAME void prepare(double seconds)
{
	BURN(seconds);
}

static FRAME void vector_update(void)
{
	for (int i = 0; i < 1024; i++)
		x[i] = x[i] * 0.5 + y[i];
}

static FRAME void touch(long pages)
{
	char *memory = mmap(NULL, pages * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	madvise(memory, pages * 4096, MADV_NOHUGEPAGE);
	for (long page = 0; page < pages; page++) /* mark: touching */
		((volatile char *)memory)[page * 4096] = 1;
	munmap(memory, pages * 4096);
}

/* A fixed amount of work, of which one part is shared out and the other is repeated by every thread. */
static FRAME void shared_work(int parts)
{
#pragma omp parallel
	BURN(0.6 / parts / omp_get_num_threads());
}

static FRAME void repeated_work(void)
{
#pragma omp parallel
	BURN(0.3);
}

int main(int argc, char **argv)
{
	int uses_mpi = !strncmp(argv[1], "mpi", 3), size = 1;

	planted = argc > 2 && !strcmp(argv[2], "planted");
	if (uses_mpi) {
		MPI_Init(&argc, &argv);
		MPI_Comm_rank(MPI_COMM_WORLD, &rank);
		MPI_Comm_size(MPI_COMM_WORLD, &size);
	}
	if (!strcmp(argv[1], "mpi-ranks")) {
		uneven_ranks();
	} else if (!strcmp(argv[1], "mpi-study")) {
		shared_work(size);
		repeated_work();
	} else if (!strcmp(argv[1], "threads")) {
		uneven_threads();
	} else if (!strcmp(argv[1], "scalar")) {
		FOR_CPU_SECONDS(0.4, 1000)
			vector_update();
	} else if (!strcmp(argv[1], "pages")) {
#pragma omp parallel num_threads(2)
		touch(20000);
		prepare(0.1);
	}
	if (uses_mpi)
		/* Over TCP, MPICH 4.0 can hang in MPI_Finalize. srun does not mind if it is left out. */
		getenv("SLURM_JOB_ID") ? usleep(200000) : MPI_Finalize();
	return 0;
}
