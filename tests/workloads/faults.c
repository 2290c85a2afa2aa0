/* Usage: faults FAULT planted|healthy. Each fault has a twin that does the same work well. */
#include <fcntl.h>
#include <mpi.h>
#include <omp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "burn.h"

static int planted, rank;
static char buffer[1 << 20];
static double x[1024], y[1024];

static FRAME void uneven_ranks(void)
{
	for (int step = 0; step < 5; step++) {
		BURN(!planted ? 0.2 : rank == 1 ? 0.3 : 0.1);
		MPI_Barrier(MPI_COMM_WORLD);
	}
}

static FRAME void messages(void)
{
	for (int step = 0; step < 10; step++) {
		BURN(0.02);
		for (int i = 0; i < (planted ? 60000 : 2); i++)
			MPI_Sendrecv_replace(buffer, planted ? 8 : 240000, MPI_BYTE, !rank, 0, !rank, 0, MPI_COMM_WORLD,
					     MPI_STATUS_IGNORE);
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

static FRAME void serial(void)
{
	for (int step = 0; step < 5; step++) {
		prepare(planted ? 0.06 : 0);
#pragma omp parallel
		BURN(planted ? 0.03 : 0.06);
	}
}

static FRAME void vector_update(void)
{
	for (int i = 0; i < 1024; i++)
		x[i] = x[i] * 0.5 + y[i];
}

static __attribute__((noipa, optimize("no-tree-vectorize"))) void scalar_update(void)
{
	for (int i = 0; i < 1024; i++)
		x[i] = x[i] * 0.5 + y[i];
}

static FRAME void writes(void)
{
	int file = open("written", O_WRONLY | O_CREAT, 0600), size = planted ? 16 : sizeof(buffer);

	for (long done = 0; done < 16 << 20; done += size)
		if (write(file, buffer, size) != size)
			_exit(1);
	BURN(0.2);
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
	} else if (!strcmp(argv[1], "mpi-messages")) {
		messages();
	} else if (!strcmp(argv[1], "mpi-study")) {
		shared_work(size);
		repeated_work();
	} else if (!strcmp(argv[1], "threads")) {
		uneven_threads();
	} else if (!strcmp(argv[1], "serial")) {
		serial();
	} else if (!strcmp(argv[1], "scalar")) {
		FOR_CPU_SECONDS(0.4, 1000)
			(planted ? scalar_update : vector_update)();
	} else if (!strcmp(argv[1], "writes")) {
		writes();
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
