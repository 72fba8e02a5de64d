/* Tries every grid, and keeps each one's best arrangement for each ZeRO stage that may be worth it.
 */
#include <math.h>
#include <stdlib.h>

#include "base/versioned.h"
#include "passes/divide.h"
#include "runtime/recipe.h"
#include "train/plan/rehearsal.h"
#include "train/trainer.h"

enum { MOST_MICRO_BATCHES = 1024 };

/* Twice the micro-batches are tried again only while they gain this share of a step. */
#define WORTHWHILE_GAIN 0.02

typedef struct search {
    definition *model;
    trga_device_options held;
    machine machine;
    job_use use;
    batch_dims size;
    bool may_cut; /* the batch into micro-batches, with the same result */

    trga_placement *found;
    int found_count;
    arena memory;
    uint64_t leanest;    /* the least memory of any arrangement, or 0 */
    saved_error refusal; /* the first reason that one was not possible */
} search;

/* What cannot be done is passed over. Any other failure ends the search. */
static trga_status note_refusal(search *s, trga_status status) {
    if (status != TRGA_ERROR_INVALID && status != TRGA_ERROR_UNSUPPORTED) {
        return status;
    }
    error_save(&s->refusal, status);
    return TRGA_OK;
}

/* Activations shrink in proportion to the micro-batches at best. */
static int64_t fewest_that_may_fit(int64_t tried, footprint needed, uint64_t limit) {
    double factor = (double)(needed.total - needed.fixed) / (double)(limit - needed.fixed);
    return tried << (int)fmax(1, fmin(ceil(log2(factor)), 16));
}

/* Leaves `best` zeroed if nothing fits. */
static trga_status try_micro_batches(trga_placement *best, search *s, rehearsal *r,
                                     bool recompute) {
    uint64_t limit = s->machine.figures.memory;
    grid size = r->partition.size;
    int held = s->held.micro_batches;
    int64_t most = held > 0 ? held : min_i64(ceil_div(s->size.rows, size.data), MOST_MICRO_BATCHES);
    most = held > 0 || s->may_cut ? most : 1;
    for (int64_t count = held > 0 ? held : min_i64(size.pipeline, most);;) {
        footprint needed;
        trga_status status = rehearsal_arrange(&needed, r, (int)count, recompute);
        if (status != TRGA_OK) {
            return note_refusal(s, status);
        }
        s->leanest = s->leanest == 0 || needed.total < s->leanest ? needed.total : s->leanest;
        bool go_on = needed.fixed < limit;
        if (needed.total <= limit) {
            trga_placement timed;
            TRY(rehearsal_time(&timed, r));
            timed.memory = needed.total;
            double before = best->memory > 0 ? best->step_seconds : INFINITY;
            *best = timed.step_seconds < before ? timed : *best;
            go_on = timed.bubble > 2 * WORTHWHILE_GAIN &&
                    timed.step_seconds < (1 - WORTHWHILE_GAIN) * before;
        }
        if (!go_on || count == most) {
            return TRGA_OK;
        }
        count = min_i64(
            needed.total <= limit ? 2 * count : fewest_that_may_fit(count, needed, limit), most);
    }
}

/* The weights, their gradients and the optimizer's state of the rank that has the most, or less. */
static uint64_t least_fixed_bytes(const search *s, const rehearsal *r) {
    uint64_t most = 0;
    for (const understudy *u = r->stages; u < r->stages + r->count; u++) {
        uint64_t bytes = u->replica.role.variable_bytes;
        for (int i = 0; i < s->model->parameter_count; i++) {
            const portion *own = &u->replica.role.portions[i];
            if (own->held && s->model->graph->values[s->model->parameters[i].value]->trainable) {
                int64_t gradient =
                    r->partition.zero >= 2 ? own->shard.count : shape_elements(&own->type.shape);
                bytes +=
                    (uint64_t)(gradient + moment_count(&s->use.rule.recipe) * own->shard.count) *
                    sizeof(float);
            }
        }
        most = bytes > most ? bytes : most;
    }
    return most;
}

static trga_status try_arrangements(trga_placement *best, search *s, rehearsal *r) {
    uint64_t fixed = least_fixed_bytes(s, r);
    if (fixed >= s->machine.figures.memory) {
        s->leanest = s->leanest == 0 || fixed < s->leanest ? fixed : s->leanest;
        return TRGA_OK;
    }
    TRY(try_micro_batches(best, s, r, s->held.recompute));
    return best->memory == 0 && !s->held.recompute ? try_micro_batches(best, s, r, true) : TRGA_OK;
}

