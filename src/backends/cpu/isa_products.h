/* The part of isa.h that is under matmul, convolution and attention. */
#ifndef TRIGA_BACKENDS_CPU_ISA_PRODUCTS_H
#define TRIGA_BACKENDS_CPU_ISA_PRODUCTS_H

#include "backends/cpu/floats.h"
#include "ops/elementwise.h"

/* The rows of C that are held in registers, on every instruction set. */
enum { TILE_ROWS = 6 };

/* The rows that go to the micro-kernel in one call. */
enum { CHUNK_ROWS = 8 * TILE_ROWS };

/* The two are one type, or else F32 values are rounded to a half type as they are read. That saves
 * a pass over a master weight, and the memory for its cast. */
typedef struct reading {
    trga_dtype stored, used;
} reading;

static inline reading as_stored(trga_dtype dtype) {
    return (reading){dtype, dtype};
}

/* A stretch of a product's depth: `length` steps along each row of A from `a_offset`, and as many
 * rows of B from `b_row`. */
typedef struct depth_run {
    int64_t a_offset;
    int64_t b_row;
    int64_t length;
} depth_run;

typedef enum finish_kind {
    FINISH_ADD,
    FINISH_RELU,
    FINISH_RELU_BACKWARD,
    FINISH_CLAMP,
    FINISH_CLAMP_BACKWARD
} finish_kind;

/* What is done to a tile before it leaves the registers. */
typedef struct finish_step {
    finish_kind kind;
    floats operand;      /* at the first column of the block */
    const int64_t *rows; /* as `c_rows`, or NULL if one row serves all */
    scalar_pair bounds;  /* of a clamp */
} finish_step;

/* `count` rows of `length` elements, which lie anywhere in an array. */
typedef struct row_list {
    floats array;
    const int64_t *offsets;
    int64_t count, length;
} row_list;

/* C = A B. The rows of A and C lie anywhere. B is in panels of `panel_columns`, the last of which
 * is padded to whole vectors. */
typedef struct gemm_block {
    int64_t rows, columns;
    const float *a;
    const int64_t *a_rows; /* offsets, the last repeated up to a multiple of TILE_ROWS */
    int64_t a_step;
    const float *b;
    int64_t b_row_stride, b_panel_stride;
    floats c;
    const int64_t *c_rows; /* likewise */
    const depth_run *runs;
    int64_t run_count;
    finish_step steps[MAX_FUSED_STEPS + 1];
    int step_count;

    /* Rows that will be packed next. Each tile asks for a few, so that they come from memory while
     * the arithmetic goes on. */
    row_list next;
} gemm_block;

/* A vector `a` and `rows` rows of `b`, each of `length` elements. */
typedef struct thin_job {
    float *to;
    floats a, b; /* `b` is read as the type of `a` */
    int64_t b_stride;
    int64_t rows, length;
} thin_job;

/* `rows` and `columns` are those of `to`. */
typedef struct matrix_copy {
    float *to;
    const void *from;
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
    floats images;
    int64_t height, line_length;
    const patch *patches;
    const patch_run *runs;
    int64_t patch_count, run_count;

    row_list next; /* its row i is asked into the cache along with patch i */
} patch_copy;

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

/* Winograd's transforms work between a square grid of cells and one of points, 6 or 8 to a line, of
 * `count` elements each. Points have room for whole vectors. */
enum { TILE_SIDE = 4, MOST_LINE_POINTS = 8, MOST_POINTS = MOST_LINE_POINTS * MOST_LINE_POINTS };

/* Cells that are as many as the points are a window of an image. Otherwise they are a polynomial,
 * which is evaluated: a tile, or an F32 kernel that makes one from such a window. */
typedef struct spread_job {
    int line_points, side;
    trga_dtype dtype;
    const void *cells[MOST_POINTS]; /* by rows */
    int64_t ahead;                  /* in words, to the cells that will be read next */
    float *points;
    int64_t point_stride, count;
} spread_job;

/* The transpose of evaluating. The cells too have room for whole vectors. */
typedef struct gather_job {
    int line_points, side;
    float *cells;
    const float *points;
    int64_t cell_stride, point_stride, count;
} gather_job;

enum { SPIN_VECTORS = 14 }; /* enough to hide the latency of every processor's multiply-adds */

typedef struct product_routines {
    int panel_columns;
    int64_t block_floats; /* of packed B: about half the second-level cache of such processors */

    void (*multiply)(const gemm_block *block);
    void (*finish)(const gemm_block *block); /* C = A, in whole vectors, through the steps */
    void (*spread_grid)(const spread_job *job);
    void (*gather_grid)(const gather_job *job);
    float (*spin)(int64_t rounds); /* each a multiply-add on SPIN_VECTORS registers, and no more */
    void (*dot_rows)(const thin_job *job); /* to[i] = a . row i */
    void (*add_rows)(const thin_job *job); /* to += a[i] * row i; `to` has whole vectors */

    /* Depthwise, of a block whose A is `a`, of any type, and whose B is in rows of whole vectors.
     * One makes C. The other reads it, in the type of A, and adds to `totals`, laid out as B. */
    void (*weigh_taps)(const gemm_block *block, floats a);
    void (*correlate_taps)(const gemm_block *block, floats a, float *totals);

    /* These four widen, and may write zeros up to a vector past the end of each row. */
    void (*pack)(reading how, const matrix_copy *copy);
    void (*pack_transposed)(reading how, const matrix_copy *copy);
    void (*pack_patches)(const patch_copy *copy);
    /* The stretches, each moved by `offset`, one after another. */
    void (*pack_stretches)(float *to, floats from, int64_t offset, const range *stretches,
                           int64_t count);

    /* Element i of row k goes to [i / TILE_ROWS][k][i % TILE_ROWS], for up to CHUNK_ROWS elements.
     */
    void (*pack_tiles)(float *to, const row_list *from);

    void (*weigh_scores)(const scores_job *job);
    void (*weigh_scores_backward)(const scores_job *job);
} product_routines;

#endif
