/*
 * Usage: worlds STEPS SECONDS [SPAWNED_STEPS]. Rank N works for N + 1 times SECONDS of CPU time.
 * Then there are STEPS steps, each with a message from rank 0 to rank 1 and a barrier.
 * With SPAWNED_STEPS it first spawns a world of two ranks. With 0 STEPS it stays in MPI for good.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#include "burn.h"

static FRAME void work(double seconds)
{
	BURN(seconds);
}

int main(int argc, char **argv)
{
	int rank, value = 0, steps = atoi(argv[1]);
	MPI_Comm other;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_get_parent(&other);
	if (argc > 3) {
		char *arguments[] = { argv[3], argv[2], NULL };

		MPI_Comm_spawn(argv[0], arguments, 2, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other,
			       MPI_ERRCODES_IGNORE);
	}
	work((rank + 1) * atof(argv[2]));
	if (steps == 0) {
		printf("ready %d\n", rank);
		fflush(stdout);
		MPI_Recv(&value, 1, MPI_INT, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	}
	for (int step = 0; step < steps; step++) {
		if (rank == 0)
			MPI_Send(&value, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
		else if (rank == 1)
			MPI_Recv(&value, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		MPI_Barrier(MPI_COMM_WORLD);
	}
	if (other != MPI_COMM_NULL)
		MPI_Comm_disconnect(&other);
	/* Over TCP, MPICH 4.0 may hang in MPI_Finalize when one rank gets there late. */
	if (!getenv("SKIP_FINALIZE"))
		MPI_Finalize();
	return 0;
}
