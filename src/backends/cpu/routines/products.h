/* The table of the routines under matmul, convolution and attention. */
#include "backends/cpu/routines/reading.h"

#include "backends/cpu/routines/attend.h"
#include "backends/cpu/routines/multiply.h"
#include "backends/cpu/routines/pack.h"
#include "backends/cpu/routines/thin.h"
#include "backends/cpu/routines/winograd.h"

#include "backends/cpu/routines/depthwise.h"

static const product_routines product_table = {
    .panel_columns = PANEL_COLUMNS,
    .block_floats = BLOCK_KIB * 1024 / sizeof(float),
    .multiply = multiply,
    .finish = finish,
    .spread_grid = spread_grid,
    .gather_grid = gather_grid,
    .spin = spin,
    .dot_rows = dot_rows,
    .add_rows = add_rows,
    .weigh_taps = weigh_taps,
    .correlate_taps = correlate_taps,
    .pack = pack,
    .pack_transposed = pack_transposed,
    .pack_patches = pack_patches,
    .pack_stretches = pack_stretches,
    .pack_tiles = pack_tiles,
    .weigh_scores = weigh_scores,
    .weigh_scores_backward = weigh_scores_backward,
};
