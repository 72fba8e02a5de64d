/* protobuf-c packs only whole messages in memory. So it is given each without its largest field,
 * which then follows: the model's graph, the graph's initializers, and a tensor's data. */
#include "formats/onnx_export/file.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/file.h"
#include "ops/integer_math.h"
#include "runtime/company.h"

enum { MODEL_GRAPH = 7, GRAPH_INITIALIZER = 5, TENSOR_RAW_DATA = 9 }; /* numbers of fields */

/* External tensors begin at multiples of it, so that they can be mapped. Smaller ones stay. */
enum { PAGE = 4096 };

typedef struct writer {
    net *net;
    trga_model *model;
    file_draft file, data;
    uint64_t data_bytes; /* written so far */
} writer;

/* ---- Framing ---- */

typedef struct frame {
    uint8_t bytes[11];
    size_t size;
} frame;

/* What comes before a field of this length: its tag, and the length as a varint. */
static frame frame_of(int field, uint64_t length) {
    frame f = {{(uint8_t)(field << 3 | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED)}, 1};
    do {
        f.bytes[f.size++] = (uint8_t)((length & 0x7F) | (length > 0x7F ? 0x80 : 0));
        length >>= 7;
    } while (length > 0);
    return f;
}

static uint64_t framed_size(uint64_t length) {
    return frame_of(0, length).size + length;
}

static trga_status write_frame(writer *w, int field, uint64_t length) {
    frame f = frame_of(field, length);
    return draft_write(&w->file, f.bytes, f.size);
}

static trga_status write_message(writer *w, const ProtobufCMessage *message) {
    uint8_t *packed = NULL;
    TRY(ALLOCATE(packed, protobuf_c_message_get_packed_size(message)));
    trga_status status = draft_write(&w->file, packed, protobuf_c_message_pack(message, packed));
    memory_free(packed);
    return status;
}

/* ---- Sizes ---- */

static bool is_external(const wire *x) {
    return x->tensor->n_external_data > 0;
}

static uint64_t tensor_size(const wire *x) {
    bool data_follows = x->parameter > 0 && !is_external(x);
    return onnx__tensor_proto__get_packed_size(x->tensor) +
           (data_follows ? framed_size(x->tensor->raw_data.len) : 0);
}

static uint64_t graph_size(const net *n) {
    uint64_t size = onnx__graph_proto__get_packed_size(&n->proto);
    for (int i = 0; i < n->initializer_count; i++) {
        size += framed_size(tensor_size(n->initializers[i]));
    }
    return size;
}

static uint64_t file_size(const Onnx__ModelProto *head, const net *n) {
    return onnx__model_proto__get_packed_size(head) + framed_size(graph_size(n));
}

/* ---- External data ---- */

typedef struct external_place {
    Onnx__StringStringEntryProto entries[3], *listed[3];
    char offset[24], length[24];
} external_place;

static void put_outside(Onnx__TensorProto *tensor, external_place *place, const char *name,
                        uint64_t offset) {
    const char *const entries[][2] = {
        {"location", name}, {"offset", place->offset}, {"length", place->length}};
    text_append(place->offset, sizeof place->offset, "%" PRIu64, offset);
    text_append(place->length, sizeof place->length, "%zu", tensor->raw_data.len);
    for (int i = 0; i < COUNT_OF(entries); i++) {
        place->listed[i] = &place->entries[i];
        onnx__string_string_entry_proto__init(place->listed[i]);
        place->entries[i].key = (char *)entries[i][0];
        place->entries[i].value = (char *)entries[i][1];
    }
    tensor->external_data = place->listed;
    tensor->n_external_data = COUNT_OF(entries);
    tensor->has_data_location = true;
    tensor->data_location = ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL;
}

static uint64_t next_page(uint64_t offset) {
    return (uint64_t)round_up((int64_t)offset, PAGE);
}

static trga_status put_parameters_outside(net *n, const char *name) {
    external_place *places = net_allocate(n, (size_t)n->initializer_count, sizeof *places);
    uint64_t offset = 0;
    for (int i = 0; places != NULL && i < n->initializer_count; i++) {
        const wire *x = n->initializers[i];
        if (x->parameter > 0 && x->tensor->raw_data.len >= PAGE) {
            put_outside(x->tensor, &places[i], name, offset);
            offset = next_page(offset + x->tensor->raw_data.len);
        }
    }
    return error_restore(&n->error);
}

