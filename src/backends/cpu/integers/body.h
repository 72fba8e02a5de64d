/* Defines ROUTINES, from the layer that comes before. A tile is summed over the whole depth in
 * registers, and leaves them as floats or bytes. */
#include <limits.h>

enum { PANEL_COLUMNS = TILE_VECTORS * LANES, STEP_BYTES = STEP * PANEL_COLUMNS };

/* The first three are constants wherever the functions below are inlined. */
typedef struct tile {
    int rows, vectors;
    bool depthwise;
    const integer_block *block;
    int64_t row, column;
} tile;

typedef ivec tile_sums[TILE_ROWS][TILE_VECTORS];

/* The tiles of a panel take turns to ask for the next, a little at each step. */
typedef struct lookahead {
    uintptr_t address, stride;
} lookahead;

INLINE void accumulate(tile_sums sums, tile t, const int8_t *b, lookahead next) {
    const integer_block *block = t.block;
    int64_t length = block->run_steps * STEP * (int64_t)sizeof(staged);
    const uint8_t *a[TILE_ROWS];
    UNROLL for (int i = 0; i < t.rows; i++) {
        a[i] = block->a + block->a_rows[t.row + i];
    }
    for (const int64_t *run = block->runs; run < block->runs + block->run_count; run++) {
        int64_t k = *run;
        int64_t end = k + length;
        do {
            /* NOLINTNEXTLINE(performance-no-int-to-ptr): it need not be valid */
            __builtin_prefetch((const void *)next.address, 0, 2);
            next.address += next.stride;
            ivec weights[TILE_VECTORS];
            UNROLL for (int v = 0; v < t.vectors; v++) {
                weights[v] = load_weights(b + v * LANES * STEP);
            }
            UNROLL for (int i = 0; i < t.rows; i++) {
                ivec elements = spread_elements(a[i] + k);
                UNROLL for (int v = 0; v < t.vectors; v++) {
                    sums[i][v] = add_products(sums[i][v], elements, weights[v]);
                }
            }
            b += STEP_BYTES;
            k += STEP * (int64_t)sizeof(staged);
            __asm__("" : "+r"(k)); /* keeps one index for all the rows, which GCC would not */
        } while (k != end);
    }
}

/* `count` is from 1 to LANES, here and below. */
INLINE ivec load_words(const void *from, int64_t count) {
    ivec words = {0};
    memcpy(&words, from, (size_t)count * sizeof(int32_t));
    return words;
}

INLINE void accumulate_taps(tile_sums sums, tile t, const int8_t *b) {
    const integer_block *block = t.block;
    const uint8_t *a[TILE_ROWS];
    UNROLL for (int i = 0; i < t.rows; i++) {
        a[i] = block->a + block->a_rows[t.row + i] + t.column * (int64_t)sizeof(int32_t);
    }
    for (const int64_t *run = block->runs; run < block->runs + block->run_count; run++) {
        int64_t k = *run;
        for (int64_t step = 0; step < block->run_steps;
             step++, k += block->a_step, b += STEP_BYTES) {
            UNROLL for (int v = 0; v < t.vectors; v++) {
                ivec weights = load_weights(b + v * LANES * STEP);
                UNROLL for (int i = 0; i < t.rows; i++) {
                    ivec words = load_words(a[i] + k + v * (int64_t)sizeof(ivec), LANES);
                    sums[i][v] = add_products(sums[i][v], elements_of(words), weights);
                }
            }
        }
    }
}

INLINE ivec load_whole_steps(const uint8_t *from, int64_t count, int zero) {
    uint8_t few[LANES] = {0};
    return load_bytes(count < LANES ? memcpy(few, from, (size_t)count) : from) - zero;
}

INLINE vec load_steps(const uint8_t *from, int64_t count, int zero) {
    return __builtin_convertvector(load_whole_steps(from, count, zero), vec);
}

INLINE void store_steps(uint8_t *to, vec steps, int64_t count, int zero) {
    uint8_t few[LANES];
    store_nearest_bytes(count < LANES ? few : to, steps, zero);
    if (count < LANES) {
        memcpy(to, few, (size_t)count);
    }
}

