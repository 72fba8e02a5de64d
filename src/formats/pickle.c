#include "formats/pickle.h"

#include <string.h>

#include "base/utf8.h"
#include "formats/weights.h"

pickle_value *pickle_item(const pickle_value *value, pickle_kind kind, int index) {
    bool exists = value != NULL && value->kind == kind && index < value->count;
    return exists ? value->items[index] : NULL;
}

const char *pickle_text(const pickle_value *value, pickle_kind kind) {
    return value != NULL && value->kind == kind ? value->text : NULL;
}

pickle_value *pickle_lookup(const pickle_value *dict, const char *key) {
    for (int i = 0; pickle_item(dict, PICKLE_DICT, i) != NULL; i += 2) {
        const char *text = pickle_text(dict->items[i], PICKLE_TEXT);
        if (text != NULL && strcmp(text, key) == 0) {
            return dict->items[i + 1];
        }
    }
    return NULL;
}

bool pickle_size(int64_t *size, const pickle_value *value) {
    *size = value != NULL && value->kind == PICKLE_INTEGER ? value->integer : -1;
    return *size >= 0;
}

/* ---- The machine ---------------------------------------------------------------------------- */

typedef struct machine {
    pickle_reader *reader;
    file_cursor *in;
    pickle_value stack; /* its first `depth` items; a NULL is a mark */
    int depth;
    pickle_value memo;
} machine;

static trga_status malformed(void) {
    return FAIL(TRGA_ERROR_INVALID, "its pickle is malformed" FILE_IS_DAMAGED);
}

static trga_status take_step(machine *m) {
    if (++m->reader->steps > PICKLE_MAX_STEPS) {
        return FAIL(TRGA_ERROR_INVALID,
                    "its pickle takes more than the limit of %d steps; save the state dict alone",
                    PICKLE_MAX_STEPS);
    }
    return TRGA_OK;
}

