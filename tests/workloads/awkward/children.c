/* Steps that start processes and threads, and steps that end the program. */
#include "awkward.h"

#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>

void exec_child(const char *role, int number)
{
	char digits[16];

	snprintf(digits, sizeof(digits), "%d", number);
	execl(self, self, "--child", role, digits, NULL);
	_exit(98);
}

/* A child does not start the runtime, but the loader maps it all the same. */
int run_as_child(const char *role, int number)
{
	printf("child: %s %d\n", role, number);
	if (!strcmp(role, "chain") && number > 0)
		exec_child(role, number - 1);
	if (!strcmp(role, "load"))
		return use_loaded_runtime(number) % 100;
	return 40 + number;
}

static pid_t forked;

static FRAME void fork_and_exit(void)
{
	if ((forked = fork()) == 0) {
		print_backtrace();
		_exit(3);
	}
}

static FRAME void fork_and_return(void)
{
	forked = fork();
}

/* Where the runtime allows it, the child returns through the traced call that its parent made. */
STEP(forks)
{
	for (int round = 0; round < size; round++)
		FOR_EACH_WAY(way) {
			way->run(way->may_be_left ? fork_and_return : fork_and_exit);
			if (forked == 0) {
				call_runtime();
				_exit(4);
			}
			print_ending(way->name, forked);
		}
}

/* Until its exec the child runs on the parent's memory, with the parent's breakpoints. */
static FRAME void vfork_and_exec(void)
{
	pid_t child = vfork();

	if (child == 0) {
		if (write(STDOUT_FILENO, "after vfork\n", 12) > 0)
			execl(self, self, "--child", "exit", "1", NULL);
		_exit(98);
	}
	print_ending("vfork", child);
}

STEP(vforks)
{
	for (int round = 0; round < size; round++)
		ways[0].run(vfork_and_exec);
}

STEP(spawns)
{
	for (int round = 0; round < size; round++) {
		char *arguments[] = {(char *)self, "--child", "load", round % 2 ? "1" : "0", NULL};
		pid_t child;

		REQUIRE(!posix_spawn(&child, self, NULL, NULL, arguments, environ));
		print_ending("posix_spawn", child);
		printf("a missing program: %s\n", strerror(posix_spawn(&child, "/no/such", NULL, NULL, arguments, environ)));
		printf("system: wait status %#x\n", system("echo from a shell | cat; kill -USR2 $$"));
	}
}

static void *exec_chain(void *length)
{
	exec_child("chain", *(int *)length);
}

/* The first exec is made by a thread other than the first, which thereby takes over the pid. */
STEP(exec_chains)
{
	pid_t child = fork();

	if (child == 0)
		run_on_new_thread(exec_chain, &size);
	print_ending("a chain of execs", child);
}

/* The daemon's parent exits at once. Its pipe tells the program when the daemon has gone too. */
STEP(daemons)
{
	for (int round = 0; round < size; round++) {
		char said[64] = "";
		int ends[2];
		pid_t child;

		REQUIRE(!pipe(ends));
		if ((child = fork()) == 0) {
			REQUIRE(!daemon(0, 0) && dup2(ends[1], STDOUT_FILENO) >= 0 && !close_range(3, ~0u, 0));
			exec_child("exit", round);
		}
		close(ends[1]);
		print_ending("the daemon's parent", child);
		for (size_t length = 0; length < sizeof(said) - 1 && read(ends[0], said + length, 1) == 1;)
			length++;
		printf("the daemon said: %s", said);
		close(ends[0]);
	}
}

static void *call_once(void *calls)
{
	call_runtime();
	++*(int *)calls;
	return NULL;
}

STEP(short_threads)
{
	int calls = 0;

	for (int thread = 0; thread < 25 * size; thread++)
		run_on_new_thread(call_once, &calls);
	printf("%d threads have run\n", calls);
}

static int ending_number;

static FRAME void exit_now(void)
{
	exit(ending_number);
}

/* The size is the status. */
STEP(exit)
{
	ending_number = size;
	ways[0].run(exit_now);
}

static FRAME void kill_self(void)
{
	signal(ending_number, SIG_DFL);
	raise(ending_number);
}

/* The size is the signal. */
STEP(die)
{
	ending_number = size;
	ways[0].run(kill_self);
}

static FRAME void exec_now(void)
{
	exec_child("chain", ending_number);
}

STEP(exec)
{
	ending_number = size;
	ways[0].run(exec_now);
}
