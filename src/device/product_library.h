/* A module that offers another library's matmul and convolution to the cpu back end. It knows
 * nothing of graphs, and calls nothing of triga's but the threads that it is handed. */
#ifndef TRIGA_DEVICE_PRODUCT_LIBRARY_H
#define TRIGA_DEVICE_PRODUCT_LIBRARY_H

#include "triga/tensor.h"

typedef enum product_kind {
    PRODUCT_MATMUL, /* [batch, m, k] by [batch, k, n] */
    PRODUCT_CONVOLUTION,
    PRODUCT_INPUT_GRADIENT,
    PRODUCT_WEIGHT_GRADIENT
} product_kind;

typedef struct product_operand {
    trga_dtype dtype;
    trga_shape shape;
    int64_t strides[TRGA_MAX_RANK]; /* in elements */
} product_operand;

/* A matrix of I8 has no strides. It is packed, as device/packing.h says, in panels of this many
 * columns and steps of that many rows, and its depth is a multiple of the first. Its `a` is U8, and
 * its `c` I32. */
enum { BYTE_TILE_SIDE = 64, BYTE_TILE_STEP = 4 };

/* The operands are those of the op. `b` is rounded to the type of `a`, and sums are F32. A weight
 * of several groups has them as a first axis. */
typedef struct product_request {
    product_kind kind;
    product_operand a, b, c;
    int64_t stride[2], padding[2], dilation[2];
    int threads;
} product_request;

/* `run` calls `task` for each index below `count`, and returns when all are done. */
typedef struct product_threads {
    void (*run)(void *pool, int count, void (*task)(const void *context, int index),
                const void *context);
    void *pool;
} product_threads;

typedef enum bf16_units {
    BF16_NONE,
    BF16_VECTORS, /* dot products, at up to twice the rate of F32 */
    BF16_TILES    /* many times that rate */
} bf16_units;

typedef struct library_product library_product;

#define PRODUCT_LIBRARY_LAYOUT (sizeof(product_request) + 1000 * sizeof(product_library))

typedef struct product_library {
    const char *version; /* these two stay first */
    size_t layout;
    const char *name;

    bf16_units (*units)(void); /* of this processor, that the library can use */

    /* NULL if it has no tuned kernel for the product. */
    library_product *(*create)(size_t *workspace_bytes, const product_request *request);
    void (*destroy)(library_product *product);

    /* Returns NULL, or why it failed. */
    const char *(*run)(library_product *product, void *a, void *b, void *c, void *workspace,
                       const product_threads *threads);
} product_library;

#define PRODUCT_LIBRARY_SYMBOL triga_module_products_1
#define PRODUCT_LIBRARY_SYMBOL_NAME "triga_module_products_1"

#endif