/* One vector of each row. It is given a copy of the block, which its stores cannot change. */
INLINE void finish_rows(const integer_block *b, const ivec *sums, range rows, int64_t column,
                        int64_t count) {
    ivec correction = load_words(b->column_sums + column, count) * b->shortfall;
    vec multipliers = (vec)load_words(b->multipliers + column, count);
    vec offsets = (vec)load_words(b->offsets + column, count);
    vec ceiling = (vec){0} + b->ceiling;
    int64_t at = rows.first * b->c_stride + column;
    for (int64_t i = 0; i < rows.count; i++, at += b->c_stride) {
        vec y = __builtin_convertvector(sums[i * TILE_VECTORS] + correction, vec) * multipliers;
        if (b->row_scales != NULL) {
            y *= b->row_scales[rows.first + i];
        }
        y += offsets;
        if (b->residual != NULL) {
            y += load_steps(b->residual + at, count, b->residual_zero) * b->residual_multiplier;
        }
        if (b->has_ceiling) {
            ivec over = y > ceiling;
            y = (vec)((over & (ivec)ceiling) | (~over & (ivec)y));
        }
        if (b->result_zero == FLOAT_RESULT) {
            memcpy((float *)b->c + at, &y, (size_t)count * sizeof(float));
        } else {
            store_steps((uint8_t *)b->c + at, y, count, b->result_zero);
        }
    }
}

/* The sums are a tile's, by rows. */
__attribute__((noinline)) static void finish_tile(const integer_block *block, const ivec *sums,
                                                  int64_t row, int64_t column) {
    integer_block b = *block;
    range rows = {row, min_i64(b.rows - row, TILE_ROWS)};
    int64_t end = min_i64(b.columns, column + PANEL_COLUMNS);
    for (; column + LANES <= end; column += LANES) {
        finish_rows(&b, sums++, rows, column, LANES);
    }
    if (column < end) {
        finish_rows(&b, sums, rows, column, end - column);
    }
}

INLINE void multiply_tile(tile t, const int8_t *panel, lookahead next) {
    tile_sums sums;
    UNROLL for (int i = 0; i < t.rows; i++) {
        UNROLL for (int v = 0; v < t.vectors; v++) {
            sums[i][v] = (ivec){0};
        }
    }
    if (t.depthwise) {
        accumulate_taps(sums, t, panel);
    } else {
        accumulate(sums, t, panel, next);
    }
    ivec stored[TILE_ROWS * TILE_VECTORS];
    UNROLL for (int i = 0; i < t.rows; i++) {
        UNROLL for (int v = 0; v < t.vectors; v++) {
            stored[i * TILE_VECTORS + v] = sums[i][v];
        }
    }
    finish_tile(t.block, stored, t.row, t.column);
}

/* Each is a function of its own, so that it has all the registers. */
#define DEFINE_TILE(name, rows, vectors, depthwise)                                                \
    __attribute__((noinline)) static void name(const integer_block *block, int64_t row,            \
                                               int64_t column, const int8_t *panel,                \
                                               lookahead next) {                                   \
        multiply_tile((tile){rows, vectors, depthwise, block, row, column}, panel, next);          \
    }

DEFINE_TILE(whole_tile, TILE_ROWS, TILE_VECTORS, false)
DEFINE_TILE(four_rows, 4, TILE_VECTORS, false)
DEFINE_TILE(two_rows, 2, TILE_VECTORS, false)
DEFINE_TILE(one_row, 1, TILE_VECTORS, false)
DEFINE_TILE(half_width, TILE_ROWS, TILE_VECTORS / 2, false)
DEFINE_TILE(whole_taps, TILE_ROWS, TILE_VECTORS, true)
DEFINE_TILE(half_taps, TILE_ROWS, TILE_VECTORS / 2, true)

