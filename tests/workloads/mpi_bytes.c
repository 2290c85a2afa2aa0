/*
 * Three ranks make every call that moves data, in every form, with nonsense in the arguments that MPI ignores.
 * Each writes what the standard says that its calls moved to expected.RANK. With -DLARGE it uses the large-count forms.
 */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>
#include <unistd.h>
#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

#define WORLD MPI_COMM_WORLD
#define IGNORED 777
#define UNKNOWN -1

#ifdef LARGE
typedef MPI_Count Count;
typedef MPI_Aint Offset;
#define SIZED(name) name##_c
#else
typedef int Count;
typedef int Offset;
#define SIZED(name) name
#endif
#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
#define PERSISTENT(name) SIZED(MPI_##name##_init)
/* MPICH 4.0 cannot start some persistent collectives a second time. */
#define STARTS 1
#else
#define PERSISTENT(name) MPIX_##name##_init
#define STARTS 2
#endif
/* In Open MPI 4.1, a nonblocking or split read past the end of a file never completes. */
#ifdef OPEN_MPI
#define MORE_THAN(count) count
#else
#define MORE_THAN(count) IGNORED
#endif

#define TEXT(name) #name
#define EXPECT(function, bytes) fprintf(expected, "%s %ld\n", TEXT(function), (long)(bytes))
#define PLAIN(bytes, function, ...) (function(__VA_ARGS__), EXPECT(function, bytes))
#define CALL(bytes, name, ...) PLAIN(bytes, SIZED(MPI_##name), __VA_ARGS__)
#define WAITED(bytes, name, ...) (CALL(bytes, name, __VA_ARGS__, &request), MPI_Wait(&request, &status))
/* The blocking, the nonblocking and the persistent form. */
#define COLLECTIVE(bytes, name, nonblocking, ...)                                             \
	(CALL(bytes, name, __VA_ARGS__), WAITED(bytes, nonblocking, __VA_ARGS__),             \
	 PLAIN(STARTS * (bytes), PERSISTENT(name), __VA_ARGS__, MPI_INFO_NULL, &request), run(STARTS))

static double out[4096], in[4096];
static const Offset places[] = { 0, 80, 160, 240 };
static int rank, next, previous;
static FILE *expected;
static MPI_Request request;
static MPI_Status status;

static void run(int times)
{
	for (int i = 0; i < times; i++) {
		MPI_Start(&request);
		MPI_Wait(&request, MPI_STATUS_IGNORE);
	}
	MPI_Request_free(&request);
}

static void null_peers(void)
{
	MPI_Message message;

	CALL(0, Send, out, IGNORED, MPI_INT, MPI_PROC_NULL, 0, WORLD);
	WAITED(0, Isend, out, IGNORED, MPI_INT, MPI_PROC_NULL, 0, WORLD);
	CALL(0, Recv, in, IGNORED, MPI_INT, MPI_PROC_NULL, 0, WORLD, MPI_STATUS_IGNORE);
	CALL(0, Irecv, in, IGNORED, MPI_INT, MPI_PROC_NULL, 0, WORLD, &request);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	CALL(0, Send_init, out, IGNORED, MPI_INT, MPI_PROC_NULL, 0, WORLD, &request);
	run(2);
	CALL(0, Recv_init, in, IGNORED, MPI_INT, MPI_PROC_NULL, 0, WORLD, &request);
	run(2);
	/* The ends of a chain. */
	CALL(rank < 2 ? 12 : 0, Sendrecv, out, 3, MPI_INT, rank < 2 ? next : MPI_PROC_NULL, 0, in, 9, MPI_INT,
	     rank > 0 ? previous : MPI_PROC_NULL, 0, WORLD, MPI_STATUS_IGNORE);
	PLAIN(0, MPI_Mprobe, MPI_PROC_NULL, 0, WORLD, &message, MPI_STATUS_IGNORE);
	CALL(0, Mrecv, in, IGNORED, MPI_INT, &message, MPI_STATUS_IGNORE);
}

