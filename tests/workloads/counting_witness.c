/*
 * A PMPI tool to preload into any program. It counts the calls that CALLS lists, as X(Send)X(Recv),
 * and writes the counts to counts.RANK when the process exits.
 *
 * With WITNESS_PAUSE_AT=N, each rank stops before its Nth MPI_Allreduce, makes the file paused.RANK,
 * and waits for the file `go`. It then counts from zero, as does a profiler that attached meanwhile.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define X(name) name,
enum { CALLS KINDS };
#undef X

#define X(name) "MPI_" #name,
static const char *const names[] = {CALLS};
#undef X

static long counts[KINDS];

static FILE *create(const char *stem)
{
	char name[64];

	snprintf(name, sizeof(name), "%s.%s", stem, getenv("OMPI_COMM_WORLD_RANK"));
	return fopen(name, "w");
}

static void count(int kind)
{
	static long reductions;
	const char *pause_at;

	if (kind == Allreduce && (pause_at = getenv("WITNESS_PAUSE_AT")) && ++reductions == atol(pause_at)) {
		fclose(create("paused"));
		while (access("go", F_OK))
			usleep(10000);
		memset(counts, 0, sizeof(counts));
	}
	__atomic_fetch_add(&counts[kind], 1, __ATOMIC_RELAXED);
}

/* No MPI function has more than 13 arguments, or one that is a float. On x86-64 it does no harm to pass too many. */
#define PARAMETERS long a, long b, long c, long d, long e, long f, long g, long h, long i, long j, long k, long l, long m
#define X(name)                                                            \
	int PMPI_##name(PARAMETERS);                                       \
	int MPI_##name(PARAMETERS)                                         \
	{                                                                  \
		count(name);                                               \
		return PMPI_##name(a, b, c, d, e, f, g, h, i, j, k, l, m); \
	}
CALLS

static __attribute__((destructor)) void write_counts(void)
{
	FILE *file = create("counts");

	for (int kind = 0; kind < KINDS; kind++)
		if (counts[kind])
			fprintf(file, "%s %ld\n", names[kind], counts[kind]);
	fclose(file);
}
