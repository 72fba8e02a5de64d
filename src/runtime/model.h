/* The inside of a model: its definition, its ranks, and each rank's copy of the weights. */
#ifndef TRIGA_RUNTIME_MODEL_H
#define TRIGA_RUNTIME_MODEL_H

#include <stdatomic.h>

#include "graph/definition.h"
#include "runtime/team.h"

typedef struct metadata_entry {
    const char *key;
    const char *text;
} metadata_entry;

struct trga_model {
    definition *definition;
    uint64_t seed;
    int references; /* the caller's, and one per trainer */
    atomic_bool interrupted;

    team *team;
    device_memory **weights; /* SLOT_PARAMETERS of each rank; NULL until first needed */
    struct job *predict;     /* made on first use */
    struct job *jobs;        /* all that exist, trainers' too, in a list */

    arena text; /* holds what follows */
    metadata_entry *metadata;
    int metadata_count;
    const char **class_names; /* NULL, or one per class */
};

/* Allocates and initializes the weights, unless that has been done. */
trga_status model_materialize(trga_model *model);

/* Copy parameter `index` from and to the host, where it is F32 and row-major. */
trga_status model_read_parameter(trga_model *model, int index, float *data);
trga_status model_write_parameter(trga_model *model, int index, const float *data);

/* `names` has trga_model_class_count entries. */
trga_status model_set_class_names(trga_model *model, const char *const *names);

#endif
