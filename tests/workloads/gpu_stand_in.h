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

struct work {
	long start, end;
	const char *name;
	void *stream;
	int is_reported;
};

API hipLaunchKernel(const struct kernel *, dim3, dim3, void **, size_t, void *);
API hipModuleLaunchKernel(struct kernel *, int, int, int, int, int, int, int, void *, void **, void **);
API hipModuleGetFunction(struct kernel **, void *, const char *);
API hipGraphLaunch(void *, void *);
API hipMemcpy(void *, void *, size_t, int);
API hipMemcpyAsync(void *, void *, size_t, int, void *);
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
