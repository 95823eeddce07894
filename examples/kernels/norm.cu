// The squared length of a vector: warps add up by shuffles, a block in shared memory, and blocks by an atomic.
#include <cuda_runtime.h>

__device__ float sum_of_warp(float value) {
    for (int step = warpSize / 2; step > 0; step /= 2) {
        value += __shfl_down_sync(0xffffffff, value, step);
    }
    return value;
}

extern "C" __global__ void squared_norm(const float *__restrict__ values, float *sum, int n) {
    __shared__ float of_warps[32];
    float own = 0.0f;
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
        own += values[i] * values[i];
    }
    own = sum_of_warp(own);
    if (threadIdx.x % warpSize == 0) {
        of_warps[threadIdx.x / warpSize] = own;
    }
    __syncthreads();
    if (threadIdx.x < warpSize) {
        own = sum_of_warp(threadIdx.x < blockDim.x / warpSize ? of_warps[threadIdx.x] : 0.0f);
        if (threadIdx.x == 0) {
            atomicAdd(sum, own);
        }
    }
}
