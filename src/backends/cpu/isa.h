/* The inner loops of the kernels, of which there is one set per instruction set. They know nothing
 * of nodes or threads. Counts, strides and offsets are in elements, and nothing need be aligned. */
#ifndef TRIGA_BACKENDS_CPU_ISA_H
#define TRIGA_BACKENDS_CPU_ISA_H

#include "backends/cpu/isa_products.h"
#include "ops/dropout.h"

/* `rows` and `columns` are those of `to`. An element is any 2 or 4 bytes. */
typedef struct transposition {
    void *to;
    const void *from;
    size_t element_size;
    int64_t to_stride, from_stride;
    int64_t rows, columns;
} transposition;

/* An elementwise op. `to` may be `a` or `b`; a unary op is given its input as both. */
typedef void (*map_fn)(float *to, const float *a, const float *b, int64_t count,
                       const void *attributes);

typedef struct map_routine {
    const op *op;
    map_fn run;
} map_routine;

typedef enum fold_kind { FOLD_SUM, FOLD_MAX } fold_kind;

/* The positions along one axis of an image that a pooled position is made from. */
typedef struct reach {
    int64_t first, end;
    float weight; /* of each, in an average */
} reach;

typedef enum slide_kind { SLIDE_MAX, SLIDE_AVERAGE, SLIDE_AVERAGE_BACKWARD } slide_kind;

/* Pooling along one axis: row i of `to` is made from the rows of `from` in `reaches[i]`. */
typedef struct slide_job {
    slide_kind kind;
    float *to;
    floats from;
    int64_t rows, columns;
    const reach *reaches;
    const reach *windows; /* going backward, the weight of each row of `from` */
} slide_job;

/* Adds each element of one row of dy to dx at its window's maximum, if that is in `band`. */
typedef struct unpool_job {
    float *dx; /* the lines of `band` */
    floats x;  /* the whole image */
    floats dy;
    int64_t width, channels, dy_width;
    reach rows;
    const reach *columns;
    range band;
} unpool_job;

/* One update of some elements of a parameter. `mean` is SGD's velocity, or NULL. */
typedef struct update_job {
    int64_t count;
    const float *gradient;
    floats parameter;
    float *mean, *square;
    float gradient_scale, step_size, moment_scale;
    float coupled_decay; /* this much of the parameter joins the gradient */
    float kept;          /* what decoupled decay leaves of the parameter */
    float beta1, beta2;  /* `beta1` is SGD's momentum */
    float rest1, rest2;  /* 1 - beta, rounded once */
    float held, owed;    /* see `arrears` */
    float epsilon;
    bool nesterov, keeps_zeros;
} update_job;

/* Per channel, the sum of the factors and then that of their products with x - centre. Without
 * `factors`, they are x - centre too, and the centre is the first row of x. */
typedef struct channel_sums_job {
    float *sums;
    floats factors, x;
    const float *centre;
    int64_t rows, channels;
} channel_sums_job;

/* to = (x - centre) * scale + shift, plus other * other_scale if there is `other`, which may be
 * `to`. */
typedef struct channel_map_job {
    floats to, x, other;
    const float *centre, *scale, *shift, *other_scale; /* per channel */
    int64_t rows, channels;
} channel_map_job;

/* Layer norm of one row. Going backward, `to` is dx and may be `dy`, and the row's shares are added
 * to `dweight` and `dbias`, which are padded to whole vectors. */
typedef struct row_norm_job {
    float *to, *dweight, *dbias;
    const float *x, *dy, *weight, *bias;
    int64_t length;
    float epsilon;
} row_norm_job;

typedef struct isa {
    int lanes;
    const product_routines *products;

    /* From and to any storage, exactly and to nearest even. The arrays do not overlap. */
    void (*widen)(float *to, floats from, int64_t count);
    void (*narrow)(floats to, const float *from, int64_t count);

    void (*transpose)(const transposition *job);

    const map_routine *maps; /* ends with a NULL op */
    void (*affine)(floats to, const float *from, int64_t count, float scale, float shift);

    float (*fold)(fold_kind kind, floats from, int64_t count);
    void (*fold_rows)(fold_kind kind, floats to, floats from, int64_t rows, int64_t stride,
                      int64_t columns);
    double (*sum_of_squares)(const float *from, int64_t count);

    /* Returns the sum of exp(from - shift), where none is above `shift`, and keeps its terms unless
     * `to` is NULL. Meanwhile it asks for what lies `ahead` elements further on. */
    float (*exponentiate)(float *to, floats from, float shift, int64_t count, int64_t ahead);

    void (*channel_sums)(const channel_sums_job *job);
    void (*channel_map)(const channel_map_job *job);

    void (*normalize_row)(const row_norm_job *job);
    void (*normalize_row_backward)(const row_norm_job *job);

    void (*slide)(const slide_job *job);
    void (*unpool)(const unpool_job *job);

    /* What dropout multiplies the elements of `blocks` counters by, four to each. */
    void (*dropout_factors)(float *to, const dropout_attributes *d, uint64_t key, int64_t sample,
                            range blocks);

    void (*sgd)(const update_job *job);
    void (*adam)(const update_job *job);
} isa;

extern const isa isa_avx512, isa_avx2, isa_neon, isa_portable;

/* NULL if the op has no such routine. */
map_fn isa_map(const isa *routines, const op *operation);

typedef struct isa_choice {
    const isa *routines;
    const char *name;
    const char *usable; /* the names of all that this processor runs, best first */
} isa_choice;

/* The one that TRIGA_ISA names, or else the best. */
trga_status isa_choose(isa_choice *choice);

#endif
