/*
 * A STAND-IN for Open MPI 6, which has no release to install. It is an MPI for one process, with that
 * version's division into libraries, its statuses, and the fields that lie before a communicator's rank.
 *
 * -DBACK_END builds libopen_mpi, -DBINDINGS libmpi, and neither a program. -DSTANDARD picks MPI 5's ABI.
 */
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

struct communicator {
	char object[64];
	uint64_t context[2], context_block[4];
	int index, rank;
};

struct datatype {
	char object[24];
	long size;
};

extern struct communicator ompi_mpi_comm_world, ompi_mpi_comm_self;
extern struct datatype ompi_mpi_double;

#ifdef STANDARD
#define WORLD ((struct communicator *)0x101)
#define SELF ((struct communicator *)0x102)
#define DOUBLE ((struct datatype *)0x214)
#define STATUS_PADDING 8
#else
#define WORLD (&ompi_mpi_comm_world)
#define SELF (&ompi_mpi_comm_self)
#define DOUBLE (&ompi_mpi_double)
#define STATUS_PADDING 0
#endif

struct status {
	int source, tag, error, cancelled;
	long bytes;
	char padding[STATUS_PADDING];
};

#if defined(BACK_END)

struct communicator ompi_mpi_comm_world, ompi_mpi_comm_self = { .context = { 0, 1 }, .index = 1 };
struct datatype ompi_mpi_double = { .size = 8 };

#elif defined(BINDINGS)

#define CALL(name, ...)                                                              \
	int MPI_##name(__VA_ARGS__) __attribute__((weak, alias("PMPI_" #name))); \
	int PMPI_##name(__VA_ARGS__)

/* One message can be under way. */
static volatile long bytes_sent;

static struct communicator *communicator_of(struct communicator *handle)
{
	return handle == WORLD ? &ompi_mpi_comm_world : handle == SELF ? &ompi_mpi_comm_self : handle;
}

static long size_of(struct datatype *handle)
{
	return (handle == DOUBLE ? &ompi_mpi_double : handle)->size;
}

CALL(Init, int *argc, char ***argv) { return ompi_mpi_comm_world.rank = 0; }
CALL(Finalize, void) { return bytes_sent = 0; }
CALL(Comm_toint, struct communicator *handle) { return communicator_of(handle)->index; }
#ifndef STANDARD
CALL(Comm_c2f, struct communicator *handle) { return handle->index; }
#endif
CALL(Comm_rank, struct communicator *handle, int *rank) { return *rank = communicator_of(handle)->rank, 0; }
CALL(Comm_size, struct communicator *handle, int *size) { return *size = 1, 0; }
CALL(Comm_test_inter, struct communicator *handle, int *flag) { return *flag = 0; }
CALL(Comm_group, struct communicator *handle, void **group) { return *group = handle, 0; }
CALL(Group_translate_ranks, void *from, int count, int *ranks, void *to, int *translated) { return *translated = 0; }
CALL(Type_size_x, struct datatype *handle, long *size) { return *size = size_of(handle), 0; }

CALL(Comm_dup, struct communicator *handle, struct communicator **made)
{
	*made = calloc(1, sizeof(**made));
	**made = (struct communicator){ .context = { 0, 77 }, .index = 3 };
	return 0;
}

CALL(Type_contiguous, int count, struct datatype *handle, struct datatype **made)
{
	*made = calloc(1, sizeof(**made));
	(*made)->size = count * size_of(handle);
	return 0;
}

CALL(Send, void *data, int count, struct datatype *type, int to, int tag, struct communicator *communicator)
{
	bytes_sent = count * size_of(type);
	return 0;
}

CALL(Recv, void *data, int count, struct datatype *type, int from, int tag, struct communicator *communicator,
     struct status *status)
{
	*status = (struct status){ .tag = tag, .bytes = bytes_sent };
	return 0;
}

#else

int MPI_Init(), MPI_Finalize(), MPI_Comm_dup(), MPI_Type_contiguous(), MPI_Send(), MPI_Recv();

/* Sends itself 24 bytes on the world, and 80 on a duplicate. */
int main(int argc, char **argv)
{
	struct communicator *duplicate;
	struct datatype *five;
	struct status status;
	double data[10];

	MPI_Init(&argc, &argv);
	/* A real MPI takes longer than this to start and to end. */
	usleep(100000);
	MPI_Comm_dup(WORLD, &duplicate);
	MPI_Type_contiguous(5, DOUBLE, &five);
	MPI_Send(data, 3, DOUBLE, 0, 1, WORLD);
	MPI_Recv(data, 10, DOUBLE, 0, 1, WORLD, &status);
	MPI_Send(data, 2, five, 0, 2, duplicate);
	MPI_Recv(data, 10, DOUBLE, 0, 2, duplicate, &status);
	usleep(100000);
	return MPI_Finalize();
}

#endif
