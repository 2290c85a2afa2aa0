/* Steps that load and unload libraries that are probed. */
#include "awkward.h"

#include <dlfcn.h>

int use_loaded_runtime(int which)
{
	void *plugin = dlopen(which % 2 ? LIBOMP_PLUGIN : LIBGOMP_PLUGIN, RTLD_NOW);
	int (*sum_of_squares)(int), sum;

	REQUIRE(plugin && (sum_of_squares = dlsym(plugin, "sum_of_squares")));
	sum = sum_of_squares(10 + which);
	REQUIRE(!dlclose(plugin));
	return sum;
}

/* Two plugins take turns at one address, and a probe meant for one would land within an instruction of the other. */
STEP(runtimes_loaded_and_unloaded)
{
	for (int round = 0; round < 10 * size; round++)
		printf("a loaded runtime gave %d\n", use_loaded_runtime(round));
}