static void messages(void)
{
	MPI_Request sends[5];
	MPI_Message message;
	int flag = 0;

	for (int i = 0; i < 5; i++)
		CALL(4 * i, Isend, out, i, MPI_INT, next, i, WORLD, &sends[i]);
	/* With no room there is nothing to learn from a status. */
	CALL(0, Recv, in, 0, MPI_INT, previous, 0, WORLD, MPI_STATUS_IGNORE);
	MPI_Mprobe(MPI_ANY_SOURCE, 1, WORLD, &message, &status);
	CALL(4, Mrecv, in, 99, MPI_INT, &message, MPI_STATUS_IGNORE);
	MPI_Mprobe(previous, 2, WORLD, &message, MPI_STATUS_IGNORE);
	WAITED(8, Imrecv, in, 99, MPI_INT, &message);
	CALL(12, Irecv, in, 99, MPI_INT, previous, 3, WORLD, &request);
	for (; !flag; usleep(1000))
		MPI_Request_get_status(request, &flag, &status);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	for (flag = 0; !flag; usleep(1000))
		MPI_Improbe(previous, 4, WORLD, &flag, &message, MPI_STATUS_IGNORE);
	CALL(16, Mrecv, in, 99, MPI_INT, &message, &status);
	MPI_Waitall(5, sends, MPI_STATUSES_IGNORE);

	CALL(0, Irecv, in, 99, MPI_INT, previous, 99, WORLD, &request);
	MPI_Cancel(&request);
	MPI_Wait(&request, &status);
	/* Whether a send can be cancelled is up to the library. */
	SIZED(MPI_Ibsend)(out, 5, MPI_INT, rank, 98, WORLD, &request);
	MPI_Cancel(&request);
	MPI_Wait(&request, &status);
	MPI_Test_cancelled(&status, &flag);
	EXPECT(SIZED(MPI_Ibsend), flag ? 0 : 20);
	if (!flag)
		CALL(20, Recv, in, 99, MPI_INT, rank, 98, WORLD, &status);
#if MPI_VERSION >= 4
	WAITED(24, Isendrecv, out, 6, MPI_INT, next, 0, in, 99, MPI_INT, previous, 0, WORLD);
	PLAIN(2 * 3 * 5 * 4, MPI_Psend_init, out, 3, 5, MPI_INT, next, 0, WORLD, MPI_INFO_NULL, &sends[0]);
	PLAIN(2 * 3 * 5 * 4, MPI_Precv_init, in, 5, 3, MPI_INT, previous, 0, WORLD, MPI_INFO_NULL, &sends[1]);
	for (int i = 0; i < 2; i++) {
		MPI_Startall(2, sends);
		MPI_Pready_range(0, 2, sends[0]);
		MPI_Waitall(2, sends, MPI_STATUSES_IGNORE);
	}
	MPI_Request_free(&sends[0]);
	MPI_Request_free(&sends[1]);
#endif
}

