/* Launches one product on the cpu back end, with random operands, and audits the result. A case is
 * the values made since the last one ended; each check, plan and error ends it. */
#ifndef TRIGA_TESTS_PRODUCTS_H
#define TRIGA_TESTS_PRODUCTS_H

#include "ops/conv.h"
#include "ops/matmul.h"
#include "support/testing.h"

enum { MAX_OPERANDS = 16 };

/* A product, with room for the operands of its steps. */
typedef struct product {
    node node;
    value *inputs[MAX_OPERANDS];
} product;

value *lone_source_of(trga_dtype dtype, layout order, trga_shape shape);
value *lone_source(trga_shape shape);

value *matmul_of(matmul_sizes size, matmul_attributes m);

typedef struct conv_case {
    int64_t batch, in, out, height, width;
    window window;
} conv_case;

extern const op *const convolutions[3]; /* and its two gradients */

window square_window(int64_t side, int64_t stride, int64_t padding, int64_t dilation,
                     int64_t groups);
conv_case any_convolution(void);
value *convolution_of(const op *operation, conv_case c);

/* The node that makes `y`, with these types for its first two inputs and its output. */
void product_begin(product *p, value *y, trga_dtype inputs, trga_dtype output);
void add_any_steps(product *p, const trga_shape *bias);

/* On every instruction set that runs here, and on one thread and on several. */
void check_launches(const node *n);

/* Round 0 is half to half. Later ones have a half on one side only. */
void check_typed(value *y, int round, const trga_shape *bias, bool with_steps);
void check_convolutions(conv_case c);
void check_with_master_weight(value *y, trga_dtype half);

typedef struct product_plan {
    const char *method;
    uint64_t workspace_bytes;
} product_plan;

product_plan plan_of(value *y, trga_dtype dtype, int threads);

/* In F32: the root mean square of the error against sums in FP64, over that of the result. */
double relative_error(value *y);

#endif
