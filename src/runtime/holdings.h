/* Between a whole tensor on the host and what a model's ranks hold of it: of a variable, or of
 * anything that is divided as one is, such as its optimizer state or a copy. */
#ifndef TRIGA_RUNTIME_HOLDINGS_H
#define TRIGA_RUNTIME_HOLDINGS_H

#include "runtime/model.h"

/* Some of the stored elements of a rank's portion. Both addresses are NULL if it has none. */
typedef struct holding {
    device_memory *on_device;
    char *on_host;
    trga_dtype dtype;
    bool is_shard; /* it has only the portion's `shard`, which starts at the address */
} holding;

typedef struct holder {
    holding (*of)(const trga_model *model, int rank, int index, const void *user);
    const void *user;
} holder;

/* The variables themselves. */
extern const holder held_weights;

/* `whole` is F32 and row-major, with the shape of variable `index`. Where a divided model spans
 * processes, they all collect together, and each gets all of it. Holdings on the host of a model
 * that does not may be collected by any thread. */
trga_status holdings_collect(float *whole, const trga_model *model, int index, const holder *from);
trga_status holdings_distribute(const trga_model *model, int index, const holder *to,
                                const float *whole);

#endif
