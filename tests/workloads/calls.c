/* Usage: calls MODE [SECONDS]. Calls functions at known rates, some only after its input has ended. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "burn.h"

static volatile long sink;

/* Built with -fcf-protection, this starts with endbr64 and push, as most library functions do. */
FRAME long hot(long n, const char *text, long *out)
{
	__asm__ volatile("" ::: "rbx");
	*out = n + text[0];
	return n * 2;
}

FRAME void rare(void)
{
	sink++;
}

FRAME void inert_work(void)
{
	__asm__ volatile("" ::: "rbx");
	for (long i = 0; i < 2000; i++)
		__asm__ volatile("");
}

FRAME void blocked(void)
{
	char byte;

	puts("ready");
	fflush(stdout);
	sink = read(0, &byte, 1);
}

/* Both processes return from this, once the input has ended. */
FRAME void forking(void)
{
	char byte;

	if (fork() == 0)
		while (read(0, &byte, 1) > 0)
			rare();
	wait(NULL);
}

static double wall_seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec + now.tv_nsec * 1e-9;
}

/* Whether a breakpoint is in the first bytes of a function, as this process sees them. */
static int is_patched(const void *function)
{
	return memchr(function, 0xcc, 8) != NULL;
}

FRAME int main(int argc, char **argv)
{
	double seconds = argc > 2 ? atof(argv[2]) : 0, start = wall_seconds();
	long out;

	if (!strcmp(argv[1], "hot")) {
		for (int round = 0; round < 20; round++) {
			rare();
			FOR_CPU_SECONDS(seconds / 20, 1000)
				hot(step_, "", &out);
		}
		printf("patched: hot %d, rare %d\n", is_patched(hot), is_patched(rare));
	} else if (!strcmp(argv[1], "timed")) {
		blocked();
		start = wall_seconds();
		for (long i = 0; i < 20000; i++)
			hot(i, "", &out);
		printf("%.0f\n", (wall_seconds() - start) / 20000 * 1e9);
	} else if (!strcmp(argv[1], "flood")) {
		blocked();
		for (long i = 0; i < (argc > 2 ? atol(argv[2]) : 200000); i++)
			hot(i, "", &out);
	} else if (!strcmp(argv[1], "work")) {
		FOR_CPU_SECONDS(seconds, 100)
			inert_work();
	} else if (!strcmp(argv[1], "fork")) {
		blocked();
		forking();
	} else if (!strcmp(argv[1], "late")) {
		blocked();
		for (long i = 0; i < 7; i++)
			hot(i, "a", &out);
		printf("patched: %d\n", is_patched(hot));
		blocked();
	}
	return 0;
}
