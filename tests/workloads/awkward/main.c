/*
 * Usage: awkward STEP:SIZE...
 *
 * It starts its runtime, and calls it once for each character of the first line of its input. It then says
 * "ready" from within a traced call, waits there until its input ends, and runs the steps in order.
 */
#include "awkward.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/wait.h>

char *high_stack;
const char *self;

void give_up(const char *condition, const char *file, int line)
{
	printf("%s:%d: %s does not hold; the last error was: %m\n", file, line, condition);
	_exit(99);
}

void *from_plugin(const char *name)
{
	void *plugin = dlopen(PLUGIN, RTLD_NOW), *function;

	REQUIRE(plugin && (function = dlsym(plugin, name)));
	return function;
}

void run_on_new_thread(void *(*function)(void *), void *argument)
{
	pthread_t thread;

	REQUIRE(!pthread_create(&thread, NULL, function, argument) && !pthread_join(thread, NULL));
}

void print_ending(const char *what, pid_t child)
{
	int status;

	REQUIRE(child > 0 && waitpid(child, &status, 0) == child);
	printf("%s: wait status %#x\n", what, status);
}

/* Unlike read, epoll_wait fails with EINTR if an attach stops the thread even for a moment. */
void wait_for_end_of_input(void)
{
	struct epoll_event event = {.events = EPOLLIN};
	int poller = epoll_create1(EPOLL_CLOEXEC);

	REQUIRE(!epoll_ctl(poller, EPOLL_CTL_ADD, STDIN_FILENO, &event));
	while (epoll_wait(poller, &event, 1, -1) < 0)
		printf("the wait for input failed: %m\n");
	close(poller);
}

static FRAME void wait_for_test(void)
{
	puts("ready");
	wait_for_end_of_input();
	print_backtrace();
}

FRAME int main(int argc, char **argv)
{
	char stack[STACK_BYTES] __attribute__((aligned(16)));

	/* A line at a time, so that a child inherits no output and a crash loses none. */
	setvbuf(stdout, NULL, _IOLBF, 0);
	self = argv[0];
	high_stack = stack;
	if (argc == 4 && !strcmp(argv[1], "--child"))
		return run_as_child(argv[2], atoi(argv[3]));

	start_runtime();
	for (char byte; read(STDIN_FILENO, &byte, 1) == 1 && byte != '\n';)
		call_runtime();
	ways[0].run(wait_for_test);
	mark_end_of_step();
	for (int index = 1; index < argc; index++) {
		char name[64] = "step_";
		void (*step)(int);
		int size;

		REQUIRE(sscanf(argv[index], "%50[^:]:%d", name + strlen(name), &size) == 2);
		REQUIRE(step = dlsym(RTLD_DEFAULT, name));
		printf("begin %s\n", argv[index]);
		step(size);
		mark_end_of_step();
		printf("end %s\n", argv[index]);
	}
	stop_runtime();
	return 0;
}
