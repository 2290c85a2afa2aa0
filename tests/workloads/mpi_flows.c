/*
 * Usage: mpi_flows MODE. Rank 0 sends messages whose sizes are their numbers, nearly all with one tag. Rank 1 has
 * just enough room for the one that each receive gets, so a flow is right if its two ends show one size.
 */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "burn.h"

#define WORLD MPI_COMM_WORLD
#define TAG 7

static char data[4096];
static int rank;
static MPI_Status status;

static void send_one(int number, MPI_Comm communicator, int peer)
{
	if (rank == 0)
		MPI_Send(data, number, MPI_CHAR, peer, TAG, communicator);
}

static void receive(int number, MPI_Comm communicator)
{
	if (rank == 1)
		MPI_Recv(data, number, MPI_CHAR, 0, TAG, communicator, &status);
}

/* Messages `number` and `number` + 1 are received in the other order. */
static void crosswise(int number, MPI_Comm first, MPI_Comm second, int peer)
{
	send_one(number, first, peer);
	send_one(number + 1, second, peer);
	receive(number + 1, second);
	receive(number, first);
}

/* 1 to 12 */
static void on_equal_communicators(void)
{
	MPI_Comm first, second, alone, bridge;

	MPI_Comm_dup(WORLD, &first);
	MPI_Comm_dup(WORLD, &second);
	crosswise(1, first, second, 1);
	crosswise(3, WORLD, first, 1);
	/* The new ones get the ids of the old, and only rank 0 has made another meanwhile. */
	MPI_Comm_free(&first);
	MPI_Comm_free(&second);
	if (rank == 0)
		MPI_Comm_dup(MPI_COMM_SELF, &alone);
	MPI_Comm_split(WORLD, 0, 0, &second);
	MPI_Comm_split(WORLD, 0, 0, &first);
	crosswise(5, first, second, 1);
	crosswise(7, second, WORLD, 1);
	MPI_Intercomm_create(MPI_COMM_SELF, 0, WORLD, 1 - rank, 0, &bridge);
	MPI_Comm_dup(bridge, &first);
	crosswise(9, bridge, first, 0);
	crosswise(11, first, bridge, 0);
}

/* 13 to 21 */
static void in_every_order(void)
{
	MPI_Request requests[2];
	MPI_Message message;

	if (rank == 1) {
		MPI_Irecv(data, 99, MPI_CHAR, 0, TAG, WORLD, requests);
		MPI_Cancel(requests);
		MPI_Wait(requests, &status);
	}
	MPI_Barrier(WORLD);
	for (int number = 13; number <= 21; number++)
		send_one(number, WORLD, 1);
	if (rank == 0)
		return;
	/* A probe takes its message before the receives that follow it. */
	MPI_Mprobe(0, TAG, WORLD, &message, MPI_STATUS_IGNORE);
	receive(14, WORLD);
	MPI_Mrecv(data, 13, MPI_CHAR, &message, &status);
	/* So does a receive with a wildcard, whenever it is completed. */
	MPI_Irecv(data, 15, MPI_CHAR, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, requests);
	receive(16, WORLD);
	MPI_Wait(requests, &status);
	/* Only one rank and one tag can match. */
	MPI_Recv(data, 17, MPI_CHAR, MPI_ANY_SOURCE, TAG, WORLD, MPI_STATUS_IGNORE);
	MPI_Irecv(data, 18, MPI_CHAR, 0, TAG, WORLD, &requests[0]);
	MPI_Irecv(data + 99, 19, MPI_CHAR, 0, TAG, WORLD, &requests[1]);
	MPI_Wait(&requests[1], &status);
	MPI_Wait(&requests[0], &status);
	receive(20, WORLD);
	receive(21, WORLD);
}

/* 22 to 24. Nothing tells which of two tags the first receive got, but the last can be counted from the end. */
static void with_a_blind_wildcard(void)
{
	MPI_Comm own;

	MPI_Comm_dup(WORLD, &own);
	send_one(22, own, 1);
	if (rank == 0)
		MPI_Send(data, 23, MPI_CHAR, 1, TAG + 1, own);
	send_one(24, own, 1);
	if (rank == 1) {
		MPI_Recv(data, 22, MPI_CHAR, 0, MPI_ANY_TAG, own, MPI_STATUS_IGNORE);
		MPI_Recv(data, 23, MPI_CHAR, 0, TAG + 1, own, &status);
	}
	receive(24, own);
}