static trga_status try_division(trga_placement *best, search *s,
                                const trga_device_options *division) {
    *best = (trga_placement){0};
    rehearsal r = {.machine = &s->machine, .use = s->use, .size = s->size};
    trga_status status = rehearsal_begin(&r, s->model, division);
    status = status == TRGA_OK ? try_arrangements(best, s, &r) : note_refusal(s, status);
    rehearsal_end(&r);
    if (status != TRGA_OK || best->memory == 0) {
        return status;
    }
    trga_placement *added = ARENA_APPEND(&s->memory, s->found, s->found_count);
    if (added == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    *added = *best;
    return TRGA_OK;
}

/* ZeRO-1 divides the update's time. Its later stages only cost time, so they are tried only while
 * memory is short. */
static trga_status try_grid(search *s, int tensor, int pipeline) {
    trga_device_options division = s->held;
    division.tensor_parallel = tensor;
    division.pipeline_parallel = pipeline;
    bool has_replicas = s->machine.ranks > (int64_t)tensor * pipeline;
    int last = !has_replicas ? 0 : s->held.zero != 0 ? s->held.zero : 3;
    for (division.zero = has_replicas ? s->held.zero : 0; division.zero <= last; division.zero++) {
        trga_placement best;
        TRY(try_division(&best, s, &division));
        bool squeezed = best.memory == 0 || (best.recompute && !s->held.recompute) ||
                        (pipeline == 1 && best.micro_batches > 1 && s->held.micro_batches == 0);
        if (division.zero >= 1 && !squeezed) {
            break;
        }
    }
    return TRGA_OK;
}

/* A layer is shared only within a host, and a device is given rows if any grid can see to that. */
static trga_status try_grids(search *s, bool all_have_rows) {
    int ranks = s->machine.ranks;
    int held_tensor = s->held.tensor_parallel;
    int held_stages = s->held.pipeline_parallel;
    int deepest = most_stages(s->model);
    for (int tensor = 1; tensor <= ranks; tensor++) {
        bool wanted = held_tensor > 0 ? tensor == held_tensor
                                      : s->machine.figures.devices_per_host % tensor == 0;
        for (int pipeline = 1; wanted && ranks % tensor == 0 && pipeline <= deepest; pipeline++) {
            if (ranks / tensor % pipeline == 0 && (held_stages == 0 || pipeline == held_stages) &&
                (ranks / tensor / pipeline <= s->size.rows) == all_have_rows) {
                TRY(try_grid(s, tensor, pipeline));
            }
        }
    }
    return TRGA_OK;
}

/* Checks what is held, and sets `may_cut`. */
static trga_status study_model(search *s) {
    trga_device_options division = s->held;
    division.zero = s->machine.ranks > 1 ? division.zero : 0;
    rehearsal r = {.machine = &s->machine, .use = s->use, .size = s->size};
    footprint needed = {0};
    trga_status status = rehearsal_begin(&r, s->model, &division);
    if (status == TRGA_OK) {
        s->held.pipeline_parallel =
            s->held.stage_starts != NULL ? r.partition.size.pipeline : s->held.pipeline_parallel;
        trga_status cut = rehearsal_arrange(&needed, &r, 2, false);
        s->may_cut = cut == TRGA_OK && !needed.uses_batch_statistics;
        status = cut != TRGA_ERROR_UNSUPPORTED ? cut : TRGA_OK;
    }
    rehearsal_end(&r);
    return status;
}

static trga_status explain_failure(const search *s) {
    if (s->leanest == 0) {
        return error_restore(&s->refusal);
    }
    return FAIL(TRGA_ERROR_MEMORY,
                "no placement fits in %s a device, as the leanest needs %s or more; use more "
                "devices, a half precision or %s",
                text_bytes(s->machine.figures.memory).chars, text_bytes(s->leanest).chars,
                !s->may_cut || s->held.micro_batches > 0 ? "more micro-batches"
                                                         : "a smaller model");
}

static int fastest_first(const void *left, const void *right) {
    const trga_placement *a = left;
    const trga_placement *b = right;
    int order = (a->step_seconds > b->step_seconds) - (a->step_seconds < b->step_seconds);
    return order != 0 ? order : (a->memory > b->memory) - (a->memory < b->memory);
}

static trga_status run_search(search *s, const trga_model *model, const trga_recipe *recipe,
                              const trga_plan_options *options) {
    trga_plan_options o;
    update_rule rule;
    TRY(OPTIONS_READ(&o, options));
    TRY(OPTIONS_READ(&s->held, o.device_options));
    s->held.size = sizeof s->held;
    if (s->held.pooling != TRGA_ALL_REDUCE || s->held.balance) {
        return FAIL(TRGA_ERROR_UNSUPPORTED, "the planner has no model of parameter servers or of "
                                            "unequal devices; place the model yourself");
    }
    TRY(recipe_read(&rule, recipe));
    TRY(trainer_describe(&s->use, &s->size, model, &rule));
    TRY(model_check_length(model, s->size.length));
    TRY(definition_clone(&s->model, model->definition));
    s->model->local_statistics = s->held.local_batch_norm;
    TRY(machine_open(&s->machine, &o, &s->held));
    TRY(study_model(s));
    TRY(try_grids(s, true));
    TRY(s->found_count == 0 ? try_grids(s, false) : TRGA_OK);
    if (s->found_count == 0) {
        return explain_failure(s);
    }
    qsort(s->found, (size_t)s->found_count, sizeof *s->found, fastest_first);
    return TRGA_OK;
}

trga_status trga_plan(const trga_model *model, const trga_recipe *recipe,
                      const trga_plan_options *options, trga_placement_fn take, void *user) {
    REQUIRE(model);
    REQUIRE(recipe);
    REQUIRE(take);
    search s = {0};
    trga_status status = run_search(&s, model, recipe, options);
    machine_close(&s.machine);
    for (int i = 0; status == TRGA_OK && i < s.found_count && take(&s.found[i], user); i++) {
    }
    definition_free(s.model);
    arena_release(&s.memory);
    return status;
}
