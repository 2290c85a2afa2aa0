/*
 * With -DRUNTIME, a STAND-IN for Cray's libcraymp. Only the name of its fork is the real one's.
 * Without, a program that runs a region on it three times, with 0.1 s of work for each of two threads.
 */
#include <pthread.h>

#include "burn.h"

void cray_fork(void (*body)(void)) __asm__("_cray$mt_kmpc_fork_call_with_flags");

#ifdef RUNTIME
FRAME static void *run_worker(void *body)
{
	((void (*)(void))body)();
	return NULL;
}

FRAME void cray_fork(void (*body)(void))
{
	pthread_t worker;

	pthread_create(&worker, NULL, run_worker, body);
	body();
	pthread_join(worker, NULL);
}
#else
FRAME void body(void)
{
	BURN(0.1);
}

FRAME void solve(void)
{
	cray_fork(body);
}

int main(void)
{
	for (int i = 0; i < 3; i++)
		solve();
	return 0;
}
#endif
