/*
 * Times nine MPI calls, each by itself. Messages go round a ring, which may have one rank.
 * Rank 0 prints a line for each call: its name, the nanoseconds of one, and how many it made.
 */
#include <mpi.h>
#include <stdio.h>

#include "batches.h"

enum { Send, Recv, Isend, Irecv, Wait, Waitall, Allreduce, Bcast, Barrier, KINDS };

static struct {
	const char *name;
	long made;
	double ns[BATCHES];
} calls[KINDS];

#define CALL(kind, ...) (calls[kind].name = "MPI_" #kind, calls[kind].made++, MPI_##kind(__VA_ARGS__))
#define TIME(kind, ...) TIME_BATCH(calls[kind].ns[batch], CALL(kind, __VA_ARGS__))
#define WORLD MPI_COMM_WORLD

int main(int argc, char **argv)
{
	MPI_Request requests[CALLS_IN_BATCH];
	MPI_Status status;
	double out = 1, in[CALLS_IN_BATCH];
	int rank, ranks, next, previous;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &ranks);
	next = (rank + 1) % ranks;
	previous = (rank + ranks - 1) % ranks;
	for (int batch = 0; batch < BATCHES; batch++) {
		/* The barriers see to it that no timed call has to wait for its partner to be posted. */
		TIME(Irecv, &in[i], 1, MPI_DOUBLE, previous, 0, WORLD, &requests[i]);
		CALL(Barrier, WORLD);
		TIME(Send, &out, 1, MPI_DOUBLE, next, 0, WORLD);
		CALL(Barrier, WORLD);
		TIME(Wait, &requests[i], &status);

		TIME(Isend, &out, 1, MPI_DOUBLE, next, 1, WORLD, &requests[i]);
		CALL(Barrier, WORLD);
		TIME(Recv, &in[i], 1, MPI_DOUBLE, previous, 1, WORLD, &status);
		TIME(Waitall, 1, &requests[i], &status);

		CALL(Barrier, WORLD);
		TIME(Allreduce, &out, &in[i], 1, MPI_DOUBLE, MPI_SUM, WORLD);
		TIME(Bcast, &out, 1, MPI_DOUBLE, 0, WORLD);
		CALL(Barrier, WORLD);
		TIME(Barrier, WORLD);
	}
	for (int kind = 0; rank == 0 && kind < KINDS; kind++)
		printf("%s %.1f %ld\n", calls[kind].name, median_ns(calls[kind].ns), calls[kind].made);
	MPI_Finalize();
	return 0;
}
