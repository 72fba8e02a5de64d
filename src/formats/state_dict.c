#include "formats/state_dict.h"

#include <string.h>

#include "base/log.h"
#include "base/numbers.h"
#include "base/shape.h"

static bool equal(const char *text, const char *other) {
    return text != NULL && strcmp(text, other) == 0;
}

static pickle_value *item(const pickle_value *list, int index) {
    return pickle_item(list, PICKLE_LIST, index);
}

/* ---- Tensors -------------------------------------------------------------------------------- */

/* A call that would make a tensor. */
typedef struct recipe {
    const char *function; /* NULL if the value is no tensor */
    const pickle_value *arguments;
} recipe;

static recipe recipe_of(const pickle_value *callee, const pickle_value *arguments) {
    const char *name = pickle_text(callee, PICKLE_NAME);
    bool makes_tensor =
        name != NULL && strncmp(name, "torch.", strlen("torch.")) == 0 &&
        (strstr(name, "._rebuild_") != NULL || equal(name, "torch.nn.parameter.Parameter"));
    return (recipe){makes_tensor ? strrchr(name, '.') + 1 : NULL, arguments};
}

/* The first versions made a Parameter without arguments, and had its tensor in its state. */
static recipe recipe_of_call(const pickle_value *call) {
    const pickle_value *arguments = pickle_item(call, PICKLE_CALL, 1);
    return recipe_of(pickle_item(call, PICKLE_CALL, 0),
                     item(arguments, 0) != NULL ? arguments : pickle_item(call, PICKLE_CALL, 2));
}

/* Looks through parameters and subclasses to the tensor that they wrap. */
static recipe unwrap(recipe r) {
    for (int depth = 0; depth < STATE_DICT_MAX_DEPTH; depth++) {
        recipe inner =
            equal(r.function, "_rebuild_from_type_v2") || equal(r.function, "_rebuild_from_type")
                ? recipe_of(item(r.arguments, 0), item(r.arguments, 2))
                : recipe_of_call(item(r.arguments, 0));
        r = inner.function != NULL ? inner : r;
    }
    return r;
}

static bool read_sizes(int64_t *sizes, const pickle_value *list, int count) {
    bool valid = list != NULL && list->kind == PICKLE_LIST && list->count == count;
    for (int i = 0; valid && i < count; i++) {
        valid = pickle_size(&sizes[i], list->items[i]);
    }
    return valid;
}

/* Sets the bytes that a view spans, given its first element, or returns false if they are not all
 * inside the storage. */
static bool place(stored_tensor *tensor, const torch_storage *storage, uint64_t first,
                  size_t element_size) {
    const trga_shape *shape = &tensor->info.shape;
    uint64_t last = first;
    bool row_major = true;
    if (shape_elements(shape) == 0) {
        tensor->strides = NULL;
        return true;
    }
    for (int axis = 0; axis < shape->rank; axis++) {
        uint64_t reach = 0;
        if (__builtin_mul_overflow(shape->dims[axis] - 1, tensor->strides[axis], &reach)) {
            return false;
        }
        last = add_saturating(last, reach);
        row_major &= shape->dims[axis] == 1 ||
                     tensor->strides[axis] == shape_product(shape, axis + 1, shape->rank);
    }
    if (last >= (storage->end - storage->begin) / element_size) {
        return false;
    }
    tensor->begin = storage->begin + first * element_size;
    tensor->end = storage->begin + (last + 1) * element_size;
    tensor->strides = row_major ? NULL : tensor->strides;
    return true;
}

/* The arguments of _rebuild_tensor and its later versions. Version 3 has a dtype before the flags,
 * which mark a tensor as negated or conjugated. */
enum { STORAGE, OFFSET, SHAPE, STRIDES, DTYPE_OR_FLAGS = 6 };

