/* The simulated machine: its GPUs, the lock, errors and violations. */
#include "cuda/sim/machine.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

sim_gpu visible_gpus[MOST_GPUS];
sim_counts counted;

static int visible_count = -1;
static _Thread_local int current_device;
static _Thread_local cudaError_t last_error;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t news = PTHREAD_COND_INITIALIZER;
static _Thread_local int depth;

void sim_violation(const char *format, ...) {
    char line[1000];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    (void)fflush(stdout);
    (void)fprintf(stderr, "simulated GPU: violation: %s\n", line);
    _exit(SIM_VIOLATED);
}

void sim_lock(void) {
    if (depth++ == 0) {
        pthread_mutex_lock(&mutex);
    }
}

void sim_unlock(void) {
    if (--depth == 0) {
        announce_news();
        pthread_mutex_unlock(&mutex);
    }
}

void announce_news(void) {
    pthread_cond_broadcast(&news);
}

bool sleep_until_news(int seconds) {
    struct timespec deadline;
    (void)clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += seconds;
    return pthread_cond_timedwait(&news, &mutex, &deadline) == 0;
}

sim_counts sim_count(void) {
    LOCKED;
    return counted;
}

void *must_allocate(size_t bytes) {
    void *memory = calloc(1, bytes + (bytes == 0));
    if (memory == NULL) {
        abort();
    }
    return memory;
}

void *with_room(void *items, size_t *capacity, size_t count, size_t size) {
    if (count < *capacity) {
        return items;
    }
    *capacity = 2 * count + 16;
    void *larger = realloc(items, *capacity * size);
    if (larger == NULL) {
        abort();
    }
    return larger;
}

/* ---- Errors ---- */

cudaError_t failed(cudaError_t error) {
    last_error = error != cudaSuccess ? error : last_error;
    return error;
}

cudaError_t cudaGetLastError(void) {
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

const char *cudaGetErrorString(cudaError_t error) {
    switch (error) {
    case cudaSuccess:
        return "no error";
    case cudaErrorMemoryAllocation:
        return "out of memory";
    case cudaErrorInvalidDevice:
        return "no such device";
    default:
        return "an error of the simulated runtime";
    }
}

/* ---- Devices ---- */

static int setting(const char *name, int index, int otherwise) {
    const char *text = getenv(name);
    for (; text != NULL && index > 0 && strchr(text, ',') != NULL; index--) {
        text = strchr(text, ',') + 1;
    }
    return text != NULL ? (int)strtol(text, NULL, 10) : otherwise;
}

/* The GPU that an item of CUDA_VISIBLE_DEVICES names, or -1. */
static int gpu_named(const char *item, size_t length, int count) {
    char *end = NULL;
    long number = strtol(item, &end, 10);
    if (end != item) {
        return number >= 0 && number < count ? (int)number : -1;
    }
    int found = -1;
    for (int i = 0; i < count; i++) {
        char uuid[] = "GPU-nnnnnnnn-nnnn-nnnn-nnnn-nnnnnnnnnnnn";
        for (char *digit = strchr(uuid, 'n'); digit != NULL; digit = strchr(digit, 'n')) {
            *digit = (char)('0' + i);
        }
        if (length > 0 && strncmp(uuid, item, length) == 0) {
            if (found >= 0) {
                return -1;
            }
            found = i;
        }
    }
    return found;
}

static void find_gpus(void) {
    int count = setting("TRIGA_SIM_GPUS", 0, 4);
    const char *rest = getenv("CUDA_VISIBLE_DEVICES");
    rest = rest != NULL ? rest : "0,1,2,3,4,5,6,7";
    for (visible_count = 0; *rest != '\0' && visible_count < MOST_GPUS; visible_count++) {
        size_t length = strcspn(rest, ",");
        int number = gpu_named(rest, length, count < MOST_GPUS ? count : MOST_GPUS);
        if (number < 0) {
            return;
        }
        visible_gpus[visible_count] =
            (sim_gpu){.number = number,
                      .capability = setting("TRIGA_SIM_CAPABILITY", number, 90),
                      .multiprocessors = setting("TRIGA_SIM_MULTIPROCESSORS", number, 4),
                      .total_bytes = (size_t)setting("TRIGA_SIM_MEMORY", number, 16384) << 20};
        rest += length + (rest[length] == ',');
    }
}

cudaError_t cudaDriverGetVersion(int *driverVersion) {
    *driverVersion = setting("TRIGA_SIM_DRIVER", 0, CUDART_VERSION);
    return cudaSuccess;
}

cudaError_t start_runtime(void) {
    static int driver;
    LOCKED;
    if (visible_count < 0) {
        (void)cudaDriverGetVersion(&driver);
        find_gpus();
    }
    return failed(driver / 1000 < CUDART_VERSION / 1000 ? cudaErrorInsufficientDriver
                  : visible_count == 0                  ? cudaErrorNoDevice
                                                        : cudaSuccess);
}

static cudaError_t check_device(int device) {
    cudaError_t result = start_runtime();
    return result == cudaSuccess && (device < 0 || device >= visible_count)
               ? failed(cudaErrorInvalidDevice)
               : result;
}

cudaError_t cudaGetDeviceCount(int *count) {
    cudaError_t result = start_runtime();
    *count = result == cudaSuccess ? visible_count : 0;
    return result;
}

cudaError_t cudaSetDevice(int device) {
    cudaError_t result = check_device(device);
    current_device = result == cudaSuccess ? device : current_device;
    return result;
}

cudaError_t cudaGetDevice(int *device) {
    *device = current_device;
    return start_runtime();
}

int sim_device(void) {
    return current_device;
}

int sim_capability(int device) {
    return check_device(device) == cudaSuccess ? visible_gpus[device].capability : 0;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device) {
    cudaError_t result = check_device(device);
    if (result == cudaSuccess) {
        const sim_gpu *g = &visible_gpus[device];
        *prop = (struct cudaDeviceProp){.major = g->capability / 10,
                                        .minor = g->capability % 10,
                                        .multiProcessorCount = g->multiprocessors,
                                        .totalGlobalMem = g->total_bytes,
                                        .sharedMemPerBlockOptin = 64 << 10};
        (void)snprintf(prop->name, sizeof prop->name, "Simulated GPU %d", g->number);
    }
    return result;
}

cudaError_t cudaDeviceCanAccessPeer(int *canAccessPeer, int device, int peerDevice) {
    *canAccessPeer = device != peerDevice;
    return check_device(device) == cudaSuccess ? check_device(peerDevice) : check_device(device);
}

cudaError_t cudaDeviceEnablePeerAccess(int peerDevice, unsigned flags) {
    LOCKED;
    if (flags != 0 || peerDevice == current_device || check_device(peerDevice) != cudaSuccess) {
        return failed(cudaErrorInvalidDevice);
    }
    bool *reaches = &visible_gpus[current_device].reaches[peerDevice];
    cudaError_t result = *reaches ? cudaErrorPeerAccessAlreadyEnabled : cudaSuccess;
    *reaches = true;
    return failed(result);
}
