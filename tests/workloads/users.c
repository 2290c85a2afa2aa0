/* Runs `first_users_work` as the user who started it, and `second_users_work` as another. */
#define _GNU_SOURCE
#include <linux/sched.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "burn.h"

#define SECOND_USER 61001

static char *program;

FRAME void first_users_work(void) { BURN(0.6); }
FRAME void second_users_work(void) { BURN(0.3); }

static void check(int has_failed)
{
	if (has_failed) {
		perror("users");
		exit(1);
	}
}

static void finish_child(pid_t child)
{
	int status;

	check(child < 0 || waitpid(child, &status, 0) != child || status);
}

/* The system call changes one thread's user, where the C library changes every thread's. */
static void *as_second_user(void *should_exec)
{
	check(syscall(SYS_setresuid, SECOND_USER, SECOND_USER, SECOND_USER));
	if (should_exec)
		check(execl(program, program, "second", NULL));
	second_users_work();
	return NULL;
}

static void reuse_pid(void)
{
	pid_t child = fork();
	struct clone_args same_pid = { .exit_signal = SIGCHLD, .set_tid = (long)&child, .set_tid_size = 1 };

	if (child == 0) {
		first_users_work();
		_exit(0);
	}
	finish_child(child);
	child = syscall(SYS_clone3, &same_pid, sizeof(same_pid));
	if (child == 0) {
		as_second_user(NULL);
		_exit(0);
	}
	finish_child(child);
}

/* The first argument says how the user changes. The program starts at the end of its input. */
int main(int count, char **arguments)
{
	const char *way = arguments[1];
	pthread_t thread;
	pid_t child;

	program = arguments[0];
	while (getchar() != EOF)
		;
	if (!strcmp(way, "second")) {
		second_users_work();
	} else if (!strcmp(way, "setuid")) {
		first_users_work();
		check(setuid(SECOND_USER));
		second_users_work();
	} else if (!strcmp(way, "exec")) {
		first_users_work();
		as_second_user(program);
	} else if (!strcmp(way, "fork")) {
		first_users_work();
		check(setuid(SECOND_USER));
		if ((child = fork()) == 0)
			second_users_work();
		else
			finish_child(child);
	} else if (!strcmp(way, "and-back")) {
		check(seteuid(SECOND_USER));
		second_users_work();
		check(seteuid(0));
		first_users_work();
	} else if (!strcmp(way, "one-thread")) {
		check(pthread_create(&thread, NULL, as_second_user, NULL));
		first_users_work();
		check(pthread_join(thread, NULL));
	} else if (!strcmp(way, "thread-exec")) {
		first_users_work();
		check(pthread_create(&thread, NULL, as_second_user, program));
		pause();
	} else if (!strcmp(way, "setuid-program")) {
		first_users_work();
		check(execl(arguments[2], arguments[2], "second", NULL));
	} else if (!strcmp(way, "reused-pid")) {
		reuse_pid();
	} else {
		return 2;
	}
	return 0;
}
