/* Three ranks use every kind of MPI call, with derived types, sub-communicators and wildcards. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD

static double out[4096], in[4096];
static int rank, next, previous;

/* The profiler reads a handle after its first use, while the program goes on. It must still exist then. */
static void keep_handles_a_while(void)
{
	usleep(300000);
}

static void point_to_point(void)
{
	MPI_Request requests[4];
	MPI_Status statuses[4];
	int index, count, indices[4], flag = 0;

	MPI_Irecv(in, 100, MPI_DOUBLE, MPI_ANY_SOURCE, 1, WORLD, &requests[0]);
	MPI_Send(out, 10 + rank, MPI_DOUBLE, next, 1, WORLD);
	MPI_Wait(&requests[0], &statuses[0]);
	MPI_Isend(out, 7, MPI_SHORT, previous, 2, WORLD, &requests[0]);
	MPI_Recv(in, 100, MPI_SHORT, MPI_ANY_SOURCE, 2, WORLD, &statuses[0]);
	MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
	MPI_Send(out, 50, MPI_INT, MPI_PROC_NULL, 3, WORLD);
	MPI_Sendrecv(out, 3, MPI_INT, next, 4, in, 30, MPI_INT, previous, 4, WORLD, &statuses[0]);
	MPI_Sendrecv_replace(in, 5, MPI_FLOAT, next, 5, previous, 5, WORLD, &statuses[0]);

	for (int way = 0; way < 4; way++) {
		for (int i = 0; i < 2; i++) {
			MPI_Irecv(in + 100 * i, 100, MPI_INT, i ? previous : MPI_ANY_SOURCE, 6 + i, WORLD, &requests[i]);
			MPI_Issend(out, 2 + way + 20 * i, MPI_INT, next, 6 + i, WORLD, &requests[2 + i]);
		}
		if (way == 0)
			MPI_Waitall(4, requests, statuses);
		for (int i = 0; way == 1 && i < 4; i++)
			MPI_Waitany(4, requests, &index, statuses);
		for (int done = 0; way == 2 && done < 4; done += count)
			MPI_Waitsome(4, requests, &count, indices, statuses);
		while (way == 3 && !flag)
			MPI_Testall(4, requests, &flag, statuses);
	}

	MPI_Recv_init(in, 100, MPI_DOUBLE, previous, 9, WORLD, &requests[0]);
	MPI_Send_init(out, 6, MPI_DOUBLE, next, 9, WORLD, &requests[1]);
	for (int i = 0; i < 5; i++) {
		if (i % 2)
			MPI_Startall(2, requests);
		for (int j = 0; i % 2 == 0 && j < 2; j++)
			MPI_Start(&requests[j]);
		MPI_Waitall(2, requests, statuses);
	}
	MPI_Request_free(&requests[0]);
	MPI_Request_free(&requests[1]);
}

/* Each handle is freed at once and given out again. Twenty at a time outgrow MPICH's first pool. */
static void derived_types(void)
{
	MPI_Datatype types[20];
	MPI_Status status;

	for (int round = 1; round <= 3; round++) {
		for (int i = 0; i < 20; i++) {
			MPI_Type_vector(round + i, 2, 5, MPI_INT, &types[i]);
			MPI_Type_commit(&types[i]);
			MPI_Sendrecv(out, 2, types[i], next, 1, in, 2, types[i], previous, 1, WORLD, &status);
		}
		keep_handles_a_while();
		for (int i = 0; i < 20; i++)
			MPI_Type_free(&types[i]);
	}
}

static void communicators(void)
{
	MPI_Comm part, bridge;
	MPI_Status status;
	int own;

	/* The same handle, with the ranks in another order each time. */
	for (int round = 0; round < 3; round++) {
		MPI_Comm_split(WORLD, 0, (round + 3 - rank) % 3, &part);
		MPI_Comm_rank(part, &own);
		if (own == 0)
			MPI_Send(out, 11 + round, MPI_CHAR, 1, 0, part);
		if (own == 1)
			MPI_Recv(in, 99, MPI_CHAR, MPI_ANY_SOURCE, 0, part, &status);
		keep_handles_a_while();
		MPI_Comm_free(&part);
	}
	MPI_Comm_split(WORLD, rank > 0, 0, &part);
	MPI_Intercomm_create(part, 0, WORLD, rank == 0, 5, &bridge);
	if (rank == 0)
		MPI_Send(out, 123, MPI_CHAR, 1, 0, bridge);
	if (rank == 2)
		MPI_Recv(in, 999, MPI_CHAR, 0, 0, bridge, &status);
	keep_handles_a_while();
	MPI_Comm_free(&bridge);
	MPI_Comm_free(&part);
}

static void collectives(void)
{
	int counts[3] = { 1, 2, 3 }, places[3] = { 0, 10, 20 }, own[3] = { rank + 1, rank + 1, rank + 1 };
	MPI_Request request;
	MPI_Comm fresh;

	/* Its size is not yet known at this first use. */
	MPI_Comm_dup(WORLD, &fresh);
	MPI_Alltoallv(out, counts, places, MPI_INT, in, own, places, MPI_INT, fresh);
	keep_handles_a_while();
	MPI_Comm_free(&fresh);
	MPI_Bcast(out, 13, MPI_INT, 1, WORLD);
	MPI_Reduce(out, in, 4, MPI_DOUBLE, MPI_SUM, 0, WORLD);
	MPI_Allreduce(MPI_IN_PLACE, in, 9, MPI_DOUBLE, MPI_MAX, WORLD);
	MPI_Iallreduce(out, in, 2, MPI_LONG, MPI_SUM, WORLD, &request);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	MPI_Gather(rank ? out : MPI_IN_PLACE, rank ? 5 : 0, MPI_INT, in, 5, MPI_INT, 0, WORLD);
	MPI_Scatter(out, 6, MPI_INT, in, 6, MPI_INT, 2, WORLD);
	MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, in, counts, places, MPI_DOUBLE, WORLD);
	MPI_Alltoall(out, 2, MPI_INT, in, 2, MPI_INT, WORLD);
	MPI_Alltoallv(out, counts, places, MPI_INT, in, own, places, MPI_INT, WORLD);
	MPI_Barrier(WORLD);
}

static void one_sided_and_files(void)
{
	double *window_memory;
	MPI_Status status;
	MPI_File file;
	MPI_Win window;

	MPI_Win_allocate(1024, 8, MPI_INFO_NULL, WORLD, &window_memory, &window);
	MPI_Win_fence(0, window);
	MPI_Put(out, 8, MPI_DOUBLE, next, 0, 8, MPI_DOUBLE, window);
	MPI_Get(in, 3, MPI_DOUBLE, next, 20, 3, MPI_DOUBLE, window);
	MPI_Accumulate(out, 2, MPI_DOUBLE, next, 40, 2, MPI_DOUBLE, MPI_SUM, window);
	MPI_Win_fence(0, window);
	MPI_Win_free(&window);

	MPI_File_open(WORLD, "shared.dat", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
	MPI_File_write_at_all(file, 800 * rank, out, 100, MPI_DOUBLE, &status);
	/* A collective write need not wait for the others', and a read before rank 0's would be short. */
	MPI_Barrier(WORLD);
	MPI_File_read(file, in, 25, MPI_INT, &status);
	MPI_File_close(&file);
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(WORLD, &rank);
	next = (rank + 1) % 3;
	previous = (rank + 2) % 3;
	point_to_point();
	derived_types();
	communicators();
	collectives();
	one_sided_and_files();
	return MPI_Finalize();
}
