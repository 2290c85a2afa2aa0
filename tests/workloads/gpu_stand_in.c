/*
 * A STAND-IN for the HIP runtime, or with -DHSA for the HSA runtime. It drives no device.
 *
 * It works out when each piece of work would run, from durations that the caller gives and from
 * the order of streams and events. It prints those times, which are the truth for the tests.
 */
#include "gpu_stand_in.h"

#ifdef HSA
__attribute__((noipa)) int hsa_amd_profiling_get_dispatch_time(long agent, struct work *signal, long *times)
{
	times[0] = signal->start;
	times[1] = signal->end;
	return 0;
}
#else
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define LATENCY 1000000
#define NOT_READY 600
#define INVALID_DIRECTION 21
#define FROM_POOL -1

int hsa_amd_profiling_get_dispatch_time(long agent, struct work *signal, long *times);

struct stream {
	long free_at;
	int device, is_blocking;
	struct stream *capture;
};

struct event {
	long time;
	struct stream *capture;
};

static struct stream streams[16] = { { .device = 0 }, { .device = 1 } };
static struct work works[256];
static int stream_count = 2, work_count, device;

static long now(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return time.tv_sec * 1000000000 + time.tv_nsec;
}

static long later(long a, long b)
{
	return a > b ? a : b;
}

static struct stream *resolve(struct stream *stream)
{
	return stream ?: &streams[device];
}

/* A device's default stream takes turns with its blocking streams. */
static long enqueue(struct stream *stream, const char *name, long duration)
{
	long start = later(now(CLOCK_BOOTTIME) + LATENCY, stream->free_at);
	struct stream *legacy = &streams[stream->device];

	if (stream->capture)
		return 0;
	for (struct stream *other = streams; other < streams + stream_count; other++)
		if (other->device == stream->device &&
		    (stream == legacy ? other->is_blocking : stream->is_blocking && other == legacy))
			start = later(start, other->free_at);
	if (work_count < 256)
		works[work_count++] = (struct work){ start, start + duration, name, stream };
	return stream->free_at = start + duration;
}

/* Like the real runtime, it asks for the times of what has ended only when queues are profiled. */
static int wait_until(long time, struct stream *stream)
{
	struct timespec end = { (time + LATENCY) / 1000000000, (time + LATENCY) % 1000000000 };
	const char *dropped = getenv("STAND_IN_DROPS") ?: "";
	long times[2];

	while (clock_nanosleep(CLOCK_BOOTTIME, TIMER_ABSTIME, &end, NULL))
		;
	for (struct work *work = works; work < works + work_count; work++)
		if (getenv("GPU_FORCE_QUEUE_PROFILING") && work->end <= time && (!stream || work->stream == stream) &&
		    !work->is_reported++ && strcmp(work->name, dropped))
			hsa_amd_profiling_get_dispatch_time(0, work, times);
	return 0;
}

__attribute__((destructor)) static void print_truth(void)
{
	long to_unix = now(CLOCK_REALTIME) - now(CLOCK_BOOTTIME);

	for (struct work *work = works; work < works + work_count; work++)
		printf("ran %s %ld %ld\n", work->name, work->start + to_unix, work->end + to_unix);
}

/* The argument is the duration. */
API hipLaunchKernel(const struct kernel *kernel, dim3 grid, dim3 block, void **arguments, size_t shared, void *stream)
{
	if (block.x > 1024)
		return 9;
	enqueue(resolve(stream), kernel->name, (long)arguments);
	return 0;
}

API hipModuleLaunchKernel(struct kernel *kernel, int grid_x, int grid_y, int grid_z, int x, int y, int z, int shared,
			  void *stream, void **arguments, void **extra)
{
	enqueue(resolve(stream), kernel->name, (long)arguments);
	return 0;
}

API hipModuleGetFunction(struct kernel **kernel, void *module, const char *name)
{
	(*kernel = malloc(sizeof(**kernel)))->name = strdup(name);
	return 0;
}

API hipLaunchKernelExC(const struct launch_configuration *configuration, const struct kernel *kernel, void **arguments)
{
	enqueue(resolve(configuration->stream), kernel->name, (long)arguments);
	return 0;
}

API hipDrvLaunchKernelEx(const struct launch_configuration *configuration, struct kernel *kernel, void **arguments,
			 void **extra)
{
	enqueue(resolve(configuration->stream), kernel->name, (long)arguments);
	return 0;
}

API hipLibraryGetKernel(struct kernel **kernel, void *library, const char *name)
{
	return hipModuleGetFunction(kernel, library, name);
}

const char *hipKernelNameRef(struct kernel *kernel)
{
	return kernel->name;
}

