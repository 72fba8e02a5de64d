/* `triga manual`: every command and flag, from their tables, as a man page or in Markdown. */
#include <string.h>

#include "flags.h"

#define PURPOSE "train neural networks on every device you have"

enum { FORMAT_MAN, FORMAT_MARKDOWN };

typedef struct term {
    const char *name, *meaning;
} term;

static const term statuses[] = {
    {"0", "Done"},
    {"1", "Failed while running"},
    {"2", "Bad usage or input: one line on standard error, and nothing written"},
    {"128 + N", "Stopped by signal N"},
};

static const term variables[] = {
    {"CUDA_VISIBLE_DEVICES", "Which GPUs there are, and in what order"},
    {"HF_HOME, HF_TOKEN, HF_ENDPOINT, HF_HUB_OFFLINE", "For hf:OWNER/NAME, as for huggingface_hub"},
    {"NO_COLOR", "Turns colour off"},
    {"RANK, WORLD_SIZE, MASTER_ADDR, MASTER_PORT", "Make a process one of several, as for PyTorch"},
    {"TRIGA_DATA_PATH", "Folders in which to look for fashion-mnist before downloading it"},
    {"TRIGA_DUMP", "Passes after which to print the graph, or all"},
    {"TRIGA_ISA, TRIGA_WINOGRAD, TRIGA_INT8_DOT, TRIGA_ONEDNN", "Choose the CPU's kernels"},
    {"TRIGA_JOB_TOKEN", "A secret that the processes of a job prove to each other"},
    {"TRIGA_MODULE_PATH", "Folders in which to look first for the modules for CUDA, MPI and Gloo"},
};

/* The text with a backslash before each of the `special` characters. */
static const char *escaped(const char *text, const char *special) {
    char *copy = allocate_lasting(2 * strlen(text) + 1, 1);
    for (char *next = copy; *text != '\0'; text++) {
        if (strchr(special, *text) != NULL) {
            *next++ = '\\';
        }
        *next++ = *text;
    }
    return copy;
}

static const char *flag_usage(const flag *entry) {
    return text_of("--%s%s%s", entry->name, entry->value_name[0] != '\0' ? " " : "",
                   entry->value_name);
}

/* A command that took the same flags, under the same title, before this one; or NULL. */
static const command *earlier_with(const flag_group *group, const command *chosen) {
    for (const command *const *c = commands; *c != chosen; c++) {
        for (const flag_group *const *other = (*c)->groups; *other != NULL; other++) {
            if (*other == group && group->count > 2) {
                return *c;
            }
        }
    }
    return NULL;
}

/* ---- man ------------------------------------------------------------------------------------ */

/* A line that begins with the escape that has no width is never taken for a request. */
static const char *roff(const char *text) {
    return text_of("\\&%s", escaped(text, "-\\"));
}

static void print_man_term(const char *name, const char *meaning) {
    print_result(".TP");
    print_result(".B %s", roff(name));
    print_result("%s", roff(meaning));
}

static void print_man_command(const command *chosen) {
    print_result(".SS \"triga %s %s\"", chosen->name, roff(chosen->usage));
    print_result("%s", roff(text_of("%s. %s", chosen->summary, chosen->details)));
    print_result(".IP");
    print_result(".B %s", roff(chosen->example));
    for (const flag_group *const *group = chosen->groups; *group != NULL; group++) {
        const command *earlier = earlier_with(*group, chosen);
        print_result(".PP");
        print_result("\\fI%s\\fR%s", roff((*group)->title),
                     earlier != NULL ? text_of(": as for triga %s.", earlier->name) : "");
        for (int i = 0; earlier == NULL && i < (*group)->count; i++) {
            print_man_term(flag_usage(&(*group)->flags[i]), (*group)->flags[i].help);
        }
    }
}

