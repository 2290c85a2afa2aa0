/*
 * A PMPI tool, linked with mpi_all.c. It asks the library itself for sizes and ranks, and writes a
 * line for each call and each message to witness.RANK.
 */
#include <mpi.h>
#include <stdio.h>

static FILE *notes;
static int world_rank;

/* Requests that are under way, and what completing or starting each is to count. */
static struct {
	MPI_Request handle;
	const char *call;
	int peer;
	long bytes;
} requests[16];

static long size_of(long count, MPI_Datatype type)
{
	int size;

	PMPI_Type_size(type, &size);
	return count * size;
}

static long received(const MPI_Status *status)
{
	int bytes;

	PMPI_Get_count(status, MPI_BYTE, &bytes);
	return bytes;
}

static int in_world(MPI_Comm comm, int rank)
{
	MPI_Group group, world;
	int is_inter, translated;

	PMPI_Comm_test_inter(comm, &is_inter);
	(is_inter ? PMPI_Comm_remote_group : PMPI_Comm_group)(comm, &group);
	PMPI_Comm_group(MPI_COMM_WORLD, &world);
	PMPI_Group_translate_ranks(group, 1, &rank, world, &translated);
	return translated;
}

static long message(int peer, long bytes)
{
	if (peer == MPI_PROC_NULL)
		return 0;
	fprintf(notes, "message %d %d 1 %ld\n", world_rank, peer, bytes);
	return bytes;
}

static long remember(MPI_Request handle, const char *call, int peer, long bytes)
{
	int slot = 0;

	while (requests[slot].call && requests[slot].handle != handle)
		slot++;
	requests[slot].handle = handle;
	requests[slot].call = call;
	requests[slot].peer = peer;
	requests[slot].bytes = bytes;
	return 0;
}

/* With a status the request has completed, and without one it has been started. */
static long settle(MPI_Request handle, const MPI_Status *status, int is_freed)
{
	for (int slot = 0; slot < 16; slot++) {
		if (!requests[slot].call || requests[slot].handle != handle)
			continue;
		if ((requests[slot].bytes < 0) == (status != NULL))
			fprintf(notes, "call %d %s 0 %ld\n", world_rank, requests[slot].call,
				status ? received(status) : message(requests[slot].peer, requests[slot].bytes));
		if (is_freed)
			requests[slot].handle = MPI_REQUEST_NULL;
	}
	return 0;
}

