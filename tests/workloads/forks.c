/* Usage: forks COUNT. Runs `true` that many times in turn, as a shell script would, and prints the seconds taken. */
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "batches.h"

int main(int argc, char **argv)
{
	double start = wall_ns();

	for (int left = atoi(argv[1]); left > 0; left--) {
		pid_t child = fork();
		int status;

		if (child == 0) {
			execv("/bin/true", (char *[]){"true", NULL});
			_exit(127);
		}
		if (child < 0 || waitpid(child, &status, 0) != child || status != 0)
			return 1;
	}
	printf("%.6f\n", (wall_ns() - start) / 1e9);
	return 0;
}
