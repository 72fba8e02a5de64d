#include "backends/cpu/winograd/tiles.h"

#include "ops/conv.h"

/* Costs at one point, in vector multiply-adds: of a tile, and of each vector that is spread or
 * gathered. They are fitted to timings on Zen 4. */
enum { POINT_COST = 20, WINDOW_COST = 14, TILE_COST = 14, KERNEL_COST = 7 };

static tiled_images images_of(const trga_shape *shape, int64_t top, int64_t left) {
    return (tiled_images){shape->dims[2], shape->dims[3], shape->dims[1], top, left};
}

/* The pairs of a position and a tap, along an axis, that are not on padding. */
static double uses_along(int64_t results, int64_t length, int64_t first, int kernel) {
    int64_t uses = 0;
    for (int64_t start = first; start < first + kernel; start++) {
        uses += max_i64(min_i64(results + start, length) - max_i64(start, 0), 0);
    }
    return (double)uses;
}

/* It must be clearly faster, since it is less accurate. */
static bool pays(const winograd_shape *s, const node *n, int64_t lanes) {
    bool of_weight = n->op == &op_conv2d_backward_weight;
    int kernel = s->tiles.kernel;
    double in = (double)s->windows.channels;
    double out = (double)s->results.channels;
    double in_vectors = (double)ceil_div(s->windows.channels, lanes);
    double out_vectors = (double)ceil_div(s->results.channels, lanes);
    double product = of_weight ? out * in_vectors : in * out_vectors;
    double windows = in_vectors * (double)ceil_div(s->results.channels, POINT_COLUMNS);
    double tiles =
        out_vectors * (double)(of_weight ? ceil_div(s->windows.channels, POINT_COLUMNS) : 1);
    double points = s->tiles.line_points * s->tiles.line_points;
    double cost = (double)s->tiles.count *
                      (product + POINT_COST + WINDOW_COST * windows + TILE_COST * tiles) +
                  KERNEL_COST * product;
    double uses = (double)input_shape(n, 0)->dims[0] *
                  uses_along(s->results.height, s->windows.height, s->windows.top, kernel) *
                  uses_along(s->results.width, s->windows.width, s->windows.left, kernel);
    return points * cost < 0.8 * uses * in * out / (double)lanes;
}

/* Has the tiles overhang both ends of an axis, if they are `excess` enough longer. Returns the ends
 * that they do overhang. */
static unsigned centre(int64_t *first_window, int64_t *first_tile, int64_t excess) {
    *first_window -= excess > 1;
    *first_tile -= excess > 1;
    return (excess > 1 ? 1U : 0) | (excess > 0 ? 2U : 0);
}

bool winograd_suits(winograd_shape *shape, const cpu_planning *p) {
    const node *n = p->node;
    const window *w = n->attributes;
    int64_t kernel = w->kernel[0];
    bool can = (kernel == 3 || kernel == 5) && w->kernel[1] == kernel && w->groups == 1 &&
               shape_elements(input_shape(n, 0)) > 0 && shape_elements(input_shape(n, 1)) > 0;
    for (int axis = 0; axis < 2; axis++) {
        can = can && w->stride[axis] == 1 && w->dilation[axis] == 1;
    }
    if (!can || p->winograd == POLICY_OFF) {
        return false;
    }
    bool of_weight = n->op == &op_conv2d_backward_weight;
    bool of_input = n->op == &op_conv2d_backward_input;
    shape->windows = images_of(input_shape(n, of_weight ? 1 : 0),
                               of_input ? w->padding[0] + 1 - kernel : -w->padding[0],
                               of_input ? w->padding[1] + 1 - kernel : -w->padding[1]);
    shape->results = images_of(of_weight ? input_shape(n, 0) : output_shape(n, 0), 0, 0);
    tiling *t = &shape->tiles;
    *t = (tiling){.kernel = (int)kernel, .line_points = TILE_SIDE - 1 + (int)kernel};
    t->down = ceil_div(shape->results.height, TILE_SIDE);
    t->across = ceil_div(shape->results.width, TILE_SIDE);
    t->count = input_shape(n, 0)->dims[0] * t->down * t->across;
    bool wanted = p->winograd == POLICY_ALL || pays(shape, n, p->isa->lanes);
    t->overhangs = centre(&shape->windows.top, &shape->results.top,
                          t->down * TILE_SIDE - shape->results.height) |
                   centre(&shape->windows.left, &shape->results.left,
                          t->across * TILE_SIDE - shape->results.width)
                       << 2;
    return wanted;
}