/* What a row's results need is asked for a cache line at a time, a tile before it is used. */
INLINE void prefetch_results(const integer_block *block, int64_t row, int64_t column) {
    int64_t size = block->result_zero == FLOAT_RESULT ? (int64_t)sizeof(float) : 1;
    for (int64_t i = row; i < min_i64(row + TILE_ROWS, block->rows); i++) {
        int64_t at = i * block->c_stride + column;
        for (int64_t j = 0; j < PANEL_COLUMNS * size; j += MEMORY_ALIGNMENT) {
            __builtin_prefetch((const char *)block->c + at * size + j);
        }
        if (block->residual != NULL) {
            __builtin_prefetch(block->residual + at);
        }
    }
}

static void multiply(const integer_block *block) {
    int64_t steps = block->run_count * block->run_steps;
    const int8_t *panel = block->b;
    for (int64_t column = 0; column < block->columns; column += PANEL_COLUMNS) {
        lookahead next = {(uintptr_t)panel + (uintptr_t)(steps * STEP_BYTES),
                          (uintptr_t)ceil_div(STEP_BYTES, ceil_div(block->rows, TILE_ROWS))};
        bool narrow = block->columns - column <= PANEL_COLUMNS / 2;
        for (int64_t row = 0; row < block->rows; row += TILE_ROWS) {
            int64_t rows = block->rows - row;
            if (block->a_step > 0) {
                (narrow ? half_taps : whole_taps)(block, row, column, panel, next);
                continue;
            }
            prefetch_results(block, row, column);
            (narrow     ? half_width
             : rows > 4 ? whole_tile
             : rows > 2 ? four_rows
             : rows > 1 ? two_rows
                        : one_row)(block, row, column, panel, next);
            next.address += next.stride * (uintptr_t)steps;
        }
        panel += steps * STEP_BYTES;
    }
}

static void finish(const integer_block *block, const int32_t *sums) {
    for (int64_t row = 0; row < block->rows; row += TILE_ROWS) {
        for (int64_t column = 0; column < block->columns; column += PANEL_COLUMNS) {
            ivec stored[TILE_ROWS * TILE_VECTORS] = {{0}};
            int64_t count = min_i64(block->columns - column, PANEL_COLUMNS);
            for (int64_t i = 0; i < min_i64(block->rows - row, TILE_ROWS); i++) {
                memcpy(&stored[i * TILE_VECTORS], sums + (row + i) * block->c_stride + column,
                       (size_t)count * sizeof *sums);
            }
            finish_tile(block, stored, row, column);
        }
    }
}

/* ---- Gathering taps ---- */

typedef uint32_t word_vec __attribute__((vector_size(sizeof(ivec))));

INLINE void gather_lanes(uint8_t *to, const uint8_t *const *pixels, int taps, range channels) {
    word_vec words = {0};
    UNROLL for (int i = 0; i < taps; i++) {
        word_vec bytes =
            (word_vec)load_whole_steps(pixels[i] + channels.first, channels.count, SHIFT);
        words |= (SHIFT != 0 ? bytes & UINT8_MAX : bytes) << (i * CHAR_BIT * (int)sizeof(staged));
    }
    memcpy(to + channels.first * (int64_t)sizeof(int32_t), &words, sizeof words);
}

/* One step of every position, which begins at tap `first`. `taps` is a constant. */
INLINE void gather_step(tap_line line, int64_t first, int taps) {
    window w = *line.window;
    int64_t pixel_bytes = ceil_div(w.kernel[1], STEP) * line.to_step;
    uint8_t *to = line.to + first / STEP * line.to_step;
    for (int64_t x = 0; x < line.out_width; x++, to += pixel_bytes) {
        const uint8_t *pixels[STEP];
        UNROLL for (int i = 0; i < taps; i++) {
            int64_t source = window_source(&w, 1, x, first + i);
            bool inside = line.from != NULL && source >= 0 && source < line.in_width;
            pixels[i] = inside ? line.from + source * line.channels : line.padding;
        }
        int64_t channel = 0;
        for (; channel + LANES <= line.channels; channel += LANES) {
            gather_lanes(to, pixels, taps, (range){channel, LANES});
        }
        if (channel < line.channels) {
            gather_lanes(to, pixels, taps, (range){channel, line.channels - channel});
        }
    }
}

