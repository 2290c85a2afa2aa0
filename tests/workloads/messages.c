/* Rank 0 sends messages whose sizes are their numbers. Rank 1 receives them in every way, and out of order. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	static char data[64];
	MPI_Request requests[2];
	MPI_Status status;
	int rank;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	if (rank == 0) {
		for (int size = 1; size <= 6; size++, usleep(20000))
			MPI_Send(data, size, MPI_CHAR, 1, size, MPI_COMM_WORLD);
	} else {
		MPI_Recv(data, 64, MPI_CHAR, 0, 2, MPI_COMM_WORLD, &status);
		MPI_Recv(data, 64, MPI_CHAR, 0, 1, MPI_COMM_WORLD, &status);
		MPI_Recv(data, 64, MPI_CHAR, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
		MPI_Irecv(data, 8, MPI_CHAR, 0, 4, MPI_COMM_WORLD, &requests[0]);
		MPI_Irecv(data + 8, 8, MPI_CHAR, 0, 5, MPI_COMM_WORLD, &requests[1]);
		MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
		MPI_Irecv(data, 8, MPI_CHAR, 0, 6, MPI_COMM_WORLD, &requests[0]);
		MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
	}
	MPI_Finalize();
	return 0;
}
