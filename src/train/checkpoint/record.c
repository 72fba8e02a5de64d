#include "train/checkpoint/record.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <string.h>

#include "train/checkpoint/settings.h"

typedef struct member {
    const char *key;
    size_t offset;
    bool optional; /* 0 if it is absent */
} member;

static const member counts[] = {
    {"step", offsetof(run_state, progress.step), false},
    {"total_steps", offsetof(run_state, progress.total_steps), false},
    {"skipped_steps", offsetof(run_state, progress.skipped_steps), false},
    {"first_epoch", offsetof(run_state, first_epoch), false},
    {"first_batch", offsetof(run_state, first_batch), false},
    {"validated_step", offsetof(run_state, validated_step), false},
    {"best_step", offsetof(run_state, progress.best_step), false},
    {"misses", offsetof(run_state, misses), false},
    {"metrics_bytes", offsetof(run_state, log_bytes[LOG_METRICS]), false},
    {"speed_bytes", offsetof(run_state, log_bytes[LOG_SPEED]), true},
    {"events_bytes", offsetof(run_state, log_bytes[LOG_EVENTS]), true},
    {"micro_batches", offsetof(run_state, micro_batches), true},
    {"dynamic_loss_scale", offsetof(run_state, dynamic_loss_scale), true},
    {"clean_steps", offsetof(run_state, clean_steps), true},
    {"overflows", offsetof(run_state, overflows), true},
};

static const member figures[] = {
    {"loss", offsetof(run_state, progress.loss), false},
    {"grad_norm", offsetof(run_state, progress.grad_norm), false},
    {"lr", offsetof(run_state, progress.lr), false},
    {"val_loss", offsetof(run_state, progress.val_loss), false},
    {"val_accuracy", offsetof(run_state, progress.val_accuracy), false},
    {"val_macro_f1", offsetof(run_state, progress.val_macro_f1), false},
    {"best_loss", offsetof(run_state, best.loss), false},
    {"best_accuracy", offsetof(run_state, best.accuracy), false},
    {"best_macro_f1", offsetof(run_state, best.macro_f1), false},
};

static void *place_of(run_state *state, const member *m) {
    return (char *)state + m->offset;
}

static trga_status put_members(json_t *record, run_state state, json_t *settings) {
    TRY(json_put(record, "version", json_integer(CHECKPOINT_VERSION)));
    for (const member *m = counts; m < counts + COUNT_OF(counts); m++) {
        TRY(json_put(record, m->key, json_integer(*(int64_t *)place_of(&state, m))));
    }
    for (const member *m = figures; m < figures + COUNT_OF(figures); m++) {
        double figure = *(double *)place_of(&state, m);
        TRY(json_put(record, m->key, isfinite(figure) ? json_real(figure) : json_null()));
    }
    return json_put(record, "settings", json_incref(settings));
}

trga_status record_print(char **text, const run_state *state, json_t *settings) {
    json_t *record = json_object();
    trga_status status = put_members(record, *state, settings);
    status = status == TRGA_OK ? json_print(text, record, JSON_COMPACT) : status;
    json_decref(record);
    return status;
}

static trga_status refuse_member(const char *key) {
    return FAIL(TRGA_ERROR_INVALID,
                "its record has no valid \"%s\"; remove the file to go on from an earlier one",
                key);
}

static trga_status read_members(run_state *state, const json_t *record) {
    for (const member *m = counts; m < counts + COUNT_OF(counts); m++) {
        const json_t *count = json_object_get(record, m->key);
        if ((!json_is_integer(count) && (count != NULL || !m->optional)) ||
            json_integer_value(count) < 0) {
            return refuse_member(m->key);
        }
        *(int64_t *)place_of(state, m) = json_integer_value(count);
    }
    for (const member *m = figures; m < figures + COUNT_OF(figures); m++) {
        const json_t *figure = json_object_get(record, m->key);
        if (!json_is_number(figure) && !json_is_null(figure)) {
            return refuse_member(m->key);
        }
        *(double *)place_of(state, m) = json_is_null(figure) ? NAN : json_number_value(figure);
    }
    return TRGA_OK;
}

/* What a run goes on counting from has room to grow. */
static bool is_possible(const run_state *s) {
    const trga_progress *p = &s->progress;
    int64_t largest = max_i64(max_i64(s->first_epoch, s->first_batch), max_i64(p->step, s->misses));
    return p->step >= 1 && p->step <= p->total_steps && p->skipped_steps <= p->step &&
           s->validated_step <= p->step && p->best_step <= s->validated_step &&
           largest < INT64_MAX / 4 && s->micro_batches <= INT_MAX &&
           s->dynamic_loss_scale <= GREATEST_LOSS_SCALE &&
           (s->dynamic_loss_scale & (s->dynamic_loss_scale - 1)) == 0 &&
           s->clean_steps < LOSS_SCALE_GROWTH_INTERVAL && s->overflows <= INT16_MAX;
}

static trga_status read_record(run_state *state, const json_t *record, const json_t *settings) {
    int64_t version = json_integer_value(json_object_get(record, "version"));
    if (version > CHECKPOINT_VERSION) {
        return FAIL(TRGA_ERROR_UNSUPPORTED,
                    "it is of version %" PRId64 ", and triga %s knows up to %d; upgrade triga",
                    version, TRGA_VERSION, CHECKPOINT_VERSION);
    }
    TRY(version >= 1 ? TRGA_OK : refuse_member("version"));
    run_state saved = *state;
    TRY(read_members(&saved, record));
    TRY(is_possible(&saved) ? TRGA_OK : refuse_member("step"));
    json_t *saved_settings = json_object_get(record, "settings");
    TRY(json_is_object(saved_settings) ? TRGA_OK : refuse_member("settings"));
    TRY(run_settings_compare(saved_settings, settings));
    if (state->progress.total_steps < saved.progress.total_steps) {
        return FAIL(TRGA_ERROR_INVALID,
                    "the run had %" PRId64 " steps and now has %" PRId64
                    "; it may grow but not shrink, so end it early with --stop-after",
                    saved.progress.total_steps, state->progress.total_steps);
    }
    saved.progress.total_steps = state->progress.total_steps;
    *state = saved;
    return TRGA_OK;
}

trga_status record_read(run_state *state, const char *text, const json_t *settings) {
    json_t *record = NULL;
    TRY(json_parse(&record, JSON_OBJECT, text, strlen(text), "its record"));
    trga_status status = read_record(state, record, settings);
    json_decref(record);
    return status;
}
