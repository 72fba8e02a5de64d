/* Chooses a partition. */
#include "passes/divide.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"

static int name_count(const char *names) {
    int count = 1;
    for (const char *comma = names; (comma = strchr(comma, ',')) != NULL; comma++) {
        count++;
    }
    return count;
}

/* ---- What a grid needs of the model ---- */

/* The model as the first rank of the tensor axis has it. */
static trga_status first_part(definition **part, const definition *model, int ranks,
                              variable_spread *variables) {
    TRY(definition_clone(part, model));
    return pass_split_tensors(*part, (cut_rank){0, ranks}, variables);
}

static bool any_is_cut(const variable_spread *variables, const definition *model) {
    for (int i = 0; i < model->parameter_count; i++) {
        if (is_cut(variables[i].cut)) {
            return true;
        }
    }
    return false;
}

/* `scratch` has room for every variable. */
static bool can_split(const definition *model, int ranks, variable_spread *scratch) {
    definition *part = NULL;
    bool can = ranks == 1 ||
               (first_part(&part, model, ranks, scratch) == TRGA_OK && any_is_cut(scratch, model));
    definition_free(part);
    return can;
}

/* ---- Refusals ---- */

static int distance(grid a, grid b) {
    return abs(a.tensor - b.tensor) + abs(a.pipeline - b.pipeline);
}

/* Adds the grids nearest to the one asked for to this thread's message. */
static trga_status suggest(const partition *p, const definition *model, int ranks) {
    enum { MOST = 3 };
    saved_error cause = {0};
    error_save(&cause, TRGA_ERROR_INVALID);
    grid best[MOST + 1];
    int count = 0;
    int stages = most_stages(model);
    for (int tensor = 1; tensor <= ranks; tensor++) {
        if (ranks % tensor != 0 || !can_split(model, tensor, p->variables)) {
            continue;
        }
        for (int pipeline = 1; pipeline <= stages; pipeline++) {
            if (ranks / tensor % pipeline != 0) {
                continue;
            }
            grid fits = {ranks / tensor / pipeline, tensor, pipeline};
            int place = count;
            for (; place > 0 && distance(best[place - 1], p->size) > distance(fits, p->size);
                 place--) {
                best[place] = best[place - 1];
            }
            best[place] = fits;
            count += count < MOST;
        }
    }
    short_text list = {""};
    for (int i = 0; i < count; i++) {
        text_append(list.chars, sizeof list.chars, "%s--tp %d --pp %d",
                    i == 0          ? ""
                    : i + 1 < count ? ", "
                                    : " or ",
                    best[i].tensor, best[i].pipeline);
    }
    return FAIL(TRGA_ERROR_INVALID, "%s; on %d device%s, use %s", cause.message, ranks,
                ranks == 1 ? "" : "s", list.chars);
}

static trga_status read_request(partition *p, const trga_device_options *wanted) {
    if (wanted->tensor_parallel < 0 || wanted->pipeline_parallel < 0 || wanted->zero < 0 ||
        wanted->zero > 3) {
        return FAIL(
            TRGA_ERROR_INVALID,
            "tensor_parallel and pipeline_parallel are counts of ranks, and zero is from 0 to 3");
    }
    int named = wanted->stage_starts != NULL ? 1 + name_count(wanted->stage_starts) : 0;
    if (named > 0 && wanted->pipeline_parallel > 0 && named != wanted->pipeline_parallel) {
        return FAIL(TRGA_ERROR_INVALID,
                    "a pipeline of %d stages needs the first layer of each but the first, which is "
                    "%d names, not %d",
                    wanted->pipeline_parallel, wanted->pipeline_parallel - 1, named - 1);
    }
    p->size.tensor = (int)max_i64(wanted->tensor_parallel, 1);
    p->size.pipeline = (int)max_i64(max_i64(wanted->pipeline_parallel, named), 1);
    return TRGA_OK;
}

static bool is_possible(const partition *p, const definition *model, int ranks) {
    int64_t replica = (int64_t)p->size.tensor * p->size.pipeline;
    if (ranks % replica != 0) {
        error_set("--tp %d --pp %d needs a multiple of %lld devices", p->size.tensor,
                  p->size.pipeline, (long long)replica);
    } else if (p->size.pipeline > most_stages(model)) {
        error_set("the model's layers make at most %d stages, not %d", most_stages(model),
                  p->size.pipeline);
    } else if (!can_split(model, p->size.tensor, p->variables)) {
        error_set("the model has no weight that can be cut into %d parts", p->size.tensor);
    } else {
        return true;
    }
    return false;
}

/* ---- Which stages hold what ---- */

static trga_status find_holders(partition *p, const definition *part) {
    for (const node *n = part->graph->first; n != NULL; n = n->next) {
        for (int i = 0; i < n->input_count; i++) {
            if (n->inputs[i]->variable > 0) {
                p->variables[n->inputs[i]->variable - 1].stages |= UINT64_C(1)
                                                                   << partition_stage(p, n->origin);
            }
        }
    }
    for (int i = 0; i < definition_variable_count(part); i++) {
        uint64_t *stages = &p->variables[i].stages;
        if (i >= part->parameter_count) { /* every stage works out the batch's counts */
            *stages = UINT64_MAX >> (MAX_STAGES - p->size.pipeline);
        }
        *stages = *stages != 0 ? *stages : 1;
        bool is_new_tie = i < part->parameter_count && (*stages & (*stages - 1)) != 0;
        for (int tie = 0; tie < p->tie_count; tie++) {
            is_new_tie = is_new_tie && p->ties[tie] != *stages;
        }
        if (is_new_tie) {
            uint64_t *added = ARENA_APPEND(&p->memory, p->ties, p->tie_count);
            if (added == NULL) {
                return TRGA_ERROR_MEMORY;
            }
            *added = *stages;
        }
    }
    return TRGA_OK;
}

static trga_status spread(partition *p, const definition *model, const char *stage_starts) {
    definition *part = NULL;
    trga_status status =
        p->size.tensor > 1 ? first_part(&part, model, p->size.tensor, p->variables) : TRGA_OK;
    model = part != NULL ? part : model;
    status = status == TRGA_OK ? choose_stages(p, model, stage_starts) : status;
    status = status == TRGA_OK ? find_holders(p, model) : status;
    definition_free(part);
    return status;
}

trga_status partition_create(partition *made, const definition *model, int ranks,
                             const trga_device_options *wanted) {
    *made = (partition){0};
    TRY(read_request(made, wanted));
    made->variables = arena_allocate(&made->memory, (size_t)definition_variable_count(model),
                                     sizeof(variable_spread));
    if (made->variables == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    if (!is_possible(made, model, ranks)) {
        return suggest(made, model, ranks);
    }
    made->size.data = ranks / made->size.tensor / made->size.pipeline;
    made->zero = made->size.data > 1 ? wanted->zero : 0;
    if (made->zero != wanted->zero) {
        log_line(TRGA_LOG_INFO,
                 "ZeRO has nothing to shard, since no two devices are data parallel");
    }
    return spread(made, model, wanted->stage_starts);
}

void partition_release(partition *p) {
    arena_release(&p->memory);
    *p = (partition){0};
}