/* Odd numbers go by MPI_Send, and even ones by MPI_Isend. */
static void stream(int first, int last)
{
	MPI_Request request;

	for (int number = first; number <= last; number++) {
		if (rank == 1) {
			MPI_Irecv(data, number, MPI_CHAR, 0, TAG, WORLD, &request);
			MPI_Wait(&request, &status);
		} else if (number % 2) {
			send_one(number, WORLD, 1);
		} else {
			MPI_Isend(data, number, MPI_CHAR, 1, TAG, WORLD, &request);
			MPI_Wait(&request, &status);
		}
	}
}

static void with_sends_shed(void)
{
	stream(1, 10);
	if (rank == 0)
		FOR_CPU_SECONDS(1, 1000)
			send_one(1, WORLD, MPI_PROC_NULL);
	stream(11, 20);
}

static void wait_for_the_profiler(void)
{
	MPI_Barrier(WORLD);
	if (rank == 0)
		printf("ready\n");
	fflush(stdout);
	while (access("go", F_OK))
		usleep(1000);
}

/* Three messages are under way when the profiler attaches. */
static void across_an_attach(void)
{
	for (int number = 1; number <= 3; number++)
		send_one(number, WORLD, 1);
	wait_for_the_profiler();
	for (int number = 1; number <= 3; number++)
		receive(number, WORLD);
	stream(4, 13);
}

/* Rank 1 holds the library's lock, but for moments, from the first use of a communicator to the last. */
static void with_the_lock_held(void)
{
	MPI_Comm own;

	MPI_Comm_dup(WORLD, &own);
	wait_for_the_profiler();
	send_one(1, own, 1);
	if (rank == 0)
		usleep(500000);
	send_one(2, own, 1);
	receive(1, own);
	receive(2, own);
}

static void *receive_any_size(void *buffer)
{
	MPI_Status own;

	MPI_Recv(buffer, 99, MPI_CHAR, 0, TAG, WORLD, &own);
	return NULL;
}

static void *post_third(void *request)
{
	MPI_Irecv(data, 3, MPI_CHAR, 0, TAG, WORLD, request);
	return NULL;
}

/* Two threads wait for messages 1 and 2 at once. One thread posts the receive of 3, and another completes it. */
static void with_threads(void)
{
	MPI_Request request;
	pthread_t other;

	if (rank == 0) {
		usleep(500000);
		for (int number = 1; number <= 3; number++)
			send_one(number, WORLD, 1);
		return;
	}
	pthread_create(&other, NULL, receive_any_size, data + 99);
	receive_any_size(data);
	pthread_join(other, NULL);
	pthread_create(&other, NULL, post_third, &request);
	pthread_join(other, NULL);
	MPI_Wait(&request, &status);
}

static void persistent(void)
{
	MPI_Request request;

	if (rank == 0)
		MPI_Send_init(data, 5, MPI_CHAR, 1, TAG, WORLD, &request);
	else
		MPI_Recv_init(data, 5, MPI_CHAR, 0, TAG, WORLD, &request);
	for (int round = 0; round < 10; round++) {
		MPI_Start(&request);
		MPI_Wait(&request, &status);
	}
	MPI_Request_free(&request);
}

int main(int argc, char **argv)
{
	int level;

	MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
	MPI_Comm_rank(WORLD, &rank);
	if (!strcmp(argv[1], "kinds") || !strcmp(argv[1], "kinds-and-sleep")) {
		on_equal_communicators();
		in_every_order();
		with_a_blind_wildcard();
	}
	if (!strcmp(argv[1], "kinds-and-sleep"))
		usleep(300000);
	if (!strcmp(argv[1], "stream"))
		stream(1, 60);
	if (!strcmp(argv[1], "threads"))
		with_threads();
	if (!strcmp(argv[1], "shed"))
		with_sends_shed();
	if (!strcmp(argv[1], "attach"))
		across_an_attach();
	if (!strcmp(argv[1], "locked"))
		with_the_lock_held();
	if (!strcmp(argv[1], "persistent"))
		persistent();
	if (!strcmp(argv[1], "clock") && rank == 1)
		FOR_CPU_SECONDS(0.5, 100000)
			MPI_Wtime();
	return MPI_Finalize();
}