#define WRAP(name, parameters, arguments, bytes)                                    \
	int MPI_##name parameters                                                   \
	{                                                                           \
		int result = PMPI_##name arguments;                                 \
		long moved = bytes;                                                 \
		fprintf(notes, "call %d MPI_" #name " 1 %ld\n", world_rank, moved); \
		return result;                                                      \
	}

#define OUT const void *b, int n, MPI_Datatype t
#define IN void *b, int n, MPI_Datatype t
#define INTO void *b2, int n2, MPI_Datatype t2
#define PEER int p, int tag, MPI_Comm c
#define SENT message(in_world(c, p), size_of(n, t))
#define REDUCTION const void *b, void *b2, int n, MPI_Datatype t, MPI_Op op
#define TARGET int p, MPI_Aint at, int n2, MPI_Datatype t2

WRAP(Send, (OUT, PEER), (b, n, t, p, tag, c), SENT)
WRAP(Isend, (OUT, PEER, MPI_Request *r), (b, n, t, p, tag, c, r), SENT)
WRAP(Issend, (OUT, PEER, MPI_Request *r), (b, n, t, p, tag, c, r), SENT)
WRAP(Recv, (IN, PEER, MPI_Status *s), (b, n, t, p, tag, c, s), received(s))
WRAP(Irecv, (IN, PEER, MPI_Request *r), (b, n, t, p, tag, c, r), remember(*r, "MPI_Irecv", 0, -1))
WRAP(Recv_init, (IN, PEER, MPI_Request *r), (b, n, t, p, tag, c, r), remember(*r, "MPI_Recv_init", 0, -1))
WRAP(Send_init, (OUT, PEER, MPI_Request *r), (b, n, t, p, tag, c, r), remember(*r, "MPI_Send_init", in_world(c, p), size_of(n, t)))
WRAP(Start, (MPI_Request *r), (r), settle(*r, NULL, 0))
WRAP(Startall, (int n, MPI_Request r[]), (n, r), settle(r[0], NULL, 0) + settle(r[1], NULL, 0))
WRAP(Sendrecv, (OUT, int p, int tag, INTO, int p2, int tag2, MPI_Comm c, MPI_Status *s), (b, n, t, p, tag, b2, n2, t2, p2, tag2, c, s), SENT)
WRAP(Sendrecv_replace, (IN, int p, int tag, int p2, int tag2, MPI_Comm c, MPI_Status *s), (b, n, t, p, tag, p2, tag2, c, s), SENT)
WRAP(Bcast, (IN, int root, MPI_Comm c), (b, n, t, root, c), size_of(n, t))
WRAP(Reduce, (REDUCTION, int root, MPI_Comm c), (b, b2, n, t, op, root, c), size_of(n, t))
WRAP(Allreduce, (REDUCTION, MPI_Comm c), (b, b2, n, t, op, c), size_of(n, t))
WRAP(Iallreduce, (REDUCTION, MPI_Comm c, MPI_Request *r), (b, b2, n, t, op, c, r), size_of(n, t))
WRAP(Gather, (OUT, INTO, int root, MPI_Comm c), (b, n, t, b2, n2, t2, root, c), b == MPI_IN_PLACE ? size_of(n2, t2) : size_of(n, t))
WRAP(Scatter, (OUT, INTO, int root, MPI_Comm c), (b, n, t, b2, n2, t2, root, c), size_of(n2, t2))
WRAP(Allgatherv, (OUT, void *b2, const int ns[], const int at[], MPI_Datatype t2, MPI_Comm c), (b, n, t, b2, ns, at, t2, c), size_of(ns[world_rank], t2))
WRAP(Alltoall, (OUT, INTO, MPI_Comm c), (b, n, t, b2, n2, t2, c), size_of(3 * n, t))
WRAP(Alltoallv, (const void *b, const int ns[], const int at[], MPI_Datatype t, void *b2, const int ns2[], const int at2[], MPI_Datatype t2, MPI_Comm c),
     (b, ns, at, t, b2, ns2, at2, t2, c), size_of(ns[0] + ns[1] + ns[2], t))
WRAP(Barrier, (MPI_Comm c), (c), 0)
WRAP(Put, (OUT, TARGET, MPI_Win w), (b, n, t, p, at, n2, t2, w), size_of(n, t))
WRAP(Get, (IN, TARGET, MPI_Win w), (b, n, t, p, at, n2, t2, w), size_of(n, t))
WRAP(Accumulate, (OUT, TARGET, MPI_Op op, MPI_Win w), (b, n, t, p, at, n2, t2, op, w), size_of(n, t))
WRAP(Win_fence, (int mode, MPI_Win w), (mode, w), 0)
WRAP(File_write_at_all, (MPI_File f, MPI_Offset at, OUT, MPI_Status *s), (f, at, b, n, t, s), size_of(n, t))
WRAP(File_read, (MPI_File f, IN, MPI_Status *s), (f, b, n, t, s), size_of(n, t))
WRAP(Type_commit, (MPI_Datatype *t), (t), 0)
WRAP(Comm_split, (MPI_Comm c, int colour, int key, MPI_Comm *part), (c, colour, key, part), 0)
WRAP(Comm_free, (MPI_Comm *c), (c), 0)

/* `done` requests have completed. Number i of them is `which`, and has status number i. */
#define COMPLETE(name, parameters, arguments, count, done, which)           \
	int MPI_##name parameters                                           \
	{                                                                   \
		MPI_Request before[4];                                      \
		int result;                                                 \
		for (int i = 0; i < count; i++)                             \
			before[i] = r[i];                                   \
		result = PMPI_##name arguments;                             \
		for (int i = 0; s != MPI_STATUS_IGNORE && i < (done); i++)  \
			settle(before[which], &s[i], r[which] == MPI_REQUEST_NULL); \
		fprintf(notes, "call %d MPI_" #name " 1 0\n", world_rank);  \
		return result;                                              \
	}

COMPLETE(Wait, (MPI_Request *r, MPI_Status *s), (r, s), 1, 1, 0)
COMPLETE(Waitall, (int n, MPI_Request r[], MPI_Status s[]), (n, r, s), n, n, i)
COMPLETE(Waitany, (int n, MPI_Request r[], int *index, MPI_Status *s), (n, r, index, s), n, 1, *index)
COMPLETE(Waitsome, (int n, MPI_Request r[], int *done, int indices[], MPI_Status s[]), (n, r, done, indices, s), n, *done, indices[i])
COMPLETE(Testall, (int n, MPI_Request r[], int *flag, MPI_Status s[]), (n, r, flag, s), n, *flag ? n : 0, i)

int MPI_Init(int *argc, char ***argv)
{
	int result = PMPI_Init(argc, argv);
	char name[32];

	PMPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
	snprintf(name, sizeof(name), "witness.%d", world_rank);
	notes = fopen(name, "w");
	fprintf(notes, "call %d MPI_Init 1 0\n", world_rank);
	return result;
}
