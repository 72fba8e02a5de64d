/* A model as a folder of StableHLO, which docs/xla.md specifies. */
#ifndef TRIGA_FORMATS_STABLEHLO_EXPORT_H
#define TRIGA_FORMATS_STABLEHLO_EXPORT_H

#include "triga/export.h"

/* `options` has all its fields, and a `dtype` of F32 or BF16. */
trga_status stablehlo_export(trga_model *model, const char *folder,
                             const trga_export_options *options);

#endif
