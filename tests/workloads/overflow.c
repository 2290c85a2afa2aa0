/*
 * Makes calls, sleeps, exits and execs while the profiler is stopped and its ring is full.
 *
 *   overflow calls SCRIPT   a, b and c enter those functions, and ) returns. m calls marker(), and + takes
 *                           more stack. Events are lost between [ and ]. ! calls flood() many more times.
 *   overflow threads        Each thread changes its state while events are lost.
 *   overflow library PATH   Loads plugin.c while events are lost, and calls it five times later.
 *
 * At [ and ] it prints a numbered line, and waits for a line from the test, which stops or continues
 * the profiler.
 */
#define _GNU_SOURCE
#include <alloca.h>
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "burn.h"

/* Each call makes two events of over 56 bytes, and the ring has 1 MiB for each CPU, 8 at least. */
#define CALLS_PER_MIB 10000

static const char *script;
static sem_t changed, waiting[3];
static int to_child[2], from_child[2];

FRAME void flood(void) { __asm__ volatile(""); }
FRAME void marker(void) { __asm__ volatile(""); }

static void ask_test(void)
{
	static int asked;
	char line[8];

	printf("step %d.\n", ++asked);
	fflush(stdout);
	if (!fgets(line, sizeof(line), stdin))
		exit(0);
}

static void fill_ring(void)
{
	long cpus = sysconf(_SC_NPROCESSORS_CONF), mib = 8;

	ask_test();
	while (mib < cpus && mib < 64)
		mib *= 2;
	for (long i = 0; i < mib * CALLS_PER_MIB; i++)
		flood();
	/* The smallest events take the last room. */
	for (int i = 0; i < 4; i++)
		usleep(100);
}

static void follow_script(void);
FRAME void call_a(void) { follow_script(); }
FRAME void call_b(void) { follow_script(); }
FRAME void call_c(void) { follow_script(); }

static FRAME void follow_script(void)
{
	while (*script) {
		switch (*script++) {
		case 'a': call_a(); break;
		case 'b': call_b(); break;
		case 'c': call_c(); break;
		case 'm': marker(); break;
		case '+': __asm__ volatile("" : : "r"(alloca(512)) : "memory"); break;
		case '!': for (int i = 0; i < 500000; i++) flood(); break;
		case '[': fill_ring(); break;
		case ']': ask_test(); break;
		default: return;
		}
	}
}

FRAME void call_that_ends(void)
{
	sem_post(&changed);
	sem_wait(&waiting[0]);
}

FRAME void call_that_hangs(void)
{
	sem_post(&changed);
	for (;;)
		pause();
}

static FRAME void *wakes_and_computes(void *unused)
{
	call_that_ends();
	sem_post(&changed);
	for (;;)
		__asm__ volatile("");
	return NULL;
}

static FRAME void *goes_to_sleep(void *unused)
{
	sem_post(&changed);
	sem_wait(&waiting[1]);
	call_that_hangs();
	return NULL;
}

static FRAME void *exits(void *unused)
{
	sem_post(&changed);
	sem_wait(&waiting[2]);
	return NULL;
}

static void await_changes(int count)
{
	while (count--)
		sem_wait(&changed);
}

static int change_threads(char *program)
{
	void *(*bodies[])(void *) = { wakes_and_computes, goes_to_sleep, exits };
	pthread_t threads[3];
	char byte;

	if (pipe(to_child) || pipe(from_child))
		return 1;
	if (!fork()) {
		close(to_child[1]);
		dup2(to_child[0], 0);
		dup2(from_child[1], 1);
		if (read(0, &byte, 1) == 1)
			execle(program, program, "rank", NULL, (char *[]){ "PMI_RANK=7", "PMI_SIZE=8", NULL });
		_exit(1);
	}
	sem_init(&changed, 0, 0);
	for (int i = 0; i < 3; i++) {
		sem_init(&waiting[i], 0, 0);
		pthread_create(&threads[i], NULL, bodies[i], NULL);
	}
	await_changes(3);
	fill_ring();
	for (int i = 0; i < 3; i++)
		sem_post(&waiting[i]);
	await_changes(2);
	pthread_join(threads[2], NULL);
	if (write(to_child[1], "x", 1) != 1 || read(from_child[0], &byte, 1) != 1)
		return 1;
	ask_test();
	ask_test();
	return 0;
}

static int load_library(const char *path)
{
	void (*plugin)(double);

	/* The first probe hit adds a mapping, and the next sample has them all read. That must be over before the loss. */
	flood();
	BURN(0.1);
	fill_ring();
	/* After this long with no sign of the profiler, a thread is no longer paused for a library. */
	usleep(600000);
	plugin = dlsym(dlopen(path, RTLD_NOW), "late_plugin");
	ask_test();
	ask_test();
	for (int i = 0; i < 5; i++)
		plugin(0.04);
	return 0;
}

int main(int argc, char **argv)
{
	char byte;

	if (!strcmp(argv[1], "rank"))
		return write(1, "x", 1) != 1 || read(0, &byte, 1);
	if (!strcmp(argv[1], "threads"))
		return change_threads(argv[0]);
	if (!strcmp(argv[1], "library"))
		return load_library(argv[2]);
	script = argv[2];
	while (*script)
		follow_script();
	return 0;
}
