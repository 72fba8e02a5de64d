/* protobuf-c recurses without a limit and copies every tensor. So a message is first walked, and
 * copied without its initializers' elements. */
#include <string.h>

#include "formats/onnx/message.h"
#include "formats/weights.h"

enum { DEEPEST = 32, MOST_MESSAGES = 1000000 };
enum { WIRE_VARINT = 0, WIRE_64 = 1, WIRE_BYTES = 2, WIRE_32 = 5 };
enum { LENGTH_BYTES = 4 }; /* a varint may be longer than it needs to be */
enum { GRAPH_DEPTH = 1, NOTES_FIELD = 4 };

typedef struct walker {
    const uint8_t *start;
    uint8_t *copy;
    size_t length, room;
    int messages;
    onnx_spans *spans;
    arena *memory;
} walker;

typedef struct field {
    uint64_t number, wire;
    const uint8_t *begin, *tag_end, *payload, *end;
} field;

static trga_status damaged(void) {
    return FAIL(TRGA_ERROR_INVALID, "it is not an ONNX model, or it is damaged or cut short");
}

static bool read_varint(uint64_t *number, const uint8_t **at, const uint8_t *end) {
    *number = 0;
    for (int shift = 0; shift < 64 && *at < end; shift += 7) {
        uint8_t byte = *(*at)++;
        *number |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80) {
            return true;
        }
    }
    return false;
}

static bool read_field(field *f, const uint8_t *at, const uint8_t *end) {
    uint64_t tag = 0;
    uint64_t size = 0;
    f->begin = at;
    bool valid = read_varint(&tag, &at, end);
    f->number = tag >> 3;
    f->wire = tag & 7;
    f->tag_end = at;
    if (f->wire == WIRE_VARINT || f->wire == WIRE_BYTES) {
        valid = valid && read_varint(&size, &at, end);
        size = f->wire == WIRE_BYTES ? size : 0;
    } else {
        valid = valid && (f->wire == WIRE_64 || f->wire == WIRE_32);
        size = f->wire == WIRE_64 ? sizeof(uint64_t) : sizeof(uint32_t);
    }
    valid = valid && size <= (uint64_t)(end - at) && f->number > 0 && f->number <= INT32_MAX;
    f->payload = at;
    f->end = valid ? at + size : end;
    return valid;
}

static trga_status keep(walker *w, const uint8_t *bytes, size_t count) {
    if (count > w->room - w->length) {
        return FAIL(TRGA_ERROR_UNSUPPORTED,
                    "its graph, without the initializers, is over %s; export its weights as "
                    "initializers",
                    text_bytes(LARGEST_OUTLINE).chars);
    }
    memcpy(w->copy + w->length, bytes, count);
    w->length += count;
    return TRGA_OK;
}

static bool holds_elements(const ProtobufCFieldDescriptor *known) {
    return strcmp(known->name, "raw_data") == 0 || known->type == PROTOBUF_C_TYPE_FLOAT ||
           known->type == PROTOBUF_C_TYPE_DOUBLE;
}

static trga_status walk(walker *w, const field *message, const ProtobufCMessageDescriptor *type,
                        int depth, range *span);

