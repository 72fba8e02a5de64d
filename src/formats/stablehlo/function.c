/* The graphs are those that a job would run on one rank. This gives their homes arguments and
 * results. */
#include "formats/stablehlo/function.h"

#include "formats/stablehlo/lower.h"
#include "passes/divide.h"

/* An argument or a result. */
typedef struct terminal {
    const char *role;
    const char *name, *suffix;
    home at;
    hlo value;
    int64_t class_count;
} terminal;

typedef struct terminals {
    terminal *items;
    int count;
} terminals;

typedef struct function {
    const function_request *request;
    partition partition;
    role own;
    stages stages;
    hlo_writer body;
    lowering lowering;
    terminals arguments, results;
    int carried_count; /* of the first arguments, whose next values are the first results */
} function;

#define UPDATES_HOME ((home){SLOT_OPTIMIZER, 0})
#define STEPS_HOME ((home){SLOT_OPTIMIZER, offsetof(update_state, skipped)})
#define PIECE_HOME(field) ((home){SLOT_PIECE, offsetof(piece_info, field)})

static bool trains(const function *f) {
    return f->request->use.purpose == PURPOSE_TRAIN;
}

static trga_status add(function *f, terminals *list, terminal added) {
    terminal *place = ARENA_APPEND(&f->lowering.memory, list->items, list->count);
    if (place == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    *place = added;
    return TRGA_OK;
}

/* ---- Arguments ---- */

static trga_status take(function *f, terminal argument, trga_dtype dtype, const trga_shape *shape) {
    argument.value =
        hlo_declare(&f->body, lowered_element(dtype), shape_resolve(shape, f->request->size));
    lowering_bind(&f->lowering, argument.at, argument.value);
    return add(f, &f->arguments, argument);
}

static home variable_home(const function *f, int index) {
    return (home){SLOT_PARAMETERS, f->own.portions[index].offset};
}

static trga_status take_weights(function *f) {
    const definition *d = f->request->model;
    for (int i = 0; i < d->parameter_count; i++) {
        const trga_tensor_info *info = &d->parameters[i].info;
        TRY(take(f, (terminal){"weight", info->name, .at = variable_home(f, i)}, TRGA_F32,
                 &info->shape));
    }
    return TRGA_OK;
}

/* The moments have PyTorch's names. */
static trga_status take_state(function *f) {
    static const char *const suffixes[2][2] = {{".momentum_buffer"}, {".exp_avg", ".exp_avg_sq"}};
    const definition *d = f->request->model;
    bool is_adam = f->request->use.rule.recipe.optimizer != TRGA_SGD;
    for (int i = 0; i < d->parameter_count; i++) {
        const trga_tensor_info *info = &d->parameters[i].info;
        for (int m = 0; f->stages.trained[i] && m < f->stages.moment_count; m++) {
            home at = stages_moment(&f->stages, i, m);
            TRY(take(f, (terminal){"state", info->name, suffixes[is_adam][m], .at = at}, TRGA_F32,
                     &info->shape));
        }
    }
    TRY(take(f, (terminal){"state", "updates", .at = UPDATES_HOME}, TRGA_I64, &TRGA_SCALAR));
    return take(f, (terminal){"state", "steps", .at = STEPS_HOME}, TRGA_I64, &TRGA_SCALAR);
}

static trga_status take_batch(function *f) {
    const definition *d = f->request->model;
    for (int i = 0; i < d->input_count; i++) {
        const port *p = &d->inputs[i];
        terminal input = {p->is_target ? "target" : "input", p->info.name,
                          .at = {SLOT_FIRST_PORT + i, 0}, .class_count = p->class_count};
        TRY(trains(f) || !p->is_target ? take(f, input, p->info.dtype, &p->info.shape) : TRGA_OK);
    }
    return TRGA_OK;
}

/* ---- The body ---- */

/* The whole batch is one piece. Dropout has its key from the lowering. */
static void bind_constants(function *f) {
    const definition *d = f->request->model;
    lowering *l = &f->lowering;
    for (int i = d->parameter_count; i < definition_variable_count(d); i++) {
        const variable *v = definition_variable(d, i);
        lowering_bind(l, variable_home(f, i), hlo_floats(&f->body, v->data, v->info.shape));
    }
    hlo zero = hlo_scalar(&f->body, HLO_I32, 0);
    lowering_bind(l, PIECE_HOME(random_key), zero);
    lowering_bind(l, PIECE_HOME(first_sample), zero);
    lowering_bind(l, PIECE_HOME(first_position), zero);
    lowering_bind(l, PIECE_HOME(leader), hlo_scalar(&f->body, HLO_F32, 1));
    lowering_bind(l, PIECE_HOME(lr), hlo_scalar(&f->body, HLO_F32, f->request->use.rule.recipe.lr));
}

static void count_step(function *f) {
    lowering *l = &f->lowering;
    hlo steps = lowering_find(l, STEPS_HOME);
    l->batch_number = hlo_plus(hlo_convert(steps, HLO_U64), (double)f->request->first_batch);
    lowering_bind(l, STEPS_HOME, hlo_plus(steps, 1));
}

static trga_status lower_stage(function *f, graph *g) {
    batch_dims size = f->request->size;
    TRY(pass_specialize(g, &(piece_shape){size.rows, {0, size.rows}, 1, size.length}));
    return lower_graph(&f->lowering, g);
}

static trga_status write_body(function *f) {
    TRY(f->body.text.status);
    bind_constants(f);
    if (trains(f)) {
        count_step(f);
    }
    TRY(f->stages.count != NULL ? lower_stage(f, f->stages.count) : TRGA_OK);
    return lower_stage(f, f->stages.pieces[true][true]);
}

/* ---- Results ---- */

static trga_status give_step(function *f) {
    const lowering *l = &f->lowering;
    for (int i = 0; i < f->carried_count; i++) {
        terminal next = f->arguments.items[i];
        next.value = lowering_find(l, next.at);
        TRY(add(f, &f->results, next));
    }
    TRY(add(f, &f->results, (terminal){"figure", "loss", .value = lowering_find(l, LOSS_HOME)}));
    TRY(add(f, &f->results, (terminal){"figure", "grad_norm", .value = l->plan.grad_norm}));
    return add(f, &f->results, (terminal){"figure", "lr", .value = l->plan.lr});
}

static trga_status give_outputs(function *f) {
    const definition *d = f->request->model;
    for (int i = 0; i < d->output_count; i++) {
        hlo y = lowering_find(&f->lowering, (home){SLOT_FIRST_PORT + d->input_count + i, 0});
        TRY(add(f, &f->results, (terminal){"output", d->outputs[i].info.name, .value = y}));
    }
    return TRGA_OK;
}

/* ---- The module and its description ---- */

/* XLA updates an argument in place if it has tf.aliasing_output. */
static void print_signature(hlo_writer *w, const function *f) {
    hlo_print(w, "module @%s {\nfunc.func public @main(", trains(f) ? "train_step" : "forward");
    for (int i = 0; i < f->arguments.count; i++) {
        hlo x = f->arguments.items[i].value;
        hlo_print(w, "%s\n  %%%d: %s", i > 0 ? "," : "", x.id, hlo_type(x).chars);
        if (i < f->carried_count) {
            hlo_print(w, " {tf.aliasing_output = %d : i32}", i);
        }
    }
    hlo_print(w, "\n) -> (");
    for (int i = 0; i < f->results.count; i++) {
        hlo_print(w, "%s\n  %s", i > 0 ? "," : "", hlo_type(f->results.items[i].value).chars);
    }
    hlo_print(w, "\n) {\n");
}

static trga_status print_module(char **text, const function *f) {
    hlo *results = NULL;
    TRY(f->body.text.status);
    TRY(ALLOCATE(results, f->results.count));
    for (int i = 0; i < f->results.count; i++) {
        results[i] = f->results.items[i].value;
    }
    hlo_writer w = {0};
    print_signature(&w, f);
    hlo_append(&w, &f->body);
    hlo_return(&w, "func", results, f->results.count);
    hlo_print(&w, "}\n}\n");
    memory_free(results);
    *text = w.text.chars;
    return w.text.status;
}

static trga_status describe_terminal(json_t *entry, const terminal *t) {
    json_t *name = json_sprintf("%s%s", t->name, t->suffix != NULL ? t->suffix : "");
    if (name == NULL) {
        return FAIL(TRGA_ERROR_INVALID, "%s \"%s\" cannot be stored: its name is not UTF-8",
                    t->role, t->name);
    }
    TRY(json_put(entry, "name", name));
    TRY(json_put(entry, "role", json_string(t->role)));
    TRY(json_put(entry, "dtype", json_string(t->value.element == HLO_I32 ? "int32" : "float32")));
    json_t *shape = json_array();
    TRY(json_put(entry, "shape", shape));
    for (int axis = 0; axis < t->value.shape.rank; axis++) {
        if (json_array_append_new(shape, json_integer(t->value.shape.dims[axis])) != 0) {
            return json_out_of_memory();
        }
    }
    return t->class_count > 0 ? json_put(entry, "below", json_integer(t->class_count)) : TRGA_OK;
}

static trga_status describe(json_t *description, const char *key, const terminals *list) {
    json_t *entries = json_array();
    TRY(json_put(description, key, entries));
    for (int i = 0; i < list->count; i++) {
        json_t *entry = json_object();
        if (json_array_append_new(entries, entry) != 0) {
            return json_out_of_memory();
        }
        TRY(describe_terminal(entry, &list->items[i]));
    }
    return TRGA_OK;
}

static trga_status build(char **text, json_t *description, function *f) {
    const definition *d = f->request->model;
    TRY(partition_create(&f->partition, d, 1, &(trga_device_options){0}));
    TRY(role_create(&f->own, &f->partition, d, 0));
    TRY(stages_build(&f->stages, d, &f->request->use, &f->own));
    TRY(take_weights(f));
    if (trains(f)) {
        TRY(take_state(f));
        f->carried_count = f->arguments.count;
    }
    TRY(take_batch(f));
    TRY(write_body(f));
    TRY(trains(f) ? give_step(f) : give_outputs(f));
    TRY(describe(description, "arguments", &f->arguments));
    TRY(describe(description, "results", &f->results));
    return print_module(text, f);
}

trga_status stablehlo_function(char **text, json_t *description, const function_request *request) {
    function f = {.request = request};
    f.lowering = (lowering){.writer = &f.body, .seed = request->seed};
    trga_status status = build(text, description, &f);
    arena_release(&f.lowering.memory);
    memory_free(f.body.text.chars);
    stages_release(&f.stages);
    role_release(&f.own);
    partition_release(&f.partition);
    return status;
}
