/* The files of an export, which are written aside and then take their places. A folder has a
 * manifest only while it has all that the manifest names. */
#ifndef TRIGA_FORMATS_STABLEHLO_FOLDER_H
#define TRIGA_FORMATS_STABLEHLO_FOLDER_H

#include "base/file.h"

#define STABLEHLO_FORMAT "triga-stablehlo"
enum { STABLEHLO_FORMAT_VERSION = 1 };

#define STABLEHLO_MANIFEST "manifest.json"
#define STABLEHLO_WEIGHTS "weights.safetensors"
#define STABLEHLO_FORWARD "forward.mlir"
#define STABLEHLO_STEP "train_step.mlir"

typedef struct export_draft {
    file_path path;
    file_path aside; /* the folder to write in */
    bool exists;
} export_draft;

/* `path` is new, an empty folder or an earlier export. */
trga_status export_draft_begin(export_draft *draft, const char *path);

/* As draft_end. */
trga_status export_draft_end(const export_draft *draft, trga_status status);

#endif
