/* Usage: mishaps MODE [ARGUMENT]. Says that it is ready, waits for a line or the end of its input, and then is awkward to profile. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <linux/sched.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "burn.h"

#define WORK(name)             \
	FRAME void name(void) \
	{                     \
		BURN(0.2);    \
	}

WORK(plain_work)
WORK(first_life)
WORK(second_life)

static pthread_barrier_t all_there;

FRAME void traced(void)
{
	__asm__ volatile("" ::: "rbx");
}

static void be_ready(void)
{
	char byte;

	puts("ready");
	fflush(stdout);
	while (read(0, &byte, 1) > 0 && byte != '\n')
		;
}

static void *survivor(void *unused)
{
	be_ready();
	plain_work();
	traced();
	return unused;
}

/* Calls until a line comes, and then leaves the process to a new thread. */
static void *relay(void *unused)
{
	pthread_t next;
	char byte;

	do
		traced();
	while (!poll(&(struct pollfd){ .events = POLLIN }, 1, 20));
	if (read(0, &byte, 1) > 0)
		pthread_create(&next, NULL, relay, NULL);
	pthread_exit(unused);
}

static void *one_of_many(void *unused)
{
	pthread_barrier_wait(&all_there);
	traced();
	return unused;
}

static void many_threads(int count)
{
	pthread_t *threads = calloc(count, sizeof(*threads));
	pthread_attr_t small;

	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 1 << 16);
	pthread_barrier_init(&all_there, NULL, count + 1);
	for (int i = 0; i < count; i++)
		pthread_create(&threads[i], &small, one_of_many, NULL);
	be_ready();
	pthread_barrier_wait(&all_there);
	for (int i = 0; i < count; i++)
		pthread_join(threads[i], NULL);
}

/* The children either exit at once, or all live until the last is there. */
static void many_children(int count, int are_kept)
{
	int gate[2];
	char byte;

	be_ready();
	if (pipe(gate))
		exit(1);
	for (int i = 0; i < count; i++) {
		pid_t child = fork();

		if (child < 0)
			exit(1);
		if (child == 0) {
			close(gate[1]);
			_exit(are_kept && read(gate[0], &byte, 1));
		}
		while (waitpid(-1, NULL, WNOHANG) > 0)
			;
	}
	close(gate[1]);
	while (wait(NULL) > 0)
		;
}

static void reuse_a_pid(void)
{
	struct clone_args again = { .exit_signal = SIGCHLD, .set_tid_size = 1 };
	pid_t pid;

	be_ready();
	if ((pid = fork()) == 0)
		first_life(), _exit(0);
	waitpid(pid, NULL, 0);
	again.set_tid = (long)&pid;
	if (syscall(SYS_clone3, &again, sizeof(again)) == 0)
		second_life(), _exit(0);
	if (waitpid(pid, NULL, 0) != pid)
		exit(1);
}

static void many_files(int count)
{
	be_ready();
	for (int i = 0; i < count; i++) {
		int file = memfd_create("code", 0);

		if (ftruncate(file, 1) || mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0) == MAP_FAILED)
			exit(1);
		close(file);
	}
	BURN(0.05);
	be_ready();
}

/* Runs a library's code, cuts its file to nothing, and goes on. */
static void truncate_a_library(const char *path)
{
	void *library = dlopen(path, RTLD_NOW);

	be_ready();
	((void (*)(double))dlsym(library, "first_plugin"))(0.3);
	dlclose(library);
	if (truncate(path, 0))
		exit(1);
}

/* Waits on a condition by the version that programs of 2002 were linked with, and by today's. */
static void both_versions(void)
{
	static pthread_cond_t conditions[2];
	pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
	const char *versions[] = { "GLIBC_2.2.5", "GLIBC_2.3.2" };

	be_ready();
	pthread_mutex_lock(&mutex);
	for (int i = 0; i < 2; i++) {
		int (*timed_wait)(void *, void *, void *) = dlvsym(RTLD_DEFAULT, "pthread_cond_timedwait", versions[i]);

		printf("%d\n", timed_wait(&conditions[i], &mutex, &(struct timespec){}));
	}
}

FRAME int main(int argc, char **argv)
{
	int number = argc > 2 ? atoi(argv[2]) : 0;
	pthread_t thread;

	if (!strcmp(argv[1], "leaderless")) {
		pthread_create(&thread, NULL, survivor, NULL);
		pthread_exit(NULL);
	} else if (!strcmp(argv[1], "relay")) {
		be_ready();
		relay(NULL);
	} else if (!strcmp(argv[1], "threads")) {
		many_threads(number);
	} else if (!strcmp(argv[1], "storm") || !strcmp(argv[1], "crowd")) {
		many_children(number, argv[1][0] == 'c');
	} else if (!strcmp(argv[1], "reuse")) {
		reuse_a_pid();
	} else if (!strcmp(argv[1], "files")) {
		many_files(number);
	} else if (!strcmp(argv[1], "truncate")) {
		truncate_a_library(argv[2]);
	} else if (!strcmp(argv[1], "versions")) {
		both_versions();
	} else if (!strcmp(argv[1], "execs") && number > 0) {
		if (asprintf(&argv[2], "%d", number - 1) > 0)
			execv(argv[0], argv);
		return 1;
	} else {
		be_ready();
	}
	plain_work();
	traced();
	return 0;
}
