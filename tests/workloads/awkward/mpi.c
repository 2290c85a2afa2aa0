/* Callbacks from MPI calls, on a single rank that needs no launcher. */
#include "awkward.h"

#include <dlfcn.h>
#include <mpi.h>

/* Found by name as a language binding does, so that the program's imports do not tell that it has callbacks. */
#define UNIMPORTED(function) ((typeof(&function))dlsym(RTLD_DEFAULT, #function))

static MPI_Op operation;
static MPI_Comm failing;
static int key;
static void (*pending)(void);

static FRAME void reduce(void *in, void *out, int *count, MPI_Datatype *type)
{
	pending();
}

static FRAME void handle_error(MPI_Comm *communicator, int *error, ...)
{
	pending();
}

static FRAME int delete_attribute(MPI_Comm communicator, int deleted, void *value, void *state)
{
	pending();
	return MPI_SUCCESS;
}

static FRAME void in_reduction(void (*callback)(void))
{
	int in = 1, out = 2;

	pending = callback;
	REQUIRE(MPI_Reduce_local(&in, &out, 1, MPI_INT, operation) == MPI_SUCCESS);
}

static FRAME void in_error_handler(void (*callback)(void))
{
	int no_such_rank = 5;

	pending = callback;
	MPI_Send(&no_such_rank, 1, MPI_INT, no_such_rank, 0, failing);
}

static FRAME void in_attribute_callback(void (*callback)(void))
{
	pending = callback;
	MPI_Comm_set_attr(MPI_COMM_WORLD, key, NULL);
	REQUIRE(MPI_Comm_delete_attr(MPI_COMM_WORLD, key) == MPI_SUCCESS);
}

const struct way ways[] = {
	{"a reduction operator", in_reduction, .may_be_left = true},
	{"an error handler", in_error_handler, .may_be_left = true},
	{"an attribute's callback", in_attribute_callback},
	{},
};

void start_runtime(void)
{
	MPI_Errhandler handler;
	int provided;

	MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &provided);
	REQUIRE(provided >= MPI_THREAD_SERIALIZED);
	UNIMPORTED(MPI_Op_create)(reduce, 1, &operation);
	UNIMPORTED(MPI_Comm_create_keyval)(MPI_COMM_NULL_COPY_FN, delete_attribute, &key, NULL);
	UNIMPORTED(MPI_Comm_create_errhandler)(handle_error, &handler);
	MPI_Comm_dup(MPI_COMM_WORLD, &failing);
	MPI_Comm_set_errhandler(failing, handler);
}

void stop_runtime(void)
{
	MPI_Finalize();
}

FRAME void call_runtime(void)
{
	int rank = -1;

	REQUIRE(MPI_Comm_rank(MPI_COMM_WORLD, &rank) == MPI_SUCCESS && rank == 0);
}

void mark_end_of_step(void)
{
	MPI_Barrier(MPI_COMM_WORLD);
}

FRAME void crash_in_runtime(void)
{
	double sum;

	MPI_Allreduce((void *volatile)4096, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}
