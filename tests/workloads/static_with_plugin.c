/* To be linked statically. It loads a library, as the C library's own name lookups do, and runs 5 regions. */
#include <dlfcn.h>

#include "burn.h"

int main(void)
{
	if (!dlopen("libm.so.6", RTLD_NOW))
		return 1;
	for (int step = 0; step < 5; step++) {
#pragma omp parallel num_threads(2)
		BURN(0.05);
	}
	return 0;
}