static int64_t odd_lines(int64_t count) {
    return (ceil_div(count, LINE_FLOATS) | 1) * LINE_FLOATS;
}

point_matrices point_matrices_of(const tiling *t, int64_t rows, int64_t columns) {
    int64_t row_stride = columns > 2 * POINT_COLUMNS ? odd_lines(columns) : whole_lines(columns);
    return (point_matrices){NULL, t->line_points, odd_lines(rows * row_stride), row_stride};
}

enum { MOST_SPREAD = 512 }; /* channels at once */

static void list_cells(spread_job *job, const tile_grids *from, int64_t tile, int64_t channel) {
    static const float zeros[MOST_SPREAD] = {0};
    const tiling *t = from->tiles;
    const tiled_images *images = from->images;
    int64_t line = tile / t->across;
    int64_t top = images->top + line % t->down * TILE_SIDE;
    int64_t left = images->left + tile % t->across * TILE_SIDE;
    const void **cell = job->cells;
    for (int64_t y = top; y < top + from->side; y++) {
        int64_t first = (line / t->down * images->height + y) * images->width;
        for (int64_t x = left; x < left + from->side; x++) {
            bool inside = y >= 0 && y < images->height && x >= 0 && x < images->width;
            *cell++ = inside
                          ? floats_at(from->pixels, (first + x) * images->channels + channel).data
                          : (const void *)zeros;
        }
    }
}

void spread_tiles(point_matrices to, const tile_grids *from, range tiles, range channels,
                  const isa *routines) {
    spread_job job = {.line_points = to.line_points,
                      .side = from->side,
                      .dtype = from->pixels.dtype,
                      .point_stride = to.point_stride,
                      .ahead = TILE_SIDE * from->images->channels *
                               float_bytes(from->pixels.dtype) / (int64_t)sizeof(float)};
    for (int64_t row = 0; row < tiles.count; row++) {
        for (int64_t done = 0; done < channels.count; done += MOST_SPREAD) {
            list_cells(&job, from, tiles.first + row, channels.first + done);
            job.points = to.data + row * to.row_stride + done;
            job.count = min_i64(MOST_SPREAD, channels.count - done);
            routines->products->spread_grid(&job);
        }
    }
}

/* A set of the four sides of an image, or of the grid of points. */
static unsigned sides_of(int64_t y, int64_t height, int64_t x, int64_t width) {
    return (y == 0 ? 1U : 0) | (y == height - 1 ? 2U : 0) | (x == 0 ? 4U : 0) |
           (x == width - 1 ? 8U : 0);
}

/* What a product comes to at the points that are on some sides of their grid. */
typedef struct point_work {
    int64_t a_rows[MOST_POINT_ROWS], c_rows[MOST_POINT_ROWS];
    depth_run runs[MOST_POINT_ROWS];
    int64_t row_count, run_count;
} point_work;

