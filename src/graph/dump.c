/* The text form of a graph, for TRIGA_DUMP. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "graph/op.h"

typedef struct line {
    char chars[2048];
} line;

#define WRITE(to, ...) text_append((to)->chars, sizeof(to)->chars, __VA_ARGS__)

static void write_use(line *text, const value *v) {
    if (v->name != NULL) {
        WRITE(text, "%s", v->name);
    } else {
        WRITE(text, "%%%d", v->id);
    }
}

static void write_type(line *text, const value *v) {
    static const char *const slots[] = {"",          "parameters", "prepared", "gradients",
                                        "optimizer", "cache",      "piece",    "totals"};
    WRITE(text, "%s%s", trga_dtype_name(v->type.dtype), shape_text(&v->type.shape).chars);
    if (v->type.layout == LAYOUT_CHANNELS_LAST) {
        WRITE(text, " channels-last");
    }
    if (v->placement.kind == PLACEMENT_SPLIT) {
        WRITE(text, " split(%d)", v->placement.axis);
    } else if (v->placement.kind == PLACEMENT_PARTIAL) {
        WRITE(text, " partial");
    }
    if (v->home.slot >= SLOT_FIRST_PORT) {
        WRITE(text, " @port%d", v->home.slot - SLOT_FIRST_PORT);
    } else if (value_has_home(v)) {
        WRITE(text, " @%s+%" PRIu64, slots[v->home.slot], v->home.offset);
    }
}

static void write_node(line *text, const node *n) {
    for (int i = 0; i < n->output_count; i++) {
        WRITE(text, "%s%%%d", i > 0 ? ", " : "  ", n->outputs[i]->id);
    }
    WRITE(text, " = %s(", n->op->name);
    for (int i = 0; i < n->own_input_count; i++) {
        WRITE(text, "%s", i > 0 ? ", " : "");
        write_use(text, n->inputs[i]);
    }
    WRITE(text, ")");
    for (const fused_step *step = n->steps; step < n->steps + n->step_count; step++) {
        WRITE(text, " |> %s(", step->op->name);
        if (step->operand >= 0) {
            WRITE(text, "%s", step->operand_first ? "" : "_, ");
            write_use(text, n->inputs[step->operand]);
            WRITE(text, "%s", step->operand_first ? ", _" : "");
        }
        WRITE(text, ")");
    }
    WRITE(text, " : ");
    write_type(text, n->outputs[0]);
}

static bool list_has(const char *list, const char *word) {
    while (*list != '\0') {
        size_t length = strcspn(list, ",");
        if (length == strlen(word) && strncmp(list, word, length) == 0) {
            return true;
        }
        list += length + (list[length] == ',');
    }
    return false;
}

void graph_dump_if_asked(const graph *g, const char *pass) {
    static const char *const phases[] = {"forward", "backward", "update"};
    const char *asked = getenv("TRIGA_DUMP");
    if (asked == NULL || !(list_has(asked, pass) || list_has(asked, "all"))) {
        return;
    }
    flockfile(stderr);
    (void)fprintf(stderr, "== after %s\n", pass);
    for (const node *n = g->first; n != NULL; n = n->next) {
        if (n->previous == NULL || n->previous->phase != n->phase) {
            (void)fprintf(stderr, "%s:\n", phases[n->phase]);
        }
        line text = {""};
        write_node(&text, n);
        (void)fprintf(stderr, "%s\n", text.chars);
    }
    funlockfile(stderr);
}