API hipGraphLaunch(void *graph, void *stream)
{
	enqueue(resolve(stream), "hipGraphLaunch", (long)graph);
	return 0;
}

/* A byte takes a nanosecond. Only a copy to the host waits for its end, and an empty one waits for nothing. */
API hipMemcpy(void *to, void *from, size_t bytes, int kind)
{
	long earlier;

	if (!bytes)
		return 0;
	earlier = enqueue(resolve(NULL), "hipMemcpy", bytes) - bytes;
	return kind == 3 ? 0 : wait_until(kind == 2 ? earlier + bytes : earlier, NULL);
}

API hipMemcpyAsync(void *to, void *from, size_t bytes, int kind, void *stream)
{
	if (kind > 4)
		return INVALID_DIRECTION;
	enqueue(resolve(stream), "hipMemcpyAsync", bytes);
	return 0;
}

API hipMemcpyBatchAsync(void **to, void **from, size_t *sizes, size_t count, void *attributes, size_t *indices,
			size_t attribute_count, size_t *failed, void *stream)
{
	for (size_t i = 0; i < count; i++)
		enqueue(resolve(stream), "hipMemcpyBatchAsync", sizes[i]);
	return 0;
}

API hipMemcpy3DBatchAsync(size_t count, struct batched_copy *copies, size_t *failed, unsigned long flags, void *stream)
{
	for (size_t i = 0; i < count; i++)
		enqueue(resolve(stream), "hipMemcpy3DBatchAsync", copies[i].extent.width);
	return 0;
}

API hipMemcpy3DPeerAsync(struct peer_copy *copy, void *stream)
{
	enqueue(resolve(stream), "hipMemcpy3DPeerAsync", copy->extent.width);
	return 0;
}

API hipMemsetD2D16Async(void *to, size_t pitch, short value, size_t width, size_t height, void *stream)
{
	enqueue(resolve(stream), "hipMemsetD2D16Async", width);
	return 0;
}

static int wait_for_device(int number)
{
	long end = 0;

	for (int i = 0; i < stream_count; i++)
		end = later(end, streams[i].device == number ? streams[i].free_at : 0);
	return wait_until(end, NULL);
}

/* A block holds the number of its device. */
API hipMalloc(void **pointer, size_t bytes)
{
	*(int *)(*pointer = malloc(sizeof(int))) = device;
	return 0;
}

API hipMallocAsync(void **pointer, size_t bytes, void *stream)
{
	*(int *)(*pointer = malloc(sizeof(int))) = FROM_POOL;
	return 0;
}

API hipFree(void *pointer)
{
	if (pointer && *(int *)pointer != FROM_POOL)
		wait_for_device(*(int *)pointer);
	free(pointer);
	return 0;
}

API hipSetDevice(int number)
{
	device = number;
	return 0;
}

API hipStreamCreateWithFlags(void **stream, unsigned flags)
{
	streams[stream_count] = (struct stream){ .device = device, .is_blocking = !flags };
	*stream = &streams[stream_count++];
	return 0;
}

API hipEventCreate(void **event)
{
	*event = calloc(1, sizeof(struct event));
	return 0;
}

API hipEventRecord(void *event, void *stream)
{
	*(struct event *)event = (struct event){ resolve(stream)->free_at, resolve(stream)->capture };
	return 0;
}

API hipStreamWaitEvent(void *stream, void *handle, unsigned flags)
{
	struct event *event = handle;

	resolve(stream)->free_at = later(resolve(stream)->free_at, event->time);
	resolve(stream)->capture = event->capture;
	return 0;
}

API hipStreamBeginCapture(void *stream, int mode)
{
	resolve(stream)->capture = stream;
	return 0;
}

API hipStreamEndCapture(void *stream, void **graph)
{
	for (int i = 0; i < stream_count; i++)
		streams[i].capture = NULL;
	return 0;
}

API hipEventSynchronize(void *event)
{
	return wait_until(((struct event *)event)->time, NULL);
}

API hipStreamSynchronize(void *stream)
{
	return wait_until(resolve(stream)->free_at, resolve(stream));
}

API hipStreamQuery(void *stream)
{
	return now(CLOCK_BOOTTIME) < resolve(stream)->free_at + LATENCY ? NOT_READY : 0;
}

API hipDeviceSynchronize(void)
{
	return wait_for_device(device);
}

static long ranges;

API roctxRangePushA(const char *name)
{
	return ranges++;
}

API roctxRangePop(void)
{
	return --ranges;
}

API roctxRangeStartA(const char *name)
{
	return 100 + ranges;
}

API roctxRangeStop(long range)
{
	return ranges;
}
#endif