static trga_status walk_nested(walker *w, const field *f, const ProtobufCFieldDescriptor *known,
                               int depth) {
    range *span = NULL;
    if (w->spans != NULL && depth == GRAPH_DEPTH && strcmp(known->name, "initializer") == 0 &&
        (span = ARENA_APPEND(w->memory, w->spans->of, w->spans->count)) == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    TRY(keep(w, f->begin, (size_t)(f->tag_end - f->begin)));
    TRY(keep(w, (const uint8_t[LENGTH_BYTES]){0}, LENGTH_BYTES));
    size_t begin = w->length;
    TRY(walk(w, f, known->descriptor, depth + 1, span));
    for (size_t i = 0; i < LENGTH_BYTES; i++) {
        w->copy[begin - LENGTH_BYTES + i] =
            (uint8_t)(((w->length - begin) >> 7 * i & 0x7F) | (i + 1 < LENGTH_BYTES ? 0x80 : 0));
    }
    return TRGA_OK;
}

static trga_status walk(walker *w, const field *message, const ProtobufCMessageDescriptor *type,
                        int depth, range *span) {
    if (depth > DEEPEST || ++w->messages > MOST_MESSAGES) {
        return FAIL(TRGA_ERROR_UNSUPPORTED, "it has over %d messages, or nests them over %d deep",
                    MOST_MESSAGES, DEEPEST);
    }
    for (field f = {.end = message->payload}; f.end < message->end;) {
        if (!read_field(&f, f.end, message->end)) {
            return damaged();
        }
        const ProtobufCFieldDescriptor *known =
            protobuf_c_message_descriptor_get_field(type, (unsigned)f.number);
        bool has_length = known != NULL && f.wire == WIRE_BYTES;
        if (has_length && known->type == PROTOBUF_C_TYPE_MESSAGE) {
            TRY(walk_nested(w, &f, known, depth));
        } else if (has_length && span != NULL && holds_elements(known)) {
            TRY(span->count == 0 ? TRGA_OK : damaged());
            *span = (range){f.payload - w->start, f.end - f.payload};
        } else if (known != NULL ||
                   (type == &onnx__value_info_proto__descriptor && f.number == NOTES_FIELD)) {
            TRY(keep(w, f.begin, (size_t)(f.end - f.begin)));
        }
    }
    return TRGA_OK;
}

/* ---- Unpacking ---- */

static void *take(void *memory, size_t size) {
    return arena_allocate(memory, size, 1);
}

static void leave(void *memory, void *pointer) {
    (void)memory;
    (void)pointer;
}

static void name(char **text) {
    static char none[] = "";
    *text = *text != NULL ? *text : none;
}

static void name_ports(onnx_port **ports, size_t count) {
    for (size_t i = 0; i < count; i++) {
        name(&ports[i]->name);
    }
}

static void name_everything(onnx_graph *g) {
    for (size_t i = 0; i < g->n_node; i++) {
        onnx_node *n = g->node[i];
        name(&n->name);
        name(&n->op_type);
        name(&n->domain);
        for (size_t j = 0; j < n->n_attribute; j++) {
            name(&n->attribute[j]->name);
        }
    }
    for (size_t i = 0; i < g->n_initializer; i++) {
        name(&g->initializer[i]->name);
    }
    name_ports(g->input, g->n_input);
    name_ports(g->output, g->n_output);
    name_ports(g->value_info, g->n_value_info);
}

trga_status onnx_parse(onnx_model **model, onnx_spans *spans, const uint8_t *bytes, size_t size,
                       arena *memory) {
    walker w = {.start = bytes, .spans = spans, .memory = memory};
    w.room = size < LARGEST_OUTLINE / LENGTH_BYTES ? size * LENGTH_BYTES : LARGEST_OUTLINE;
    TRY(ALLOCATE(w.copy, w.room));
    trga_status status = walk(&w, &(field){.payload = bytes, .end = bytes + size},
                              &onnx__model_proto__descriptor, 0, NULL);
    *model = status == TRGA_OK ? onnx__model_proto__unpack(
                                     &(ProtobufCAllocator){take, leave, memory}, w.length, w.copy)
                               : NULL;
    memory_free(w.copy);
    TRY(status);
    if (*model == NULL || (*model)->graph == NULL || (*model)->graph->n_output == 0 ||
        (spans != NULL && (size_t)spans->count != (*model)->graph->n_initializer)) {
        return damaged();
    }
    name_everything((*model)->graph);
    return TRGA_OK;
}

const char *onnx_port_note(const onnx_port *port, const char *key, arena *memory) {
    for (unsigned i = 0; i < port->base.n_unknown_fields; i++) {
        const ProtobufCMessageUnknownField *unknown = &port->base.unknown_fields[i];
        const uint8_t *at = unknown->data;
        const uint8_t *end = at + unknown->len;
        uint64_t size = 0;
        const Onnx__StringStringEntryProto *note =
            read_varint(&size, &at, end)
                ? onnx__string_string_entry_proto__unpack(
                      &(ProtobufCAllocator){take, leave, memory}, (size_t)(end - at), at)
                : NULL;
        if (note != NULL && note->key != NULL && strcmp(note->key, key) == 0) {
            return note->value;
        }
    }
    return NULL;
}

/* ---- Outlines ---- */

static const char DIGITS[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

trga_status onnx_to_outline(char **outline, const onnx_model *model, arena *memory) {
    size_t size = onnx__model_proto__get_packed_size(model);
    size_t groups = (size + 2) / 3;
    uint8_t *bytes = arena_allocate(memory, groups, 3);
    *outline = arena_allocate(memory, groups + 1, 4);
    if (bytes == NULL || *outline == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    onnx__model_proto__pack(model, bytes);
    for (size_t i = 0; i < groups * 4; i++) {
        const uint8_t *group = bytes + i / 4 * 3;
        uint32_t bits = (uint32_t)(group[0] << 16 | group[1] << 8 | group[2]);
        const char *digit = i * 6 < size * 8 ? &DIGITS[bits >> (18 - i % 4 * 6) & 63] : "=";
        (*outline)[i] = *digit;
    }
    return TRGA_OK;
}

trga_status onnx_from_outline(onnx_model **model, const char *outline, arena *memory) {
    size_t digits = strspn(outline, DIGITS);
    uint8_t *bytes = arena_allocate(memory, digits, 1);
    if (bytes == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    uint32_t bits = 0;
    for (size_t i = 0; i < digits; i++) {
        bits = bits << 6 | (uint32_t)(strchr(DIGITS, outline[i]) - DIGITS);
        if (i % 4 > 0) {
            bytes[i / 4 * 3 + i % 4 - 1] = (uint8_t)(bits >> (6 - i % 4 * 2));
        }
    }
    return onnx_parse(model, NULL, bytes, digits * 6 / 8, memory);
}
