/* The inner loops of the kernels, of which there is one set per instruction set. They know nothing
 * of nodes or threads. Counts, strides and offsets are in floats, and nothing need be aligned. */
#ifndef TRIGA_BACKENDS_CPU_ISA_H
#define TRIGA_BACKENDS_CPU_ISA_H

#include "base/numbers.h"
#include "ops/dropout.h"

/* Of every instruction set: the rows of C that are held in registers, and the most lanes. */
enum { TILE_ROWS = 6, MAX_LANES = 16 };

enum { LINE_FLOATS = MEMORY_ALIGNMENT / sizeof(float) };

/* A stretch of a product's depth: `length` steps along each row of A from `a_offset`, and as many
 * rows of B from `b_row`. */
typedef struct depth_run {
    int64_t a_offset;
    int64_t b_row;
    int64_t length;
} depth_run;

typedef enum finish_kind { FINISH_ADD, FINISH_RELU, FINISH_RELU_BACKWARD } finish_kind;

/* What is done to a tile before it leaves the registers. */
typedef struct finish_step {
    finish_kind kind;
    bool per_row;         /* the operand is laid out as C is; else it is one row for all */
    const float *operand; /* at the block's first column */
} finish_step;

/* C = A B. The rows of A and C lie anywhere. B is in panels of `panel_columns`, the last of which
 * is padded to whole vectors. */
typedef struct gemm_block {
    int64_t rows, columns;
    const float *a;
    const int64_t *a_rows; /* offsets, the last repeated up to a multiple of TILE_ROWS */
    int64_t a_step;
    const float *b;
    int64_t b_row_stride, b_panel_stride;
    float *c;
    const int64_t *c_rows; /* likewise */
    const depth_run *runs;
    int64_t run_count;
    finish_step steps[MAX_FUSED_STEPS + 1];
    int step_count;

    /* Rows that will be packed next. Each tile asks for a few, so that they come from memory while
     * the arithmetic goes on. */
    const float *next;
    const int64_t *next_offsets;
    int64_t next_count, next_length;
} gemm_block;

/* A vector `a` and `rows` rows of `b`, each of `length` floats. */
typedef struct thin_job {
    float *to;
    const float *a, *b;
    int64_t b_stride;
    int64_t rows, length;
} thin_job;

/* `rows` and `columns` are those of `to`. */
typedef struct matrix_copy {
    float *to;
    const float *from;
    int64_t to_stride, from_stride;
    int64_t rows, columns;
} matrix_copy;

/* The corner of a window, which may lie outside its image. */
typedef struct patch {
    int64_t offset; /* from the first image */
    int64_t y, x;   /* a line, and a float within it */
    bool inside;    /* all of the window is */
} patch;

/* A stretch of one line of a window, placed from its corner. */
typedef struct patch_run {
    int64_t offset;
    int64_t y, x;
    int64_t length;
} patch_run;

/* Row i of `to` gets the runs of patch i one after another, with zeros for what is outside. */
typedef struct patch_copy {
    float *to;
    int64_t to_stride;
    const float *images;
    int64_t height, line_length;
    const patch *patches;
    const patch_run *runs;
    int64_t patch_count, run_count;

    /* Along with patch i, `next_length` floats at `next_offsets[i]` are asked into the cache. */
    const float *next;
    const int64_t *next_offsets;
    int64_t next_length;
} patch_copy;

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
    const float *from;
    int64_t rows, columns;
    const reach *reaches;
    const reach *windows; /* going backward, the weight of each row of `from` */
} slide_job;

/* Adds each element of one row of dy to dx at its window's maximum, if that is in `band`. */
typedef struct unpool_job {
    float *dx; /* these two are whole images */
    const float *x;
    const float *dy;
    int64_t width, channels, dy_width;
    reach rows;
    const reach *columns;
    range band;
} unpool_job;

/* One update of some elements of a parameter. `mean` is SGD's velocity, or NULL. */
typedef struct update_job {
    int64_t count;
    const float *gradient;
    float *parameter, *mean, *square;
    float gradient_scale, step_size, moment_scale;
    float coupled_decay; /* this much of the parameter joins the gradient */
    float kept;          /* what decoupled decay leaves of the parameter */
    float beta1, beta2;  /* `beta1` is SGD's momentum */
    float rest1, rest2;  /* 1 - beta, rounded once */
    float epsilon;
    bool nesterov;
} update_job;

/* Per channel, the sum of the factors and then that of their products with x - centre. Without
 * `factors`, they are x - centre too. */
typedef struct channel_sums_job {
    float *sums;
    const float *factors, *x, *centre;
    int64_t rows, channels;
} channel_sums_job;

/* to = (x - centre) * scale + shift, plus other * other_scale if there is `other`, which may be
 * `to`. */
typedef struct channel_map_job {
    float *to;
    const float *x, *other;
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

enum { MAX_SCORE_ROWS = 6 * TILE_ROWS };

/* The products of some queries with some keys, which become their weights after dropout. Rows are
 * padded to whole vectors. Row i sees the columns whose place is at most first_place + i. */
typedef struct scores_job {
    float *scores;
    float *gradients;     /* going backward: those of the weights, which become the products' */
    const float *factors; /* of dropout, or NULL */
    int64_t rows, columns, stride;
    float scale;
    const float *key_places; /* infinite for a key that none sees, and in the padding */
    int64_t first_place;

    /* Per row. Going forward, the greatest score so far and the sum of the weights about it, which
     * are updated; `results` are rescaled to match. Going backward, the log-sum-exp and dy . y. */
    float *shifts, *sums;
    float *results;
    int64_t result_stride;
} scores_job;

typedef struct isa {
    int lanes;
    int panel_columns;
    int64_t block_floats; /* of packed B: about half the second-level cache of such processors */

    void (*multiply)(const gemm_block *block);
    void (*dot_rows)(const thin_job *job); /* to[i] = a . row i */
    void (*add_rows)(const thin_job *job); /* to += a[i] * row i; `to` has whole vectors */

    /* These three may write zeros up to a vector past the end of each row. */
    void (*pack)(const matrix_copy *copy);
    void (*pack_transposed)(const matrix_copy *copy);
    void (*pack_patches)(const patch_copy *copy);

    /* Element i from each of `depth` offsets goes to [i / TILE_ROWS][depth][TILE_ROWS]. */
    void (*pack_tiles)(float *to, const float *from, const int64_t *offsets, int64_t depth,
                       int64_t rows);

    void (*transpose)(const matrix_copy *copy); /* of any 4-byte elements */

    const map_routine *maps; /* ends with a NULL op */
    void (*affine)(float *to, const float *from, int64_t count, float scale, float shift);

    float (*fold)(fold_kind kind, const float *from, int64_t count);
    void (*fold_rows)(fold_kind kind, float *to, const float *from, int64_t rows, int64_t stride,
                      int64_t columns);
    double (*sum_of_squares)(const float *from, int64_t count);

    /* Returns the sum of exp(from - shift), where none is above `shift`, and keeps its terms unless
     * `to` is NULL. Meanwhile it asks for what lies `ahead` floats further on. */
    float (*exponentiate)(float *to, const float *from, float shift, int64_t count, int64_t ahead);

    void (*channel_sums)(const channel_sums_job *job);
    void (*channel_map)(const channel_map_job *job);

    void (*normalize_row)(const row_norm_job *job);
    void (*normalize_row_backward)(const row_norm_job *job);

    void (*weigh_scores)(const scores_job *job);
    void (*weigh_scores_backward)(const scores_job *job);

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
