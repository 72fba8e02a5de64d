#include "backends/cuda/cudnn/graph.h"

#include "base/numbers.h"

enum { ALIGNMENT = 16, MOST_CANDIDATES = 64 };

typedef struct demands {
    const dnn_target *target;
    bool tensor_cores;
    int64_t most_workspace_bytes;
} demands;

trga_status dnn_check(cudnnStatus_t status, const char *doing) {
    if (status == CUDNN_STATUS_SUCCESS) {
        return TRGA_OK;
    }
    bool memory = status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
                  status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
    return FAIL(memory ? TRGA_ERROR_MEMORY : TRGA_ERROR_DEVICE, "cuDNN failed to %s: %s", doing,
                cudnnGetErrorString(status));
}

/* ---- Descriptors ---- */

static bool sound(const dnn_graph *g) {
    return g->status == CUDNN_STATUS_SUCCESS;
}

static bool has_room(dnn_graph *g, int count, int capacity) {
    if (sound(g) && count == capacity) {
        g->status = CUDNN_STATUS_INTERNAL_ERROR;
    }
    return sound(g);
}

static void destroy_down_to(dnn_graph *g, int count) {
    while (g->owned_count > count) {
        (void)cudnnBackendDestroyDescriptor(g->owned[--g->owned_count]);
    }
}

void dnn_clear(dnn_graph *g) {
    destroy_down_to(g, 0);
    *g = (dnn_graph){0};
}

dnn_descriptor dnn_create(dnn_graph *g, cudnnBackendDescriptorType_t type) {
    dnn_descriptor d = NULL;
    if (has_room(g, g->owned_count, DNN_MOST_DESCRIPTORS)) {
        g->status = cudnnBackendCreateDescriptor(type, &d);
    }
    if (sound(g)) {
        g->owned[g->owned_count++] = d;
    }
    return d;
}

void dnn_set(dnn_graph *g, dnn_descriptor d, cudnnBackendAttributeName_t name,
             cudnnBackendAttributeType_t type, int64_t count, const void *values) {
    if (sound(g)) {
        g->status = cudnnBackendSetAttribute(d, name, type, count, values);
    }
}

void dnn_set_integer(dnn_graph *g, dnn_descriptor d, cudnnBackendAttributeName_t name, int64_t x) {
    dnn_set(g, d, name, CUDNN_TYPE_INT64, 1, &x);
}

void dnn_set_type(dnn_graph *g, dnn_descriptor d, cudnnBackendAttributeName_t name,
                  cudnnDataType_t type) {
    dnn_set(g, d, name, CUDNN_TYPE_DATA_TYPE, 1, &type);
}

void dnn_link(dnn_graph *g, dnn_descriptor d, cudnnBackendAttributeName_t name,
              dnn_descriptor part) {
    if (part != NULL) {
        dnn_set(g, d, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &part);
    }
}

dnn_descriptor dnn_finalize(dnn_graph *g, dnn_descriptor d) {
    if (sound(g)) {
        g->status = cudnnBackendFinalize(d);
    }
    return d;
}

/* Returns how many values it wrote. */
static int64_t get(dnn_graph *g, dnn_descriptor d, cudnnBackendAttributeName_t name,
                   cudnnBackendAttributeType_t type, int64_t capacity, void *values) {
    int64_t count = 0;
    if (sound(g)) {
        g->status = cudnnBackendGetAttribute(d, name, type, capacity, &count, values);
    }
    return sound(g) ? min_i64(count, capacity) : 0;
}

void dnn_add_operation(dnn_graph *g, dnn_descriptor operation) {
    if (has_room(g, g->operation_count, DNN_MOST_OPERATIONS)) {
        g->operations[g->operation_count++] = dnn_finalize(g, operation);
    }
}

/* ---- Tensors ---- */

cudnnDataType_t dnn_type(trga_dtype dtype) {
    return dtype == TRGA_F16    ? CUDNN_DATA_HALF
           : dtype == TRGA_BF16 ? CUDNN_DATA_BFLOAT16
                                : CUDNN_DATA_FLOAT;
}

static int64_t id_of(int64_t port) {
    return port + 1;
}

