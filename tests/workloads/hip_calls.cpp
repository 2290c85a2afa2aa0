// Calls the real HIP runtime, and prints what each call returned. With no GPU they all fail, and the
// compiler's own launch stub would stop before it launches, so the launch functions are called directly.
#include <hip/hip_ext.h>
#include <hip/hip_runtime.h>

#include <cstdio>
#include <unistd.h>

#define CALL(function, ...) printf(#function " %d\n", function(__VA_ARGS__))

namespace solver {
template <typename T> __global__ void axpy(T *x, int n) { x[threadIdx.x] *= n; }
}
__global__ void reduce(float *x) { x[0] += 1; }
__global__ void exchange() {}

extern "C" hipError_t hipLaunchKernel_spt(const void *, dim3, dim3, void **, size_t, hipStream_t);

// A module's function leads to its name by two pointers, at offsets that are the runtime's secret.
static const void *function[512], *kernel[512];

__attribute__((noinline, disable_tail_calls)) static void launches()
{
    auto axpy = (const void *)solver::axpy<double>;
    auto loaded = (hipFunction_t)function;

    for (int i = 0; i < 3; i++)
        CALL(hipLaunchKernel, axpy, dim3(100, 2, 3), dim3(256, 4, 1), nullptr, 1024, nullptr);
    CALL(hipLaunchKernel_spt, (const void *)reduce, dim3(7), dim3(8), nullptr, 0, nullptr);
    CALL(hipLaunchCooperativeKernel, (const void *)exchange, dim3(9), dim3(10), nullptr, 11, nullptr);
    CALL(hipExtLaunchKernel, (const void *)reduce, dim3(12), dim3(13), nullptr, 14, nullptr, nullptr, nullptr, 0);
    CALL(hipModuleLaunchKernel, loaded, 1, 2, 3, 4, 5, 6, 7, nullptr, nullptr, nullptr);
    CALL(hipExtModuleLaunchKernel, loaded, 1000, 8, 1, 64, 4, 1, 0, nullptr, nullptr, nullptr);
    CALL(hipGraphLaunch, nullptr, nullptr);
    hipLaunchParams each[2] = {{(void *)exchange, dim3(15), dim3(16), nullptr, 17, nullptr},
                               {(void *)exchange, dim3(18), dim3(19), nullptr, 20, nullptr}};
    CALL(hipLaunchCooperativeKernelMultiDevice, each, 2, 0);
}

int main()
{
    char host[8];
    void *pointer;
    hipStream_t stream;
    hipMemcpy3DParms box = {};
    box.extent = {10, 20, 30};
    box.kind = hipMemcpyDeviceToDevice;

    for (int i = 0; i < 512; i++)
        function[i] = kernel, kernel[i] = "_Z6loadedPf";
    puts("ready");
    fflush(stdout);
    getchar();
    printf("named %s\n", hipKernelNameRef((hipFunction_t)function));
    launches();
    CALL(hipMemcpy, host, host, 1001, hipMemcpyHostToDevice);
    CALL(hipMemcpyAsync, host, host, 1002, hipMemcpyDeviceToHost, nullptr);
    CALL(hipMemcpyDtoH, host, host, 1003);
    CALL(hipMemcpy2DAsync, host, 64, host, 64, 50, 3, hipMemcpyDeviceToDevice, nullptr);
    CALL(hipMemcpy3D, &box);
    CALL(hipMemsetD32, host, 0, 25);
    CALL(hipMemset3D, hipPitchedPtr{}, 0, hipExtent{2, 3, 4});
    CALL(hipMalloc, &pointer, 1 << 20);
    CALL(hipSetDevice, 1);
    CALL(hipStreamCreate, &stream);
    CALL(hipStreamSynchronize, nullptr);
    CALL(hipEventSynchronize, nullptr);
    CALL(hipDeviceSynchronize);
    // Names are read from the live process.
    usleep(500000);
}