static trga_status add_tensor(trga_weights *weights, const char *name, recipe r,
                              const torch_storages *storages) {
    bool has_dtype = equal(r.function, "_rebuild_tensor_v3");
    if ((!has_dtype && !equal(r.function, "_rebuild_tensor_v2") &&
         !equal(r.function, "_rebuild_tensor")) ||
        pickle_item(item(r.arguments, DTYPE_OR_FLAGS + has_dtype), PICKLE_DICT, 0) != NULL) {
        return FAIL(TRGA_ERROR_UNSUPPORTED,
                    "it is not a plain dense tensor (%s); save it as one, with its values",
                    r.function);
    }
    const pickle_value *dims = item(r.arguments, SHAPE);
    const pickle_value *reference = item(r.arguments, STORAGE);
    const pickle_value *part = item(pickle_item(reference, PICKLE_PERSISTENT, 0), REFERENCE_PART);
    int64_t strides[TRGA_MAX_RANK] = {0};
    int64_t offset = 0;
    int64_t part_offset = 0;
    torch_storage named;
    stored_tensor tensor = {.info = {.name = name, .shape.rank = dims != NULL ? dims->count : 0},
                            .strides = strides};
    trga_shape *shape = &tensor.info.shape;
    if (shape->rank > TRGA_MAX_RANK) {
        return FAIL(TRGA_ERROR_INVALID, "it has %d dimensions, over the limit of %d; leave it out",
                    shape->rank, TRGA_MAX_RANK);
    }
    if (!read_sizes(shape->dims, dims, shape->rank) || shape_check(shape, false) != TRGA_OK ||
        !read_sizes(strides, item(r.arguments, STRIDES), shape->rank) ||
        !pickle_size(&offset, item(r.arguments, OFFSET)) ||
        !storage_from_reference(&named, reference) ||
        (item(part, 1) != NULL && !pickle_size(&part_offset, item(part, 1)))) {
        return FAIL(TRGA_ERROR_INVALID, "its description is malformed" FILE_IS_DAMAGED);
    }
    size_t size = 0;
    TRY(storage_set_dtype(&tensor, &size,
                          has_dtype ? pickle_text(item(r.arguments, DTYPE_OR_FLAGS), PICKLE_NAME)
                                    : named.type));
    const torch_storage *storage = storages_find(storages, named.key);
    if (storage == NULL ||
        !place(&tensor, storage, (uint64_t)offset + (uint64_t)part_offset, size)) {
        return FAIL(TRGA_ERROR_INVALID, "its elements are not all in the file" FILE_IS_DAMAGED);
    }
    return weights_add_tensor(weights, &tensor);
}

/* ---- Which dict ----------------------------------------------------------------------------- */

/* A dict that holds tensors. */
typedef struct candidate {
    const pickle_value *dict;
    short_text place; /* such as ["model"] */
    int merit;
} candidate;

typedef struct search {
    candidate best, second;
    bool saw_module;
} search;

/* Merit comes first from names like a module's, and then from being under a customary key. */
enum { HAS_TENSORS = 1, HAS_PARAMETERS = 100 };

static int merit_of(const pickle_value *dict, const char *key) {
    static const char *const customary[] = {"state_dict", "model_state_dict", "model_state",
                                            "model",      "module",           "net",
                                            "network",    "weights",          "params"};
    int merit = 0;
    for (int i = 0; i < dict->count && merit < HAS_PARAMETERS; i += 2) {
        const char *name = pickle_text(dict->items[i], PICKLE_TEXT);
        if (name != NULL && recipe_of_call(dict->items[i + 1]).function != NULL) {
            merit =
                strchr(name, '.') != NULL || equal(name, "weight") ? HAS_PARAMETERS : HAS_TENSORS;
        }
    }
    for (int i = 0; merit > 0 && i < COUNT_OF(customary); i++) {
        merit += equal(key, customary[i]) ? COUNT_OF(customary) - i : 0;
    }
    return merit;
}

