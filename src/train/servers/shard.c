#include "train/servers/shard.h"

#include <string.h>

#include "runtime/devices.h"

static size_t shard_bytes(const blocks *b) {
    return (size_t)b->server_floats * sizeof(float);
}

static trga_status allocate_zeros(void *address, size_t bytes) {
    void *memory = memory_allocate_aligned(bytes);
    memcpy(address, &memory, sizeof memory);
    if (memory == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    memset(memory, 0, bytes);
    return TRGA_OK;
}

trga_status shard_allocate(float **floats, const blocks *b) {
    return allocate_zeros(floats, shard_bytes(b));
}

/* ---- The update ---- */

static bool owns(const shard *s, const segment *part) {
    return block_server(s->blocks, (int)(part->elements.first / s->blocks->block_floats)) ==
           s->server;
}

static const segment *end_of_segments(const blocks *b) {
    return b->segments + b->first_segments[b->count];
}

/* Each segment is a tensor of the ordinary optimizer op. Returns their number. */
static int emit_update(graph *g, value **inputs, const shard *s) {
    const blocks *b = s->blocks;
    int each = 1 + moment_count(&s->rule->recipe);
    int count = 0;
    for (const segment *part = b->segments; part < end_of_segments(b); part++) {
        count += owns(s, part);
    }
    value **tensor = inputs + 1;
    value **gradient = tensor + (ptrdiff_t)count * each;
    inputs[0] = emit_update_state(g);
    for (const segment *part = b->segments; part < end_of_segments(b); part++) {
        if (owns(s, part)) {
            int64_t length = part->elements.count;
            tensor_type type = {.dtype = TRGA_F32,
                                .shape = part->tensor->is_matrix ? TRGA_SHAPE(1, length)
                                                                 : TRGA_SHAPE(length)};
            uint64_t offset = (uint64_t)server_index(b, part->elements.first) * sizeof(float);
            *gradient++ =
                graph_source(g, "gradient", type, REPLICATED, (home){SLOT_GRADIENTS, offset});
            *tensor++ =
                graph_source(g, "weights", type, REPLICATED, (home){SLOT_PARAMETERS, offset});
            for (int moment = 0; moment + 1 < each; moment++) {
                *tensor++ = graph_source(g, "moment", type, REPLICATED,
                                         moment_home(shard_bytes(b), offset, moment));
            }
        }
    }
    if (count > 0) {
        (void)emit_optimizer(g, s->rule, inputs, count);
    }
    return count;
}

static trga_status compile_update(shard *s) {
    graph *g = NULL;
    TRY(graph_create(&g));
    size_t most = (size_t)(end_of_segments(s->blocks) - s->blocks->segments);
    value **inputs = arena_allocate(
        &g->arena, 1 + most * (size_t)(2 + moment_count(&s->rule->recipe)), sizeof(value *));
    trga_status status = inputs != NULL ? TRGA_OK : TRGA_ERROR_MEMORY;
    if (status == TRGA_OK && emit_update(g, inputs, s) > 0) {
        status = pass_finish(g, "serve");
        status = status == TRGA_OK ? program_compile(&s->update, g, &(piece_shape){.rank_count = 1},
                                                     team_rank(s->team, 0)->stream)
                                   : status;
    }
    graph_free(g);
    TRY(status);
    return s->update != NULL ? allocate_zeros(&s->arena, s->update->memory.arena_bytes) : TRGA_OK;
}

trga_status shard_create(shard *made, const commons *c, int server) {
    *made = (shard){.blocks = &c->blocks, .rule = &c->job->use.rule, .server = server};
    const device *host = NULL;
    TRY(device_find(&host, "cpu"));
    TRY(team_create_on(&made->team, host, c->options->threads));
    TRY(shard_allocate(&made->weights, made->blocks));
    home end = moment_home(shard_bytes(made->blocks), 0, moment_count(&made->rule->recipe));
    TRY(allocate_zeros(&made->state, end.offset));
    return compile_update(made);
}

void shard_release(shard *s) {
    program_free(s->update);
    team_free(s->team);
    memory_free(s->weights);
    memory_free(s->state);
    memory_free(s->arena);
}

trga_status shard_take_weights(shard *s, const device_memory *weights, stream *from) {
    for (const segment *part = s->blocks->segments; part < end_of_segments(s->blocks); part++) {
        if (owns(s, part)) {
            TRY(stream_backend(from)->download(
                from, s->weights + server_index(s->blocks, part->elements.first),
                device_offset(weights, segment_weight_offset(part)),
                (uint64_t)part->elements.count * sizeof(float)));
        }
    }
    return stream_backend(from)->synchronize(from);
}

/* ---- A step ---- */

trga_status shard_sum(const shard *s, float *const *gradients, int count) {
    stream *host = team_rank(s->team, 0)->stream;
    combination sum = {.to = (device_memory *const *)gradients,
                       .from = (const device_memory *const *)gradients,
                       .to_count = 1,
                       .from_count = count,
                       .count = s->blocks->server_floats,
                       .dtype = TRGA_F32,
                       .reduction = TRGA_SUM};
    return count > 1 ? stream_backend(host)->combine(host, &sum) : TRGA_OK;
}

double shard_squares(const shard *s, const float *gradient) {
    enum { LANES = MEMORY_ALIGNMENT / sizeof(float) };
    double sums[LANES] = {0};
    for (int64_t at = 0; at < s->blocks->server_floats; at += LANES) {
        for (int lane = 0; lane < LANES; lane++) {
            sums[lane] += (double)gradient[at + lane] * gradient[at + lane];
        }
    }
    for (int lane = 1; lane < LANES; lane++) {
        sums[0] += sums[lane];
    }
    return sums[0];
}

/* Adam's first steps are all of full size and point one way, so stale ones overshoot together,
 * which kills ReLUs for good. They start with a share of the rate, and warm up for longer the
 * staler they are. */
static double stale_warmup(int64_t updates, int staleness) {
    enum { UPDATES_PER_STALENESS = 50 };
    double warm = staleness > 0 ? (double)updates / UPDATES_PER_STALENESS / staleness : 1;
    return fmin(1, fmax(warm, pow(1 + staleness, -2)));
}

/* A stale gradient may have another loss scale. If it overflowed under one that has been lowered
 * since, that says nothing of the present one. */
static void decide(update_state *state, const update_rule *rule, const note *about) {
    step_figures figures = about->figures;
    double ratio = (double)state->loss_scale / about->loss_scale;
    if (ratio < 1 && !isfinite(figures.squares) && isfinite(figures.loss) &&
        state->diverged_step == 0) {
        state->loss = figures.loss;
        state->grad_norm = figures.squares;
        state->skipped++;
        state->skip = 1;
        return;
    }
    figures.squares *= ratio * ratio;
    decide_step(state, rule, figures);
    state->gradient_scale *= (float)ratio;
    state->staleness = (int32_t)(about->turn - about->made_at);
    if (rule->recipe.optimizer != TRGA_SGD) {
        state->step_size *= (float)stale_warmup(state->updates, state->staleness);
    }
}

trga_status shard_apply(shard *s, float *gradient, const note *about) {
    decide(s->state, s->rule, about);
    void *homes[SLOT_FIRST_PORT] = {[SLOT_ARENA] = s->arena,
                                    [SLOT_PARAMETERS] = s->weights,
                                    [SLOT_GRADIENTS] = gradient,
                                    [SLOT_OPTIMIZER] = s->state};
    device_memory *slots[SLOT_FIRST_PORT];
    for (int i = 0; i < SLOT_FIRST_PORT; i++) {
        slots[i] = homes[i];
    }
    return s->update != NULL ? program_run(s->update, team_rank(s->team, 0), slots, 0, NULL)
                             : TRGA_OK;
}
