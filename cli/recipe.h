/* How `triga train` trains: the flags of a recipe, and what they default to. */
#ifndef TRIGA_CLI_RECIPE_H
#define TRIGA_CLI_RECIPE_H

#include "flags.h"

extern const flag_group length_flags, optimizer_flags;

/* Refuses flags that contradict each other or would do nothing, and gives the others their final
 * values, so that they repeat the run on any devices. */
bool recipe_resolve(settings *flags);

/* The recipe that the resolved flags give for this many samples, with its length in `steps`. */
bool recipe_make(trga_recipe *recipe, const settings *flags, int64_t samples);

/* Such as "adam, lr 0.003, cosine schedule". */
const char *recipe_describe(const settings *flags);

#endif
