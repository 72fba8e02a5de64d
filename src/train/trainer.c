#include "train/trainer.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/log.h"
#include "base/versioned.h"
#include "runtime/company.h"
#include "runtime/recipe.h"
#include "train/pace.h"

struct trga_trainer {
    trga_model *model;
    job *job;
    int64_t steps;
    servers *servers; /* or NULL, as is */
    pace *pace;
    double lr;
    const trga_tensor **tensors; /* of the present batch */
};

trga_status trainer_describe(job_use *use, batch_dims *planned, const trga_model *model,
                             const update_rule *rule) {
    TRY(recipe_check_length(&rule->recipe));
    *planned = (batch_dims){rule->recipe.batch_size, rule->recipe.seq_len};
    const definition *d = model->definition;
    if (!definition_has_sequence(d) && planned->length != 0) {
        return FAIL(TRGA_ERROR_INVALID,
                    "the model takes no sequences, so the recipe's `seq_len` must be 0");
    }
    if (definition_has_sequence(d) && planned->length == 0) {
        planned->length = max_i64(d->shortest_sequence, 1);
    }
    *use = (job_use){.purpose = PURPOSE_TRAIN, .rule = *rule};
    double *scale = &use->rule.recipe.loss_scale;
    if (*scale == 0) {
        *scale = definition_uses(d, TRGA_F16) && d->level != TRGA_O3 ? TRGA_DYNAMIC_LOSS_SCALE : 1;
    }
    return TRGA_OK;
}

