/* A program with neither MPI nor OpenMP. Its traced calls are those of the `io` set. */
#include "awkward.h"

#include <fcntl.h>
#include <signal.h>

static int null;
static void (*pending)(void);

static FRAME void directly(void (*callback)(void))
{
	callback();
}

static FRAME void on_broken_pipe(int signal)
{
	pending();
}

/* The handler of SIGPIPE runs before the write that caused it returns. */
static FRAME void within_write(void (*callback)(void))
{
	/* A callback that leaves would leak a pipe for each call, so there is only one. */
	static int ends[2];
	struct sigaction action = {.sa_handler = on_broken_pipe, .sa_flags = SA_NODEFER};

	if (!ends[1])
		REQUIRE(!pipe2(ends, O_CLOEXEC) && !close(ends[0]));
	pending = callback;
	REQUIRE(!sigaction(SIGPIPE, &action, NULL));
	REQUIRE(write(ends[1], "x", 1) < 0);
}

const struct way ways[] = {
	{"a plain call", directly, .may_be_left = true},
	{"a signal handler within write", within_write, .may_be_left = true},
	{},
};

void start_runtime(void)
{
	REQUIRE((null = open("/dev/null", O_WRONLY | O_CLOEXEC)) >= 0);
}

void stop_runtime(void)
{
}

FRAME void call_runtime(void)
{
	REQUIRE(pwrite(null, "x", 1, 0) == 1);
}

void mark_end_of_step(void)
{
	fdatasync(null);
}

FRAME void crash_in_runtime(void)
{
	/* The kernel only fails a bad pointer, but stdio copies from it. */
	fwrite((void *volatile)8, 1, 64, fopen("/dev/null", "w"));
}
