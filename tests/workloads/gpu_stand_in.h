/* The part of HIP's interface that gpu_stand_in.c stands in for. */
#pragma once
#include <stddef.h>

/* With a frame pointer, each starts with a push, as the real functions do. */
#define API __attribute__((noipa, optimize("no-omit-frame-pointer", "no-shrink-wrap", "O0"))) long

typedef struct {
	unsigned x, y, z;
} dim3;

struct kernel {
	const char *name;
};

struct launch_configuration {
	dim3 grid, block;
	size_t shared;
	void *stream, *attributes;
	unsigned attribute_count;
};

struct extent {
	size_t width, height, depth;
};

/* An operand's type is 1 for a pointer, and 2 for an array. */
struct batched_copy {
	struct {
		int type;
		size_t place[4];
	} from, to;
	struct extent extent;
	int order, flags;
};

struct peer_copy {
	struct {
		void *array;
		size_t position[3], pitched_pointer[4];
		int device;
	} from, to;
	struct extent extent;
};

struct work {
	long start, end;
	const char *name;
	void *stream;
	int is_reported;
};

API hipLaunchKernel(const struct kernel *, dim3, dim3, void **, size_t, void *);
API hipModuleLaunchKernel(struct kernel *, int, int, int, int, int, int, int, void *, void **, void **);
API hipModuleGetFunction(struct kernel **, void *, const char *);
API hipLaunchKernelExC(const struct launch_configuration *, const struct kernel *, void **);
API hipDrvLaunchKernelEx(const struct launch_configuration *, struct kernel *, void **, void **);
API hipLibraryGetKernel(struct kernel **, void *, const char *);
API hipGraphLaunch(void *, void *);
API hipMemcpy(void *, void *, size_t, int);
API hipMemcpyAsync(void *, void *, size_t, int, void *);
API hipMemcpyBatchAsync(void **, void **, size_t *, size_t, void *, size_t *, size_t, size_t *, void *);
API hipMemcpy3DBatchAsync(size_t, struct batched_copy *, size_t *, unsigned long, void *);
API hipMemcpy3DPeerAsync(struct peer_copy *, void *);
API hipMemsetD2D16Async(void *, size_t, short, size_t, size_t, void *);
API hipMallocAsync(void **, size_t, void *);
API hipMalloc(void **, size_t);
API hipFree(void *);
API hipSetDevice(int);
API hipStreamCreateWithFlags(void **, unsigned);
API hipEventCreate(void **);
API hipEventRecord(void *, void *);
API hipStreamWaitEvent(void *, void *, unsigned);
API hipStreamBeginCapture(void *, int);
API hipStreamEndCapture(void *, void **);
API hipEventSynchronize(void *);
API hipStreamSynchronize(void *);
API hipStreamQuery(void *);
API hipDeviceSynchronize(void);
API roctxRangePushA(const char *);
API roctxRangePop(void);
API roctxRangeStartA(const char *);
API roctxRangeStop(long);
