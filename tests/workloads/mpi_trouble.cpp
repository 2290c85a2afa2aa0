// Usage: mpi_trouble MODE [SECONDS]. MPI programs that throw, poll, deadlock, or wait for a file.
#define OMPI_SKIP_MPICXX
#include <cstdio>
#include <cstdlib>
#include <mpi.h>
#include <string>
#include <unistd.h>

#include "burn.h"

static int rank, values[64];

#ifdef THROWS
static void raise_error(MPI_Comm *, int *code, ...)
{
	throw *code;
}

static FRAME void from_deeper()
{
	volatile char room[512] = {};

	MPI_Barrier(room[0] ? MPI_COMM_NULL : MPI_COMM_WORLD);
}

static FRAME void throw_from_handler()
{
	MPI_Errhandler handler;
	int caught = 0;

	MPI_Comm_create_errhandler(raise_error, &handler);
	MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
	for (int i = 0; i < 10; i++)
		try {
			MPI_Send(values, 1, MPI_INT, 1000, 0, MPI_COMM_WORLD);
		} catch (int) {
			caught++;
			from_deeper();
		}
	printf("caught %d\n", caught);
}
#endif

static void say_ready()
{
	MPI_Barrier(MPI_COMM_WORLD);
	if (rank == 0)
		printf("ready\n");
	fflush(stdout);
}

static void wait_for_go()
{
	say_ready();
	while (access("go", F_OK))
		usleep(1000);
}

// Prints the mean time of a poll in ns, for each quarter of a second.
static FRAME void poll_for(double seconds)
{
	for (double quarter = 0; quarter < seconds; quarter += 0.25) {
		long polls = 0;
		int flag;

		FOR_CPU_SECONDS(0.25, 1000) {
			MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &flag, MPI_STATUS_IGNORE);
			polls++;
		}
		printf("%.1f\n", 0.25e9 / polls);
		MPI_Barrier(MPI_COMM_WORLD);
	}
}

static FRAME void forgotten_receive()
{
	MPI_Recv(values, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static FRAME void all_together()
{
	MPI_Barrier(MPI_COMM_WORLD);
}

static FRAME void send_after_attach()
{
	MPI_Datatype triple;
	MPI_Comm reversed;

	MPI_Type_contiguous(3, MPI_INT, &triple);
	MPI_Type_commit(&triple);
	MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);
	wait_for_go();
	for (int i = 0; i < 20; i++) {
		if (rank == 0)
			MPI_Send(values, 2, triple, 0, 0, reversed);
		else
			MPI_Recv(values, 9, triple, 1, 0, reversed, MPI_STATUS_IGNORE);
		usleep(30000);
	}
}

int main(int argc, char **argv)
{
	std::string mode = argv[1];

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
#ifdef THROWS
	throw_from_handler();
#endif
	if (mode == "poll")
		poll_for(atof(argv[2]));
	if (mode == "hold")
		wait_for_go();
	if (mode == "late")
		send_after_attach();
	if (mode == "deadlock") {
		say_ready();
		rank == 2 ? forgotten_receive() : all_together();
	}
	return MPI_Finalize();
}
