/*
 * Usage: advice PROGRAM planted|mended. The mended program is the planted one after the change that
 * a finding advises. Those whose names begin with "mpi" need ranks.
 *
 * It prints "clocks ELAPSED PATH CPU REST DATE BALANCE". PATH is how long its steps would take with a CPU for every
 * thread: in each step, the longest that any thread computed or slept. CPU is that time of all threads.
 * REST is the elapsed time before and after the steps, and DATE is when they began. BALANCE is the mean over
 * the most of the elapsed time that the ranks spent in compute(), or the first two threads in parallel_loop().
 */
#include <fcntl.h>
#include <mpi.h>
#include <omp.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "burn.h"

#define STEPS 4

static int planted, uses_mpi, rank;
static char buffer[8 << 20];
static double x[1024], y[1024];
/* This rank's figures for the step under way, and the run's for the steps before. */
static double step_path, step_cpu, path, cpu;
/* For BALANCE. Unlike the others, it includes the waits for a CPU. */
static double worked[2];

/* Runs a statement in the main thread, and counts its CPU time. */
#define TIMED(statement)                         \
	do {                                     \
		double start_ = cpu_seconds();   \
		statement;                       \
		count(cpu_seconds() - start_);   \
	} while (0)

static void count(double seconds)
{
	step_path += seconds;
	step_cpu += seconds;
}

