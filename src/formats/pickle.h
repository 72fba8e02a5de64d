/* Reads Python's pickles, of protocols 2 to 5, as inert data. Where Python would import a name or
 * call it, this only notes that the pickle asked to. */
#ifndef TRIGA_FORMATS_PICKLE_H
#define TRIGA_FORMATS_PICKLE_H

#include "base/memory.h"
#include "formats/file_cursor.h"

/* A step is an instruction, or an item put in a container; a tensor takes about 50. Longer text is
 * opaque. */
enum { PICKLE_MAX_STEPS = 4000000, PICKLE_MAX_TEXT = 1024 };

typedef enum pickle_kind {
    PICKLE_OPAQUE, /* None, a float, bytes, a set, or anything else that has no bearing on tensors
                    */
    PICKLE_INTEGER,
    PICKLE_TEXT,      /* UTF-8 without a NUL */
    PICKLE_NAME,      /* of a class or function: `text` is "module.name" */
    PICKLE_LIST,      /* or tuple */
    PICKLE_DICT,      /* of any class: its items are keys and values in turn */
    PICKLE_CALL,      /* its items are the callee, the list of arguments, and any state */
    PICKLE_PERSISTENT /* its one item names something outside the pickle */
} pickle_kind;

/* Values may be shared, and may contain themselves. */
typedef struct pickle_value {
    pickle_kind kind;
    int count;
    struct pickle_value **items;
    union {
        int64_t integer;
        const char *text;
        bool visited; /* of a value with items: false, for the caller's use */
    };
} pickle_value;

/* What the pickles of one file share. Set `memory`, which holds every value; the rest start at 0.
 */
typedef struct pickle_reader {
    arena *memory;
    int64_t steps;
    pickle_value persistent; /* its items are all the PICKLE_PERSISTENT values so far */
} pickle_reader;

/* Reads one pickle, and leaves the cursor after it. */
trga_status pickle_read(pickle_value **value, pickle_reader *reader, file_cursor *in);

/* These accept NULL and values of any kind, and give NULL or false for what is not there. */
pickle_value *pickle_item(const pickle_value *value, pickle_kind kind, int index);
pickle_value *pickle_lookup(const pickle_value *dict, const char *key);
const char *pickle_text(const pickle_value *value, pickle_kind kind);
bool pickle_size(int64_t *size, const pickle_value *value); /* an integer that is not negative */

#endif
