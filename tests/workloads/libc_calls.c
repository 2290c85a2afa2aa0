/* Usage: libc_calls MODE. Does a known amount of I/O, locking, allocating or sleeping. */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "burn.h"

static pthread_mutex_t first = PTHREAD_MUTEX_INITIALIZER, second = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t barrier;
static char buffer[4096];
static volatile long sink;

static void wait_for_input(void)
{
	puts("ready");
	fflush(stdout);
	sink = read(0, buffer, 1);
}

static void *idle(void *unused)
{
	return unused;
}

static void do_io(void)
{
	int early = open("early.dat", O_RDWR | O_CREAT, 0600), late;
	pthread_t thread;
	FILE *stream;

	wait_for_input();
	for (int i = 0; i < 10; i++)
		sink = write(early, buffer, 1000);
	/* From here on the C library takes its path for programs with threads. */
	pthread_create(&thread, NULL, idle, NULL);
	pthread_join(thread, NULL);
	for (int i = 0; i < 4; i++)
		sink = pread(early, buffer, 3000, 3000 * i);
	close(early);
	/* This gets the same descriptor. */
	late = open("late.dat", O_WRONLY | O_CREAT, 0600);
	sink = write(late, buffer, 77) + read(late, buffer, 5) + open("missing/file", O_RDONLY);
	stream = fopen("stream.dat", "w");
	fprintf(stream, "%s", "twelve bytes");
	fclose(stream);
}

FRAME void *contend(void *unused)
{
	pthread_mutex_lock(&first); /* mark: contend */
	pthread_mutex_unlock(&first);
	return unused;
}

FRAME void allocate(void)
{
	for (int i = 0; i < 30; i++) {
		void *volatile block = malloc(100); /* mark: malloc */

		free(block);
		block = calloc(5, 8);
		free(block);
	}
}

FRAME void nap(void)
{
	usleep(100000);
}

FRAME void *take_first_then_second(void *unused)
{
	pthread_mutex_lock(&first);
	pthread_barrier_wait(&barrier);
	pthread_mutex_lock(&second);
	return unused;
}

FRAME void *queue_behind(void *unused)
{
	pthread_barrier_wait(&barrier);
	pthread_mutex_lock(&first);
	return unused;
}

FRAME void take_second_then_first(void)
{
	pthread_mutex_lock(&second);
	pthread_barrier_wait(&barrier);
	puts("ready");
	fflush(stdout);
	pthread_mutex_lock(&first);
}

FRAME int main(int argc, char **argv)
{
	pthread_t thread;

	(void)argc;
	if (!strcmp(argv[1], "io")) {
		do_io();
	} else if (!strcmp(argv[1], "sites")) {
		pthread_mutex_lock(&first);
		pthread_create(&thread, NULL, contend, NULL);
		usleep(400000);
		pthread_mutex_unlock(&first);
		pthread_join(thread, NULL);
		allocate();
	} else if (!strcmp(argv[1], "naps")) {
		for (int i = 0; i < 6; i++) {
			nap();
			BURN(0.05);
		}
		for (int i = 0; i < 3000; i++)
			usleep(1);
	} else {
		pthread_barrier_init(&barrier, NULL, 5);
		pthread_create(&thread, NULL, take_first_then_second, NULL);
		for (int i = 0; i < 3; i++)
			pthread_create(&thread, NULL, queue_behind, NULL);
		take_second_then_first();
	}
	return 0;
}
