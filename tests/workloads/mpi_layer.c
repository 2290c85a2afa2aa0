/*
 * A STAND-IN for a library with an MPI interface of its own, as MPItrampoline has. If BEHIND names an
 * MPICH, it translates each call for that. -DLIBRARY builds it, and otherwise a program that uses it.
 */
#include <dlfcn.h>
#include <stdlib.h>

#ifdef LIBRARY

#define MPICH_WORLD 0x44000000
#define MPICH_DOUBLE 0x4c00080b
#define CALL(name, parameters, arguments)                                        \
	int MPI_##name parameters __attribute__((weak, alias("PMPI_" #name))); \
	int PMPI_##name parameters                                               \
	{                                                                        \
		int (*function)() = behind ? dlsym(behind, "MPI_" #name) : NULL; \
		return function && function arguments;                           \
	}

static void *behind;

__attribute__((constructor)) static void load(void)
{
	if (getenv("BEHIND"))
		behind = dlopen(getenv("BEHIND"), RTLD_NOW | RTLD_DEEPBIND);
}

CALL(Init, (int *argc, char ***argv), (argc, argv))
CALL(Bcast, (void *data, int count, const char *type, int root, const char *communicator),
     (data, count, MPICH_DOUBLE, root, MPICH_WORLD))
CALL(Finalize, (void), ())

#else

int MPI_Init(), MPI_Bcast(), MPI_Finalize();

int main(int argc, char **argv)
{
	double data[5] = { 0 };

	MPI_Init(&argc, &argv);
	for (int i = 0; i < 3; i++)
		MPI_Bcast(data, 5, "double", 0, "world");
	return MPI_Finalize();
}

#endif