static trga_status write_outside(writer *w, const void *data, size_t size) {
    static const char zeros[PAGE];
    TRY(draft_write(&w->data, zeros, next_page(w->data_bytes) - w->data_bytes));
    w->data_bytes = next_page(w->data_bytes) + size;
    return draft_write(&w->data, data, size);
}

/* ---- Writing ---- */

/* Gives new memory, also after a failure, with the elements as the initializer has them. */
static trga_status read_parameter(float **data, trga_model *model, const wire *x) {
    const trga_tensor_info *info = trga_model_parameter(model, x->parameter - 1);
    int64_t count = shape_elements(&info->shape);
    TRY(ALLOCATE(*data, count));
    TRY(model_read_parameter(model, x->parameter - 1, *data));
    for (int64_t i = 0; info->dtype == TRGA_I8 && i < count; i++) {
        ((uint8_t *)*data)[i] = (uint8_t)((int)(*data)[i] + SIGNED_ZERO);
    }
    return TRGA_OK;
}

static trga_status write_data(writer *w, const wire *x, const void *data) {
    size_t size = x->tensor->raw_data.len;
    if (is_external(x)) {
        return write_outside(w, data, size);
    }
    TRY(write_frame(w, TENSOR_RAW_DATA, size));
    return draft_write(&w->file, data, size);
}

static trga_status write_initializer(writer *w, const wire *x) {
    TRY(write_frame(w, GRAPH_INITIALIZER, tensor_size(x)));
    TRY(write_message(w, &x->tensor->base));
    if (x->parameter == 0) {
        return TRGA_OK;
    }
    float *data = NULL;
    trga_status status = read_parameter(&data, w->model, x);
    if (status == TRGA_OK) {
        status = write_data(w, x, data);
    }
    memory_free(data);
    return status;
}

static trga_status write_model(writer *w, const Onnx__ModelProto *head) {
    TRY(write_message(w, &head->base));
    TRY(write_frame(w, MODEL_GRAPH, graph_size(w->net)));
    TRY(write_message(w, &w->net->proto.base));
    for (int i = 0; i < w->net->initializer_count; i++) {
        TRY(write_initializer(w, w->net->initializers[i]));
    }
    return TRGA_OK;
}

/* An earlier model goes before its data does, so that it is never found with the wrong weights. */
static trga_status write_model_and_data(writer *w, const Onnx__ModelProto *head,
                                        uint64_t largest_file) {
    file_path path = path_format("%s.data", w->file.path);
    TRY(put_parameters_outside(w->net, path_name(path.chars)));
    if (file_size(head, w->net) > largest_file) {
        return FAIL(TRGA_ERROR_UNSUPPORTED,
                    "the model's constants and metadata take %s, and an ONNX file may have %s",
                    text_bytes(file_size(head, w->net)).chars, text_bytes(largest_file).chars);
    }
    TRY(draft_begin(&w->data, path.chars));
    trga_status status = write_model(w, head);
    if (status == TRGA_OK) {
        (void)unlink(w->file.path);
    }
    return draft_end(&w->data, status);
}

static trga_status contribute(const net *n, trga_model *model) {
    for (int i = 0; partition_divides(model->partition) && i < n->initializer_count; i++) {
        float *data = NULL;
        const wire *x = n->initializers[i];
        trga_status status = x->parameter > 0 ? read_parameter(&data, model, x) : TRGA_OK;
        memory_free(data);
        TRY(status);
    }
    return TRGA_OK;
}

trga_status onnx_write_file(const char *path, const Onnx__ModelProto *head, net *n,
                            trga_model *model, uint64_t largest_file) {
    if (!company_leads(model)) {
        return contribute(n, model);
    }
    writer w = {.net = n, .model = model};
    TRY(draft_begin(&w.file, path));
    return draft_end(&w.file, file_size(head, n) <= largest_file
                                  ? write_model(&w, head)
                                  : write_model_and_data(&w, head, largest_file));
}
