/* Spends its time in a function that is inlined into one that is inlined. The tests read the marks. */
#include "burn.h"

#ifndef SECONDS
#define SECONDS 0.3
#endif

static inline __attribute__((always_inline)) void inner(void)
{
	BURN(SECONDS); /* mark: inner */
}

static inline __attribute__((always_inline)) void middle(void)
{
	inner(); /* mark: middle */
}

/* Exported, and right before a function that is not. */
FRAME void exported(void)
{
	__asm__ volatile("");
}

static FRAME void outer(void)
{
	middle(); /* mark: outer */
}

FRAME int main(void)
{
	exported();
	outer(); /* mark: main */
	return 0;
}
