/* Steps that debug or confine a process, with the kernel features that a tracer may want for itself. */
#include "awkward.h"

#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

static volatile long peeked;

static void print_stop(const char *what, pid_t child)
{
	int status;

	REQUIRE(waitpid(child, &status, 0) == child);
	printf("%s: wait status %#x\n", what, status);
	REQUIRE(WIFSTOPPED(status));
}

/* A signal or a stop of the profiler's making would show as one more stop of the child. */
static void trace_child_that_asks(int round)
{
	pid_t child = fork();

	if (child == 0) {
		REQUIRE(!ptrace(PTRACE_TRACEME, 0, NULL, NULL));
		raise(SIGSTOP);
		exec_child("load", peeked);
	}
	print_stop("the child stopped itself", child);
	REQUIRE(!ptrace(PTRACE_POKEDATA, child, &peeked, (long)round) && !ptrace(PTRACE_CONT, child, NULL, NULL));
	REQUIRE(waitpid(child, NULL, 0) == child && !ptrace(PTRACE_CONT, child, NULL, NULL));
	print_ending("the child after its exec", child);
}

static void seize_child(void)
{
	int ends[2];
	pid_t child;
	char byte;

	REQUIRE(!pipe(ends));
	if ((child = fork()) == 0) {
		close(ends[1]);
		_exit(5 + read(ends[0], &byte, 1));
	}
	REQUIRE(!ptrace(PTRACE_SEIZE, child, NULL, NULL) && !ptrace(PTRACE_INTERRUPT, child, NULL, NULL));
	print_stop("the child was seized", child);
	REQUIRE(!ptrace(PTRACE_DETACH, child, NULL, NULL) && !close(ends[0]) && !close(ends[1]));
	print_ending("the child that was let go", child);
}

STEP(ptraces)
{
	for (int round = 0; round < size; round++) {
		trace_child_that_asks(round);
		seize_child();
	}
}

/* gdb can set this breakpoint only if its own in the loader tells it of the new library. */
STEP(gdb)
{
	char command[4096], line[1024];
	FILE *gdb;

	snprintf(command, sizeof(command),
		 "gdb -nx -batch -ex 'set print address off' -ex 'set breakpoint pending on' -ex 'tbreak square' -ex run "
		 "-ex backtrace -ex continue -ex 'print $_exitcode' --args %s --child load %d 2>&1",
		 self, size);
	REQUIRE(gdb = popen(command, "r"));
	/* Frames and values start with these. The other lines have pids in them. */
	while (fgets(line, sizeof(line), gdb))
		if (strchr("#$", line[0]))
			printf("gdb: %.*s\n", (int)strcspn(line, "(\n"), line);
	printf("gdb: wait status %#x\n", pclose(gdb));
}

/* LeakSanitizer stops the threads by ptrace to read their registers. It checks again at the exit, and sets the status. */
STEP(leak)
{
	int (*has_leaks)(void) = dlsym(RTLD_DEFAULT, "__lsan_do_recoverable_leak_check");
	static void *volatile block;

	REQUIRE(has_leaks);
	printf("leaks before: %d\n", has_leaks());
	/* A stale copy of a pointer on the stack hides its block, but not all of these. */
	for (int count = 0; count < 100 * size; count++)
		REQUIRE(block = malloc(64));
	printf("leaks after: %d\n", has_leaks());
}

static FRAME void call_under_filter(void)
{
	call_runtime();
	printf("a refused call gave: %s\n", syscall(SYS_getpriority, 0, 0) < 0 ? strerror(errno) : "no error");
}

/*
 * The filter stays for the steps that follow. It kills the program at any system call from 335 to 423.
 * No program makes those, but the kernel's trampolines for probes do.
 */
STEP(seccomp)
{
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_getpriority, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EDOM),
		BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, 335, 0, 2),
		BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, 424, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog filter = {sizeof(rules) / sizeof(*rules), rules};

	REQUIRE(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	REQUIRE(!syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &filter));
	for (int round = 0; round < size; round++)
		FOR_EACH_WAY(way)
			way->run(call_under_filter);
}
