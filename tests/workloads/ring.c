/* Two ranks make a fixed number of MPI calls. Rank 1 keeps rank 0 waiting in one barrier. */
#include <mpi.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	int rank, value = 0, sum;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	for (int i = 0; i < 100; i++) {
		if (rank == 0)
			MPI_Send(&value, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
		else
			MPI_Recv(&value, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	}
	for (int i = 0; i < 5; i++)
		MPI_Sendrecv_replace(&value, 1, MPI_INT, !rank, 0, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	for (int i = 0; i < 20; i++)
		MPI_Allreduce(&value, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	if (rank == 1)
		usleep(500000);
	value = MPI_Wtime() < 0;
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Finalize();
	return value;
}
