/* The cuDNN double's handles, engines and plans. It refuses what the real one is known to refuse,
 * and ranks first the engines that must not be chosen. */
#include <stdlib.h>
#include <string.h>

#include "cuda/sim/cudnn_descriptors.h"

struct cudnnContext {
    int device;
    cudaStream_t queue;
};

enum { NONDETERMINISTIC, HALF_SUMS, UNSUPPORTED, GREEDY, TENSOR_CORES, PLAIN, ENGINES };

size_t cudnnGetVersion(void) {
    return CUDNN_VERSION;
}

const char *cudnnGetErrorString(cudnnStatus_t status) {
    return status == CUDNN_STATUS_BAD_PARAM ? "CUDNN_STATUS_BAD_PARAM" : "another cuDNN status";
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
    sim_forbid_in_capture("cudnnCreate");
    *handle = calloc(1, sizeof **handle);
    if (*handle == NULL) {
        return CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED;
    }
    (*handle)->device = sim_device();
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
    free(handle);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t streamId) {
    handle->queue = streamId;
    return CUDNN_STATUS_SUCCESS;
}

static void check_device(cudnnHandle_t handle) {
    if (handle->device != sim_device()) {
        sim_violation("a cuDNN handle of device %d is used on %d", handle->device, sim_device());
    }
}

/* ---- Planning ---- */

static bool has_engines(const sim_graph *g) {
    const sim_step *first = &g->steps[0];
    const sim_tensor *x = &g->tensors[first->tensors[0]];
    bool ampere = sim_capability(sim_device()) >= 80;
    if (!sim_is_convolution(first)) {
        return ampere && x->type != CUDNN_DATA_FLOAT && x->sizes[3] % 8 == 0 && x->sizes[3] <= 128;
    }
    return g->step_count == 1 && (ampere || x->type != CUDNN_DATA_BFLOAT16) &&
           g->tensors[first->tensors[1]].type == x->type &&
           g->tensors[first->tensors[2]].type == x->type;
}

static void derive(sim_descriptor *d, const sim_graph *from) {
    free(d->graph);
    d->graph = malloc(sizeof *from);
    if (d->graph == NULL) {
        sim_violation("the cuDNN double is out of memory");
    }
    *d->graph = *from;
}

static cudnnStatus_t finalize_graph(sim_descriptor *d) {
    const attribute *operations =
        descriptor_find(d, CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR);
    check_device(VALUE_OF(d, OPERATIONGRAPH_HANDLE, HANDLE, cudnnHandle_t));
    derive(d, &(sim_graph){0});
    bool fits = operations != NULL && operations->count > 0;
    for (int64_t i = 0; fits && i < operations->count; i++) {
        fits = descriptor_read_step(d->graph, ((sim_descriptor *const *)operations->values)[i]);
    }
    return fits ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_BAD_PARAM;
}

