/* Writes a model's record in the Trace Event Format, with each rank as a process. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "base/utf8.h"
#include "runtime/profile.h"
#include "triga/profile.h"

enum { TRACK_PASSES = 1, TRACK_OPS, TRACK_COUNT };
enum { BUFFER_BYTES = 1 << 14, LONGEST_PIECE = 400 };

typedef struct timeline {
    const trga_model *model;
    file_draft draft;
    saved_error error;
    int rank;
    int64_t event_count;
    size_t length;
    char buffer[BUFFER_BYTES];
} timeline;

static const char *const phase_names[] = {"forward", "backward", "update"};
static const char *const group_names[] = {"data", "tensor",  "onward", "return",
                                          "all",  "servers", "tie"};

/* ---- Text ---- */

static void flush(timeline *t) {
    if (t->error.status == TRGA_OK) {
        error_save(&t->error, draft_write(&t->draft, t->buffer, t->length));
    }
    t->length = 0;
}

static void put(timeline *t, const char *format, ...) PRINTF_LIKE(2);

static void put(timeline *t, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(t->buffer + t->length, LONGEST_PIECE, format, arguments);
    va_end(arguments);
    t->length += (size_t)min_i64(max_i64(length, 0), LONGEST_PIECE - 1);
    if (t->length + LONGEST_PIECE > BUFFER_BYTES) {
        flush(t);
    }
}

static void put_escaped(timeline *t, const char *text) {
    byte_cursor rest = {(const uint8_t *)text, (const uint8_t *)text + strlen(text)};
    while (rest.at < rest.end) {
        const uint8_t *before = rest.at;
        uint32_t c = utf8_next(&rest);
        if (c == NO_CHARACTER) {
            rest.at = before + 1;
            put(t, "\\ufffd");
        } else if (c < ' ' || c == '"' || c == '\\') {
            put(t, "\\u%04" PRIx32, c);
        } else {
            put(t, "%.*s", (int)(rest.at - before), (const char *)before);
        }
    }
}

static int64_t nanoseconds(double seconds) {
    return llround(fmax(seconds, 0) * 1e9);
}

/* As microseconds, whatever the locale's decimal point. */
static void put_time(timeline *t, const char *key, int64_t ns) {
    put(t, ",\"%s\":%" PRId64 ".%03" PRId64, key, ns / 1000, ns % 1000);
}

/* ---- Events ---- */

/* Viewers keep the id 0 for the system, and want threads' ids to differ between processes. */
static void open_event(timeline *t, char type, int track) {
    put(t, "%s\n{\"ph\":\"%c\",\"pid\":%d,\"tid\":%d", t->event_count++ > 0 ? "," : "", type,
        t->rank + 1, (t->rank + 1) * TRACK_COUNT + track);
}

static void open_slice(timeline *t, int track, double begin, double end) {
    open_event(t, 'X', track);
    put_time(t, "ts", nanoseconds(begin));
    put_time(t, "dur", nanoseconds(end) - nanoseconds(begin));
}

/* Leaves the arguments open. */
static void put_place(timeline *t, const interval *i) {
    put(t, ",\"args\":{\"step\":%" PRId64 ",\"phase\":\"%s\"", i->step, phase_names[i->phase]);
    if (i->micro_batch != NO_MICRO_BATCH) {
        put(t, ",\"micro_batch\":%d", i->micro_batch);
    }
}

/* An op after a layer, such as its activation, goes by that layer's name. */
static void put_arguments(timeline *t, const interval *i) {
    const trga_layer_info *layers = t->model->definition->layers;
    put_place(t, i);
    int layer = i->layer;
    while (layer >= 0 && layers[layer].name[0] == '\0') {
        layer--;
    }
    if (layer >= 0) {
        put(t, ",\"layer\":\"");
        put_escaped(t, layers[layer].name);
        put(t, "\"");
    }
    if (i->kind != INTERVAL_KERNEL) {
        put(t, ",\"group\":\"%s\"", group_names[min_i64(i->group, GROUP_FIRST_TIE)]);
    }
    if (i->flops > 0) {
        put(t, ",\"flops\":%.0f", i->flops);
    }
    if (i->kind != INTERVAL_WAIT) {
        put(t, ",\"bytes\":%.0f", i->bytes);
    }
    put(t, "}}");
}

