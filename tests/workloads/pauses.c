/* Spins under 30 frames, and prints the median time in ns for which an interrupt took the CPU away. */
#include <stdio.h>
#include <stdlib.h>
#include <x86intrin.h>

#include "burn.h"

#define MAX_PAUSES 1000000
#define FRAMES_BESIDE_RECURSION 5 /* _start, two in the C library, main and spin */

static unsigned pauses[MAX_PAUSES];
static int count;
static double ns_per_tick;

static int ascending(const void *a, const void *b)
{
	return (*(const unsigned *)a > *(const unsigned *)b) - (*(const unsigned *)a < *(const unsigned *)b);
}

static double wall_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1e9 + now.tv_nsec;
}

FRAME void spin(void)
{
	double began = wall_ns();
	unsigned long first = __rdtsc(), last = first;

	while (last - first < 6000000000ul && count < MAX_PAUSES) {
		unsigned long now = __rdtsc();

		if (now - last > 3000)
			pauses[count++] = now - last;
		last = now;
	}
	ns_per_tick = (wall_ns() - began) / (last - first);
}

FRAME void descend(int depth)
{
	if (depth > 1)
		descend(depth - 1);
	else
		spin();
	__asm__ volatile("");
}

FRAME int main(void)
{
	descend(30 - FRAMES_BESIDE_RECURSION);
	qsort(pauses, count, sizeof(*pauses), ascending);
	printf("%.0f\n", pauses[count / 2] * ns_per_tick);
	return 0;
}
