/*
 * Usage: short_threads threads|processes TASKS MILLISECONDS SECONDS. Runs the tasks in turn, each
 * for about that long, and then works for SECONDS itself. Prints the CPU time of the tasks and of all.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "burn.h"

static double task_seconds;

static double wall_seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec + now.tv_nsec * 1e-9;
}

/* It does not read its CPU time, since that would bring the kernel's count of it up to date. */
static FRAME void *short_work(void *unused)
{
	for (double end = wall_seconds() + task_seconds; wall_seconds() < end;)
		for (int i = 0; i < 50000; i++)
			__asm__ volatile("");
	return NULL;
}

static FRAME void long_work(double seconds)
{
	BURN(seconds);
}

static double used(int who)
{
	struct rusage usage;

	getrusage(who, &usage);
	return usage.ru_utime.tv_sec + usage.ru_stime.tv_sec +
	       (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) * 1e-6;
}

int main(int argc, char **argv)
{
	double all;

	task_seconds = atof(argv[3]) / 1000;
	for (int i = atoi(argv[2]); i > 0; i--) {
		pthread_t thread;

		if (!strcmp(argv[1], "threads")) {
			pthread_create(&thread, NULL, short_work, NULL);
			pthread_join(thread, NULL);
		} else if (fork() == 0) {
			short_work(NULL);
			_exit(0);
		} else {
			wait(NULL);
		}
	}
	long_work(atof(argv[4]));
	all = used(RUSAGE_SELF) + used(RUSAGE_CHILDREN);
	printf("%f %f\n", all - cpu_seconds(), all);
	return 0;
}