/* Exchanges overlap without nesting, which only pairs of asynchronous events may. */
static void put_exchange(timeline *t, const interval *i) {
    int64_t id = t->event_count;
    for (const char *type = "be"; *type != '\0'; type++) {
        open_event(t, *type, TRACK_OPS);
        put_time(t, "ts", nanoseconds(*type == 'b' ? i->begin : i->end));
        put(t, ",\"cat\":\"communication\",\"name\":\"%s\",\"id2\":{\"local\":\"%" PRId64 "\"}",
            i->name, id);
        if (*type == 'b') {
            put_arguments(t, i);
        } else {
            put(t, "}");
        }
    }
}

static void put_interval(timeline *t, const interval *i) {
    if (i->kind == INTERVAL_EXCHANGE) {
        put_exchange(t, i);
        return;
    }
    bool waits = i->kind == INTERVAL_WAIT;
    open_slice(t, TRACK_OPS, i->begin, i->end);
    put(t, ",\"cat\":\"%s\",\"name\":\"%s%s\"", waits ? "wait" : "compute",
        waits ? "wait for " : "", i->name);
    put_arguments(t, i);
}

static void put_pass(timeline *t, const interval *first, const interval *last) {
    if (first == NULL || first->micro_batch == NO_MICRO_BATCH) {
        return;
    }
    open_slice(t, TRACK_PASSES, first->begin, last->end);
    put(t, ",\"cat\":\"pass\",\"name\":\"%s", phase_names[first->phase]);
    if (first->phase != PHASE_UPDATE) {
        put(t, " %d", first->micro_batch);
    }
    put(t, "\"");
    put_place(t, first);
    put(t, "}}");
}

static void put_passes(timeline *t, const rank_record *record) {
    const interval *first = NULL;
    const interval *last = NULL;
    for (const interval *i = record->intervals; i < record->intervals + record->count; i++) {
        if (i->kind != INTERVAL_KERNEL) {
            continue;
        }
        if (first == NULL || i->batch != first->batch || i->micro_batch != first->micro_batch ||
            i->phase != first->phase) {
            put_pass(t, first, last);
            first = i;
        }
        last = i;
    }
    put_pass(t, first, last);
}

static void put_names(timeline *t) {
    grid at = grid_place(t->model->partition->size, t->rank);
    open_event(t, 'M', TRACK_PASSES);
    put(t,
        ",\"name\":\"process_name\",\"args\":{\"name\":\"rank %d (data %d, tensor %d, stage "
        "%d)\"}}",
        t->rank, at.data, at.tensor, at.pipeline);
    for (int track = TRACK_PASSES; track < TRACK_COUNT; track++) {
        open_event(t, 'M', track);
        put(t, ",\"name\":\"thread_name\",\"args\":{\"name\":\"%s\"}}",
            track == TRACK_PASSES ? "passes" : "ops");
    }
}

/* A process that writes nothing, or has failed to, still hands its record over. */
static trga_status put_rank(const rank_record *record, void *user) {
    timeline *t = user;
    if (t == NULL) {
        return TRGA_OK;
    }
    t->rank = record->rank;
    put_names(t);
    put_passes(t, record);
    for (int i = 0; i < record->count; i++) {
        put_interval(t, &record->intervals[i]);
    }
    return error_restore(&t->error);
}

static trga_status write_timeline(trga_model *model, const char *path) {
    timeline t = {.model = model};
    error_save(&t.error, draft_begin(&t.draft, path));
    bool begun = t.error.status == TRGA_OK;
    put(&t, "{\"displayTimeUnit\":\"ms\",\"traceEvents\":[");
    error_save(&t.error, profile_visit(model, put_rank, begun ? &t : NULL));
    put(&t, "\n]}\n");
    flush(&t);
    trga_status status = error_restore(&t.error);
    return begun ? draft_end(&t.draft, status) : status;
}

trga_status trga_model_write_trace(trga_model *model, const char *path) {
    REQUIRE(model);
    REQUIRE(path);
    return team_first(model->team) == 0 ? write_timeline(model, path)
                                        : profile_visit(model, put_rank, NULL);
}
