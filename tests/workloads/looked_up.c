/* Calls one MPI function directly and another through dlsym, after its main thread has exited. */
#include <dlfcn.h>
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static pthread_t main_thread;

static void *call(void *unused)
{
	int (*comm_size)(MPI_Comm, int *) = dlsym(RTLD_DEFAULT, "MPI_Comm_size");
	int result;

	pthread_join(main_thread, NULL);
	puts("ready");
	fflush(stdout);
	getchar();
	for (int i = 0; i < 3; i++)
		MPI_Comm_rank(MPI_COMM_WORLD, &result);
	for (int i = 0; i < 5; i++)
		comm_size(MPI_COMM_WORLD, &result);
	_exit(0);
}

int main(void)
{
	pthread_t thread;
	int provided;

	MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
	main_thread = pthread_self();
	pthread_create(&thread, NULL, call, NULL);
	pthread_exit(NULL);
}
