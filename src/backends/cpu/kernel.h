/* What a kernel of the cpu back end is: a plan made once, and a launch that follows it. */
#ifndef TRIGA_BACKENDS_CPU_KERNEL_H
#define TRIGA_BACKENDS_CPU_KERNEL_H

#include "backends/cpu/integers/routines.h"
#include "backends/cpu/policy.h"
#include "backends/cpu/workers.h"

/* Elements of a streaming loop that are worth a thread: several microseconds of work. */
enum { GRAIN_ELEMENTS = 16 * 1024 };

/* The grain of a loop whose items have this many elements each. */
static inline int64_t grain_of(int64_t elements) {
    return ceil_div(GRAIN_ELEMENTS, max_i64(elements, 1));
}

/* Rounded up to whole cache lines, so that two threads' scratch never shares one. */
static inline int64_t whole_lines(int64_t count) {
    return round_up(count, LINE_FLOATS);
}

typedef struct cpu_planning {
    const node *node;
    const isa *isa;
    const integer_routines *integers;
    int threads;
    policy winograd;
    arena *plans;
    void *plan;               /* `plan_size` zeroed bytes */
    int64_t workspace_floats; /* for the kernel to set, */
    const char *method;       /* and this if it has several */
} cpu_planning;

typedef struct cpu_call {
    const node *node;
    const isa *isa;
    const integer_routines *integers;
    workers *workers;
    const void *plan;
    void *const *inputs;
    void *const *outputs;
    void *workspace;
} cpu_call;

static inline floats input_floats(const cpu_call *call, int index) {
    return (floats){call->inputs[index], input_type(call->node, index)->dtype};
}

static inline floats output_floats(const cpu_call *call, int index) {
    return (floats){call->outputs[index], output_type(call->node, index)->dtype};
}

typedef struct cpu_kernel {
    size_t plan_size;
    trga_status (*prepare)(cpu_planning *p); /* NULL if there is nothing to plan */
    void (*launch)(const cpu_call *call);
    bool (*can_fuse)(const node *n); /* NULL if it runs no fused steps */

} cpu_kernel;

extern const cpu_kernel cpu_matmul, cpu_conv2d, cpu_conv2d_backward_weight;
extern const cpu_kernel cpu_elementwise, cpu_movement, cpu_fill, cpu_reduce, cpu_sum_of_squares;
extern const cpu_kernel cpu_channel_sums, cpu_normalize, cpu_normalize_backward;
extern const cpu_kernel cpu_pool, cpu_max_pool_backward;
extern const cpu_kernel cpu_softmax, cpu_cross_entropy, cpu_class_terms, cpu_dropout, cpu_optimizer;
extern const cpu_kernel cpu_attention, cpu_layer_norm, cpu_layer_norm_backward;
extern const cpu_kernel cpu_embedding, cpu_embedding_backward, cpu_argmax;
extern const cpu_kernel cpu_pack, cpu_integer_product, cpu_integer_pool;
extern const cpu_kernel cpu_row_scales, cpu_quantize, cpu_to_float;

/* What cpu_integer_product does after summing, given the sums of the bytes as they are. */
void integer_product_finish(const cpu_call *call, const int32_t *sums);

/* A loop over elements whose items are cache lines, so that its vectors stay aligned. `work` gets
 * the call as its context, and its elements from line_elements. */
static inline void run_by_lines(const cpu_call *call, int64_t elements, work_fn work) {
    workers_run(call->workers, ceil_div(elements, LINE_FLOATS), grain_of(LINE_FLOATS), work, call);
}

static inline range line_elements(range lines, int64_t elements) {
    int64_t first = lines.first * LINE_FLOATS;
    return (range){first, min_i64(lines.count * LINE_FLOATS, elements - first)};
}

/* Whether the operand of a fused step is the output's memory, as in gradient accumulation. */
static inline bool step_reads_output(const node *n, const fused_step *step) {
    if (step->operand < 0 || !value_has_home(n->outputs[0])) {
        return false;
    }

    return home_equal(n->inputs[step->operand]->home, n->outputs[0]->home);
}

/* memcpy, or memset to 0 if `from` is NULL, on all the threads. */
void parallel_copy(workers *pool, void *to, const void *from, int64_t bytes);

#endif
