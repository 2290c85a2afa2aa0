/* Communicators of every kind, and communicators and datatypes that live only for one message. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DUPLICATES 3

static int rank, size;

/* The last rank of the world tells the test, and all wait until that has made the file `next`. */
static void pause_for_test(const char *said, const char *next)
{
	MPI_Barrier(MPI_COMM_WORLD);
	if (rank == size - 1) {
		puts(said);
		fflush(stdout);
	}
	for (int i = 0; i < 6000 && access(next, F_OK); i++)
		usleep(10000);
}

/* A message to MPI_PROC_NULL shows a communicator to the profiler, and waits for nobody. */
static void use(MPI_Comm communicator)
{
	MPI_Send(&rank, 1, MPI_INT, MPI_PROC_NULL, 0, communicator);
}

/* On three ranks. They are all made first, so that a profiler can attach before any is used. */
static void kinds(int is_attached)
{
	MPI_Comm made[DUPLICATES + 5], own, half;
	int count = 0, dimensions[] = { 3, 1 }, periodic[] = { 0, 1 }, weights[] = { 1, 1 };
	int ends[] = { 2, 3, 4 }, edges[] = { 1, 2, 0, 0 }, others[] = { 1, 2 }, first = 0;

	/* With this, handles and local indices differ from rank to rank. */
	if (rank == 0)
		MPI_Comm_dup(MPI_COMM_SELF, &own);
	while (count < DUPLICATES)
		MPI_Comm_dup(MPI_COMM_WORLD, &made[count++]);
	MPI_Comm_split(MPI_COMM_WORLD, rank > 0, rank, &half);
	MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, rank == 0, 7, &made[count]);
	MPI_Comm_dup(made[count], &made[count + 1]);
	count += 2;
	/* The ranks send to 3, 4 and 3 neighbours in the grid, 2, 1 and 1 in the graph, and 2, 0 and 0 in the last. */
	MPI_Cart_create(MPI_COMM_WORLD, 2, dimensions, periodic, 0, &made[count++]);
	MPI_Graph_create(MPI_COMM_WORLD, 3, ends, edges, 0, &made[count++]);
	MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, rank > 0, &first, weights, rank ? 0 : 2, others, weights,
				       MPI_INFO_NULL, 0, &made[count++]);
	if (is_attached)
		pause_for_test("ready", "go");
	for (int i = 0; i < count; i++)
		use(made[i]);
	/* A copy of MPICH 5's intercommunicators cannot be read once the process has gone. */
	usleep(300000);
}

/* On two ranks, whose order changes with each `turn`. */
static void make(int turn, int integers, MPI_Comm *communicator, MPI_Datatype *type)
{
	MPI_Comm_split(MPI_COMM_WORLD, 0, turn % 2 ? rank : -rank, communicator);
	MPI_Type_contiguous(integers, MPI_INT, type);
	MPI_Type_commit(type);
}

/* Rank 0 of the world sends to rank 1. */
static void exchange(int turn, MPI_Comm communicator, MPI_Datatype type)
{
	static int data[1000];

	if (rank == 0)
		MPI_Send(data, 1, type, turn % 2, 1, communicator);
	else
		MPI_Recv(data, 1, type, !(turn % 2), 1, communicator, MPI_STATUS_IGNORE);
}

/* Message number n, counted from 1, has n integers. */
static void short_lives(int count)
{
	for (int turn = 1; turn <= count; turn++) {
		MPI_Comm communicator;
		MPI_Datatype type;

		make(turn, turn, &communicator, &type);
		exchange(turn, communicator, type);
		MPI_Type_free(&type);
		MPI_Comm_free(&communicator);
	}
}

/* Handles are first used while the profiler is stopped and its ring is full, and again for 100 messages of 40 bytes. */
static void first_use_lost(void)
{
	MPI_Comm communicator;
	MPI_Datatype type;

	pause_for_test("ready", "stopped");
	for (int i = 0; i < 1000 && rank == 0; i++) {
		MPI_Comm_dup(MPI_COMM_SELF, &communicator);
		use(communicator);
		MPI_Comm_free(&communicator);
	}
	for (long i = 0; i < 100000 * (sysconf(_SC_NPROCESSORS_CONF) / 8 + 1) && i < 800000 && rank == 0; i++)
		MPI_Comm_size(MPI_COMM_WORLD, &size);
	make(0, 10, &communicator, &type);
	exchange(0, communicator, type);
	pause_for_test("used", "resumed");
	for (int i = 0; i < 100; i++)
		exchange(0, communicator, type);
}

int main(int argc, char **argv)
{
	int provided;

	MPI_Init_thread(&argc, &argv, getenv("THREADS") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	/* A real program does not end before the profiler has had the time to read MPI_COMM_WORLD. */
	usleep(300000);
	if (!strcmp(argv[1], "kinds"))
		kinds(argc > 2);
	else if (!strcmp(argv[1], "short"))
		short_lives(atoi(argv[2]));
	else
		first_use_lost();
	MPI_Finalize();
}
