/* Not every pair of GPUs can read each other's memory, but any can copy. So the terms are copied
 * here, a part at a time. */
#include "backends/cuda/combine.h"

#include "backends/cuda/kernels/fold.h"
#include "base/dtype.h"

enum { PART_BYTES = 4 << 20 };

static trga_status combine_part(stream *s, const combination *what, range part) {
    device_memory *result = as_cuda(s)->combining;
    device_memory *next = device_offset(result, PART_BYTES);
    uint64_t offset = (uint64_t)part.first * dtype_size(what->dtype);
    uint64_t bytes = (uint64_t)part.count * dtype_size(what->dtype);
    fold_job job = {result, next, part.count, what->dtype, what->reduction};
    TRY(cuda_copy(s, result, device_offset(what->from[0], offset), bytes));
    for (int i = 1; i < what->from_count; i++) {
        TRY(cuda_copy(s, next, device_offset(what->from[i], offset), bytes));
        TRY(cuda_check(launch_fold(&job, as_cuda(s)->queue), s->device, "reducing"));
    }
    for (int i = 0; i < what->to_count; i++) {
        TRY(cuda_copy(s, device_offset(what->to[i], offset), result, bytes));
    }
    return TRGA_OK;
}

trga_status cuda_combine(stream *s, const combination *what) {
    size_t size = dtype_size(what->dtype);
    if (size < sizeof(float)) {
        return FAIL(TRGA_ERROR_UNSUPPORTED, "%s can reduce only F32, F64, I32 and I64 elements",
                    s->device->name);
    }
    if (as_cuda(s)->combining == NULL) {
        TRY(cuda_allocate(&as_cuda(s)->combining, s->device, UINT64_C(2) * PART_BYTES));
    }
    int64_t most = PART_BYTES / (int64_t)size;
    for (int64_t first = 0; first < what->count; first += most) {
        TRY(combine_part(s, what, (range){first, min_i64(most, what->count - first)}));
    }
    return TRGA_OK;
}
