/* Usage: short_tasks threads|processes TASKS WRITES. Runs the tasks in turn, and each writes to /dev/null. */
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static int sink, writes;

static void *work(void *unused)
{
	for (int i = 0; i < writes; i++)
		if (write(sink, "x", 1) != 1)
			abort();
	return NULL;
}

int main(int argc, char **argv)
{
	sink = open("/dev/null", O_WRONLY);
	writes = atoi(argv[3]);
	for (int i = atoi(argv[2]); i > 0; i--) {
		pthread_t thread;

		if (!strcmp(argv[1], "threads")) {
			pthread_create(&thread, NULL, work, NULL);
			pthread_join(thread, NULL);
		} else if (fork() == 0) {
			work(NULL);
			_exit(0);
		} else {
			wait(NULL);
		}
	}
	return 0;
}
