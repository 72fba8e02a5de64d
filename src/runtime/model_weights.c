/* A model's weights: initialization, and copies between its ranks and PyTorch's layout. */
#include <math.h>

#include "base/dtype.h"
#include "base/philox.h"
#include "runtime/model.h"
#include "runtime/tensor.h"

static uint64_t offset_of(const trga_model *model, const variable *v) {
    return model->definition->graph->values[v->value]->home.offset;
}

static trga_status upload_to_all(trga_model *model, uint64_t offset, const void *data,
                                 uint64_t bytes) {
    for (int rank = 0; rank < team_size(model->team); rank++) {
        stream *s = team_rank(model->team, rank)->stream;
        TRY(stream_backend(s)->upload(s, device_offset(model->replicas[rank].weights, offset), data,
                                      bytes));
    }
    return TRGA_OK;
}

static trga_status download(const trga_model *model, uint64_t offset, void *data, uint64_t bytes) {
    stream *s = team_rank(model->team, 0)->stream;
    TRY(stream_backend(s)->download(s, data, device_offset(model->replicas[0].weights, offset),
                                    bytes));
    return stream_backend(s)->synchronize(s);
}

/* Room for the variable as it is stored, or NULL if that is as row-major F32. */
static trga_status allocate_stored(char **stored, const tensor_type *type) {
    bool plain = type->layout == LAYOUT_ROW_MAJOR && type->dtype == TRGA_F32;
    return plain ? TRGA_OK : ALLOCATE(*stored, type_bytes(type));
}

static trga_status write_variable(trga_model *model, const variable *v, const float *data) {
    tensor_type type = variable_type(v);
    char *stored = NULL;
    TRY(allocate_stored(&stored, &type));
    if (stored != NULL) {
        type_store_floats(stored, data, &type);
    }
    trga_status status =
        upload_to_all(model, offset_of(model, v), stored != NULL ? stored : (const void *)data,
                      type_bytes(&type));
    memory_free(stored);
    return status;
}

trga_status model_write_parameter(trga_model *model, int index, const float *data) {
    TRY(model_materialize(model));
    return write_variable(model, &model->definition->parameters[index], data);
}

trga_status model_read_parameter(trga_model *model, int index, float *data) {
    TRY(model_materialize(model));
    const variable *v = &model->definition->parameters[index];
    tensor_type type = variable_type(v);
    char *stored = NULL;
    TRY(allocate_stored(&stored, &type));
    trga_status status = download(model, offset_of(model, v),
                                  stored != NULL ? stored : (void *)data, type_bytes(&type));
    if (stored != NULL) {
        type_load_floats(data, stored, &type);
    }
    memory_free(stored);
    return status;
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

static trga_status fill_parameter(trga_model *model, int index, const weight_source *source) {
    const variable *v = &model->definition->parameters[index];
    float *data = NULL;
    TRY(ALLOCATE(data, shape_elements(&v->info.shape)));
    trga_status status = TRGA_OK;
    if (source != NULL && source->has(index, source->user)) {
        status = source->read(data, index, source->user);
    } else {
        initialize(data, model, v);
    }
    status = status == TRGA_OK ? write_variable(model, v, data) : status;
    memory_free(data);
    return status;
}

static trga_status allocate_weights(trga_model *model) {
    TRY(model_check_memory(model, 0));
    for (int rank = 0; rank < team_size(model->team); rank++) {
        stream *s = team_rank(model->team, rank)->stream;
        uint64_t bytes = model->definition->variable_bytes;
        TRY(stream_backend(s)->allocate(&model->replicas[rank].weights, s->device, bytes));
    }
    return TRGA_OK;
}

static trga_status materialize(trga_model *model, const weight_source *source) {
    const definition *d = model->definition;
    trga_status status = allocate_weights(model);
    for (int i = 0; status == TRGA_OK && i < d->parameter_count; i++) {
        status = fill_parameter(model, i, source);
    }
    for (int i = 0; status == TRGA_OK && i < d->constant_count; i++) {
        status = write_variable(model, &d->constants[i], d->constants[i].data);
    }
    for (int rank = 0; status != TRGA_OK && rank < team_size(model->team); rank++) {
        device_release(team_rank(model->team, rank)->stream, &model->replicas[rank].weights);
    }
    return status;
}

trga_status model_materialize(trga_model *model) {
    return model->replicas[0].weights != NULL ? TRGA_OK : materialize(model, NULL);
}

/* Reads everything before the first weight changes. */
static trga_status replace_weights(trga_model *model, const weight_source *source, arena *scratch) {
    const definition *d = model->definition;
    float **staged = arena_allocate(scratch, (size_t)d->parameter_count, sizeof *staged);
    if (staged == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    for (int i = 0; i < d->parameter_count; i++) {
        if (source->has(i, source->user)) {
            size_t count = (size_t)shape_elements(&d->parameters[i].info.shape);
            staged[i] = arena_allocate(scratch, count, sizeof(float));
            TRY(staged[i] != NULL ? source->read(staged[i], i, source->user) : TRGA_ERROR_MEMORY);
        }
    }
    for (int i = 0; i < d->parameter_count; i++) {
        TRY(staged[i] != NULL ? write_variable(model, &d->parameters[i], staged[i]) : TRGA_OK);
    }
    return TRGA_OK;
}

trga_status model_take_weights(trga_model *model, const weight_source *source) {
    if (model->replicas[0].weights == NULL) {
        return materialize(model, source);
    }
    arena scratch = {0};
    trga_status status = replace_weights(model, source, &scratch);
    arena_release(&scratch);
    return status;
}

static bool has_all(int index, const void *old) {
    (void)index;
    (void)old;
    return true;
}

static trga_status read_old(float *data, int index, const void *old) {
    trga_model from = *(const trga_model *)old;
    return model_read_parameter(&from, index, data);
}

trga_status model_convert_weights(trga_model *model, definition *before) {
    bool same = true;
    for (int i = 0; i < before->parameter_count; i++) {
        same = same && before->parameters[i].storage == model->definition->parameters[i].storage;
    }
    if (same || model->replicas[0].weights == NULL) {
        return TRGA_OK;
    }
    replica *fresh = NULL;
    TRY(ALLOCATE(fresh, team_size(model->team)));
    trga_model old = {.definition = before, .team = model->team, .replicas = model->replicas};
    model->replicas = fresh;
    trga_status status =
        materialize(model, &(weight_source){.has = has_all, .read = read_old, .user = &old});
    replica *unused = status == TRGA_OK ? old.replicas : fresh;
    model->replicas = status == TRGA_OK ? fresh : old.replicas;
    for (int rank = 0; rank < team_size(model->team); rank++) {
        device_release(team_rank(model->team, rank)->stream, &unused[rank].weights);
    }
    memory_free(unused);
    return status;
}

trga_status model_copy_weights(trga_model *to, const trga_model *from) {
    enum { CHUNK_BYTES = 1 << 20 };
    TRY(allocate_weights(to));
    char *chunk = NULL;
    TRY(ALLOCATE(chunk, CHUNK_BYTES));
    trga_status status = TRGA_OK;
    uint64_t total = from->definition->variable_bytes;
    for (uint64_t offset = 0; status == TRGA_OK && offset < total; offset += CHUNK_BYTES) {
        uint64_t bytes = total - offset < CHUNK_BYTES ? total - offset : CHUNK_BYTES;
        status = download(from, offset, chunk, bytes);
        status = status == TRGA_OK ? upload_to_all(to, offset, chunk, bytes) : status;
    }
    memory_free(chunk);
    return status;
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
