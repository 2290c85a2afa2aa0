/* Usage: family MODE [ARGUMENT...]. Creates threads, processes and mappings while it is profiled. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "burn.h"

#define WORK(name)                      \
	FRAME void *name(void *unused)  \
	{                               \
		BURN(0.2);              \
		return unused;          \
	}

WORK(early_thread_work)
WORK(late_thread_work)
WORK(early_child_work)
WORK(late_child_work)
WORK(executed_work)

FRAME void brief_work(void)
{
	BURN(0.01);
}

FRAME void endless_work(void)
{
	for (;;)
		BURN(1);
}

static void wait_for_end_of_input(void)
{
	char byte;

	while (read(0, &byte, 1) > 0)
		;
}

static void *early_thread(void *unused)
{
	wait_for_end_of_input();
	return early_thread_work(unused);
}

/* Has a thread and a child before the attach, and makes more once its input ends. */
static void grow(char *self)
{
	pthread_t early, late;

	if (fork() == 0) {
		wait_for_end_of_input();
		_exit(early_child_work(NULL) != NULL);
	}
	pthread_create(&early, NULL, early_thread, NULL);
	puts("ready");
	fflush(stdout);
	wait_for_end_of_input();
	if (fork() == 0) {
		late_child_work(NULL);
		execl(self, self, "executed", NULL);
	}
	pthread_create(&late, NULL, late_thread_work, NULL);
	pthread_join(early, NULL);
	pthread_join(late, NULL);
	while (wait(NULL) > 0)
		;
}

/* Loads and unloads each library in turn, and prints where it was. */
FRAME void run_plugins(char **paths)
{
	for (int round = 0; round < 6; round++) {
		void *library = dlopen(paths[round % 2], RTLD_NOW);
		void (*work)(double) = dlsym(library, round % 2 ? "second_plugin" : "first_plugin");

		printf("%p\n", (void *)work);
		work(round % 2 ? 0.15 : 0.05);
		dlclose(library);
	}
}

FRAME int main(int argc, char **argv)
{
	(void)argc;
	if (!strcmp(argv[1], "grow")) {
		grow(argv[0]);
	} else if (!strcmp(argv[1], "executed")) {
		executed_work(NULL);
	} else if (!strcmp(argv[1], "brief")) {
		brief_work();
	} else if (!strcmp(argv[1], "plugins")) {
		run_plugins(argv + 2);
	} else {
		puts("ready");
		fflush(stdout);
		endless_work();
	}
	return 0;
}