static void print_man(void) {
    print_result(".TH TRIGA 1 \"\" \"triga %s\" \"User Commands\"", trga_version());
    print_result(".nh");
    print_result(".ad l");
    print_result(".SH NAME");
    print_result("triga \\- " PURPOSE);
    print_result(".SH SYNOPSIS");
    print_result("\\fBtriga\\fR \\fICOMMAND\\fR [\\fIFLAGS\\fR]");
    print_result(".SH COMMANDS");
    for (const command *const *c = commands; *c != NULL; c++) {
        print_man_command(*c);
    }
    print_result(".SH \"EXIT STATUS\"");
    for (int i = 0; i < COUNT_OF(statuses); i++) {
        print_man_term(statuses[i].name, statuses[i].meaning);
    }
    print_result(".SH ENVIRONMENT");
    for (int i = 0; i < COUNT_OF(variables); i++) {
        print_man_term(variables[i].name, variables[i].meaning);
    }
    print_result(".SH \"SEE ALSO\"");
    print_result("The manual, in share/doc/triga under the prefix that triga is installed in.");
}

/* ---- Markdown ------------------------------------------------------------------------------- */

static void print_heading(const char *marks, const char *title) {
    print_result("%s", "");
    print_result("%s %s", marks, title);
    print_result("%s", "");
}

static void print_table_head(const char *first, const char *second) {
    print_result("| %s | %s |", first, second);
    print_result("| --- | --- |");
}

static void print_row(const char *code, const char *meaning) {
    print_result("| `%s` | %s |", escaped(code, "|"), escaped(meaning, "|*<"));
}

static void print_markdown_command(const command *chosen) {
    print_heading("##", chosen->name);
    print_result("`triga %s %s`", chosen->name, chosen->usage);
    print_result("%s", "");
    print_result("%s. %s", chosen->summary, chosen->details);
    print_result("%s", "");
    print_result("    %s", chosen->example);
    for (const flag_group *const *group = chosen->groups; *group != NULL; group++) {
        const command *earlier = earlier_with(*group, chosen);
        print_result("%s", "");
        if (earlier != NULL) {
            print_result("**%s:** as for [%s](#%s).", (*group)->title, earlier->name,
                         earlier->name);
            continue;
        }
        print_table_head((*group)->title, "");
        for (int i = 0; i < (*group)->count; i++) {
            print_row(flag_usage(&(*group)->flags[i]), (*group)->flags[i].help);
        }
    }
}

static void print_terms(const char *title, const char *kind, const term *terms, int count) {
    print_heading("##", title);
    print_table_head(kind, "Meaning");
    for (int i = 0; i < count; i++) {
        print_row(terms[i].name, terms[i].meaning);
    }
}

static void print_markdown(void) {
    print_result("# Command reference");
    print_result("%s", "");
    print_result("Written by `triga manual --format markdown`. [Using the command](cli.md) has the "
                 "conventions, the recipes and the JSON.");
    print_result("%s", "");
    print_table_head("Command", "Does");
    for (const command *const *c = commands; *c != NULL; c++) {
        print_result("| [%s](#%s) | %s |", (*c)->name, (*c)->name, (*c)->summary);
    }
    for (const command *const *c = commands; *c != NULL; c++) {
        print_markdown_command(*c);
    }
    print_terms("Exit status", "Status", statuses, COUNT_OF(statuses));
    print_terms("Environment", "Variable", variables, COUNT_OF(variables));
}

static int manual(settings *flags) {
    if (flags->format.integer == FORMAT_MAN) {
        print_man();
    } else {
        print_markdown();
    }
    return EXIT_DONE;
}

static const flag output_table[] = {FLAG("format", format, CHOICE, "man|markdown", "default man")};

static const flag_group output_flags = FLAG_GROUP("Output", output_table);

const command manual_command = {
    .name = "manual",
    .usage = "[FLAGS]",
    .summary = "Print the reference of every command and flag",
    .details = "An installed triga has it as `man triga`.",
    .example = "triga manual | man -l -",
    .groups = (const flag_group *const[]){&output_flags, NULL},
    .run = manual,
};
