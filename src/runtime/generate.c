/* Generation: runs a model on the tokens that its cache lacks, and draws the next one. */
#include "triga/generate.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/philox.h"
#include "base/versioned.h"
#include "runtime/job.h"
#include "runtime/sampling.h"
#include "runtime/tensor.h"

/* A prompt is read this many tokens at a time, which bounds the memory of its logits. */
enum { CHUNK_TOKENS = 64, USUAL_MAX_TOKENS = 100 };

typedef struct generation {
    trga_model *model;
    trga_generate_options options;
    job *job;
    int input;         /* the index of the ids among the model's inputs and targets */
    const void **host; /* by those */
    int64_t capacity;  /* of the cache and of `text` */
    int64_t *text;     /* the latest tokens */
    int64_t count;
    int64_t cached; /* how many of them the model has seen */
    int64_t vocabulary;
    trga_tensor *output;
    float *logits; /* a copy of it */
    float *scratch;
} generation;

static trga_status find_ports(generation *g) {
    const definition *d = g->model->definition;
    int inputs = 0;
    for (int i = 0; i < d->input_count; i++) {
        g->input = d->inputs[i].is_target ? g->input : i;
        inputs += !d->inputs[i].is_target;
    }
    const trga_tensor_info *ids = inputs == 1 ? &d->inputs[g->input].info : NULL;
    const trga_tensor_info *logits = trga_model_output(g->model, 0);
    if (ids == NULL || ids->dtype != TRGA_I64 ||
        !shape_equal(&ids->shape, &TRGA_SHAPE(TRGA_BATCH, TRGA_SEQUENCE)) || logits == NULL ||
        logits->dtype != TRGA_F32 || logits->shape.rank != 3 ||
        logits->shape.dims[1] != TRGA_SEQUENCE || logits->shape.dims[2] == 0) {
        return FAIL(TRGA_ERROR_UNSUPPORTED,
                    "only a causal language model, such as gpt2, can generate: one that maps just "
                    "ids [batch, sequence] to logits [batch, sequence, vocabulary]");
    }
    g->vocabulary = logits->shape.dims[2];
    return TRGA_OK;
}

static trga_status check_request(trga_generate_options *o, int64_t prompt_count) {
    if (prompt_count < 1) {
        return FAIL(TRGA_ERROR_INVALID, "the prompt has no tokens; give at least one");
    }
    if (o->max_tokens < 0 || o->top_k < 0 || o->context < 0 ||
        !(o->temperature >= 0 && isfinite(o->temperature))) {
        return FAIL(
            TRGA_ERROR_INVALID,
            "the number of tokens, the temperature, top-k and the context must each be 0 or more");
    }
    o->max_tokens = o->max_tokens > 0 ? o->max_tokens : USUAL_MAX_TOKENS;
    return TRGA_OK;
}

static trga_status set_up(generation *g, const int64_t *prompt, int64_t prompt_count) {
    const definition *d = g->model->definition;
    TRY(check_request(&g->options, prompt_count));
    TRY(find_ports(g));
    TRY(model_check_length(g->model, prompt_count));
    g->capacity = prompt_count + min_i64(g->options.max_tokens - 1, SHAPE_MAX_ELEMENTS);
    g->capacity = d->longest_sequence > 0 ? min_i64(g->capacity, d->longest_sequence) : g->capacity;
    g->capacity = g->options.context > 0 ? min_i64(g->capacity, g->options.context) : g->capacity;
    TRY(job_create(&g->job, g->model,
                   &(job_use){.purpose = PURPOSE_GENERATE, .cache_capacity = g->capacity}));
    batch_dims chunk = {1, min_i64(CHUNK_TOKENS, g->capacity)};
    TRY(job_reserve(g->job, chunk));
    TRY(trga_tensor_create(&g->output, trga_model_device(g->model, 0), TRGA_F32,
                           TRGA_SHAPE(chunk.length, g->vocabulary), NULL));
    TRY(ALLOCATE(g->logits, g->vocabulary));
    TRY(ALLOCATE(g->scratch, g->vocabulary));
    TRY(ALLOCATE(g->text, g->capacity));
    g->host = memory_allocate((size_t)d->input_count, sizeof(void *));
    g->count = min_i64(prompt_count, g->capacity);
    memcpy(g->text, prompt + prompt_count - g->count, (size_t)g->count * sizeof *prompt);
    return g->host != NULL ? TRGA_OK : TRGA_ERROR_MEMORY;
}

/* Leaves the logits that follow the text. */
static trga_status catch_up(generation *g) {
    feed batch = {.host = g->host, .outputs = &g->output};
    for (; g->cached < g->count; g->cached += batch.size.length) {
        batch.size = (batch_dims){1, min_i64(CHUNK_TOKENS, g->count - g->cached)};
        batch.first_position = g->cached;
        g->host[g->input] = g->text + g->cached;
        TRY(port_check_range(&g->model->definition->inputs[g->input], g->host[g->input], batch.size,
                             NULL));
        TRY(job_run(g->job, &batch));
    }
    uint64_t row = (uint64_t)g->vocabulary * sizeof(float);
    stream *s = team_rank(g->model->team, 0)->stream;
    TRY(stream_backend(s)->download(
        s, g->logits, device_offset(g->output->memory, (uint64_t)(batch.size.length - 1) * row),
        row));
    return stream_backend(s)->synchronize(s);
}

/* Cached keys depend on their positions, so the text that is kept has to be read again. */
static void append(generation *g, int64_t id) {
    if (g->count == g->capacity) {
        int64_t kept = g->capacity / 2;
        memmove(g->text, g->text + g->count - kept, (size_t)kept * sizeof id);
        g->count = kept;
        g->cached = 0;
    }
    g->text[g->count++] = id;
}

static trga_status run(generation *g, trga_token_fn take, void *user) {
    uint64_t key = philox_key(g->options.seed, RANDOM_GENERATE, 0);
    for (int64_t made = 0; made < g->options.max_tokens; made++) {
        TRY(catch_up(g));
        int64_t id = sample_logits(
            &(sampling){.logits = g->logits,
                        .count = g->vocabulary,
                        .temperature = g->options.temperature,
                        .top_k = g->options.top_k,
                        .draw = philox_unit((uint32_t)philox_u64(key, (uint64_t)made)),
                        .scratch = g->scratch});
        if (id < 0) {
            return FAIL(TRGA_ERROR_DIVERGED,
                        "the logits of new token %" PRId64 " are not finite; check the weights",
                        made + 1);
        }
        if (!take(id, user)) {
            break;
        }
        append(g, id);
    }
    return TRGA_OK;
}

trga_status trga_generate(trga_model *model, const int64_t *prompt, int64_t prompt_count,
                          trga_token_fn take, void *user, const trga_generate_options *options) {
    REQUIRE(model);
    REQUIRE(prompt);
    REQUIRE(take);
    generation g = {.model = model};
    TRY(OPTIONS_READ(&g.options, options));
    pthread_mutex_lock(&model->turn);
    trga_status status = set_up(&g, prompt, prompt_count);
    status = status == TRGA_OK ? run(&g, take, user) : status;
    job_free(g.job);
    pthread_mutex_unlock(&model->turn);
    trga_tensor_free(g.output);
    memory_free(g.logits);
    memory_free(g.scratch);
    memory_free(g.text);
    memory_free(g.host);
    return status;
}