/* The weights past the end of a line are 0, so it does not matter what they meet. */
static void gather_taps(const tap_line *line) {
    int64_t width = line->window->kernel[1];
    for (int64_t first = 0; first < width; first += STEP) {
        if (width - first < STEP) {
            gather_step(*line, first, STEP - 1);
        } else {
            gather_step(*line, first, STEP);
        }
    }
}

/* ---- Averages ---- */

INLINE void average_lanes(uint8_t *to, const pooled_window *w, range channels, float ratio,
                          int zero) {
    ivec sums = {0};
    for (int64_t row = 0; row < w->rows; row++) {
        const uint8_t *x = w->corner + row * w->line_bytes + channels.first;
        for (int64_t column = 0; column < w->columns; column++) {
            sums += load_whole_steps(x + column * w->channels, channels.count, zero);
        }
    }
    store_steps(to + channels.first,
                __builtin_convertvector(sums, vec) * (ratio / (float)w->divisor), channels.count,
                zero);
}

/* For a window whose sum might not fit a lane. */
static void average_vast(uint8_t *to, const pooled_window *w, float ratio, int zero) {
    for (int64_t channel = 0; channel < w->channels; channel++) {
        int64_t sum = 0;
        for (int64_t row = 0; row < w->rows; row++) {
            for (int64_t column = 0; column < w->columns; column++) {
                sum += w->corner[row * w->line_bytes + column * w->channels + channel] - zero;
            }
        }
        to[channel] = pooled_average(sum, w->divisor, ratio, zero);
    }
}

static void average(uint8_t *to, const pooled_window *w, float ratio, int zero) {
    if (w->rows * w->columns > INT32_MAX / UINT8_MAX) {
        average_vast(to, w, ratio, zero);
    } else if (w->channels < LANES) {
        average_lanes(to, w, (range){0, w->channels}, ratio, zero);
    } else {
        for (int64_t first = 0; first < w->channels; first += LANES) { /* the last two overlap */
            average_lanes(to, w, (range){min_i64(first, w->channels - LANES), LANES}, ratio, zero);
        }
    }
}

/* ---- Loops that the compiler vectorizes ---- */

static void stage(void *to, const uint8_t *restrict from, int64_t count) {
    staged *restrict elements = to;
    for (int64_t i = 0; i < count; i++) {
        elements[i] = (staged)(from[i] - SHIFT);
    }
}

/* Magnitudes are in the order of their bits, and NaNs come last. */
static float largest(const float *from, int64_t count) {
    int32_t most = 0;
    for (int64_t i = 0; i < count; i++) {
        int32_t bits = word_at((const uint8_t *)(from + i)) & INT32_MAX;
        most = bits > most ? bits : most;
    }
    float magnitude;
    memcpy(&magnitude, &most, sizeof magnitude);
    return magnitude;
}

static void quantize(uint8_t *to, const float *from, int64_t count, float scale, int zero) {
    float inverse = 1 / scale;
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        store_nearest_bytes(to + i, (vec)load_words(from + i, LANES) * inverse, zero);
    }
    if (i < count) {
        store_steps(to + i, (vec)load_words(from + i, count - i) * inverse, count - i, zero);
    }
}

static void to_float(float *restrict to, const uint8_t *restrict from, int64_t count, int flip,
                     int zero) {
    for (int64_t i = 0; i < count; i++) {
        to[i] = (float)((from[i] ^ flip) - zero);
    }
}

static void keep_greater(uint8_t *restrict to, const uint8_t *restrict from, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        to[i] = from[i] > to[i] ? from[i] : to[i];
    }
}

const integer_routines ROUTINES = {.name = NAME,
                                   .packing = {PANEL_COLUMNS, STEP, 1, 1},
                                   .products_per_cycle = LANES * STEP * 2,
                                   .shift = SHIFT,
                                   .staged_size = sizeof(staged),
                                   .stage = stage,
                                   .gather_taps = gather_taps,
                                   .multiply = multiply,
                                   .finish = finish,
                                   .largest = largest,
                                   .quantize = quantize,
                                   .to_float = to_float,
                                   .keep_greater = keep_greater,
                                   .average = average};