static trga_status set_up(trga_trainer *trainer, const update_rule *rule, byte_input bytes) {
    job_use use;
    batch_dims planned;
    TRY(trainer_describe(&use, &planned, trainer->model, rule));
    use.bytes = bytes;
    use.pooling = team_options(trainer->model->team)->pooling;
    trainer->tensors =
        memory_allocate((size_t)trainer->model->definition->input_count, sizeof(trga_tensor *));
    if (trainer->tensors == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    TRY(job_create(&trainer->job, trainer->model, &use));
    bool served = use.pooling != TRGA_ALL_REDUCE;
    if (served) {
        servers_plan(trainer->job);
    }
    TRY(job_reserve(trainer->job, planned));
    TRY(served ? servers_create(&trainer->servers, trainer->job) : TRGA_OK);
    TRY(pace_create(&trainer->pace, trainer->job, planned));
    double scale = use.rule.recipe.loss_scale;
    update_state first = {.loss_scale =
                              scale == TRGA_DYNAMIC_LOSS_SCALE ? FIRST_LOSS_SCALE : (float)scale};
    return trainer_seek(trainer, &first);
}

trga_status trainer_create(trga_trainer **created, trga_model *model, const update_rule *rule,
                           byte_input bytes) {
    TRY(ALLOCATE(*created, 1));
    **created = (trga_trainer){.model = model, .lr = rule->recipe.lr};
    model->references++;
    trga_status status = set_up(*created, rule, bytes);
    if (status != TRGA_OK) {
        trga_trainer_free(*created);
        *created = NULL;
    }
    const char *warning = trga_model_metadata(model, METADATA_TRAINING_WARNING);
    if (status == TRGA_OK && warning != NULL && warning[0] != '\0') {
        log_line(TRGA_LOG_WARNING, "%s", warning);
    }
    return status;
}

trga_status trga_trainer_create(trga_trainer **trainer, trga_model *model,
                                const trga_recipe *recipe) {
    REQUIRE(trainer);
    *trainer = NULL;
    REQUIRE(model);
    REQUIRE(recipe);
    if (team_options(model->team)->pooling == TRGA_ASYNC_SERVERS) {
        return FAIL(TRGA_ERROR_UNSUPPORTED,
                    "asynchronous workers take their own batches, so they cannot be given a step "
                    "at a time; use trga_fit or `triga train`");
    }
    update_rule rule;
    TRY(recipe_read(&rule, recipe));
    return trainer_create(trainer, model, &rule, (byte_input){0});
}

void trga_trainer_free(trga_trainer *trainer) {
    if (trainer != NULL) {
        servers_free(trainer->servers);
        pace_free(trainer->pace);
        job_free(trainer->job);
        trga_model_free(trainer->model);
        memory_free(trainer->tensors);
        memory_free(trainer);
    }
}

trga_status trga_trainer_set_lr(trga_trainer *trainer, double lr) {
    REQUIRE(trainer);
    TRY(recipe_check_lr(lr));
    trainer->lr = lr;
    return TRGA_OK;
}

static trga_status run_batch(trga_trainer *trainer, feed *batch) {
    return trainer->servers != NULL ? servers_run(trainer->servers, batch)
                                    : job_run(trainer->job, batch);
}

trga_status trainer_run(trga_trainer *trainer, feed *batch) {
    batch->number = trainer->model->batches_consumed;
    batch->lr = trainer->lr;
    batch->timed = pace_times_step(trainer->pace);
    TRY(run_batch(trainer, batch));
    trainer->model->batches_consumed++;
    trainer->steps++;
    return pace_observe(trainer->pace, batch->loading_seconds);
}

trga_status trainer_run_freely(trga_trainer *trainer, stretch *work) {
    work->first_number = trainer->model->batches_consumed - work->batches.first;
    work->lr = trainer->lr;
    TRY(servers_run_freely(trainer->servers, work));
    trainer->model->batches_consumed += work->batches.count;
    trainer->steps += work->batches.count;
    return TRGA_OK;
}

int64_t trainer_rebalancings(const trga_trainer *trainer) {
    return pace_changes(trainer->pace);
}

servers *trainer_servers(const trga_trainer *trainer) {
    return trainer->servers;
}

static trga_status settle(const trga_trainer *trainer) {
    return trainer->servers != NULL ? servers_settle(trainer->servers) : TRGA_OK;
}

trga_status trainer_state(update_state *state, trga_trainer *trainer) {
    TRY(settle(trainer));
    return job_read(trainer->job, state, (home){SLOT_OPTIMIZER, 0}, sizeof *state);
}

static trga_status explain_divergence(const update_state *state, const char *cause) {
    bool at_floor = state->overflows > 0 && state->loss_scale == 1;
    const char *advice =
        "lower the learning rate, or check the data for NaN and for labels out of range";
    if (isfinite(state->loss) && state->loss_scale > 1) {
        advice = "lower the loss scale, or make it dynamic";
    } else if (strstr(cause, " F16 ") != NULL) {
        advice = "use bf16, keep that layer in FP32, or lower the learning rate";
    }
    return FAIL(TRGA_ERROR_DIVERGED,
                "step %" PRId64
                ": the %s is not finite%s, so the weights stay as they were before it; %s%s%s",
                state->diverged_step, isfinite(state->loss) ? "gradient" : "loss",
                at_floor ? " even with the loss scale down to 1" : "", cause,
                cause[0] != '\0' ? "; " : "", advice);
}

trga_status trainer_result(trga_step_result *result, trga_trainer *trainer) {
    update_state state;
    TRY(trainer_state(&state, trainer));
    *result = (trga_step_result){sizeof *result,  trainer->steps, state.skipped,   state.loss,
                                 state.grad_norm, state.lr,       state.loss_scale};
    return state.diverged_step != 0 ? explain_divergence(&state, "") : TRGA_OK;
}

static trga_status find_cause(finding *cause, const trga_model *model, const probe *probes) {
    for (int rank = 0; rank < team_size(model->team); rank++) {
        finding own = probe_finding(&probes[rank], model->definition, model->partition->size,
                                    team_first(model->team) + rank);
        *cause = rank == 0 || finding_precedes(&own, cause) ? own : *cause;
    }
    finding *all = NULL;
    TRY(ALLOCATE(all, company_size(model)));
    trga_status status =
        company_gather(all, model, cause, sizeof *cause, "the cause of a divergence");
    for (int i = 0; status == TRGA_OK && i < company_size(model); i++) {
        *cause = i == 0 || finding_precedes(&all[i], cause) ? all[i] : *cause;
    }
    memory_free(all);
    return status;
}

trga_status trainer_diagnose(trga_trainer *trainer, feed *batch, int64_t step) {
    update_state state;
    TRY(trainer_state(&state, trainer));
    int ranks = team_size(trainer->model->team);
    finding cause = {.chars = ""};
    batch->number = trainer->model->batches_consumed - (trainer->steps - step) - 1;
    batch->timed = false;
    if (ALLOCATE(batch->probes, ranks) == TRGA_OK && run_batch(trainer, batch) == TRGA_OK) {
        (void)find_cause(&cause, trainer->model, batch->probes);
    }
    memory_free(batch->probes);
    return explain_divergence(&state, cause.chars);
}

job *trainer_job(const trga_trainer *trainer) {
    return trainer->job;
}

trga_status trainer_seek(trga_trainer *trainer, const update_state *state) {
    trainer->steps = state->updates + state->skipped;
    TRY(trainer->servers != NULL ? servers_seek(trainer->servers, state) : TRGA_OK);
    return job_write(trainer->job, (home){SLOT_OPTIMIZER, 0}, state, sizeof *state);
}

trga_status trga_trainer_step(trga_step_result *result, trga_trainer *trainer,
                              trga_tensor *const *batch, int count) {
    REQUIRE(trainer);
    TRY(versioned_check(result));
    feed given = {.tensors = trainer->tensors};
    TRY(model_check_batch(trainer->tensors, &given.size, trainer->model, batch, count, true));
    TRY(trainer_run(trainer, &given));
    if (result == NULL) {
        return settle(trainer);
    }
    trga_step_result latest = {0};
    trga_status status = trainer_result(&latest, trainer);
    update_state state;
    if (status == TRGA_ERROR_DIVERGED && trainer_state(&state, trainer) == TRGA_OK &&
        state.diverged_step == trainer->steps) {
        status = trainer_diagnose(trainer, &given, trainer->steps);
    }
    TRY(RESULT_WRITE(result, &latest));
    return status;
}
