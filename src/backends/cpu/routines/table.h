/* Defines ISA: all the routines, for the vector layer that comes before. */
#include "backends/cpu/routines/functions.h"

#include "backends/cpu/routines/channels.h"
#include "backends/cpu/routines/fold.h"
#include "backends/cpu/routines/map.h"
#include "backends/cpu/routines/multiply.h"
#include "backends/cpu/routines/pack.h"
#include "backends/cpu/routines/random.h"
#include "backends/cpu/routines/slide.h"
#include "backends/cpu/routines/update.h"

const isa ISA = {
    .lanes = LANES,
    .panel_columns = PANEL_COLUMNS,
    .block_floats = BLOCK_KIB * 1024 / sizeof(float),
    .multiply = multiply,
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
    .slide = slide,
    .unpool = unpool,
    .dropout_factors = dropout_factors,
    .sgd = sgd,
    .adam = adam,
};
