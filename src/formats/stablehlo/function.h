/* One use of a model, prediction or a training step, as a StableHLO module for one device. */
#ifndef TRIGA_FORMATS_STABLEHLO_FUNCTION_H
#define TRIGA_FORMATS_STABLEHLO_FUNCTION_H

#include "formats/json.h"
#include "runtime/stages.h"

typedef struct function_request {
    const definition *model;
    job_use use;
    batch_dims size;
    uint64_t seed;
    int64_t first_batch; /* how many the model has consumed */
} function_request;

/* Makes the text, for memory_free, and puts "arguments" and "results" in `description`. */
trga_status stablehlo_function(char **text, json_t *description, const function_request *request);

#endif
