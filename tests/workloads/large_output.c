/* Makes one kind of output large, in little time. argv[1] says which. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define KEPT __attribute__((noinline, noipa))

static volatile long sink;

KEPT static void spin(void)
{
	for (int i = 0; i < 20000; i++)
		sink++;
}

/* Recurses along the bits of a path, as a tree search does, so that nearly every sample has a new stack. */
KEPT static void right(int depth, unsigned long path);

KEPT static void left(int depth, unsigned long path)
{
	depth ? (path & 1 ? left : right)(depth - 1, path >> 1) : spin();
	sink++;
}

KEPT static void right(int depth, unsigned long path)
{
	depth ? (path & 1 ? left : right)(depth - 1, path >> 1) : spin();
	sink++;
}

KEPT void step(int number)
{
	sink += number;
}

int main(int argc, char **argv)
{
	if (!strcmp(argv[1], "stacks")) {
		while (clock() < CLOCKS_PER_SEC / 4)
			left(28, random());
		while (clock() < CLOCKS_PER_SEC / 2)
			spin();
	} else if (!strcmp(argv[1], "calls")) {
		/* All 50,000 calls come early, so a cut in proportion to the time would not do. */
		for (int i = 0; i < 50000; i++) {
			step(i);
			if (i % 1000 == 0)
				usleep(2000);
		}
		sleep(1);
	} else {
		int file = open(argv[0], O_RDONLY);
		for (int i = 0; i < 6000; i++)
			if (mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, file, 0) == MAP_FAILED)
				return 1;
		/* It stays until its input ends. */
		if (write(1, "ready\n", 6) != 6)
			return 1;
		for (char byte; read(0, &byte, 1) > 0;)
			;
	}
}
