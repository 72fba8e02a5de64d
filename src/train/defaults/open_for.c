/* Opens data as a model reads samples. What a source holds comes out only by reading it, so it may
 * be read more than once. */
#include <inttypes.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "base/versioned.h"
#include "formats/json.h"
#include "models/blueprint.h"
#include "train/defaults/reading.h"

typedef struct opening {
    const char *source;
    const trga_model *model;
    trga_dataset_options asked; /* with what has been settled since */
    reading learned;
    trga_tokenizer *own_tokenizer;
    bool wants_held_out;
    trga_dataset *data, *held_out;
    reading own; /* of `data` */
    arena memory;
} opening;

/* ---- Text ----------------------------------------------------------------------------------- */

/* A causal model has one task. Another keeps its own, unless it is to get a head for the data. */
static trga_status choose_task(opening *o) {
    trga_task own = TRGA_TASK_INFER;
    TRY(model_task(&own, o->model));
    if (own == TRGA_TASK_LM) {
        o->asked.task = TRGA_TASK_LM;
    } else if (o->learned.task == TRGA_TASK_MLM && !o->asked.replace_head) {
        o->asked.task = TRGA_TASK_MLM;
    }
    return TRGA_OK;
}

static trga_status settle_text(opening *o) {
    trga_dataset_options *asked = &o->asked;
    if (asked->tokenizer == NULL) {
        TRY(trga_model_tokenizer(&o->own_tokenizer, o->model));
        asked->tokenizer = o->own_tokenizer;
    }
    if (asked->tokenizer == NULL) {
        return FAIL(TRGA_ERROR_INVALID, "the model reads text but has no tokenizer; give it one");
    }
    TRY(asked->task == TRGA_TASK_INFER ? choose_task(o) : TRGA_OK);
    TRY(choose_seq_len(&asked->seq_len, asked->seq_len, o->model, asked->weights, &o->learned));
    /* Columns and classes that were learned for another task say nothing of this data. */
    trga_task learned = o->learned.task;
    if (asked->task == TRGA_TASK_INFER ? is_language_task(learned) : asked->task != learned) {
        o->learned = (reading){.task = learned};
    }
    return TRGA_OK;
}

/* ---- Classes -------------------------------------------------------------------------------- */

static bool classes_are_given(const opening *o) {
    return o->asked.classes_path != NULL || o->asked.class_names != NULL ||
           o->asked.class_count != 0;
}

/* Leaves the data as it was after a failure. */
static trga_status read_data(opening *o, bool with_learned_classes) {
    trga_dataset_options options = o->asked;
    options.weights = NULL;
    options.replace_head = false;
    options.augment = options.augment == TRGA_AUGMENT_USUAL ? TRGA_AUGMENT_NONE : options.augment;
    if (options.preprocessing == NULL) {
        options.preprocessing = o->learned.preprocessing;
    }
    if (with_learned_classes) {
        options.class_names = o->learned.class_names;
        options.class_count = o->learned.class_count;
    }
    trga_dataset *data = NULL;
    trga_dataset *held_out = NULL;
    log_mute(o->data != NULL); /* its warnings have been given */
    trga_status status =
        trga_dataset_open(&data, o->wants_held_out ? &held_out : NULL, o->source, &options);
    log_mute(false);
    TRY(status);
    trga_dataset_free(o->data);
    trga_dataset_free(o->held_out);
    o->data = data;
    o->held_out = held_out;
    return reading_of_data(&o->own, data);
}

static int64_t find_class(const reading *r, const char *name) {
    for (int64_t i = 0; r->class_names != NULL && i < r->class_count; i++) {
        if (strcmp(r->class_names[i], name) == 0) {
            return i;
        }
    }
    return -1;
}

/* Whether the data's classes may be learned ones under other numbers. Where they have no names,
 * their count may be only what the format usually has. */
static bool may_renumber(const reading *own, const reading *learned) {
    if (own->class_names == NULL) {
        return own->class_count > learned->class_count;
    }
    bool moved = own->class_count != learned->class_count;
    for (int64_t i = 0; i < own->class_count; i++) {
        int64_t place = find_class(learned, own->class_names[i]);
        if (place < 0) {
            return false;
        }
        moved = moved || place != i;
    }
    return moved;
}

/* For a head that may be replaced, what was learned of the classes is kept only if it fits. */
static trga_status read_with_classes(opening *o) {
    bool has_learned = o->learned.class_count > 0 && !classes_are_given(o);
    if (!has_learned || !o->asked.replace_head) {
        return read_data(o, has_learned);
    }
    saved_error own_way = {0};
    error_save(&own_way, read_data(o, false));
    if (own_way.status == TRGA_ERROR_MEMORY ||
        (own_way.status == TRGA_OK && !may_renumber(&o->own, &o->learned))) {
        return own_way.status;
    }
    trga_status status = read_data(o, true);
    return status == TRGA_OK || status == TRGA_ERROR_MEMORY ? status : error_restore(&own_way);
}