static cudnnStatus_t finalize_plan(sim_descriptor *d) {
    enum { WORKSPACE_BYTES = 200 };
    const sim_descriptor *chosen = descriptor_part(d, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG,
                                                   CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    sim_forbid_in_capture("the making of a cuDNN plan");
    check_device(VALUE_OF(d, EXECUTION_PLAN_HANDLE, HANDLE, cudnnHandle_t));
    derive(d, chosen->graph);
    d->engine = chosen->engine;
    d->graph->tensor_cores = d->engine == TENSOR_CORES;
    d->graph->workspace_bytes = d->engine == GREEDY ? (size_t)1 << 40 : WORKSPACE_BYTES;
    return d->engine == UNSUPPORTED ? CUDNN_STATUS_NOT_SUPPORTED : CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
    sim_descriptor *d = descriptor;
    cudnnStatus_t status = CUDNN_STATUS_SUCCESS;
    if (d->kind == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR) {
        status = finalize_graph(d);
    } else if (d->kind == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
        status = finalize_plan(d);
    }
    d->final = status == CUDNN_STATUS_SUCCESS;
    return status;
}

static int64_t rank_engines(const sim_descriptor *ranking, sim_descriptor **configurations,
                            int64_t room) {
    const sim_descriptor *whole = descriptor_part(ranking, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH,
                                                  CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    int count = has_engines(whole->graph) ? ENGINES : 0;
    for (int i = 0; i < count && i < room; i++) {
        derive(configurations[i], whole->graph);
        configurations[i]->engine = i;
        configurations[i]->final = true;
    }
    return count;
}

static int64_t note_engine(int engine, cudnnBackendNumericalNote_t *note) {
    const char *setting = getenv("TRIGA_SIM_CUDNN");
    if (setting != NULL && strcmp(setting, "nondeterministic") == 0) {
        engine = NONDETERMINISTIC;
    }
    *note = engine == NONDETERMINISTIC ? CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC
            : engine == HALF_SUMS      ? CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION
                                       : CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
    return engine == NONDETERMINISTIC || engine == HALF_SUMS || engine == TENSOR_CORES;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType,
                                       int64_t requestedElementCount, int64_t *elementCount,
                                       void *arrayOfElements) {
    const sim_descriptor *d = descriptor;
    sim_descriptor **parts =
        attributeType == CUDNN_TYPE_BACKEND_DESCRIPTOR ? arrayOfElements : NULL;
    *elementCount = 1;
    if (!d->final || requestedElementCount < 1) {
        sim_violation("cuDNN attribute %d is read too early, or into no room", attributeName);
    } else if (attributeName == CUDNN_ATTR_ENGINEHEUR_RESULTS && parts != NULL) {
        *elementCount = rank_engines(d, parts, requestedElementCount);
    } else if (attributeName == CUDNN_ATTR_ENGINECFG_ENGINE && parts != NULL) {
        parts[0]->engine = d->engine;
        parts[0]->final = true;
    } else if (attributeName == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE &&
               attributeType == CUDNN_TYPE_NUMERICAL_NOTE) {
        *elementCount = note_engine(d->engine, arrayOfElements);
    } else if (attributeName == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE &&
               attributeType == CUDNN_TYPE_INT64) {
        *(int64_t *)arrayOfElements = (int64_t)d->graph->workspace_bytes;
    } else {
        sim_violation("the cuDNN double has no attribute %d of that type", attributeName);
    }
    return CUDNN_STATUS_SUCCESS;
}

/* ---- Execution ---- */

static void bind_tensors(sim_graph *g, const sim_descriptor *pack) {
    int count = 0;
    for (int i = 0; i < g->tensor_count; i++) {
        count += !g->tensors[i].is_virtual;
    }
    const int64_t *ids =
        descriptor_values(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, count);
    void *const *addresses =
        descriptor_values(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, count);
    for (sim_tensor *t = g->tensors; t < g->tensors + g->tensor_count; t++) {
        for (int i = 0; i < count; i++) {
            t->data = ids[i] == t->id ? addresses[i] : t->data;
        }
        if (t->is_virtual != (t->data == NULL) ||
            (uintptr_t)t->data % (uintptr_t)t->alignment != 0) {
            sim_violation("cuDNN tensor %d has no address, or a misaligned one", (int)t->id);
        }
        t->scalar = t->by_value && t->data != NULL ? *(const float *)t->data : 0;
    }
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t executionPlan,
                                  cudnnBackendDescriptor_t variantPack) {
    const sim_descriptor *plan = executionPlan;
    const sim_descriptor *pack = variantPack;
    check_device(handle);
    if (!plan->final || !pack->final || plan->engine < TENSOR_CORES) {
        sim_violation("a cuDNN plan is run that is unfinished, or has an engine to avoid");
    }
    sim_graph g = *plan->graph;
    bind_tensors(&g, pack);
    g.workspace = *(void *const *)descriptor_values(pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE,
                                                    CUDNN_TYPE_VOID_PTR, 1);
    if ((uintptr_t)g.workspace % 16 != 0) {
        sim_violation("a cuDNN workspace is misaligned");
    }
    sim_enqueue(handle->queue, "cudnnBackendExecute", sim_run_graph, &g, sizeof g);
    return CUDNN_STATUS_SUCCESS;
}
