/* Which of a file's tensors each of a model's parameters is to become. */
#ifndef TRIGA_FORMATS_MODEL_MATCH_H
#define TRIGA_FORMATS_MODEL_MATCH_H

#include "base/text.h"
#include "formats/weights.h"
#include "graph/definition.h"

typedef struct match {
    const stored_tensor *tensor;
    bool kept; /* the parameter stays as it is */
} match;

typedef struct model_match {
    const definition *definition;
    const trga_weights *file;
    match *parameters;
    bool other_task;   /* the file lacks some of the head's layers */
    short_text notice; /* says what the model keeps of its own; empty if nothing */
} model_match;

/* Completes a match that has its definition and file, in memory from `scratch`, or lists what does
 * not fit. With `any_head`, the model keeps a head that the file lacks or has in another size. */
trga_status model_match_find(model_match *m, bool any_head, arena *scratch);

#endif
