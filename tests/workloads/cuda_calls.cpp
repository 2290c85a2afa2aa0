// Calls NVIDIA's real runtime, driver and NVTX, and prints what each call returned. With no GPU they fail.
// nvcc's handle for a kernel is the host function of its name, so plain functions serve as kernels.
#include <cstdio>
#include <nvToolsExt.h>

#define CALL(function, ...) printf(#function " %d\n", function(__VA_ARGS__))

struct dim3 { unsigned x, y, z; };
struct Configuration { dim3 grid, block; size_t shared; void *stream, *attributes; unsigned count; };
struct PeerCopy { struct { size_t array, position[3], pointer[4]; int device; } from, to; size_t extent[3]; };

extern "C" {
int cudaLaunchKernel(const void *, dim3, dim3, void **, size_t, void *);
int cudaLaunchKernel_ptsz(const void *, dim3, dim3, void **, size_t, void *);
int cudaLaunchKernelExC(const Configuration *, const void *, void **);
int cudaMemcpy(void *, const void *, size_t, int);
int cudaMemset2DAsync(void *, size_t, int, size_t, size_t, void *);
int cudaMalloc(void **, size_t);
int cudaDeviceSynchronize();
int cuLaunchKernel(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **, void **);
int cuLaunchKernelEx(const Configuration *, void *, void **, void **);
int cuMemcpyHtoDAsync_v2(long, const void *, size_t, void *);
int cuMemsetD16_v2(long, short, size_t);
int cuStreamSynchronize(void *);
int cudaMemcpy3DPeer(const PeerCopy *);
int cudaMemcpyToArray(void *, size_t, size_t, const void *, size_t, int);
int cuMemcpyBatchAsync_v2(long *, long *, size_t *, size_t, void *, size_t *, size_t, void *);
}

namespace solver {
template <typename T> __attribute__((noipa)) void axpy(T *x, int n) { *x *= n; }
}
__attribute__((noipa)) void reduce(float *x) { *x += 1; }

int main()
{
    Configuration configuration = {{12, 1, 1}, {13, 1, 1}, 14};
    char host[8] = "";
    void *pointer;
    PeerCopy box = {{}, {}, {10, 20, 30}};
    size_t sizes[] = {100, 23};
    nvtxEventAttributes_t attributes = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};

    attributes.messageType = NVTX_MESSAGE_TYPE_ASCII;
    attributes.message.ascii = "whole run";
    nvtxRangeId_t whole = nvtxDomainRangeStartEx(nullptr, &attributes);
    nvtxRangePushA("launches");
    for (int i = 0; i < 3; i++)
        CALL(cudaLaunchKernel, (void *)solver::axpy<double>, {100, 2, 3}, {256, 4, 1}, nullptr, 1024, nullptr);
    CALL(cudaLaunchKernel_ptsz, (void *)reduce, {7, 1, 1}, {8, 1, 1}, nullptr, 0, nullptr);
    CALL(cudaLaunchKernelExC, &configuration, (void *)reduce, nullptr);
    CALL(cuLaunchKernel, (void *)0x10, 1, 2, 3, 4, 5, 6, 7, nullptr, nullptr, nullptr);
    CALL(cuLaunchKernelEx, &configuration, (void *)0x20, nullptr, nullptr);
    nvtxRangePop();
    attributes.message.ascii = "copies";
    nvtxRangePushEx(&attributes);
    CALL(cudaMemcpy3DPeer, &box);
    CALL(cudaMemcpyToArray, host, 0, 0, host, 1003, 1);
    CALL(cuMemcpyBatchAsync_v2, nullptr, nullptr, sizes, 2, nullptr, nullptr, 0, nullptr);
    CALL(cudaMemcpy, host, host, 1001, 1);
    CALL(cudaMemset2DAsync, host, 64, 0, 50, 3, nullptr);
    CALL(cuMemcpyHtoDAsync_v2, 0, host, 1002, nullptr);
    CALL(cuMemsetD16_v2, 0, 0, 25);
    nvtxRangePop();
    CALL(cudaMalloc, &pointer, 1 << 20);
    CALL(cudaDeviceSynchronize);
    CALL(cuStreamSynchronize, nullptr);
    nvtxDomainRangeEnd(nullptr, whole);
}
