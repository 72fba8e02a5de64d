#include "train/trainer.h"

#include <inttypes.h>
#include <math.h>

#include "base/versioned.h"

#include "train/recipe.h"

struct trga_trainer {
    trga_model *model;
    job *job;
    int64_t steps;
    double lr;
    const trga_tensor **tensors; /* of the present batch */
};

static trga_status set_up(trga_trainer *trainer, const update_rule *rule) {
    TRY(recipe_check_length(&rule->recipe));
    trainer->tensors =
        memory_allocate((size_t)trainer->model->definition->input_count, sizeof(trga_tensor *));
    if (trainer->tensors == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    batch_dims planned = {rule->recipe.batch_size, rule->recipe.seq_len};
    const definition *d = trainer->model->definition;
    if (!definition_has_sequence(d) && planned.length != 0) {
        return FAIL(TRGA_ERROR_INVALID,
                    "the model takes no sequences, so the recipe's `seq_len` must be 0");
    }
    if (definition_has_sequence(d) && planned.length == 0) {
        planned.length = max_i64(d->shortest_sequence, 1);
    }
    TRY(job_create(&trainer->job, trainer->model,
                   &(job_use){.purpose = PURPOSE_TRAIN, .rule = *rule}));
    return job_reserve(trainer->job, planned);
}

trga_status trainer_create(trga_trainer **created, trga_model *model, const update_rule *rule) {
    TRY(ALLOCATE(*created, 1));
    **created = (trga_trainer){.model = model, .lr = rule->recipe.lr};
    model->references++;
    trga_status status = set_up(*created, rule);
    if (status != TRGA_OK) {
        trga_trainer_free(*created);
        *created = NULL;
    }
    return status;
}

trga_status trga_trainer_create(trga_trainer **trainer, trga_model *model,
                                const trga_recipe *recipe) {
    REQUIRE(trainer);
    *trainer = NULL;
    REQUIRE(model);
    REQUIRE(recipe);
    update_rule rule;
    TRY(recipe_read(&rule, recipe));
    return trainer_create(trainer, model, &rule);
}

void trga_trainer_free(trga_trainer *trainer) {
    if (trainer != NULL) {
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

trga_status trainer_run(trga_trainer *trainer, feed *batch) {
    batch->number = trainer->model->batches_consumed;
    batch->lr = trainer->lr;
    TRY(job_run(trainer->job, batch));
    trainer->model->batches_consumed++;
    trainer->steps++;
    return TRGA_OK;
}

trga_status trainer_result(trga_step_result *result, trga_trainer *trainer) {
    update_state state;
    TRY(job_read(trainer->job, &state, (home){SLOT_OPTIMIZER, 0}, sizeof state));
    *result = (trga_step_result){sizeof *result, trainer->steps,  state.skipped,
                                 state.loss,     state.grad_norm, state.lr};
    if (state.diverged_step != 0) {
        return FAIL(
            TRGA_ERROR_DIVERGED,
            "step %" PRId64 ": the %s is not finite, so the weights stay as they were before "
            "it; lower the learning rate, or check the data for NaN and for labels out of range",
            state.diverged_step, isfinite(state.loss) ? "gradient" : "loss");
    }
    return TRGA_OK;
}

job *trainer_job(const trga_trainer *trainer) {
    return trainer->job;
}

/* Each step works out the other members of the state anew. */
trga_status trainer_seek(trga_trainer *trainer, const trga_progress *progress) {
    update_state state = {.updates = progress->step - progress->skipped_steps,
                          .skipped = progress->skipped_steps,
                          .loss = progress->loss,
                          .grad_norm = progress->grad_norm,
                          .lr = progress->lr};
    trainer->steps = progress->step;
    return job_write(trainer->job, (home){SLOT_OPTIMIZER, 0}, &state, sizeof state);
}

trga_status trga_trainer_step(trga_step_result *result, trga_trainer *trainer,
                              trga_tensor *const *batch, int count) {
    REQUIRE(trainer);
    TRY(versioned_check(result));
    feed given = {.tensors = trainer->tensors};
    TRY(model_check_batch(trainer->tensors, &given.size, trainer->model, batch, count, true));
    TRY(trainer_run(trainer, &given));
    if (result == NULL) {
        return TRGA_OK;
    }
    trga_step_result latest = {0};
    trga_status status = trainer_result(&latest, trainer);
    TRY(RESULT_WRITE(result, &latest));
    return status;
}