static trga_status append(machine *m, pickle_value *to, pickle_value *item) {
    TRY(take_step(m));
    pickle_value **added =
        arena_append(m->reader->memory, (void *)&to->items, &to->count, sizeof(void *));
    if (added == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    *added = item;
    return TRGA_OK;
}

static trga_status push(machine *m, pickle_value *value) {
    if (m->depth == m->stack.count) {
        TRY(append(m, &m->stack, NULL));
    }
    m->stack.items[m->depth++] = value;
    return TRGA_OK;
}

static trga_status push_new(machine *m, pickle_value value) {
    pickle_value *copy = arena_copy(m->reader->memory, &value, 1, sizeof value);
    return copy != NULL ? push(m, copy) : TRGA_ERROR_MEMORY;
}

static trga_status push_opaque(machine *m) {
    static pickle_value opaque; /* which nothing changes */
    return push(m, &opaque);
}

static trga_status peek(pickle_value **top, const machine *m) {
    *top = m->depth > 0 ? m->stack.items[m->depth - 1] : NULL;
    return *top != NULL ? TRGA_OK : malformed();
}

enum { TO_MARK = -1 };

/* Pops `count` values, or those above a mark and the mark, as a list that the next push spoils. */
static trga_status pop(pickle_value *popped, machine *m, int count) {
    int first = m->depth;
    while (first > 0 && m->depth - first != count && m->stack.items[first - 1] != NULL) {
        first--;
    }
    if (count == TO_MARK ? first == 0 : m->depth - first != count) {
        return malformed();
    }
    *popped = (pickle_value){PICKLE_LIST, .count = m->depth - first};
    popped->items = popped->count > 0 ? m->stack.items + first : NULL;
    m->depth = first - (count == TO_MARK);
    return TRGA_OK;
}

static trga_status append_all(machine *m, pickle_value *to, const pickle_value *from) {
    for (int i = 0; i < from->count; i++) {
        TRY(append(m, to, from->items[i]));
    }
    return TRGA_OK;
}

/* ---- Numbers and text ----------------------------------------------------------------------- */

static trga_status push_integer(machine *m, int64_t integer) {
    return push_new(m, (pickle_value){PICKLE_INTEGER, .integer = integer});
}

static trga_status skip(machine *m, uint64_t size) {
    TRY(cursor_skip(m->in, size));
    return push_opaque(m);
}

static trga_status read_signed(machine *m, uint64_t size) {
    uint64_t bits = 0;
    if (size > sizeof bits) {
        return skip(m, size);
    }
    TRY(cursor_number(m->in, &bits, size));
    uint64_t sign = size > 0 ? UINT64_C(1) << (8 * size - 1) : 0;
    return push_integer(m, (int64_t)((bits ^ sign) - sign));
}

static trga_status push_text(machine *m, pickle_kind kind, const char *text) {
    const char *copy = arena_copy_string(m->reader->memory, text);
    return copy != NULL ? push_new(m, (pickle_value){kind, .text = copy}) : TRGA_ERROR_MEMORY;
}

static trga_status read_text(machine *m, uint64_t size) {
    char text[PICKLE_MAX_TEXT + 1];
    if (size > PICKLE_MAX_TEXT) {
        return skip(m, size);
    }
    TRY(cursor_read(m->in, text, size));
    text[size] = '\0';
    return strlen(text) == size && utf8_is_valid(text) ? push_text(m, PICKLE_TEXT, text)
                                                       : push_opaque(m);
}

enum { LONGEST_NAME = 200 };

/* Reads two lines, the module and the name in it. */
static trga_status read_name(machine *m) {
    char name[LONGEST_NAME + 1] = "";
    int lines = 0;
    for (char *c = name; c < name + LONGEST_NAME; c++) {
        TRY(cursor_read(m->in, c, 1));
        if (*c == '\n' && ++lines == 2) {
            *c = '\0';
            return utf8_is_valid(name) ? push_text(m, PICKLE_NAME, name) : push_opaque(m);
        }
        *c = (char)(*c == '\n' ? '.' : *c);
    }
    return malformed();
}

static trga_status join_name(machine *m) {
    pickle_value parts;
    TRY(pop(&parts, m, 2));
    const char *module = pickle_text(pickle_item(&parts, PICKLE_LIST, 0), PICKLE_TEXT);
    const char *name = pickle_text(pickle_item(&parts, PICKLE_LIST, 1), PICKLE_TEXT);
    if (module == NULL || name == NULL || strlen(module) + strlen(name) >= LONGEST_NAME) {
        return push_opaque(m);
    }
    return push_text(m, PICKLE_NAME, path_format("%s.%s", module, name).chars);
}

/* ---- Containers and objects ----------------------------------------------------------------- */

static trga_status collect(machine *m, pickle_kind kind, int count) {
    pickle_value popped;
    pickle_value made = {.kind = kind};
    TRY(pop(&popped, m, count));
    if (kind == PICKLE_DICT && popped.count % 2 != 0) {
        return malformed();
    }
    TRY(append_all(m, &made, &popped));
    return push_new(m, made);
}

static trga_status discard(machine *m, int count) {
    pickle_value popped;
    return pop(&popped, m, count);
}

static trga_status collect_opaque(machine *m, int count) {
    TRY(discard(m, count));
    return push_opaque(m);
}

/* Adds values to the one below them, if that is of this kind. An object that is given keys and
 * values is a dict of some class. */
static trga_status extend(machine *m, pickle_kind kind, int count) {
    pickle_value popped;
    pickle_value *target = NULL;
    TRY(pop(&popped, m, count));
    TRY(peek(&target, m));
    if (kind == PICKLE_DICT && popped.count % 2 != 0) {
        return malformed();
    }
    if (kind == PICKLE_DICT && target->kind == PICKLE_CALL) {
        *target = (pickle_value){.kind = PICKLE_DICT};
    }
    return target->kind == kind ? append_all(m, target, &popped) : TRGA_OK;
}

/* Python 2 gave an OrderedDict its contents as an argument, a list of pairs. */
static trga_status call(machine *m) {
    pickle_value *made = NULL;
    TRY(collect(m, PICKLE_CALL, 2));
    TRY(peek(&made, m));
    const char *callee = pickle_text(pickle_item(made, PICKLE_CALL, 0), PICKLE_NAME);
    if (callee == NULL || strcmp(callee, "collections.OrderedDict") != 0) {
        return TRGA_OK;
    }
    const pickle_value *pairs = pickle_item(pickle_item(made, PICKLE_CALL, 1), PICKLE_LIST, 0);
    *made = (pickle_value){.kind = PICKLE_DICT};
    for (int i = 0; pickle_item(pairs, PICKLE_LIST, i) != NULL; i++) {
        const pickle_value *pair = pairs->items[i];
        TRY(pair->kind == PICKLE_LIST && pair->count == 2 ? append_all(m, made, pair)
                                                          : malformed());
    }
    return TRGA_OK;
}

static trga_status refer_outside(machine *m) {
    pickle_value *made = NULL;
    TRY(collect(m, PICKLE_PERSISTENT, 1));
    TRY(peek(&made, m));
    return append(m, &m->reader->persistent, made);
}

/* Python numbers what it remembers in order, from 0 or from 1. */
static trga_status remember(machine *m, uint64_t index) {
    if (index > (uint64_t)m->memo.count + 1) {
        return malformed();
    }
    while ((uint64_t)m->memo.count <= index) {
        TRY(append(m, &m->memo, NULL));
    }
    return peek(&m->memo.items[index], m);
}

static trga_status recall(machine *m, uint64_t index) {
    bool known = index < (uint64_t)m->memo.count && m->memo.items[index] != NULL;
    return known ? push(m, m->memo.items[index]) : malformed();
}

/* ---- Instructions, by their names in Python's pickletools ----------------------------------- */

/* clang-format off */
enum {
    MARK = '(', STOP = '.', POP = '0', POP_MARK = '1', BINFLOAT = 'G', BININT = 'J', BININT1 = 'K',
    BININT2 = 'M', NONE = 'N', BINPERSID = 'Q', REDUCE = 'R', BINSTRING = 'T',
    SHORT_BINSTRING = 'U', BINUNICODE = 'X', BINBYTES = 'B', SHORT_BINBYTES = 'C', APPEND = 'a',
    BUILD = 'b', GLOBAL = 'c', DICT = 'd', APPENDS = 'e', BINGET = 'h', LONG_BINGET = 'j',
    LIST = 'l', OBJ = 'o', BINPUT = 'q', LONG_BINPUT = 'r', SETITEM = 's', TUPLE = 't',
    SETITEMS = 'u', EMPTY_DICT = '}', EMPTY_LIST = ']', EMPTY_TUPLE = ')', PROTO = 0x80, NEWOBJ,
    EXT1, EXT2, EXT4, TUPLE1, TUPLE2, TUPLE3, NEWTRUE, NEWFALSE, LONG1, LONG4, SHORT_BINUNICODE,
    BINUNICODE8, BINBYTES8, EMPTY_SET, ADDITEMS, FROZENSET, NEWOBJ_EX, STACK_GLOBAL, MEMOIZE, FRAME,
    BYTEARRAY8
};

/* The size of the number that follows an instruction. */
static const uint8_t operand_sizes[256] = {
    [PROTO] = 1, [BININT1] = 1, [LONG1] = 1, [BINGET] = 1, [BINPUT] = 1, [EXT1] = 1,
    [SHORT_BINSTRING] = 1, [SHORT_BINUNICODE] = 1, [SHORT_BINBYTES] = 1,
    [BININT2] = 2, [EXT2] = 2,
    [LONG4] = 4, [LONG_BINGET] = 4, [LONG_BINPUT] = 4, [EXT4] = 4, [BINSTRING] = 4,
    [BINUNICODE] = 4, [BINBYTES] = 4,
    [FRAME] = 8, [BINFLOAT] = 8, [BINUNICODE8] = 8, [BINBYTES8] = 8, [BYTEARRAY8] = 8
};

static trga_status obey(machine *m, uint8_t instruction, uint64_t operand) {
    switch (instruction) {
    case PROTO: case FRAME:                 return TRGA_OK;
    case MARK:                              return push(m, NULL);
    case POP:                               return discard(m, 1);
    case POP_MARK: case ADDITEMS:           return discard(m, TO_MARK);
    case NONE: case BINFLOAT: case EMPTY_SET:
    case EXT1: case EXT2: case EXT4:        return push_opaque(m);
    case FROZENSET: case OBJ:               return collect_opaque(m, TO_MARK);
    case NEWOBJ_EX:                         return collect_opaque(m, 3);
    case NEWTRUE: case NEWFALSE:            return push_integer(m, instruction == NEWTRUE);
    case BININT1: case BININT2:             return push_integer(m, (int64_t)operand);
    case BININT:                            return read_signed(m, 4);
    case LONG1: case LONG4:                 return read_signed(m, operand);
    case SHORT_BINSTRING: case SHORT_BINUNICODE: case BINSTRING:
    case BINUNICODE: case BINUNICODE8:      return read_text(m, operand);
    case SHORT_BINBYTES: case BINBYTES:
    case BINBYTES8: case BYTEARRAY8:        return skip(m, operand);
    case GLOBAL:                            return read_name(m);
    case STACK_GLOBAL:                      return join_name(m);
    case EMPTY_LIST: case EMPTY_TUPLE:      return collect(m, PICKLE_LIST, 0);
    case TUPLE1: case TUPLE2: case TUPLE3:  return collect(m, PICKLE_LIST, instruction - TUPLE1 + 1);
    case LIST: case TUPLE:                  return collect(m, PICKLE_LIST, TO_MARK);
    case EMPTY_DICT:                        return collect(m, PICKLE_DICT, 0);
    case DICT:                              return collect(m, PICKLE_DICT, TO_MARK);
    case APPEND:                            return extend(m, PICKLE_LIST, 1);
    case APPENDS:                           return extend(m, PICKLE_LIST, TO_MARK);
    case SETITEM:                           return extend(m, PICKLE_DICT, 2);
    case SETITEMS:                          return extend(m, PICKLE_DICT, TO_MARK);
    case BUILD:                             return extend(m, PICKLE_CALL, 1);
    case REDUCE: case NEWOBJ:               return call(m);
    case BINPERSID:                         return refer_outside(m);
    case BINPUT: case LONG_BINPUT:          return remember(m, operand);
    case MEMOIZE:                           return remember(m, (uint64_t)m->memo.count);
    case BINGET: case LONG_BINGET:          return recall(m, operand);
    default:
        return FAIL(TRGA_ERROR_INVALID, "its pickle has the instruction 0x%02X, which triga does "
                    "not read; save it again, with torch.save's default protocol", instruction);
    }
}
/* clang-format on */

trga_status pickle_read(pickle_value **value, pickle_reader *reader, file_cursor *in) {
    machine m = {.reader = reader, .in = in};
    for (;;) {
        uint8_t instruction = 0;
        uint64_t operand = 0;
        TRY(take_step(&m));
        TRY(cursor_read(in, &instruction, 1));
        if (instruction == STOP) {
            return peek(value, &m);
        }
        TRY(cursor_number(in, &operand, operand_sizes[instruction]));
        TRY(obey(&m, instruction, operand));
    }
}
