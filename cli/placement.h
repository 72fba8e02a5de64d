/* Placements from the planner, as flags. Functions that return false have printed the error. */
#ifndef TRIGA_CLI_PLACEMENT_H
#define TRIGA_CLI_PLACEMENT_H

#include "flags.h"

/* In lasting memory, the fastest first. */
typedef struct ranking {
    trga_placement *placements;
    int count;
} ranking;

/* Keeps to what the flags say of the placement. `cluster` is NULL for --devices. It may move the
 * model, which is best done before it has weights. */
bool placement_rank(ranking *ranked, trga_model *model, const trga_recipe *recipe,
                    const trga_cluster *cluster, const settings *flags);

/* Gives the flags the placement's values. */
void placement_adopt(settings *flags, const trga_placement *chosen);

/* Replaces --parallel auto, if it is given, by the flags of the best placement, or of the one that
 * a run which is resumed has chosen before. */
bool placement_choose(trga_model *model, const trga_recipe *recipe, settings *flags);

#endif
