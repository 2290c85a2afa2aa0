/* Usage: gpu_streams MODE. Streams, events and graphs on the stand-in runtime. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "burn.h"
#include "gpu_stand_in.h"

#define MS 1000000l
#define KERNEL(name) const struct kernel name = { #name }

KERNEL(first); KERNEL(second); KERNEL(beside); KERNEL(dependent); KERNEL(polled); KERNEL(blocking);
KERNEL(unrelated); KERNEL(elsewhere); KERNEL(captured); KERNEL(refused); KERNEL(unawaited);

static const dim3 grid = { 10, 20, 30 }, block = { 64, 2, 1 };
static void *a, *b, *c, *event;

static FRAME void launch(const struct kernel *kernel, void *stream, long milliseconds)
{
	hipLaunchKernel(kernel, grid, block, (void **)(milliseconds * MS), 512, stream);
}

/* A pause follows each synchronization, so that a bound which goes by a later one shows. */
static FRAME void dependencies(void)
{
	launch(&first, a, 10);
	launch(&second, a, 20);
	hipEventRecord(event, a);
	launch(&beside, a, 150);
	hipStreamWaitEvent(b, event, 0);
	launch(&dependent, b, 5);
	hipStreamSynchronize(b);
	usleep(50000);
	hipStreamSynchronize(a);

	launch(&polled, b, 20);
	while (hipStreamQuery(b))
		usleep(2000);
	usleep(50000);

	launch(&unrelated, a, 100);
	launch(&blocking, c, 10);
	hipMemcpy(NULL, NULL, 2 * MS, 2);
	usleep(50000);
	hipMemcpy(NULL, NULL, 20 * MS, 1);
	hipMemcpy(NULL, NULL, 30 * MS, 3);
	hipSetDevice(1);
	launch(&elsewhere, NULL, 300);
	hipSetDevice(0);
	hipDeviceSynchronize();
	hipSetDevice(1);
	hipDeviceSynchronize();
	hipSetDevice(0);

	hipStreamBeginCapture(a, 0);
	launch(&captured, a, 1);
	hipEventRecord(event, a);
	hipStreamWaitEvent(b, event, 0);
	launch(&captured, b, 1);
	hipStreamEndCapture(a, NULL);
	hipGraphLaunch((void *)(7 * MS), a);
	hipEventRecord(event, a);
	hipEventSynchronize(event);

	hipLaunchKernel(&refused, grid, (dim3){ 4096, 1, 1 }, NULL, 0, a);
	launch(&unawaited, b, 1);
	usleep(10000);
}

static FRAME void steps(void)
{
	long whole = roctxRangeStartA("whole run");
	void *small, *large;

	for (int step = 0; step < 3; step++) {
		roctxRangePushA("step");
		hipMalloc(&large, 1000 * (step + 1));
		hipMalloc(&small, 10);
		hipFree(large);
		roctxRangePushA("solve");
		launch(&first, a, 4);
		hipMemcpyAsync(NULL, NULL, 2 * MS, 1, a);
		launch(&second, a, 8);
		launch(&beside, b, 6);
		roctxRangePop();
		hipStreamSynchronize(a);
		hipStreamSynchronize(b);
		roctxRangePop();
	}
	roctxRangeStop(whole);
}

/* The two have frames of one size, so their launches differ in one return address far up the stack. */
static FRAME void from_left(void)
{
	launch(&first, a, 0);
}

static FRAME void from_right(void)
{
	launch(&second, a, 0);
}

static FRAME void await_profiler(void)
{
	puts("ready");
	fflush(stdout);
	getchar();
}

static FRAME void timed(void)
{
	struct timespec start, end;

	await_profiler();
	launch(&first, NULL, 0);
	usleep(100000);
	clock_gettime(CLOCK_MONOTONIC, &start);
	for (int i = 0; i < 20000; i++)
		launch(&first, NULL, 0);
	clock_gettime(CLOCK_MONOTONIC, &end);
	fprintf(stderr, "%.0f\n", ((end.tv_sec - start.tv_sec) * 1e9 + end.tv_nsec - start.tv_nsec) / 20000);
}

/* Each step has a kernel and some work of the host, which is done before the launch or after it. */
static FRAME void kernels_and_host(long kernel_ms, long host_ms, int overlaps)
{
	struct timespec start, end;

	clock_gettime(CLOCK_MONOTONIC, &start);
	for (int step = 0; step < 10; step++) {
		if (overlaps)
			launch(&first, a, kernel_ms);
		BURN(0.001);
		usleep(host_ms * 1000);
		if (!overlaps)
			launch(&first, a, kernel_ms);
		hipStreamSynchronize(a);
	}
	clock_gettime(CLOCK_MONOTONIC, &end);
	printf("clocks %f\n", end.tv_sec - start.tv_sec + (end.tv_nsec - start.tv_nsec) * 1e-9);
}

int main(int argc, char **argv)
{
	struct kernel *loaded;

	hipStreamCreateWithFlags(&a, 1);
	hipStreamCreateWithFlags(&b, 1);
	hipStreamCreateWithFlags(&c, 0);
	hipEventCreate(&event);
	if (!strcmp(argv[1], "dependencies")) {
		dependencies();
	} else if (!strcmp(argv[1], "steps")) {
		steps();
	} else if (!strcmp(argv[1], "callers")) {
		for (int i = 0; i < 100; i++, usleep(1000))
			(i % 5 < 3 ? from_left : from_right)();
	} else if (!strcmp(argv[1], "timed")) {
		timed();
	} else if (!strcmp(argv[1], "storm")) {
		FOR_CPU_SECONDS(1.5, 100)
			launch(&first, NULL, 0);
		hipMemcpyAsync(NULL, NULL, 1, 1, a);
	} else if (!strcmp(argv[1], "in-turns") || !strcmp(argv[1], "overlapped")) {
		kernels_and_host(atol(argv[2]), atol(argv[3]), argv[1][0] == 'o');
	} else if (!strcmp(argv[1], "late")) {
		hipModuleGetFunction(&loaded, NULL, "_Z6loadedIdEvPT_");
		await_profiler();
		launch(&first, a, 5);
		hipModuleLaunchKernel(loaded, 1, 2, 3, 4, 5, 6, 7, a, (void **)(5 * MS), NULL);
		hipDeviceSynchronize();
		usleep(500000);
	}
	return 0;
}
