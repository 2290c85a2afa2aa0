/*
 * Heat spreading over a plate, with MPI and OpenMP. docs/scaling.md studies it.
 * Usage: heat [STEPS]
 */
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { ROWS = 256, COLUMNS = 256 };
typedef double row[COLUMNS];

__attribute__((noinline)) static void exchange(row *plate, int rows, int rank, int ranks)
{
	int above = rank > 0 ? rank - 1 : MPI_PROC_NULL;
	int below = rank + 1 < ranks ? rank + 1 : MPI_PROC_NULL;
	MPI_Status status;

	MPI_Sendrecv(plate[1], COLUMNS, MPI_DOUBLE, above, 0, plate[rows + 1], COLUMNS, MPI_DOUBLE, below, 0,
		     MPI_COMM_WORLD, &status);
	MPI_Sendrecv(plate[rows], COLUMNS, MPI_DOUBLE, below, 1, plate[0], COLUMNS, MPI_DOUBLE, above, 1,
		     MPI_COMM_WORLD, &status);
}

__attribute__((noinline)) static void relax(row *restrict next, row *restrict plate, int rows)
{
#pragma omp parallel for
	for (int i = 1; i <= rows; i++)
		for (int j = 1; j < COLUMNS - 1; j++) {
			double around = plate[i - 1][j] + plate[i + 1][j] + plate[i][j - 1] + plate[i][j + 1];

			next[i][j] = plate[i][j] + (around - 4 * plate[i][j]) / (4 + plate[i][j] / (1 + around));
		}
}

/* This one was left without OpenMP. */
__attribute__((noinline)) static double residual(row *next, row *plate, int rows)
{
	double sum = 0;

	for (int i = 1; i <= rows; i++)
		for (int j = 1; j < COLUMNS - 1; j++)
			sum += fabs(next[i][j] - plate[i][j]) / plate[i][j];
	MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
	return sum;
}

int main(int argc, char **argv)
{
	static row plates[2][ROWS + 2];
	int steps = argc > 1 ? atoi(argv[1]) : 20000, rank, ranks, rows;
	double change = 0;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	rows = ROWS / ranks;
	for (int i = 0; i < rows + 2; i++)
		for (int j = 0; j < COLUMNS; j++)
			plates[0][i][j] = plates[1][i][j] = j == 0 ? 100 : 20;
	for (int step = 0; step < steps; step++) {
		exchange(plates[step % 2], rows, rank, ranks);
		relax(plates[!(step % 2)], plates[step % 2], rows);
		change = residual(plates[!(step % 2)], plates[step % 2], rows);
	}
	if (rank == 0)
		printf("The last step changed the plate by %g.\n", change);
	MPI_Finalize();
	return 0;
}
