#include "data/readers/text_batch.h"

#include <inttypes.h>
#include <string.h>

#include "base/dtype.h"
#include "base/numbers.h"
#include "base/shape.h"
#include "data/loader.h"

static trga_status unsuitable(void) {
    return FAIL(TRGA_ERROR_UNSUPPORTED,
                "to predict from text, a model must take sequences named input_ids, token_type_ids "
                "or attention_mask, and give a batch of F32; use trga_model_predict");
}

static trga_status match_inputs(text_batch *b) {
    const trga_tensor_info *input = NULL;
    for (int i = 0; (input = trga_model_input(b->model, i)) != NULL; i++) {
        for (int field = 0; field < TEXT_INPUTS; field++) {
            if (strcmp(input->name, text_input_names[field]) == 0 && input->shape.rank == 2) {
                b->inputs[b->input_count++] = field;
            }
        }
    }
    return b->input_count > 0 ? TRGA_OK : unsuitable();
}

static trga_status match_output(text_batch *b) {
    const trga_tensor_info *output = trga_model_output(b->model, 0);
    if (output == NULL || output->dtype != TRGA_F32 || output->shape.dims[0] != TRGA_BATCH) {
        return unsuitable();
    }
    b->fills_masks = output->shape.rank == 3 && output->shape.dims[1] == TRGA_SEQUENCE;
    b->output_length = shape_product(&output->shape, 1 + b->fills_masks, output->shape.rank);
    if (b->fills_masks && (b->settings.task == TRGA_TASK_LM ||
                           tokenizer_role_id(b->tokenizer, TOKEN_MASK) == NO_TOKEN)) {
        return FAIL(TRGA_ERROR_UNSUPPORTED, "the model continues text, and has no label to "
                                            "predict; use `triga generate`, or trga_generate");
    }
    return b->output_length > 0 ? TRGA_OK : unsuitable();
}

trga_status text_batch_init(text_batch *b, trga_model *model, const trga_predict_options *options) {
    *b = (text_batch){.model = model};
    TRY(trga_model_tokenizer(&b->tokenizer, model));
    if (b->tokenizer == NULL) {
        return TRGA_OK;
    }
    const trga_dataset_options wanted = {.preprocessing =
                                             trga_model_metadata(model, "triga.preprocessing"),
                                         .text = options->text,
                                         .text_pair = options->text_pair,
                                         .seq_len = options->seq_len};
    TRY(text_settings_read(&b->settings, &wanted));
    int64_t longest = trga_model_longest_sequence(model);
    if (longest > 0 && options->seq_len > longest) {
        return FAIL(TRGA_ERROR_INVALID,
                    "--seq-len is %" PRId64 ", but the model has %" PRId64 " positions; lower it",
                    options->seq_len, longest);
    }
    b->settings.seq_len = longest > 0 ? min_i64(b->settings.seq_len, longest) : b->settings.seq_len;
    TRY(match_inputs(b));
    TRY(match_output(b));
    return text_encoder_init(&b->encoder, b->tokenizer, b->settings.seq_len);
}

void text_batch_release(text_batch *b) {
    text_encoder_release(&b->encoder);
    text_settings_release(&b->settings);
    trga_tokenizer_free(b->tokenizer);
}

trga_status text_batch_encode(text_sample *sample, text_batch *b, const char *const texts[2],
                              arena *memory) {
    TRY(text_encode(sample, &b->encoder, texts, memory));
    int masks = 0;
    for (int32_t i = 0; b->fills_masks && i < sample->counts[0] + sample->counts[1]; i++) {
        masks += sample->ids[i] == tokenizer_role_id(b->tokenizer, TOKEN_MASK);
    }
    if (b->fills_masks && masks != 1) {
        return FAIL(TRGA_ERROR_INVALID,
                    "it has %d mask tokens among its first %" PRId64
                    " tokens; write one, such as [MASK], for the model to fill in, or train it on "
                    "labelled text first",
                    masks, b->settings.seq_len);
    }
    return TRGA_OK;
}

static trga_status run_model(trga_tensor **output, trga_tensor **inputs, const text_batch *b,
                             int64_t *const *fields, trga_shape shape, arena *memory) {
    size_t count = (size_t)shape_elements(&shape);
    void *converted = arena_allocate(memory, count, sizeof(int64_t));
    TRY(converted != NULL ? TRGA_OK : TRGA_ERROR_MEMORY);
    const trga_tensor_info *input = NULL;
    for (int i = 0, at = 0; i < b->input_count; i++) {
        do {
            input = trga_model_input(b->model, at++);
        } while (strcmp(input->name, text_input_names[b->inputs[i]]) != 0);
        dtype_convert(converted, input->dtype, fields[b->inputs[i]], TRGA_I64, (int64_t)count);
        TRY(trga_tensor_create(&inputs[i], trga_model_device(b->model, 0), input->dtype, shape,
                               converted));
    }
    return trga_model_predict(output, 1, b->model, inputs, b->input_count, NULL);
}

static trga_status read_outputs(float *outputs, const trga_tensor *output, const text_batch *b,
                                const int64_t *ids, trga_shape shape, arena *memory) {
    size_t bytes = (size_t)b->output_length * sizeof(float);
    if (!b->fills_masks) {
        return trga_tensor_read(output, outputs, (size_t)shape.dims[0] * bytes);
    }
    size_t positions = (size_t)shape_elements(&shape);
    char *logits = arena_allocate(memory, positions, bytes);
    TRY(logits != NULL ? trga_tensor_read(output, logits, positions * bytes) : TRGA_ERROR_MEMORY);
    for (size_t at = 0; at < positions; at++) {
        if (ids[at] == tokenizer_role_id(b->tokenizer, TOKEN_MASK)) {
            memcpy(outputs + (int64_t)at / shape.dims[1] * b->output_length, logits + at * bytes,
                   bytes);
        }
    }
    return TRGA_OK;
}

trga_status text_batch_run(float *outputs, text_batch *b, const text_sample *samples, int64_t rows,
                           arena *memory) {
    int64_t length = 1;
    for (int64_t row = 0; row < rows; row++) {
        length = max_i64(length, text_sample_length(&samples[row]));
    }
    length = min_i64(loader_padded_length(length), b->settings.seq_len);
    int64_t *fields[TEXT_INPUTS];
    for (int f = 0; f < TEXT_INPUTS; f++) {
        fields[f] = arena_allocate(memory, (size_t)(rows * length), sizeof(int64_t));
        TRY(fields[f] != NULL ? TRGA_OK : TRGA_ERROR_MEMORY);
    }
    for (int64_t row = 0; row < rows; row++) {
        void *const cells[TEXT_INPUTS] = {fields[0] + row * length, fields[1] + row * length,
                                          fields[2] + row * length};
        text_sample_write(cells, length, &samples[row], b->tokenizer);
    }
    trga_tensor *inputs[TEXT_INPUTS] = {NULL};
    trga_tensor *output = NULL;
    trga_status status = run_model(&output, inputs, b, fields, TRGA_SHAPE(rows, length), memory);
    if (status == TRGA_OK) {
        status =
            read_outputs(outputs, output, b, fields[INPUT_IDS], TRGA_SHAPE(rows, length), memory);
    }
    trga_tensor_free(output);
    for (int i = 0; i < b->input_count; i++) {
        trga_tensor_free(inputs[i]);
    }
    return status;
}
