/*
 * Runs 20 regions of two threads on libgomp. The body recurses 100 deep, and then ends in a loop.
 * Prints how many bytes of the body look like a breakpoint.
 */
#include <stdio.h>

#include "burn.h"

void GOMP_parallel(void (*body)(void *), void *data, unsigned threads, unsigned flags);
extern const volatile unsigned char __start_body_code[], __stop_body_code[];

static FRAME void recurse(int depth)
{
	if (depth)
		recurse(depth - 1);
	__asm__ volatile("");
}

static FRAME __attribute__((section("body_code"))) void body(void *steps)
{
	recurse(99);
	for (long step = (long)steps; step; step--)
		__asm__ volatile("");
}

int main(void)
{
	int breakpoints = 0;

	for (int region = 0; region < 20; region++)
		GOMP_parallel(body, (void *)100000, 2, 0);
	for (const volatile unsigned char *byte = __start_body_code; byte < __stop_body_code; byte++)
		breakpoints += *byte == 0xcc;
	printf("%d\n", breakpoints);
	return 0;
}
