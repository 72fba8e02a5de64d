/* Defines ISA: all the routines, for the vector layer that comes before. */
#include "backends/cpu/routines/functions.h"

#include "backends/cpu/routines/fold.h"

#include "backends/cpu/routines/attend.h"
#include "backends/cpu/routines/channels.h"
#include "backends/cpu/routines/map.h"
#include "backends/cpu/routines/multiply.h"
#include "backends/cpu/routines/pack.h"
#include "backends/cpu/routines/random.h"
#include "backends/cpu/routines/slide.h"
#include "backends/cpu/routines/standardize.h"
#include "backends/cpu/routines/thin.h"
#include "backends/cpu/routines/update.h"

const isa ISA = {
    .lanes = LANES,
    .panel_columns = PANEL_COLUMNS,
    .block_floats = BLOCK_KIB * 1024 / sizeof(float),
    .multiply = multiply,
    .dot_rows = dot_rows,
    .add_rows = add_rows,
    .pack = pack,
    .pack_transposed = pack_transposed,
    .pack_patches = pack_patches,
    .pack_tiles = pack_tiles,
    .transpose = transpose,
    .maps = maps,
    .affine = affine,
    .fold = fold,
    .fold_rows = fold_rows,
    .sum_of_squares = sum_of_squares,
    .exponentiate = exponentiate,
    .channel_sums = channel_sums,
    .channel_map = channel_map,
    .normalize_row = normalize_row,
    .normalize_row_backward = normalize_row_backward,
    .weigh_scores = weigh_scores,
    .weigh_scores_backward = weigh_scores_backward,
    .slide = slide,
    .unpool = unpool,
    .dropout_factors = dropout_factors,
    .sgd = sgd,
    .adam = adam,
};
