#include "backends/cuda/device.h"

#include <stdlib.h>

#include "backends/cuda/staging.h"
#include "base/numbers.h"

enum { OLDEST_CAPABILITY = 75 };

/* What is kept back from a GPU's free memory for what no plan covers: the libraries' handles and
 * kernels, NCCL's buffers, recorded graphs and the uploads in flight. */
#define RESERVED_BYTES ((UINT64_C(640) << 20) + MOST_STAGING_BYTES)

static gpu gpus[TRGA_MAX_DEVICES];
static int gpu_count;

static trga_status explain_absence(cudaError_t result) {
    int driver = 0;
    (void)cudaDriverGetVersion(&driver);
    if (result == cudaErrorInsufficientDriver) {
        return FAIL(TRGA_ERROR_DEVICE,
                    "the NVIDIA driver is for CUDA %d.%d, but triga was built with %d.%d; update "
                    "the driver, or build with an older toolkit",
                    driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000,
                    CUDART_VERSION % 1000 / 10);
    }
    if (result != cudaSuccess && result != cudaErrorNoDevice) {
        return FAIL(TRGA_ERROR_DEVICE, "CUDA cannot start: %s; see whether nvidia-smi works",
                    cudaGetErrorString(result));
    }
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    return visible != NULL
               ? FAIL(TRGA_ERROR_DEVICE,
                      "no GPU is visible, with CUDA_VISIBLE_DEVICES set to \"%.100s\"", visible)
               : FAIL(TRGA_ERROR_DEVICE, "the NVIDIA driver finds no GPU");
}

trga_status cuda_find_devices(void) {
    int count = 0;
    cudaError_t result = cudaGetDeviceCount(&count);
    for (int i = 0; result == cudaSuccess && i < min_i64(count, TRGA_MAX_DEVICES); i++) {
        struct cudaDeviceProp properties;
        result = cudaGetDeviceProperties(&properties, i);
        if (result == cudaSuccess) {
            gpu *g = &gpus[gpu_count++];
            g->capability = 10 * properties.major + properties.minor;
            g->multiprocessors = properties.multiProcessorCount;
            g->shared_bytes = properties.sharedMemPerBlockOptin;
            text_append(g->name, sizeof g->name, "%s", properties.name);
            text_append(g->architecture, sizeof g->architecture, "sm_%d", g->capability);
        }
    }
    TRY(result == cudaSuccess && count > 0 ? TRGA_OK : explain_absence(result));
    for (int i = 0; i < gpu_count; i++) {
        if (gpus[i].capability >= OLDEST_CAPABILITY) {
            return TRGA_OK;
        }
    }
    return FAIL(TRGA_ERROR_DEVICE, "the %s is %s, and triga needs sm_%d or newer", gpus[0].name,
                gpus[0].architecture, OLDEST_CAPABILITY);
}

int cuda_device_count(void) {
    return gpu_count;
}

const gpu *cuda_gpu(const device *d) {
    return &gpus[d->index];
}

trga_status cuda_check(cudaError_t result, const device *d, const char *doing) {
    if (result == cudaSuccess) {
        return TRGA_OK;
    }
    (void)cudaGetLastError(); /* or the next launch would report it again */
    if (result == cudaErrorNoKernelImageForDevice) {
        return FAIL(TRGA_ERROR_DEVICE,
                    "%s is %s, for which this build has no kernels; build with "
                    "-DCMAKE_CUDA_ARCHITECTURES=%d",
                    d->name, cuda_gpu(d)->architecture, cuda_gpu(d)->capability);
    }
    return FAIL(result == cudaErrorMemoryAllocation ? TRGA_ERROR_MEMORY : TRGA_ERROR_DEVICE,
                "%s: %s: %s", d->name, doing, cudaGetErrorString(result));
}

trga_status cuda_enter(const device *d) {
    const gpu *g = cuda_gpu(d);
    if (g->capability < OLDEST_CAPABILITY) {
        return FAIL(TRGA_ERROR_DEVICE,
                    "%s (%s) is %s, and triga needs sm_%d or newer; list the other GPUs", d->name,
                    g->name, g->architecture, OLDEST_CAPABILITY);
    }
    return cuda_check(cudaSetDevice(d->index), d, "selecting it");
}

static const char *tensor_core_types(int capability) {
    return capability >= 89   ? "fp16 bf16 tf32 int8 fp8"
           : capability >= 80 ? "fp16 bf16 tf32 int8"
                              : "fp16 int8";
}

trga_status cuda_describe(trga_device_info *info, const device *d) {
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    TRY(cuda_enter(d));
    TRY(cuda_check(cudaMemGetInfo(&free_bytes, &total_bytes), d, "asking for its memory"));
    const gpu *g = cuda_gpu(d);
    info->name = d->name;
    info->description = g->name;
    info->features = tensor_core_types(g->capability);
    info->kernels = g->architecture;
    info->cores = g->multiprocessors;
    info->total_memory = total_bytes;
    info->free_memory = free_bytes > RESERVED_BYTES ? free_bytes - RESERVED_BYTES : 0;
    return TRGA_OK;
}

trga_status cuda_allocate(device_memory **memory, const device *d, uint64_t bytes) {
    *memory = NULL;
    TRY(cuda_enter(d));
    void *block = NULL;
    trga_status status = cuda_check(cudaMalloc(&block, bytes > 0 ? bytes : 1), d, "allocating");
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    if (status == TRGA_ERROR_MEMORY && cudaMemGetInfo(&free_bytes, &total_bytes) == cudaSuccess) {
        return FAIL(status,
                    "%s: out of memory: %s are needed, and %s of its %s are free; set a memory "
                    "limit below that, or end other work on it",
                    d->name, text_bytes(bytes).chars, text_bytes(free_bytes).chars,
                    text_bytes(total_bytes).chars);
    }
    *memory = status == TRGA_OK ? block : NULL;
    return status;
}

void cuda_release(const device *d, device_memory *memory) {
    if (memory != NULL && cudaSetDevice(d->index) == cudaSuccess) {
        (void)cudaFree(memory);
    }
}
