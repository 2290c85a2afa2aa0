/* To be linked statically. It loads a library, as the C library's own name lookups do, and runs 5 regions. */
#include <dlfcn.h>
#include <omp.h>

#include "burn.h"

int main(void)
{
	char text[256];

	if (!dlopen("libm.so.6", RTLD_NOW))
		return 1;
	/* Here the runtime calls the C library, whose code is in the program's file and is no region's body. */
	FOR_CPU_SECONDS(0.2, 100)
		omp_capture_affinity(text, sizeof(text), "%H %P %A");
	for (int step = 0; step < 5; step++) {
#pragma omp parallel num_threads(2)
		BURN(0.05);
	}
	return 0;
}
