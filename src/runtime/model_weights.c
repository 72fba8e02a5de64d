/* A model's weights: initialization, and copies between its ranks and PyTorch's layout. */
#include <math.h>

#include "base/dtype.h"
#include "base/hash.h"
#include "base/philox.h"
#include "comm/world/world.h"
#include "runtime/holdings.h"
#include "runtime/tensor.h"

static void note_given(trga_model *model, int index, const float *data) {
    model->revision++;
    if (world()->size > 1) {
        size_t count = (size_t)shape_elements(&model->definition->parameters[index].info.shape);
        model->given_digest = mix_bytes(model->given_digest, data, count * sizeof *data);
    }
}

trga_status model_write_parameter(trga_model *model, int index, const float *data) {
    TRY(model_materialize(model));
    note_given(model, index, data);
    return holdings_distribute(model, index, &held_weights, data);
}

trga_status model_read_parameter(trga_model *model, int index, float *data) {
    TRY(model_materialize(model));
    return holdings_collect(data, model, index, &held_weights);
}

/* ---- New weights ---- */

/* Keyed by the name, so that adding a layer to a model leaves the other layers' weights alone. */
static uint64_t key_of(uint64_t seed, const char *name) {
    uint64_t key = philox_key(seed, RANDOM_WEIGHTS, 0);
    for (const char *c = name; *c != '\0'; c++) {
        key = philox_u64(key, (unsigned char)*c);
    }
    return key;
}

/* Four draws of unit scale. Normal ones come in pairs, by the Box-Muller transform. */
static void draw(double draws[4], trga_init init, philox_block bits) {
    for (int i = 0; i < 4; i += 2) {
        double u = philox_unit(bits.words[i]);
        double v = philox_unit(bits.words[i + 1]);
        if (init == TRGA_INIT_NORMAL) {
            double radius = sqrt(-2 * log(u));
            draws[i] = radius * cos(2 * M_PI * v);
            draws[i + 1] = radius * sin(2 * M_PI * v);
        } else {
            draws[i] = init == TRGA_INIT_UNIFORM ? 2 * u - 1 : 1;
            draws[i + 1] = init == TRGA_INIT_UNIFORM ? 2 * v - 1 : 1;
        }
    }
}

static void initialize(float *data, const trga_model *model, const variable *v) {
    int64_t count = shape_elements(&v->info.shape);
    uint64_t key = key_of(model->seed, v->info.name);
    double draws[4];
    for (int64_t i = 0; i < count; i++) {
        if (i % 4 == 0) {
            draw(draws, v->init, philox(key, philox_counter((uint64_t)i / 4, 0)));
        }
        bool zero = i >= v->zeros.first && i < v->zeros.first + v->zeros.count;
        data[i] = zero ? 0 : (float)(v->scale * draws[i % 4]);
    }
}

static bool is_held_here(const trga_model *model, int index) {
    bool held = false;
    for (int rank = 0; rank < team_size(model->team); rank++) {
        held = held || model->replicas[rank].role.portions[index].held;
    }
    return held;
}

static bool source_has(const weight_source *source, int index) {
    return source != NULL && source->has != NULL && source->has(index, source->user);
}

/* Reading may take all the processes, so none passes over what it does not hold. */
static trga_status fill_parameter(trga_model *model, int index, const weight_source *source) {
    const variable *v = &model->definition->parameters[index];
    source = source != NULL && source_has(source, index) ? source : &model->promised;
    bool given = source_has(source, index);
    if (!given && !is_held_here(model, index)) {
        return TRGA_OK;
    }
    float *data = NULL;
    TRY(ALLOCATE(data, shape_elements(&v->info.shape)));
    trga_status status = TRGA_OK;
    if (given) {
        status = source->read(data, index, source->user);
        note_given(model, index, data);
    } else {
        initialize(data, model, v);
    }
    status = status == TRGA_OK ? holdings_distribute(model, index, &held_weights, data) : status;
    memory_free(data);
    return status;
}

static trga_status allocate_weights(trga_model *model) {
    TRY(model_check_memory(model, 0));
    for (int rank = 0; rank < team_size(model->team); rank++) {
        stream *s = team_rank(model->team, rank)->stream;
        uint64_t bytes = model->replicas[rank].role.variable_bytes;
        TRY(stream_backend(s)->allocate(&model->replicas[rank].weights, s->device, bytes));
    }
    return TRGA_OK;
}

void model_forget_promise(trga_model *model) {
    if (model->forget != NULL) {
        model->forget((void *)model->promised.user);
    }
    model->promised = (weight_source){0};
    model->forget = NULL;
}

static trga_status materialize(trga_model *model, const weight_source *source) {
    const definition *d = model->definition;
    trga_status status = allocate_weights(model);
    for (int i = 0; status == TRGA_OK && i < d->parameter_count; i++) {
        status = fill_parameter(model, i, source);
    }
    for (int i = 0; status == TRGA_OK && i < d->constant_count; i++) {
        status =
            holdings_distribute(model, d->parameter_count + i, &held_weights, d->constants[i].data);
    }
    for (int rank = 0; status != TRGA_OK && rank < team_size(model->team); rank++) {
        device_release(team_rank(model->team, rank)->stream, &model->replicas[rank].weights);
    }
    if (status == TRGA_OK) {
        model_forget_promise(model);
    }
    return status;
}

