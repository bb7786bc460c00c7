// A CUDA extension without torch's headers, which compiles in seconds.
#include <cuda_runtime.h>

struct Options {
    const float *table;
    int rounds;
    float step;
};

__constant__ float constant_step;
__device__ float global_step;

// Its name and its ADDEND are given when it is compiled.
__global__ void KERNEL(const float *x, float *y, Options options) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float value = x[i];
    for (int round = 0; round < options.rounds; round++)
        value += options.step + constant_step + global_step + (options.table ? *options.table : 0);
    y[i] = value + ADDEND;
}

__global__ void fetch(cudaTextureObject_t texture, float *y) {
    y[threadIdx.x] = tex1Dfetch<float>(texture, threadIdx.x);
}

extern "C" {

// `kind` is 0, or the number of a launch attribute that is given `value`.
int launch(float *x, float *y, int blocks, int shared, float *table, int rounds, int kind,
           int value, cudaStream_t stream) {
    cudaLaunchAttribute attribute = {};
    attribute.id = (cudaLaunchAttributeID)kind;
    if (kind == cudaLaunchAttributeClusterDimension)
        attribute.val.clusterDim = {(unsigned)value, 1, 1};
    else if (kind == cudaLaunchAttributeAccessPolicyWindow)
        attribute.val.accessPolicyWindow = {x, (size_t)value, 1.0f, cudaAccessPropertyPersisting,
                                            cudaAccessPropertyStreaming};
    else
        attribute.val.priority = value;  // the others are plain numbers too
    cudaLaunchConfig_t config = {dim3(blocks), dim3(256), (size_t)shared, stream, &attribute,
                                 kind != 0};
    return cudaLaunchKernelEx(&config, KERNEL, (const float *)x, y, Options{table, rounds, 1.0f});
}

int set_variables(float constant, float global) {
    return cudaMemcpyToSymbol(constant_step, &constant, 4) |
           cudaMemcpyToSymbol(global_step, &global, 4) | cudaDeviceSynchronize();
}

int set_carveout(int percent) {
    return cudaFuncSetAttribute(KERNEL, cudaFuncAttributePreferredSharedMemoryCarveout, percent);
}

int set_aside_l2(size_t bytes) { return cudaDeviceSetLimit(cudaLimitPersistingL2CacheSize, bytes); }

float *allocate(int managed) {
    float *memory = nullptr;
    managed ? cudaMallocManaged(&memory, 4) : cudaMalloc(&memory, 4);
    cudaMemset(memory, 0, 4);
    cudaDeviceSynchronize();
    return memory;
}

int fill(float *y, int value, cudaStream_t stream) { return cudaMemsetAsync(y, value, 64, stream); }

int call_host(cudaStream_t stream) { return cudaLaunchHostFunc(stream, [](void *) {}, nullptr); }

cudaTextureObject_t make_texture(float *table) {
    cudaResourceDesc resource = {};
    resource.resType = cudaResourceTypeLinear;
    resource.res.linear = {table, cudaCreateChannelDesc<float>(), 1024};
    cudaTextureDesc description = {};
    cudaTextureObject_t texture = 0;
    cudaCreateTextureObject(&texture, &resource, &description, nullptr);
    return texture;
}

int launch_fetch(cudaTextureObject_t texture, float *y, cudaStream_t stream) {
    fetch<<<1, 256, 0, stream>>>(texture, y);
    return cudaGetLastError();
}
}
