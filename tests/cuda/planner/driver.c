/* A libcuda.so.1 for planning alone. cuDNN compiles some engines as it plans them and then has the
 * driver load the result, which this one pretends to do. */
#include <stdio.h>
#include <stdlib.h>

enum { CUDA_ERROR_NO_DEVICE = 100 };

/* NOLINTBEGIN(readability-identifier-naming): the names are the driver's. Arguments that are not
 * used are left out, which every calling convention that CUDA runs on allows. */
#define EXPORTED __attribute__((visibility("default")))

#define RETURNS(name, result)                                                                      \
    EXPORTED int name(void);                                                                       \
    int name(void) {                                                                               \
        return result;                                                                             \
    }

#define GIVES(name, type, value)                                                                   \
    EXPORTED int name(type given[]);                                                               \
    int name(type given[]) {                                                                       \
        given[0] = value;                                                                          \
        return 0;                                                                                  \
    }

static int anything;

RETURNS(cuInit, CUDA_ERROR_NO_DEVICE)
RETURNS(cuKernelSetAttribute, 0)
RETURNS(cuLibraryUnload, 0)
GIVES(cuDeviceGetCount, int, 1)
GIVES(cuDriverGetVersion, int, 13000)
GIVES(cuLibraryGetKernel, void *, &anything)
GIVES(cuLibraryLoadData, void *, &anything)

EXPORTED int cuGetErrorString(int error, const char **text);
int cuGetErrorString(int error, const char **text) {
    *text = error == CUDA_ERROR_NO_DEVICE ? "no device" : "unknown";
    return 0;
}

/* cuDNN will not use a driver that lacks one of these. */
#define ONLY_FOUND(name) RETURNS(cu##name, (fputs("cu" #name " was called\n", stderr), abort(), 0))
/* clang-format off */
ONLY_FOUND(CtxGetCurrent) ONLY_FOUND(CtxGetDevice) ONLY_FOUND(CtxGetLimit) ONLY_FOUND(CtxPopCurrent)
ONLY_FOUND(CtxPushCurrent) ONLY_FOUND(DeviceGet) ONLY_FOUND(DeviceGetAttribute)
ONLY_FOUND(DevicePrimaryCtxRelease) ONLY_FOUND(DevicePrimaryCtxReset)
ONLY_FOUND(DevicePrimaryCtxRetain) ONLY_FOUND(FuncGetAttribute)
ONLY_FOUND(FuncSetAttribute) ONLY_FOUND(GetErrorName) ONLY_FOUND(KernelGetAttribute)
ONLY_FOUND(LaunchCooperativeKernel) ONLY_FOUND(LaunchKernel) ONLY_FOUND(LaunchKernelEx)
ONLY_FOUND(LibraryLoadFromFile) ONLY_FOUND(LinkAddData) ONLY_FOUND(LinkAddData_v2)
ONLY_FOUND(LinkAddFile_v2) ONLY_FOUND(LinkComplete) ONLY_FOUND(LinkCreate) ONLY_FOUND(LinkCreate_v2)
ONLY_FOUND(LinkDestroy) ONLY_FOUND(MemcpyDtoH_v2) ONLY_FOUND(ModuleGetFunction)
ONLY_FOUND(ModuleGetGlobal_v2) ONLY_FOUND(ModuleLoadData) ONLY_FOUND(ModuleLoadDataEx)
ONLY_FOUND(ModuleLoadFatBinary) ONLY_FOUND(ModuleUnload)
ONLY_FOUND(OccupancyMaxActiveBlocksPerMultiprocessor) ONLY_FOUND(OccupancyMaxPotentialClusterSize)
ONLY_FOUND(StreamGetCtx) ONLY_FOUND(StreamSynchronize) ONLY_FOUND(TensorMapEncodeTiled)
    /* clang-format on */
    /* NOLINTEND(readability-identifier-naming) */