static void failures(void)
{
	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
	CALL(0, Ssend, out, 5, MPI_INT, 1000, 0, WORLD);
	CALL(0, Bcast, out, 5, MPI_INT, 1000, WORLD);
	CALL(0, Allreduce, out, in, 5, MPI_INT, MPI_OP_NULL, WORLD);
	/* The receive is too short, and the send is whole. */
	CALL(28, Sendrecv, out, 7, MPI_INT, next, 0, in, 1, MPI_INT, previous, 0, WORLD, &status);
	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

static void within_one_group(void)
{
	const Count counts[] = { 1, 2, 4 }, own = counts[rank], owns[] = { own, own, own }, threes[] = { 3, 3, 3 };
	const MPI_Datatype types[] = { MPI_CHAR, MPI_INT, MPI_DOUBLE }, mine[] = { types[rank], types[rank], types[rank] };
	const MPI_Datatype shorts[] = { MPI_SHORT, MPI_SHORT, MPI_SHORT };
	int is_root = rank == 1;
	void *sent = is_root ? MPI_IN_PLACE : out, *received = is_root ? MPI_IN_PLACE : in;

	COLLECTIVE(12, Bcast, Ibcast, out, 3, MPI_INT, 1, WORLD);
	COLLECTIVE(20, Reduce, Ireduce, sent, in, 5, MPI_INT, MPI_SUM, 1, WORLD);
	COLLECTIVE(24, Allreduce, Iallreduce, MPI_IN_PLACE, in, 6, MPI_INT, MPI_SUM, WORLD);
	COLLECTIVE(28, Scan, Iscan, out, in, 7, MPI_INT, MPI_SUM, WORLD);
	COLLECTIVE(32, Exscan, Iexscan, out, in, 8, MPI_INT, MPI_SUM, WORLD);
	COLLECTIVE(28, Reduce_scatter, Ireduce_scatter, out, in, counts, MPI_INT, MPI_SUM, WORLD);
	COLLECTIVE(24, Reduce_scatter_block, Ireduce_scatter_block, out, in, 2, MPI_INT, MPI_SUM, WORLD);
	COLLECTIVE(20, Gather, Igather, sent, is_root ? IGNORED : 5, MPI_INT, in, is_root ? 5 : IGNORED, MPI_INT, 1, WORLD);
	COLLECTIVE(20, Scatter, Iscatter, out, is_root ? 5 : IGNORED, MPI_INT, received, is_root ? IGNORED : 5, MPI_INT, 1, WORLD);
	COLLECTIVE(4 * own, Gatherv, Igatherv, sent, is_root ? IGNORED : own, MPI_INT, in, is_root ? counts : NULL, places, MPI_INT, 1, WORLD);
	COLLECTIVE(4 * own, Scatterv, Iscatterv, out, is_root ? counts : NULL, places, MPI_INT, received, is_root ? IGNORED : own, MPI_INT, 1, WORLD);
	COLLECTIVE(8, Allgather, Iallgather, MPI_IN_PLACE, IGNORED, MPI_DATATYPE_NULL, in, 2, MPI_INT, WORLD);
	COLLECTIVE(4 * own, Allgatherv, Iallgatherv, MPI_IN_PLACE, IGNORED, MPI_DATATYPE_NULL, in, counts, places, MPI_INT, WORLD);
	COLLECTIVE(24, Alltoall, Ialltoall, MPI_IN_PLACE, IGNORED, MPI_DATATYPE_NULL, in, 2, MPI_INT, WORLD);
	COLLECTIVE(28, Alltoallv, Ialltoallv, out, counts, places, MPI_INT, in, owns, places, MPI_INT, WORLD);
	CALL(36, Alltoallv, MPI_IN_PLACE, counts, places, MPI_DOUBLE, in, threes, places, MPI_INT, WORLD);
	COLLECTIVE(1 + 2 * 4 + 4 * 8, Alltoallw, Ialltoallw, out, counts, places, types, in, owns, places, mine, WORLD);
	CALL(18, Alltoallw, MPI_IN_PLACE, counts, places, types, in, threes, places, shorts, WORLD);
}

/* `root` is MPI_ROOT, MPI_PROC_NULL or 0. Rank i of the group that has no root has a block of 3 + i items. */
static void rooted_between_groups(MPI_Comm bridge, int root)
{
	const Count counts[] = { 3, 4 };
	int own, remote, is_root = root == MPI_ROOT, is_leaf = root == 0;

	MPI_Comm_rank(bridge, &own);
	MPI_Comm_remote_size(bridge, &remote);
	Count block = is_leaf ? 3 + own : IGNORED, leafs = is_leaf ? 5 : IGNORED, roots = is_root ? 5 : IGNORED;
	long equal = is_root ? 20 * remote : 20 * is_leaf, varied = is_root ? (remote == 1 ? 12 : 28) : 4 * block * is_leaf;

	COLLECTIVE(44 * (is_root || is_leaf), Bcast, Ibcast, out, 11, MPI_INT, root, bridge);
	COLLECTIVE(52 * (is_root || is_leaf), Reduce, Ireduce, out, in, 13, MPI_INT, MPI_SUM, root, bridge);
	COLLECTIVE(equal, Gather, Igather, out, leafs, MPI_INT, in, roots, MPI_INT, root, bridge);
	COLLECTIVE(equal, Scatter, Iscatter, out, roots, MPI_INT, in, leafs, MPI_INT, root, bridge);
	COLLECTIVE(varied, Gatherv, Igatherv, out, block, MPI_INT, in, counts, places, MPI_INT, root, bridge);
	COLLECTIVE(varied, Scatterv, Iscatterv, out, counts, places, MPI_INT, in, block, MPI_INT, root, bridge);
}

/* Ranks 0 and 1 are one group, and rank 2 is the other. */
static void between_groups(void)
{
	const Count twos[] = { 2, 2 }, halves[] = { 1, 5 }, whole[] = { 6, IGNORED };
	const MPI_Datatype types[] = { MPI_INT, MPI_INT };
	int is_alone = rank == 2, remote = 1 + is_alone;
	MPI_Comm group, bridge;

	MPI_Comm_split(WORLD, is_alone, 0, &group);
	MPI_Intercomm_create(group, 0, WORLD, is_alone ? 0 : 2, 5, &bridge);
	COLLECTIVE(24, Reduce_scatter, Ireduce_scatter, out, in, is_alone ? whole : halves, MPI_INT, MPI_SUM, bridge);
	COLLECTIVE(24, Reduce_scatter_block, Ireduce_scatter_block, out, in, is_alone ? 6 : 3, MPI_INT, MPI_SUM, bridge);
	COLLECTIVE(12 * remote, Alltoall, Ialltoall, out, 3, MPI_INT, in, 3, MPI_INT, bridge);
	COLLECTIVE(8 * remote, Alltoallv, Ialltoallv, out, twos, places, MPI_INT, in, twos, places, MPI_INT, bridge);
	COLLECTIVE(8 * remote, Alltoallw, Ialltoallw, out, twos, places, types, in, twos, places, types, bridge);
	COLLECTIVE(36, Allgather, Iallgather, out, 9, MPI_INT, in, 9, MPI_INT, bridge);
	rooted_between_groups(bridge, rank == 0 ? MPI_ROOT : rank == 1 ? MPI_PROC_NULL : 0);
	rooted_between_groups(bridge, is_alone ? MPI_ROOT : 0);
}

/* Of the `degree` neighbours that the rank sends to, those with a bit in `real` are not MPI_PROC_NULL. */
static void with_neighbours(MPI_Comm topology, int degree, unsigned real)
{
	const Count threes[] = { 3, 3, 3, 3 };
	const MPI_Aint bytes[] = { 0, 80, 160, 240 };
	const MPI_Datatype types[] = { MPI_INT, MPI_INT, MPI_INT, MPI_INT };
	Count counts[4] = { IGNORED, IGNORED, IGNORED, IGNORED };
	long all = 12 * __builtin_popcount(real);

	for (int i = 0; i < degree; i++)
		counts[i] = real >> i & 1 ? 3 : 50;
	COLLECTIVE(all, Neighbor_alltoallv, Ineighbor_alltoallv, out, counts, places, MPI_INT, in, threes, places, MPI_INT, topology);
	COLLECTIVE(all, Neighbor_alltoallw, Ineighbor_alltoallw, out, counts, bytes, types, in, threes, bytes, types, topology);
	COLLECTIVE(all, Neighbor_alltoall, Ineighbor_alltoall, out, 3, MPI_INT, in, 3, MPI_INT, topology);
	COLLECTIVE(real ? 12 : 0, Neighbor_allgather, Ineighbor_allgather, out, 3, MPI_INT, in, 3, MPI_INT, topology);
	COLLECTIVE(real ? 12 : 0, Neighbor_allgatherv, Ineighbor_allgatherv, out, 3, MPI_INT, in, threes, places, MPI_INT, topology);
}

static void topologies(void)
{
	const int sizes[] = { 1, 3 }, periods[] = { 0, 0 }, first = 0, others[] = { 1, 2 }, weights[] = { 1, 1 };
	const int ends[] = { 2, 3, 4 }, edges[] = { 1, 2, 0, 0 };
	MPI_Comm chain, fan, star;

	MPI_Cart_create(WORLD, 2, sizes, periods, 0, &chain);
	with_neighbours(chain, 4, (rank > 0) << 2 | (rank < 2) << 3);
	MPI_Dist_graph_create_adjacent(WORLD, rank > 0, &first, weights, rank ? 0 : 2, others, weights, MPI_INFO_NULL, 0, &fan);
	with_neighbours(fan, rank ? 0 : 2, rank ? 0 : 3);
	MPI_Graph_create(WORLD, 3, ends, edges, 0, &star);
	with_neighbours(star, rank ? 1 : 2, rank ? 1 : 3);
}

static void one_sided(void)
{
	MPI_Win window;
	int *memory;

	MPI_Win_allocate(4096, 4, MPI_INFO_NULL, WORLD, &memory, &window);
	MPI_Win_lock_all(0, window);
	for (int is_real = 0; is_real < 2; is_real++) {
		int target = is_real ? next : MPI_PROC_NULL, n = is_real ? 3 : 50;

		CALL(12 * is_real, Put, out, n, MPI_INT, target, 0, n, MPI_INT, window);
		WAITED(12 * is_real, Rput, out, n, MPI_INT, target, 10, n, MPI_INT, window);
		CALL(12 * is_real, Get, in, n, MPI_INT, target, 20, n, MPI_INT, window);
		WAITED(12 * is_real, Rget, in + 100, n, MPI_INT, target, 20, n, MPI_INT, window);
		CALL(12 * is_real, Accumulate, out, n, MPI_INT, target, 30, n, MPI_INT, MPI_SUM, window);
		WAITED(12 * is_real, Raccumulate, out, n, MPI_INT, target, 30, n, MPI_INT, MPI_SUM, window);
		CALL(12 * is_real, Get_accumulate, out, IGNORED, MPI_DOUBLE, in + 200, n, MPI_INT, target, 30, n, MPI_INT, MPI_NO_OP, window);
		WAITED(12 * is_real, Rget_accumulate, out, n, MPI_INT, in + 300, n, MPI_INT, target, 30, n, MPI_INT, MPI_SUM, window);
		PLAIN(4 * is_real, MPI_Fetch_and_op, out, in + 400, MPI_INT, target, 40, MPI_NO_OP, window);
		PLAIN(4 * is_real, MPI_Compare_and_swap, out, out + 1, in + 500, MPI_INT, target, 50, window);
		MPI_Win_flush_all(window);
	}
	MPI_Win_unlock_all(window);
	MPI_Win_free(&window);
}

/* Each rank has a file of its own. */
static void files(void)
{
	char name[32];
	MPI_File file;

	snprintf(name, sizeof(name), "data.%d", rank);
	MPI_File_open(MPI_COMM_SELF, name, MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
	CALL(40, File_write, file, out, 10, MPI_INT, MPI_STATUS_IGNORE);
	CALL(16, File_write_all, file, out, 4, MPI_INT, &status);
	WAITED(8, File_iwrite, file, out, 2, MPI_INT);
	WAITED(8, File_iwrite_at_all, file, 64, out, 2, MPI_INT);
	CALL(12, File_write_at_all_begin, file, 72, out, 3, MPI_INT);
	PLAIN(0, MPI_File_write_at_all_end, file, out, &status);
	CALL(16, File_write_at, file, 84, out, 4, MPI_INT, &status);

	/* The file has 100 bytes. */
	CALL(20, File_read_at, file, 0, in, 5, MPI_INT, &status);
	CALL(60, File_read_at, file, 40, in, IGNORED, MPI_INT, &status);
	CALL(0, File_read_at, file, 400, in, IGNORED, MPI_INT, &status);
	CALL(0, File_read_at, file, 0, in, 0, MPI_INT, MPI_STATUS_IGNORE);
	CALL(36, File_read, file, in, IGNORED, MPI_INT, &status);
	CALL(52, File_read_at_all, file, 48, in, IGNORED, MPI_INT, &status);
	WAITED(44, File_iread_at, file, 56, in, MORE_THAN(11), MPI_INT);
	CALL(28, File_read_at_all_begin, file, 72, in, MORE_THAN(7), MPI_INT);
	PLAIN(0, MPI_File_read_at_all_end, file, in, &status);
	MPI_File_seek(file, 76, MPI_SEEK_SET);
	CALL(24, File_read_all_begin, file, in, MORE_THAN(6), MPI_INT);
	PLAIN(0, MPI_File_read_all_end, file, in, &status);
	CALL(UNKNOWN, File_read_all, file, in, IGNORED, MPI_INT, MPI_STATUS_IGNORE);
	MPI_File_close(&file);

	MPI_File_open(MPI_COMM_SELF, name, MPI_MODE_RDONLY, MPI_INFO_NULL, &file);
	CALL(0, File_write, file, out, 10, MPI_INT, MPI_STATUS_IGNORE);
	MPI_File_close(&file);
}

int main(int argc, char **argv)
{
	static char buffer[4096];
	char name[32];

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Buffer_attach(buffer, sizeof(buffer));
	next = (rank + 1) % 3;
	previous = (rank + 2) % 3;
	snprintf(name, sizeof(name), "expected.%d", rank);
	expected = fopen(name, "w");
	setlinebuf(expected);
	null_peers();
	messages();
	failures();
	within_one_group();
	between_groups();
	topologies();
	one_sided();
	files();
	fclose(expected);
	/* MPICH keeps a topology apart from its communicator, where it can be read only while the process lives. */
	usleep(300000);
	return MPI_Finalize();
}