static void list_work(point_work *work, const point_product *product, const uint8_t *overhangs,
                      unsigned sides) {
    work->runs[0] = (depth_run){.length = product->others};
    work->run_count = product->sums_tiles ? 0 : 1;
    work->row_count = 0;
    for (int64_t i = 0; i < product->tiles.count; i++) {
        if ((overhangs[i] & sides) != 0) {
            continue;
        }
        if (!product->sums_tiles) {
            work->a_rows[work->row_count] = i * product->a.row_stride;
            work->c_rows[work->row_count++] = i * product->c.row_stride;
        } else if (i > 0 && (overhangs[i - 1] & sides) == 0) {
            work->runs[work->run_count - 1].length++;
        } else {
            work->runs[work->run_count++] = (depth_run){i * product->a.row_stride, i, 1};
        }
    }
    for (; product->sums_tiles && work->row_count < product->others; work->row_count++) {
        work->a_rows[work->row_count] = work->row_count;
        work->c_rows[work->row_count] = work->row_count * product->c.row_stride;
    }
    pad_to_tile(work->a_rows, work->row_count);
    pad_to_tile(work->c_rows, work->row_count);
}

void multiply_points(const point_product *product, const isa *routines) {
    const tiling *t = product->tiling;
    uint8_t overhangs[MOST_POINT_ROWS];
    for (int64_t i = 0; i < product->tiles.count; i++) {
        int64_t tile = product->tiles.first + i;
        overhangs[i] = (uint8_t)(t->overhangs & sides_of(tile / t->across % t->down, t->down,
                                                         tile % t->across, t->across));
    }
    point_work work;
    gemm_block block = {.columns = round_up(product->columns, routines->lanes),
                        .a_rows = work.a_rows,
                        .a_step = product->sums_tiles ? product->a.row_stride : 1,
                        .b_row_stride = product->b.row_stride,
                        .b_panel_stride = routines->products->panel_columns,
                        .c_rows = work.c_rows,
                        .runs = work.runs,
                        .step_count = product->adds};
    int line = t->line_points;
    unsigned listed = 0;
    for (int point = 0; point < line * line; point++) {
        unsigned sides = t->overhangs & sides_of(point / line, line, point % line, line);
        if (point == 0 || sides != listed) {
            list_work(&work, product, overhangs, sides);
            listed = sides;
        }
        block.rows = work.row_count;
        block.run_count = work.run_count;
        block.a = product->a.data + point * product->a.point_stride;
        block.b = product->b.data + point * product->b.point_stride;
        block.c = f32_floats(product->c.data + point * product->c.point_stride);
        block.steps[0] = (finish_step){.kind = FINISH_ADD, .operand = block.c, .rows = work.c_rows};
        routines->products->multiply(&block);
    }
}

enum { MOST_CELLS = 5 * TILE_ROWS }; /* of a tile or a kernel, in whole tiles of rows */

void store_grid(point_matrices sums, int64_t row, const grid_place *place, const epilogue *e,
                const cpu_call *call) {
    _Alignas(MEMORY_ALIGNMENT) float cells[MOST_CELLS * POINT_COLUMNS];
    call->isa->products->gather_grid(&(gather_job){.line_points = sums.line_points,
                                                   .side = place->side,
                                                   .cells = cells,
                                                   .cell_stride = POINT_COLUMNS,
                                                   .points = sums.data + row * sums.row_stride,
                                                   .point_stride = sums.point_stride,
                                                   .count = place->columns.count});
    int64_t cell_rows[MOST_CELLS];
    int64_t c_rows[MOST_CELLS];
    gemm_block block;
    block.rows = 0;
    block.columns = place->columns.count;
    block.a = cells;
    block.a_rows = cell_rows;
    for (int64_t y = place->down.first; y < place->down.first + place->down.count; y++) {
        for (int64_t x = place->across.first; x < place->across.first + place->across.count;
             x++, block.rows++) {
            cell_rows[block.rows] = (y * place->side + x) * POINT_COLUMNS;
            c_rows[block.rows] = (y - place->down.first) * place->line_stride +
                                 (x - place->across.first) * place->cell_stride;
        }
    }
    pad_to_tile(cell_rows, block.rows);
    pad_to_tile(c_rows, block.rows);
    epilogue_bind(&block, e, call,
                  (block_place){.offset = place->offset + place->columns.first,
                                .column = place->columns.first,
                                .first = true,
                                .last = true,
                                .rows = c_rows});
    call->isa->products->finish(&block);
}