/* A negative port makes it virtual. */
static dnn_tensor describe(dnn_graph *g, int port, bool by_value, cudnnDataType_t type,
                           dnn_layout layout) {
    bool is_virtual = port < 0;
    dnn_descriptor d = dnn_create(g, CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    dnn_set_integer(g, d, CUDNN_ATTR_TENSOR_UNIQUE_ID,
                    id_of(is_virtual ? DNN_MOST_PORTS + g->owned_count : port));
    dnn_set_type(g, d, CUDNN_ATTR_TENSOR_DATA_TYPE, type);
    dnn_set(g, d, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, DNN_RANK, layout.sizes);
    dnn_set(g, d, CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, DNN_RANK, layout.strides);
    dnn_set_integer(g, d, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, by_value ? sizeof(float) : ALIGNMENT);
    dnn_set(g, d, CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, 1, &is_virtual);
    dnn_set(g, d, CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, 1, &by_value);
    if (!is_virtual && has_room(g, g->port_count, DNN_MOST_PORTS)) {
        g->ports[g->port_count++] = port;
    }
    return (dnn_tensor){dnn_finalize(g, d), layout};
}

dnn_tensor dnn_stored(dnn_graph *g, int port, cudnnDataType_t type, dnn_layout layout) {
    return describe(g, port, false, type, layout);
}

dnn_tensor dnn_scalar(dnn_graph *g, int port) {
    return describe(g, port, true, CUDNN_DATA_FLOAT, (dnn_layout){{1, 1, 1, 1}, {1, 1, 1, 1}});
}

dnn_tensor dnn_virtual(dnn_graph *g, cudnnDataType_t type, dnn_layout layout) {
    return describe(g, -1, false, type, layout);
}

/* ---- Plans ---- */

static bool is_acceptable(dnn_graph *g, dnn_descriptor candidate, bool tensor_cores) {
    cudnnBackendNumericalNote_t notes[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
    dnn_descriptor engine = dnn_create(g, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    (void)get(g, candidate, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &engine);
    int64_t count = get(g, engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                        COUNT_OF(notes), notes);
    for (int64_t i = 0; i < count; i++) {
        if (notes[i] == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC ||
            notes[i] == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION ||
            notes[i] == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
            (notes[i] == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && !tensor_cores)) {
            return false;
        }
    }
    return sound(g);
}

static void set_handle(dnn_graph *g, dnn_descriptor d, cudnnBackendAttributeName_t name,
                       const dnn_target *target) {
    if (target->handle != NULL) {
        dnn_set(g, d, name, CUDNN_TYPE_HANDLE, 1, &target->handle);
    }
}

static void try_candidate(dnn_graph *g, dnn_descriptor candidate, const demands *wanted) {
    int64_t bytes = 0;
    dnn_descriptor plan = dnn_create(g, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    set_handle(g, plan, CUDNN_ATTR_EXECUTION_PLAN_HANDLE, wanted->target);
    dnn_link(g, plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, candidate);
#if CUDNN_VERSION >= 90800
    dnn_link(g, plan, CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, wanted->target->properties);
#endif
    (void)get(g, dnn_finalize(g, plan), CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64,
              1, &bytes);
    if (sound(g) && bytes <= wanted->most_workspace_bytes) {
        g->plan = plan;
        g->workspace_bytes = (size_t)bytes;
    }
}

/* A refusal only ends one attempt, so it is taken back, with the descriptors made for it. */
static void retreat(dnn_graph *g, int owned_count) {
    if (g->plan == NULL) {
        destroy_down_to(g, owned_count);
        g->status = CUDNN_STATUS_SUCCESS;
    }
}

static void search(dnn_graph *g, dnn_descriptor whole, cudnnBackendHeurMode_t mode,
                   const demands *wanted) {
    int before = g->owned_count;
    dnn_descriptor ranking = dnn_create(g, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    dnn_link(g, ranking, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, whole);
    dnn_set(g, ranking, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1, &mode);
#if CUDNN_VERSION >= 90800
    dnn_link(g, ranking, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, wanted->target->properties);
#endif
    dnn_descriptor candidates[MOST_CANDIDATES];
    for (int i = 0; i < MOST_CANDIDATES; i++) {
        candidates[i] = dnn_create(g, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    }
    int64_t count = get(g, dnn_finalize(g, ranking), CUDNN_ATTR_ENGINEHEUR_RESULTS,
                        CUDNN_TYPE_BACKEND_DESCRIPTOR, MOST_CANDIDATES, candidates);
    for (int64_t i = 0; i < count && g->plan == NULL; i++) {
        int ranked = g->owned_count;
        if (is_acceptable(g, candidates[i], wanted->tensor_cores)) {
            try_candidate(g, candidates[i], wanted);
        }
        retreat(g, ranked);
    }
    retreat(g, before);
}

trga_status dnn_plan(dnn_graph *g, const dnn_target *target, bool tensor_cores,
                     int64_t most_workspace_bytes) {
    const cudnnBackendHeurMode_t modes[] = {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK};
    dnn_descriptor whole = dnn_create(g, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    set_handle(g, whole, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, target);
    dnn_set(g, whole, CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
            g->operation_count, g->operations);
    dnn_finalize(g, whole);
    if (CUDNN_STATUS_CATEGORY(g->status) != CUDNN_STATUS_NOT_SUPPORTED) {
        TRY(dnn_check(g->status, "take a graph"));
    }
    for (int i = 0; i < COUNT_OF(modes) && sound(g) && g->plan == NULL; i++) {
        search(g, whole, modes[i], &(demands){target, tensor_cores, most_workspace_bytes});
    }
    return g->plan != NULL ? TRGA_OK : TRGA_ERROR_UNSUPPORTED;
}

trga_status dnn_execute(const dnn_graph *g, cudnnHandle_t handle, void *const *addresses,
                        void *workspace) {
    int64_t ids[DNN_MOST_PORTS];
    void *data[DNN_MOST_PORTS];
    for (int i = 0; i < g->port_count; i++) {
        ids[i] = id_of(g->ports[i]);
        data[i] = addresses[g->ports[i]];
    }
    dnn_graph call = {0};
    dnn_descriptor pack = dnn_create(&call, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    dnn_set(&call, pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, g->port_count, ids);
    dnn_set(&call, pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, g->port_count,
            data);
    dnn_set(&call, pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1, &workspace);
    dnn_finalize(&call, pack);
    cudnnStatus_t status = sound(&call) ? cudnnBackendExecute(handle, g->plan, pack) : call.status;
    dnn_clear(&call);
    return dnn_check(status, "run a plan");
}
