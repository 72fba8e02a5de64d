/* The control plane, as a model sees it: one that is a process's alone has no company, and for it
 * these do what they would for rank 0 of 1. */
#ifndef TRIGA_RUNTIME_COMPANY_H
#define TRIGA_RUNTIME_COMPANY_H

#include <string.h>

#include "comm/world/world.h"
#include "runtime/model.h"

static inline bool has_company(const trga_model *model) {
    return team_spans_processes(model->team);
}

static inline int company_size(const trga_model *model) {
    return has_company(model) ? team_total(model->team) : 1;
}

/* Whether this is the process that reads checkpoints and writes files. */
static inline bool company_leads(const trga_model *model) {
    return team_first(model->team) == 0;
}

static inline trga_status company_broadcast(const trga_model *model, void *bytes, size_t size,
                                            const char *about) {
    return has_company(model) ? world_broadcast(bytes, size, 0, about) : TRGA_OK;
}

static inline trga_status company_gather(void *all, const trga_model *model, const void *own,
                                         size_t size, const char *about) {
    if (has_company(model)) {
        return world_all_gather(all, own, size, about);
    }
    memcpy(all, own, size);
    return TRGA_OK;
}

/* Ends a piece of work. A failure goes to the others, and success waits to hear of theirs. */
static inline trga_status company_settle(const trga_model *model, trga_status own,
                                         const char *about) {
    if (!has_company(model)) {
        return own;
    }
    return own == TRGA_OK ? world_barrier(about) : world_confer(own);
}

#endif
