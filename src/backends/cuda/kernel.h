/* What a kernel of the cuda back end is: a plan made once, and a launch that follows it.
 *
 * This half is C, and knows nodes. The other half of one of our own kernels is a .cu file, which
 * knows only the plain struct of arguments in the header that the two share. */
#ifndef TRIGA_BACKENDS_CUDA_KERNEL_H
#define TRIGA_BACKENDS_CUDA_KERNEL_H

#include <string.h>

#include "backends/cuda/kernels/operand.h"
#include "backends/cuda/shared.h"

typedef struct cuda_planning {
    const node *node;
    cuda_stream *stream;
    const gpu *gpu;
    arena *plans;
    void *plan;             /* `plan_size` zeroed bytes */
    size_t workspace_bytes; /* for the kernel to set */
    struct cuda_plan *whole;
} cuda_planning;

/* shared_take, for as long as the kernel's program lives. */
trga_status cuda_share(void **object, cuda_planning *p, const shared_kind *kind, const void *key);

typedef struct cuda_call {
    const node *node;
    cuda_stream *stream;
    const gpu *gpu;
    const void *plan;
    void *const *inputs; /* addresses on the device */
    void *const *outputs;
    void *workspace;
} cuda_call;

typedef struct cuda_kernel {
    const char *ops; /* the names of those that it runs, separated by spaces */
    size_t plan_size;
    trga_status (*prepare)(cuda_planning *p); /* NULL if there is nothing to plan */

    /* It may be recorded, so it only queues work on the stream, and what it queues depends on
     * nothing but the plan and the addresses. */
    trga_status (*launch)(const cuda_call *call);

    bool (*can_fuse)(const node *n, const gpu *g); /* NULL if it runs no fused steps */
} cuda_kernel;

static inline bool op_is(const op *operation, const char *name) {
    return strcmp(operation->name, name) == 0;
}

static inline cuda_operand cuda_input(const cuda_call *call, int index) {
    return (cuda_operand){call->inputs[index], input_type(call->node, index)->dtype};
}

static inline cuda_operand cuda_output(const cuda_call *call, int index) {
    return (cuda_operand){call->outputs[index], output_type(call->node, index)->dtype};
}

/* Adds an aligned piece to the kernel's workspace, and gives its offset. */
static inline size_t cuda_reserve(cuda_planning *p, int64_t bytes) {
    size_t offset = p->workspace_bytes;
    p->workspace_bytes += (size_t)round_up(bytes, MEMORY_ALIGNMENT);
    return offset;
}

static inline void *cuda_reserved(const cuda_call *call, size_t offset) {
    return (char *)call->workspace + offset;
}

/* For the result of a .cu file's launcher. */
static inline trga_status cuda_launched(const cuda_call *call, cudaError_t result) {
    return cuda_check(result, call->stream->base.device, call->node->op->name);
}

#endif
