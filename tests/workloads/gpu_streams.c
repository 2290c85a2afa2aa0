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

/* Only the last hipFree waits for the first kernel, and none waits for the second. */
static FRAME void false_proofs(void)
{
	void *own, *pooled, *remote;

	hipMalloc(&own, 1);
	hipMallocAsync(&pooled, 1, a);
	hipSetDevice(1);
	hipMalloc(&remote, 1);
	hipSetDevice(0);
	launch(&first, NULL, 200);
	hipMemcpy(NULL, NULL, 0, 1);
	hipMemcpy(NULL, NULL, 0, 2);
	hipFree(NULL);
	hipFree(pooled);
	hipFree(remote);
	hipSetDevice(1);
	launch(&elsewhere, NULL, 400);
	hipFree(own);
	hipDeviceSynchronize();
}

static FRAME void copies_and_newer_calls(void)
{
	struct launch_configuration configuration = { grid, block, 512, a };
	struct batched_copy batch[] = { { { 1 }, { 1 }, { 2, 3, 4 } }, { { 1 }, { 1 }, { 5, 6, 7 } } };
	struct kernel *loaded;

	hipMemcpyAsync(NULL, NULL, 1, 1, a);
	hipMemcpyAsync(NULL, NULL, 20, 9, a);
	hipStreamBeginCapture(b, 0);
	hipMemcpyAsync(NULL, NULL, 300, 1, b);
	hipStreamEndCapture(b, NULL);

	hipLaunchKernelExC(&configuration, &first, (void **)MS);
	hipLibraryGetKernel(&loaded, NULL, "from_library");
	hipDrvLaunchKernelEx(&configuration, loaded, (void **)MS, NULL);
	hipMemcpyBatchAsync(NULL, NULL, (size_t[]){ 100, 23 }, 2, NULL, NULL, 0, NULL, a);
	hipMemcpy3DBatchAsync(2, batch, NULL, 0, a);
	hipMemcpy3DPeerAsync(&(struct peer_copy){ .extent = { 10, 20, 30 } }, a);
	hipMemsetD2D16Async(NULL, 64, 0, 25, 3, a);
	hipStreamSynchronize(a);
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

/* The profiler is stopped during the flood, so that it misses the end of a capture and a change of device. */
static FRAME void flood(void)
{
	hipSetDevice(0);
	launch(&elsewhere, NULL, 0);
	hipStreamBeginCapture(a, 0);
	await_profiler();
	for (int i = 0; i < 200000; i++)
		hipStreamQuery(c);
	hipStreamEndCapture(a, NULL);
	hipSetDevice(1);
	puts("flooded");
	fflush(stdout);
	getchar();
	usleep(300000);
	launch(&first, a, 5);
	launch(&second, NULL, 5);
	hipStreamSynchronize(a);
	hipDeviceSynchronize();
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
	} else if (!strcmp(argv[1], "proofs")) {
		false_proofs();
	} else if (!strcmp(argv[1], "copies")) {
		copies_and_newer_calls();
	} else if (!strcmp(argv[1], "flood")) {
		flood();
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