/* A head of the right size is kept, whatever its rows were trained to mean. */
static void warn_of_other_classes(const opening *o) {
    bool named = o->learned.class_names != NULL;
    if (o->own.class_names == NULL || o->own.class_count != o->learned.class_count ||
        (!named && classes_are_given(o))) {
        return;
    }
    for (int64_t i = 0; i < o->own.class_count; i++) {
        short_text number = {""};
        text_append(number.chars, sizeof number.chars, "%" PRId64, i);
        const char *before = named ? o->learned.class_names[i] : number.chars;
        if (strcmp(before, o->own.class_names[i]) != 0) {
            log_line(TRGA_LOG_WARNING,
                     "the model's class '%s' is taken for the data's '%s', and so on by position; "
                     "if that is not meant, give the order with --classes",
                     before, o->own.class_names[i]);
            return;
        }
    }
}

/* ---- What the first reading shows ----------------------------------------------------------- */

static trga_status fill_list(json_t *list, double number) {
    for (size_t i = 0; i < json_array_size(list); i++) {
        if (json_array_set_new(list, i, json_real(number)) != 0) {
            return json_out_of_memory();
        }
    }
    return TRGA_OK;
}

/* LeNet takes pixels that are divided by 255 and nothing else. */
static trga_status drop_normalization(opening *o) {
    const char *usual = o->own.preprocessing;
    json_t *object = NULL;
    char *text = NULL;
    TRY(json_parse(&object, JSON_OBJECT, usual, strlen(usual), "the preprocessing"));
    trga_status status = fill_list(json_object_get(object, "mean"), 0);
    status = status == TRGA_OK ? fill_list(json_object_get(object, "std"), 1) : status;
    status = status == TRGA_OK ? json_print(&text, object, JSON_COMPACT) : status;
    json_decref(object);
    TRY(status);
    o->learned.preprocessing = arena_copy_string(&o->memory, text);
    memory_free(text);
    return o->learned.preprocessing != NULL ? TRGA_OK : TRGA_ERROR_MEMORY;
}

static trga_status suit_reading_to_model(opening *o) {
    bool has_new_images = o->own.kind == SAMPLES_IMAGES && o->learned.preprocessing == NULL &&
                          o->asked.preprocessing == NULL;
    if (has_new_images && !model_is_new(o->model)) {
        trga_shape input = trga_model_input(o->model, 0)->shape;
        if (o->asked.image_size != 0 || input.rank != 4 || input.dims[2] != input.dims[3] ||
            input.dims[2] > INT16_MAX) {
            return TRGA_OK;
        }
        o->asked.image_size = (int)input.dims[2];
    } else if (has_new_images && strcmp(model_architecture(o->model), "lenet") == 0) {
        TRY(drop_normalization(o));
    } else if (o->asked.task == TRGA_TASK_INFER && o->own.task == TRGA_TASK_LM) {
        o->asked.task = TRGA_TASK_MLM; /* a causal model would have asked for TRGA_TASK_LM */
    } else {
        return TRGA_OK;
    }
    return read_with_classes(o);
}

static trga_status open_for(opening *o) {
    trga_dataset_options *asked = &o->asked;
    TRY(reading_learned(&o->learned, o->model, asked->weights, &o->memory));
    TRY(model_reads_text(o->model) ? settle_text(o) : TRGA_OK);
    if (asked->augment == TRGA_AUGMENT_USUAL && o->learned.kind == SAMPLES_IMAGES) {
        asked->augment = usual_augment(o->model, asked->weights, &o->learned);
    }
    trga_status status = read_with_classes(o);
    /* Unlike a table's, the weights of a model of text do not depend on the columns that it read.
     */
    if (status != TRGA_OK && status != TRGA_ERROR_MEMORY && asked->tokenizer != NULL &&
        asked->replace_head && o->learned.preprocessing != NULL) {
        log_line(
            TRGA_LOG_INFO,
            "%s is not laid out as the data that the model learned from, so it is read afresh.",
            o->source);
        o->learned.preprocessing = NULL;
        status = read_with_classes(o);
    }
    TRY(status);
    TRY(suit_reading_to_model(o));
    if (asked->augment == TRGA_AUGMENT_USUAL) {
        asked->augment = usual_augment(o->model, asked->weights, &o->own);
        TRY(asked->augment != TRGA_AUGMENT_NONE ? read_with_classes(o) : TRGA_OK);
    }
    warn_of_other_classes(o);
    return TRGA_OK;
}

trga_status trga_dataset_open_for(trga_dataset **training, trga_dataset **validation,
                                  const char *source, const trga_model *model,
                                  const trga_dataset_options *options) {
    REQUIRE(training);
    *training = NULL;
    if (validation != NULL) {
        *validation = NULL;
    }
    REQUIRE(source);
    REQUIRE(model);
    opening o = {.source = source, .model = model, .wants_held_out = validation != NULL};
    TRY(OPTIONS_READ(&o.asked, options));
    trga_status status = open_for(&o);
    trga_tokenizer_free(o.own_tokenizer);
    arena_release(&o.memory);
    if (status != TRGA_OK) {
        trga_dataset_free(o.data);
        trga_dataset_free(o.held_out);
        return status;
    }
    *training = o.data;
    if (validation != NULL) {
        *validation = o.held_out;
    }
    return TRGA_OK;
}
