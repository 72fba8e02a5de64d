#include "runtime/profile.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/system.h"
#include "triga/profile.h"

#define WORDS_OF(type) ((int64_t)(sizeof(type) / sizeof(int32_t)))

/* ---- Recording ---- */

void profile_drop(trga_model *model) {
    for (int rank = 0; model->recorders != NULL && rank < team_size(model->team); rank++) {
        memory_free(model->recorders[rank].intervals);
    }
    memory_free(model->recorders);
    model->recorders = NULL;
}

static trga_status meet(team *t) {
    return team_sum_words(t, &(int32_t){0}, 1);
}

/* One moment, on this process's clock: when the first left a meeting of all. A clock that could be
 * the first's takes its very reading, and another is right to the latency of a collective. */
static trga_status agree_on_zero(double *zero, team *t) {
    TRY(meet(t));
    double before = system_seconds();
    TRY(meet(t));
    double own = system_seconds();
    double first = team_first(t) == 0 ? own : 0;
    TRY(team_sum_words(t, &first, WORDS_OF(double)));
    *zero = first >= before && first <= system_seconds() ? first : own;
    return TRGA_OK;
}

static trga_status make_recorders(trga_model *model, int batches) {
    double zero = 0;
    TRY(agree_on_zero(&zero, model->team));
    TRY(ALLOCATE(model->recorders, team_size(model->team)));
    for (recorder *r = model->recorders; r < model->recorders + team_size(model->team); r++) {
        *r = (recorder){.zero = zero, .batches_wanted = batches};
        TRY(ALLOCATE(r->intervals, MOST_INTERVALS));
    }
    return TRGA_OK;
}

trga_status trga_model_record(trga_model *model, int batches) {
    REQUIRE(model);
    if (batches < 0) {
        return FAIL(TRGA_ERROR_INVALID, "cannot record %d batches; give 0 or more", batches);
    }
    profile_drop(model);
    trga_status status = batches > 0 ? make_recorders(model, batches) : TRGA_OK;
    if (status != TRGA_OK) {
        profile_drop(model);
    }
    return status;
}

/* ---- Gathering ---- */

/* The caller frees `*intervals`, also after a failure. */
static trga_status fetch(interval **intervals, int32_t *count, trga_model *model, int rank) {
    int index = rank - team_first(model->team);
    const recorder *own =
        index >= 0 && index < team_size(model->team) ? &model->recorders[index] : NULL;
    *count = own != NULL ? own->count : 0;
    TRY(team_sum_words(model->team, count, 1));
    TRY(ALLOCATE(*intervals, *count));
    if (own != NULL) {
        memcpy(*intervals, own->intervals, (size_t)*count * sizeof(interval));
    }
    return team_sum_words(model->team, *intervals, *count * WORDS_OF(interval));
}

trga_status profile_visit(trga_model *model, rank_record_fn take, void *user) {
    if (model->recorders == NULL) {
        return FAIL(TRGA_ERROR_INVALID,
                    "the model has no record; call trga_model_record before it runs");
    }
    saved_error first = {0};
    bool is_cut_short = false;
    for (int rank = 0; rank < team_total(model->team); rank++) {
        interval *intervals = NULL;
        int32_t count = 0;
        trga_status status = fetch(&intervals, &count, model, rank);
        if (status == TRGA_OK && first.status == TRGA_OK) {
            error_save(&first, take(&(rank_record){rank, intervals, count}, user));
        }
        memory_free(intervals);
        TRY(status);
        is_cut_short = is_cut_short || count == MOST_INTERVALS;
    }
    if (is_cut_short) {
        log_line(TRGA_LOG_WARNING, "the record has only a rank's first %d events", MOST_INTERVALS);
    }
    return error_restore(&first);
}

/* ---- By op ---- */

typedef struct tally {
    trga_op_time *ops;
    int count;
    arena memory;
} tally;

/* NULL if there is no memory for a new one. */
static trga_op_time *entry_for(tally *t, const interval *i) {
    for (int op_index = 0; op_index < t->count; op_index++) {
        if (strcmp(t->ops[op_index].name, i->name) == 0) {
            return &t->ops[op_index];
        }
    }
    const char *name = arena_copy_string(&t->memory, i->name);
    trga_op_time *added = name != NULL ? ARENA_APPEND(&t->memory, t->ops, t->count) : NULL;
    if (added != NULL) {
        *added = (trga_op_time){.name = name, .is_exchange = i->kind != INTERVAL_KERNEL};
    }
    return added;
}

/* The first batch pays for page faults, and for libraries setting themselves up. */
static trga_status add_up(const rank_record *record, void *user) {
    const interval *end = record->intervals + record->count;
    for (const interval *i = record->intervals; i < end; i++) {
        if (i->batch == 0 && end[-1].batch > 0) {
            continue;
        }
        trga_op_time *sums = entry_for(user, i);
        if (sums == NULL) {
            return TRGA_ERROR_MEMORY;
        }
        sums->calls += i->kind != INTERVAL_WAIT;
        sums->seconds += i->kind != INTERVAL_EXCHANGE ? i->end - i->begin : 0;
        sums->flops += i->flops;
        sums->bytes += i->bytes;
    }
    return TRGA_OK;
}

static int longest_first(const void *left, const void *right) {
    const trga_op_time *a = left;
    const trga_op_time *b = right;
    return (a->seconds < b->seconds) - (a->seconds > b->seconds);
}

trga_status trga_model_list_times(trga_model *model, trga_op_time_fn take, void *user) {
    REQUIRE(model);
    REQUIRE(take);
    tally all = {0};
    trga_status status = profile_visit(model, add_up, &all);
    if (status == TRGA_OK && all.count > 0) {
        qsort(all.ops, (size_t)all.count, sizeof *all.ops, longest_first);
        for (int i = 0; i < all.count && take(&all.ops[i], user); i++) {
        }
    }
    arena_release(&all.memory);
    return status;
}