static void end_step(void)
{
	if (uses_mpi) {
		MPI_Allreduce(MPI_IN_PLACE, &step_path, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
		MPI_Allreduce(MPI_IN_PLACE, &step_cpu, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
	}
	path += step_path;
	cpu += step_cpu;
	step_path = step_cpu = 0;
}

static FRAME void compute(double seconds)
{
	double begun = omp_get_wtime();

	TIMED(BURN(seconds));
	worked[rank % 2] += omp_get_wtime() - begun;
}

/* Work that needs no CPU, so that a machine with two has room for the other rank's threads. */
static FRAME void rest(double seconds)
{
	usleep(seconds * 1e6);
	step_path += seconds;
}

/* A loop whose first half takes `first` seconds, and whose second half takes `second`. */
static FRAME void parallel_loop(int iterations, double first, double second, int chunk)
{
	double longest = 0, all = 0;

#pragma omp parallel reduction(max : longest) reduction(+ : all)
	{
		double start = cpu_seconds(), begun = omp_get_wtime();

#pragma omp for schedule(static, chunk) nowait
		for (int i = 0; i < iterations; i++)
			BURN((i < iterations / 2 ? first : second) / (iterations / 2));
		all = longest = cpu_seconds() - start;
		if (omp_get_thread_num() < 2)
			worked[omp_get_thread_num()] += omp_get_wtime() - begun;
	}
	step_path += longest;
	step_cpu += all;
}

static void uneven_ranks(void)
{
	compute(!planted ? 0.16 : rank == atoi(getenv("BUSY_RANK") ?: "1") ? 0.24 : 0.08);
}

/* Rank 1 needs what rank 0 has computed, and the other way round. */
static void ranks_in_turns(void)
{
	if (rank == 0)
		compute(planted ? 0.21 : 0.15);
	end_step();
	if (rank == 1)
		compute(planted ? 0.09 : 0.15);
}

static void one_working_rank(void)
{
	if (rank == 0)
		compute(0.3);
}

static void exchange(int messages)
{
	for (int i = 0; i < (planted ? messages : 1); i++)
		MPI_Sendrecv_replace(buffer, planted ? 8 : 8 * messages, MPI_BYTE, !rank, 0, !rank, 0, MPI_COMM_WORLD,
				     MPI_STATUS_IGNORE);
}

static void tiny_messages(void)
{
	compute(0.08);
	TIMED(exchange(150000));
}

static void large_transfers(void)
{
	MPI_Status status = { .MPI_TAG = 1 };

	if (rank == 0) {
		TIMED(FOR_CPU_SECONDS(0.2, 1) MPI_Send(buffer, sizeof(buffer), MPI_BYTE, 1, 1, MPI_COMM_WORLD));
		MPI_Send(buffer, 0, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
	}
	while (rank == 1 && status.MPI_TAG)
		MPI_Recv(buffer, sizeof(buffer), MPI_BYTE, 0, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
}

static void tiny_among_large_messages(void)
{
	TIMED(exchange(300));
	large_transfers();
}

static void uneven_threads(void)
{
	parallel_loop(8, 0.18, 0.02, planted ? 4 : 1);
}

static void even_threads(void)
{
	int threads = omp_get_max_threads();

	parallel_loop(2 * threads, 0.05 * threads, 0.05 * threads, 1);
}

static FRAME void prepare(double seconds)
{
	TIMED(BURN(seconds));
}

static void serial_code(void)
{
	planted ? prepare(0.14) : parallel_loop(2, 0.07, 0.07, 1);
	parallel_loop(2, 0.04, 0.04, 1);
}

static void uneven_threads_beside_a_slower_rank(void)
{
	rank ? rest(0.25) : uneven_threads();
}

static void serial_code_beside_a_slower_rank(void)
{
	rank ? rest(0.25) : serial_code();
}

static FRAME void vector_update(void)
{
	for (int i = 0; i < 1024; i++)
		x[i] = 3 / (x[i] + y[i] + 1);
}

static __attribute__((noipa, optimize("no-tree-vectorize"))) void scalar_update(void)
{
	for (int i = 0; i < 1024; i++)
		x[i] = 3 / (x[i] + y[i] + 1);
}

/* Does the updates that take `seconds` without vectors. The two forms are timed in turns, so that both meet the same noise. */
static void update(double seconds)
{
	double times[2] = { 0 };

	for (int turn = 0; !planted && turn < 40; turn++) {
		times[turn % 2] -= cpu_seconds();
		for (int i = 0; i < 100; i++)
			(turn % 2 ? vector_update : scalar_update)();
		times[turn % 2] += cpu_seconds();
	}
	seconds *= planted ? 1 : times[1] / times[0];
	TIMED(FOR_CPU_SECONDS(seconds, 300)(planted ? scalar_update : vector_update)());
}

static void scalar_loop(void)
{
	update(0.15);
}

static void scalar_loop_beside_a_slower_rank(void)
{
	rank ? compute(0.24) : update(0.16);
}

static void scalar_loop_beside_a_slightly_faster_rank(void)
{
	rank ? compute(0.18) : update(0.24);
}

/* Each rank is the slower in one half of a step, and rank 0 has the loop in the other half. */
static void scalar_loop_in_the_wrong_half(void)
{
	rank ? compute(0.2) : update(0.14);
	end_step();
	compute(rank ? 0.02 : 0.14);
}

static FRAME void write_records(int records)
{
	int file = open("written", O_WRONLY | O_CREAT, 0600), size = planted ? 16 : 16 * records;

	for (int done = 0; done < 16 * records; done += size)
		if (write(file, buffer, size) != size)
			_exit(1);
	close(file);
}

static void small_writes(void)
{
	TIMED(write_records(200000));
	compute(0.08);
}

static void *write_log(void *seconds)
{
	write_records(40000);
	*(double *)seconds = cpu_seconds();
	return NULL;
}

static void small_writes_in_a_helper(void)
{
	pthread_t helper;
	double seconds;

	pthread_create(&helper, NULL, write_log, &seconds);
	compute(0.3);
	pthread_join(helper, NULL);
	step_path = step_path > seconds ? step_path : seconds;
	step_cpu += seconds;
}

static const struct {
	const char *name;
	void (*step)(void);
} programs[] = {
	{ "mpi-ranks", uneven_ranks },
	{ "mpi-turns", ranks_in_turns },
	{ "mpi-one-works", one_working_rank },
	{ "mpi-tiny", tiny_messages },
	{ "mpi-tiny-and-large", tiny_among_large_messages },
	{ "mpi-threads", uneven_threads_beside_a_slower_rank },
	{ "mpi-serial", serial_code_beside_a_slower_rank },
	{ "mpi-scalar-waits", scalar_loop_beside_a_slower_rank },
	{ "mpi-scalar-leads", scalar_loop_beside_a_slightly_faster_rank },
	{ "mpi-scalar-halves", scalar_loop_in_the_wrong_half },
	{ "threads", uneven_threads },
	{ "even-threads", even_threads },
	{ "serial", serial_code },
	{ "scalar", scalar_loop },
	{ "writes", small_writes },
	{ "helper-writes", small_writes_in_a_helper },
};

int main(int argc, char **argv)
{
	double start = omp_get_wtime();
	size_t program = 0;

	while (strcmp(programs[program].name, argv[1]))
		if (++program == sizeof(programs) / sizeof(*programs))
			return 2;
	planted = !strcmp(argv[2], "planted");
	uses_mpi = !strncmp(argv[1], "mpi", 3);
	if (uses_mpi) {
		MPI_Init(&argc, &argv);
		MPI_Comm_rank(MPI_COMM_WORLD, &rank);
		MPI_Barrier(MPI_COMM_WORLD);
	}
	double begun = omp_get_wtime();
	struct timespec date;

	clock_gettime(CLOCK_REALTIME, &date);
	for (int step = 0; step < STEPS; step++) {
		programs[program].step();
		end_step();
	}
	double ended = omp_get_wtime();

	if (uses_mpi) {
		MPI_Allreduce(MPI_IN_PLACE, worked, 2, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
		MPI_Finalize();
	}
	double most = worked[0] > worked[1] ? worked[0] : worked[1];
	double elapsed = omp_get_wtime() - start;

	if (rank == 0)
		printf("clocks %f %f %f %f %f %f\n", ended - begun, path, cpu, elapsed - (ended - begun),
		       date.tv_sec + date.tv_nsec * 1e-9, most ? (worked[0] + worked[1]) / 2 / most : 1);
	return 0;
}
