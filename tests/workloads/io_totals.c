/* Usage: io_totals MODE. Spends its time or its bytes where a profiler easily misses them. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "burn.h"

static char data[1 << 20];
static volatile long sink;
static int null;

static void *write_megabytes(void *count)
{
	for (long i = 0; i < (long)count; i++)
		sink = write(null, data, sizeof(data));
	return NULL;
}

/* The parent writes 1 MiB first, 2 in a thread and 4 last. The child writes 16, and lives no longer. */
static void bursts(void)
{
	pthread_t thread;

	write_megabytes((void *)1);
	if (!fork()) {
		write_megabytes((void *)16);
		_exit(0);
	}
	wait(NULL);
	pthread_create(&thread, NULL, write_megabytes, (void *)2);
	pthread_join(thread, NULL);
	usleep(400000);
	write_megabytes((void *)4);
}

/* It has a `tee` of its own, and allocates and wakes through calls that can also be I/O. */
FRAME void tee_of_its_own(void) asm("tee");
FRAME void tee_of_its_own(void)
{
	void *volatile block = malloc(8 << 20);
	int word = 0;

	free(block);
	syscall(SYS_futex, &word, FUTEX_WAKE, 1, NULL, NULL, 0);
}

int main(int argc, char **argv)
{
	int zero = open("/dev/zero", O_RDONLY);

	(void)argc;
	null = open("/dev/null", O_WRONLY);
	if (!strcmp(argv[1], "bursts")) {
		bursts();
	} else if (!strcmp(argv[1], "attached")) {
		write_megabytes((void *)8);
		puts("ready");
		fflush(stdout);
		getchar();
		write_megabytes((void *)3);
	} else if (!strcmp(argv[1], "reading")) {
		FOR_CPU_SECONDS(0.4, 10)
			sink = read(zero, data, sizeof(data));
	} else if (!strcmp(argv[1], "asking")) {
		FOR_CPU_SECONDS(0.4, 1000)
			sink = getppid();
	} else {
		tee_of_its_own();
	}
	return 0;
}