static void consider(search *s, candidate found) {
    if (found.merit > s->best.merit) {
        s->second = s->best;
        s->best = found;
    } else if (found.merit > s->second.merit) {
        s->second = found;
    }
}

/* Looks at each container once, and so takes time in proportion to the pickle. */
static bool first_visit(pickle_value *value) {
    return value != NULL && value->count > 0 && !value->visited && (value->visited = true);
}

static void explore(search *s, pickle_value *value, const char *key, const char *place, int depth) {
    pickle_value *state = pickle_item(value, PICKLE_CALL, 2);
    s->saw_module |= first_visit(state) && pickle_lookup(state, "_modules") != NULL;
    bool is_dict = value->kind == PICKLE_DICT;
    if ((!is_dict && value->kind != PICKLE_LIST) || depth > STATE_DICT_MAX_DEPTH ||
        !first_visit(value) || pickle_lookup(value, "param_groups") != NULL) { /* an optimizer's */
        return;
    }
    if (is_dict) {
        candidate found = {value, .merit = merit_of(value, key)};
        text_append(found.place.chars, sizeof found.place.chars, "%s", place);
        consider(s, found);
    }
    for (int i = is_dict; i < value->count; i += 1 + is_dict) {
        const char *inner_key = is_dict ? pickle_text(value->items[i - 1], PICKLE_TEXT) : NULL;
        short_text inner = {""};
        if (inner_key != NULL) {
            text_append(inner.chars, sizeof inner.chars, "%s[\"%s\"]", place, inner_key);
        } else {
            text_append(inner.chars, sizeof inner.chars, is_dict ? "%s[key %d]" : "%s[%d]", place,
                        i >> is_dict);
        }
        explore(s, value->items[i], inner_key, inner.chars, depth + 1);
    }
}

static trga_status choose(const pickle_value **dict, pickle_value *root, const char *path) {
    search s = {.saw_module = false};
    explore(&s, root, NULL, "checkpoint", 0);
    if (s.saw_module && s.best.merit < HAS_PARAMETERS) {
        return FAIL(TRGA_ERROR_INVALID,
                    "it holds a whole pickled module, which only its Python code can rebuild; save "
                    "its weights with torch.save(model.state_dict(), FILE)");
    }
    if (s.best.dict == NULL) {
        return FAIL(TRGA_ERROR_INVALID, "it holds no dict of named tensors; save one with "
                                        "torch.save(model.state_dict(), FILE)");
    }
    if (s.second.merit == s.best.merit) {
        return FAIL(TRGA_ERROR_INVALID,
                    "it holds several state dicts, such as %s and %s; save the one that you mean "
                    "alone, or under the key \"state_dict\"",
                    s.best.place.chars, s.second.place.chars);
    }
    if (s.second.merit >= HAS_PARAMETERS) {
        log_line(TRGA_LOG_INFO, "%s: taking the weights in %s, not those in %s", path,
                 s.best.place.chars, s.second.place.chars);
    }
    *dict = s.best.dict;
    return TRGA_OK;
}

trga_status state_dict_list(trga_weights *weights, pickle_value *root,
                            const torch_storages *storages) {
    const pickle_value *dict = NULL;
    TRY(choose(&dict, root, weights->path.chars));
    if (dict->count / 2 > STATE_DICT_MAX_ENTRIES) {
        return FAIL(
            TRGA_ERROR_INVALID,
            "its state dict has more than the limit of %d entries; check that it is a model's",
            STATE_DICT_MAX_ENTRIES);
    }
    for (int i = 0; i < dict->count; i += 2) {
        const char *name = pickle_text(dict->items[i], PICKLE_TEXT);
        recipe r = recipe_of_call(dict->items[i + 1]);
        trga_status status = name != NULL && r.function != NULL
                                 ? add_tensor(weights, name, unwrap(r), storages)
                                 : TRGA_OK;
        if (status != TRGA_OK) {
            error_prefix("tensor \"%.200s\"", name);
            return status;
        }
    }
    return TRGA_OK;
}
