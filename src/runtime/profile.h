/* What a model's ranks have recorded, in whichever process. */
#ifndef TRIGA_RUNTIME_PROFILE_H
#define TRIGA_RUNTIME_PROFILE_H

#include "runtime/model.h"
#include "runtime/recorder.h"

typedef struct rank_record {
    int rank; /* among all */
    const interval *intervals;
    int count;
} rank_record;

typedef trga_status (*rank_record_fn)(const rank_record *record, void *user);

/* All the model's processes call it, and each is given every rank's record, one at a time. A
 * failure of `take` is returned once the others have had the rest. */
trga_status profile_visit(trga_model *model, rank_record_fn take, void *user);

void profile_drop(trga_model *model);

#endif
