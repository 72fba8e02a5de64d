#include "formats/torch_file.h"

#include <string.h>

#include "formats/state_dict.h"
#include "formats/torch_tar.h"
#include "formats/zip_directory.h"

typedef struct torch_file {
    file_cursor in;
    pickle_reader pickles;
    pickle_value *root;
    torch_storages storages;
} torch_file;

/* ---- Zip: FOLDER/data.pkl, and each storage as FOLDER/data/KEY ------------------------------ */

static const char *inner_name(const zip_member *member) {
    const char *slash = strchr(member->name, '/');
    return slash != NULL ? slash + 1 : "";
}

static const zip_member *find_member(const zip_directory *zip, const char *name) {
    for (int i = 0; i < zip->count; i++) {
        if (strcmp(inner_name(&zip->members[i]), name) == 0) {
            return &zip->members[i];
        }
    }
    return NULL;
}

static trga_status require_plain(const zip_member *member) {
    if (!member->is_plain) {
        return FAIL(TRGA_ERROR_UNSUPPORTED, "it was compressed after torch.save wrote it; load it "
                                            "in PyTorch, and save it again");
    }
    return TRGA_OK;
}

static trga_status read_zip(torch_file *f) {
    zip_directory zip;
    TRY(zip_directory_read(&zip, f->pickles.memory, f->in.descriptor, f->in.end));
    const zip_member *pickle = find_member(&zip, "data.pkl");
    const zip_member *order = find_member(&zip, "byteorder");
    if (pickle == NULL) {
        return FAIL(TRGA_ERROR_INVALID, "it is a zip archive, but not one from torch.save; unpack "
                                        "it, and name the file of weights");
    }
    if (find_member(&zip, "constants.pkl") != NULL) {
        return FAIL(TRGA_ERROR_INVALID, "it is a TorchScript program; save its weights with "
                                        "torch.save(torch.jit.load(FILE).state_dict(), OTHER)");
    }
    TRY(require_plain(pickle));
    if (order != NULL && order->end - order->begin == strlen("big")) {
        return FAIL(TRGA_ERROR_UNSUPPORTED, "it was saved on a big-endian machine; load it in "
                                            "PyTorch on this one, and save it again");
    }
    for (const zip_member *m = zip.members; m < zip.members + zip.count; m++) {
        if (strncmp(inner_name(m), "data/", strlen("data/")) == 0) {
            TRY(require_plain(m));
            TRY(storages_add(
                &f->storages, f->pickles.memory,
                (torch_storage){inner_name(m) + strlen("data/"), m->begin, m->end, NULL}));
        }
    }
    storages_sort(&f->storages);
    f->in.at = pickle->begin;
    f->in.end = pickle->end;
    return pickle_read(&f->root, &f->pickles, &f->in);
}

/* ---- Legacy: five pickles, and then each storage after its number of elements --------------- */

static trga_status read_legacy(torch_file *f) {
    enum { VERSION = 1001 };
    pickle_value *value = NULL;
    int64_t number = 0;
    bool has_magic_number = pickle_read(&value, &f->pickles, &f->in) == TRGA_OK;
    if (!has_magic_number || pickle_read(&value, &f->pickles, &f->in) != TRGA_OK ||
        !pickle_size(&number, value) || number != VERSION) {
        return FAIL(TRGA_ERROR_INVALID, "it is a pickle, but not one from torch.save; save the "
                                        "weights with torch.save(model.state_dict(), FILE)");
    }
    TRY(pickle_read(&value, &f->pickles, &f->in)); /* facts about the machine, which are moot */
    TRY(pickle_read(&f->root, &f->pickles, &f->in));
    for (int i = 0; i < f->pickles.persistent.count; i++) {
        torch_storage storage;
        if (storage_from_reference(&storage, f->pickles.persistent.items[i])) {
            TRY(storages_add(&f->storages, f->pickles.memory, storage));
        }
    }
    storages_sort(&f->storages); /* of those that share a key, every search finds the same one */
    TRY(pickle_read(&value, &f->pickles, &f->in));
    for (int i = 0; pickle_item(value, PICKLE_LIST, i) != NULL; i++) {
        torch_storage *storage =
            storages_find(&f->storages, pickle_text(value->items[i], PICKLE_TEXT));
        TRY(storage != NULL
                ? storage_locate(storage, &f->in)
                : FAIL(TRGA_ERROR_INVALID, "it lists a storage that nothing uses" FILE_IS_DAMAGED));
    }
    return TRGA_OK;
}

/* ---- Any of them ---------------------------------------------------------------------------- */

static trga_status read_tar(torch_file *f) {
    return torch_tar_read(&f->root, &f->storages, &f->pickles, &f->in);
}

typedef trga_status (*form_reader)(torch_file *f);

static form_reader find_form(const weights_part *part) {
    enum { TAR_MAGIC_AT = 257 };
    uint8_t start[512] = {0};
    size_t size = part->size < sizeof start ? part->size : sizeof start;
    if (file_read_at(part->descriptor, part->path, start, size, 0) != TRGA_OK ||
        start[8] == '{') { /* a safetensors file, whose first 8 bytes may be anything */
        return NULL;
    }
    if (memcmp(start, "PK\3\4", 4) == 0) {
        return read_zip;
    }
    if (memcmp(start + TAR_MAGIC_AT, "ustar", strlen("ustar")) == 0) {
        return read_tar;
    }
    return start[0] == 0x80 && start[1] >= 2 && start[1] <= 5 ? read_legacy : NULL;
}

bool torch_file_recognize(const weights_part *part) {
    return find_form(part) != NULL;
}

trga_status torch_file_list(trga_weights *weights, const weights_part *part) {
    arena scratch = {0};
    torch_file f = {.in = {part->descriptor, .end = part->size}, .pickles.memory = &scratch};
    form_reader read = find_form(part);
    trga_status status =
        read != NULL ? read(&f) : FAIL(TRGA_ERROR_INVALID, "it is not a file from torch.save");
    if (status == TRGA_OK) {
        status = state_dict_list(weights, f.root, &f.storages);
    }
    arena_release(&scratch);
    return status;
}