trga_status model_materialize(trga_model *model) {
    return model->replicas[0].weights != NULL ? TRGA_OK : materialize(model, NULL);
}

/* Fills new memory, laid out as the definition now says, and keeps that only if all goes well. */
static trga_status replace_weights(trga_model *model, const weight_source *source) {
    replica *old = model->replicas;
    model->replicas = NULL;
    trga_status status = model_make_replicas(&model->replicas, model);
    if (status == TRGA_OK && old[0].weights != NULL) {
        status = materialize(model, source);
    }
    for (int rank = 0; status == TRGA_OK && rank < team_size(model->team); rank++) {
        replica fresh = model->replicas[rank];
        model->replicas[rank] = (replica){.role = old[rank].role, .weights = old[rank].weights};
        old[rank].role = fresh.role;
        old[rank].weights = fresh.weights;
    }
    model_free_replicas(model->replicas, model);
    model->replicas = old;
    return status;
}

static bool has_all(int index, const void *old) {
    (void)index;
    (void)old;
    return true;
}

/* The weights of a model, but for those that a source has. */
typedef struct amendment {
    trga_model before;
    const weight_source *changes;
} amendment;

static trga_status read_amended(float *data, int index, const void *user) {
    const amendment *a = user;
    return source_has(a->changes, index) ? a->changes->read(data, index, a->changes->user)
                                         : holdings_collect(data, &a->before, index, &held_weights);
}

static amendment amend(const trga_model *model, const weight_source *changes) {
    return (amendment){{.definition = model->definition,
                        .team = model->team,
                        .partition = model->partition,
                        .replicas = model->replicas},
                       changes};
}

trga_status model_take_weights(trga_model *model, const weight_source *source) {
    if (model->replicas[0].weights == NULL) {
        return materialize(model, source);
    }
    amendment amended = amend(model, source);
    return replace_weights(model, &(weight_source){has_all, read_amended, &amended});
}

trga_status model_convert_weights(trga_model *model, const definition *before) {
    bool same = true;
    for (int i = 0; i < before->parameter_count; i++) {
        same = same && before->parameters[i].storage == model->definition->parameters[i].storage;
    }
    amendment unchanged = amend(model, NULL);
    return same ? TRGA_OK
                : replace_weights(model, &(weight_source){has_all, read_amended, &unchanged});
}

trga_status model_copy_weights(trga_model *to, const trga_model *from) {
    amendment unchanged = amend(from, NULL);
    return materialize(to, &(weight_source){has_all, read_amended, &unchanged});
}

/* ---- By name ---- */

static trga_status find(int *index, const trga_model *model, const char *name) {
    *index = definition_find_parameter(model->definition, name);
    if (*index < 0) {
        return FAIL(TRGA_ERROR_INVALID, "the model has no parameter '%s'", name);
    }
    return TRGA_OK;
}

trga_status trga_model_get(trga_tensor **tensor, trga_model *model, const char *name) {
    REQUIRE(tensor);
    *tensor = NULL;
    REQUIRE(model);
    REQUIRE(name);
    int index = 0;
    TRY(find(&index, model, name));
    TRY(model_materialize(model));
    trga_shape shape = model->definition->parameters[index].info.shape;
    float *data = NULL;
    TRY(ALLOCATE(data, shape_elements(&shape)));
    trga_status status = model_read_parameter(model, index, data);
    if (status == TRGA_OK) {
        status = trga_tensor_create(tensor, trga_model_device(model, 0), TRGA_F32, shape, data);
    }
    memory_free(data);
    return status;
}

trga_status trga_model_set(trga_model *model, const char *name, const trga_tensor *tensor) {
    REQUIRE(model);
    REQUIRE(name);
    REQUIRE(tensor);
    int index = 0;
    TRY(find(&index, model, name));
    TRY(model_check_device(model, tensor, name));
    const trga_shape *shape = &model->definition->parameters[index].info.shape;
    if (!dtype_is_float(tensor->dtype) || !shape_equal(&tensor->shape, shape)) {
        return FAIL(TRGA_ERROR_INVALID, "parameter '%s' is F32 %s, but the tensor is %s %s", name,
                    shape_text(shape).chars, trga_dtype_name(tensor->dtype),
                    shape_text(&tensor->shape).chars);
    }
    void *given = memory_allocate(tensor->bytes, 1);
    float *data = memory_allocate((size_t)shape_elements(shape), sizeof(float));
    trga_status status = given != NULL && data != NULL
                             ? trga_tensor_read(tensor, given, tensor->bytes)
                             : TRGA_ERROR_MEMORY;
    if (status == TRGA_OK) {
        dtype_convert(data, TRGA_F32, given, tensor->dtype, shape_elements(shape));
        status = model_write_parameter(model, index, data);
    }
    memory_free(given);
    memory_free(data);
    return status;
}
