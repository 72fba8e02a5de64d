/* The inside of a model: its definition, its ranks, and what each rank has of the weights. */
#ifndef TRIGA_RUNTIME_MODEL_H
#define TRIGA_RUNTIME_MODEL_H

#include <pthread.h>
#include <stdatomic.h>

#include "graph/definition.h"
#include "runtime/team.h"

typedef struct metadata_entry {
    const char *key;
    const char *text;
} metadata_entry;

/* Values for some of a model's parameters, by index, F32 and row-major. */
typedef struct weight_source {
    bool (*has)(int index, const void *user);
    trga_status (*read)(float *data, int index, const void *user);
    const void *user;
} weight_source;

/* What a model has on one rank. */
typedef struct replica {
    role role;
    device_memory *weights; /* SLOT_PARAMETERS; NULL until first needed */
    device_memory *scratch; /* for ports and the arena, shared by all the model's jobs */
    uint64_t scratch_bytes;
} replica;

/* Where a model was asked to be. It owns the text. */
typedef struct whereabouts {
    char *devices;
    trga_device_options options;
} whereabouts;

struct trga_model {
    definition *definition;
    definition *floats;   /* NULL, or the one that it was quantized from */
    pthread_mutex_t turn; /* recursive; held while it predicts, evaluates or generates */
    uint64_t seed;
    int64_t batches_consumed; /* these two count over all its training, and key its random draws */
    int64_t epochs_begun;
    uint64_t revision;     /* counts the times that it has been given weights */
    uint64_t new_revision; /* that at which it had only what its seed gives it */
    uint64_t given_digest; /* in a world of several, of all the weights that it has been given */
    int references;        /* the caller's, and one per trainer */
    uint64_t
        host_bytes; /* that a running trga_fit needs beside the model, for batches and copies */
    atomic_bool interrupted;

    /* Until it has weights: where some are to come from, and what then frees `promised.user`. */
    weight_source promised;
    void (*forget)(void *user);

    whereabouts asked;
    team *team;
    partition *partition;
    replica *replicas; /* by the team's ranks in this process */
    int *shares;       /* of each batch, by place on the data axis; NULL if they are always even */
    struct job *predict;        /* made on first use */
    struct job *jobs;           /* all that exist, trainers' too, in a list */
    struct recorder *recorders; /* NULL, or by the team's ranks in this process */

    int64_t *labels; /* room to check a tensor of labels or ids on the host */
    uint64_t label_bytes;

    arena text; /* holds what follows */
    metadata_entry *metadata;
    int metadata_count;
    const char **class_names; /* NULL, or one per class */
};

/* Whether it has neither been trained nor been given weights. */
static inline bool model_is_new(const trga_model *model) {
    return model->promised.has == NULL && model->revision == model->new_revision &&
           model->batches_consumed == 0;
}

/* An empty model, for trga_model_free. It is placed once it has a definition. */
trga_status model_allocate(trga_model **made);
trga_status model_place(trga_model *model, const char *devices, const trga_device_options *options);

/* Exchanges the definitions, devices and weights of two models that have no jobs. */
void model_swap_bodies(trga_model *a, trga_model *b);

/* Meets a request of trga_interrupt, by failing. `model` may be NULL. */
trga_status model_heed_interrupt(trga_model *model);

/* Allocates and initializes the weights, unless that has been done. */
trga_status model_materialize(trga_model *model);

/* Lets go of the weights that it was promised, if any. */
void model_forget_promise(trga_model *model);

/* Sets all the source's parameters, or none. A model that has no weights yet makes only the others.
 * The host holds one whole tensor at a time. */
trga_status model_take_weights(trga_model *model, const weight_source *source);

/* Checks that the weights, every job's state and this job's batch fit, if need be without the room
 * that other jobs' batches had. */
trga_status model_make_room(trga_model *model, const struct job *asking);

/* Materializes the weights, and makes the scratch memory as large as the jobs have planned. */
trga_status model_reserve(trga_model *model);
trga_status model_replace_scratch(trga_model *model, int rank, uint64_t bytes);

/* Refuses `host_bytes` more where the model's devices have no room for it beside the model. */
trga_status model_check_memory(const trga_model *model, uint64_t host_bytes);

/* One for each of the team's ranks here, with its role and no memory. */
trga_status model_make_replicas(replica **made, const trga_model *model);
void model_free_replicas(replica *replicas, const trga_model *model);

/* Moves the weights, which are stored as `before` says, to the storage that the definition now
 * gives them; or leaves them. The model has no scratch memory. */
trga_status model_convert_weights(trga_model *model, const definition *before);

/* Gives a model that has no weights yet those of another with the same definition. */
trga_status model_copy_weights(trga_model *to, const trga_model *from);

/* Checks that `tensors` are the model's inputs, and its targets too if `with_targets`. Sets
 * `placed`, which has an entry per input and target, and the batch's size. */
trga_status model_check_batch(const trga_tensor **placed, batch_dims *size, trga_model *model,
                              trga_tensor *const *tensors, int count, bool with_targets);

/* Refuses sequences that are too short or too long for the model. */
trga_status model_check_length(const trga_model *model, int64_t length);

/* Refuses a label or id outside the input's range. `samples` numbers the rows, or is NULL. */
trga_status port_check_range(const port *input, const int64_t *elements, batch_dims size,
                             const int64_t *samples);

/* Refuses TF32 on the model's devices if they have no such mode. */
trga_status model_check_tf32(const trga_model *model);

/* Refuses a tensor that is on none of the model's devices. */
trga_status model_check_device(const trga_model *model, const trga_tensor *tensor,
                               const char *name);

/* Copy parameter `index` from and to the host, where it is whole, F32 and row-major. All the
 * processes of a divided model read together. */
trga_status model_read_parameter(trga_model *model, int index, float *data);
trga_status model_write_parameter(trga_model *model, int index, const float *data);

/* The metadata that says how an imported model trains differently from its source, if it does. */
#define METADATA_TRAINING_WARNING "triga.training_warning"

/* ---- Quantization ---- */

/* The metadata that names a model's, unless it has none. */
#define METADATA_QUANTIZATION "triga.quantization"

#define INTEGERS_NEED_FP32 "what an INT8 model keeps in float is FP32; drop the half precision"
#define NEEDS_WHOLE_ACTIVATIONS                                                                    \
    "ranges are calibrated on a model that is only data parallel; drop --tp and --pp, "            \
    "which the INT8 model can then be run with"

/* NULL is the name of none. The second is false for a name that it does not know. */
const char *quantization_name(quantization kind);
bool quantization_from_name(quantization *kind, const char *name);

trga_status definition_check_for_integers(const definition *d);

static inline const definition *model_float_definition(const trga_model *model) {
    return model->floats != NULL ? model->floats : model->definition;
}

/* As definition_quantize, with the model's settings. The second makes a model of that, with the
 * same devices, seed and description, and no weights yet. */
trga_status model_define_quantized(definition **made, const trga_model *model, quantization kind,
                                   const bool *in_float);
trga_status model_create_twin(trga_model **made, const trga_model *model, quantization kind,
                              const bool *in_float);

/* `names` has trga_model_class_count entries. */
trga_status model_set_class_names(trga_model *model, const char *const *names);

#endif
