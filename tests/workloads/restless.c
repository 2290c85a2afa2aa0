/*
 * Usage: restless SECONDS PROGRAM [ARGUMENT...]. Says "ready" with its pid, and waits until its input ends.
 * It then calls pwrite for that long, runs the program 100 times, and prints how many calls it made.
 */
#include <fcntl.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "batches.h"

int main(int argc, char **argv)
{
	int null = open("/dev/null", O_WRONLY), status;
	long calls = 0;
	char byte;

	printf("%d ready\n", getpid());
	fflush(stdout);
	while (read(STDIN_FILENO, &byte, 1) > 0)
		;
	for (double end = wall_ns() + 1e9 * atof(argv[1]); wall_ns() < end; usleep(2000))
		for (int call = 0; call < 50; call++)
			calls += pwrite(null, "x", 1, 0);
	for (int run = 0; run < 100; run++) {
		pid_t child = fork();

		if (child == 0) {
			execv(argv[2], argv + 2);
			_exit(127);
		}
		if (child < 0 || waitpid(child, &status, 0) != child || status != 0)
			return 1;
		calls += pwrite(null, "x", 1, 0);
	}
	printf("%ld calls\n", calls);
	return 0;
}
