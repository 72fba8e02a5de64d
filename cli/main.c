/* The `triga` command: finds the subcommand, and answers --help and --version. */
#include <stdlib.h>
#include <string.h>

#include "processes.h"

const command *const commands[] = {
    &train_command,  &eval_command,   &predict_command, &generate_command,   &quantize_command,
    &export_command, &report_command, &bench_command,   &devices_command,    &inspect_command,
    &plan_command,   &launch_command, &manual_command,  &completion_command, NULL};

static void print_overview(void) {
    print_result("Usage: triga COMMAND [FLAGS]");
    print_result("%s", "");
    print_result("Trains neural networks on every device you have.");
    print_result("%s", "");
    print_result("Commands:");
    for (int i = 0; commands[i] != NULL; i++) {
        print_result("  %-12s%s", commands[i]->name, commands[i]->summary);
    }
    print_result("%s", "");
    print_result("`triga COMMAND --help` lists its flags. `triga --version` prints the version.");
    print_result("%s", "");
    print_result("Example:");
    print_result("  %s", train_command.example);
}

/* The arguments before the program that `launch` runs. Each of its flags has a value. */
static int count_own(int count, char *const *arguments) {
    if (strcmp(arguments[0], launch_command.name) != 0) {
        return count;
    }
    int own = 1;
    while (own < count && arguments[own][0] == '-') {
        own += strchr(arguments[own], '=') != NULL ? 1 : 2;
    }
    return own < count ? own : count;
}

static bool has_flag(int count, char *const *arguments, const char *name) {
    count = count_own(count, arguments);
    for (int i = 0; i < count && strcmp(arguments[i], "--") != 0; i++) {
        if (strcmp(arguments[i], name) == 0) {
            return true;
        }
    }
    return false;
}

static const command *find_command(const char *name) {
    guess best = {.word = name};
    const char *names = "";
    for (int i = 0; commands[i] != NULL; i++) {
        if (strcmp(commands[i]->name, name) == 0) {
            return commands[i];
        }
        guess_consider(&best, commands[i]->name);
        names = text_list(names, commands[i]->name);
    }
    guess_consider(&best, "--help");
    guess_consider(&best, "--version");
    if (best.nearest != NULL) {
        print_error("unknown command '%s'; did you mean %s?", name, best.nearest);
    } else {
        print_error("unknown command '%s'; begin with one of %s", name, names);
    }
    return NULL;
}

static int dispatch(int count, char *const *arguments) {
    if (count <= 0) {
        print_error("no command given; try `%s`, or `triga --help`", train_command.example);
        return EXIT_USAGE;
    }
    if (has_flag(count, arguments, "--version")) {
        print_result("triga %s", trga_version());
        return EXIT_DONE;
    }
    bool help = has_flag(count, arguments, "--help") || has_flag(count, arguments, "-h");
    if (strcmp(arguments[0], "help") == 0) {
        help = true;
        arguments++;
        count--;
    }
    if (help && (count == 0 || arguments[0][0] == '-')) {
        print_overview();
        return EXIT_DONE;
    }

    const command *chosen = find_command(arguments[0]);
    if (chosen == NULL) {
        return EXIT_USAGE;
    }
    if (help) {
        flags_print_help(chosen);
        return EXIT_DONE;
    }
    settings flags;
    return flags_parse(&flags, chosen, count - 1, arguments + 1) ? processes_run(chosen, &flags)
                                                                 : EXIT_USAGE;
}

/* torch.distributed.launch puts this flag before all the arguments, and so before the command. */
static void put_command_first(int count, char **arguments) {
    size_t length = strlen("--local-rank");
    if (count < 2 || (strncmp(arguments[0], "--local-rank", length) != 0 &&
                      strncmp(arguments[0], "--local_rank", length) != 0)) {
        return;
    }
    int words = arguments[0][length] == '\0' ? 2 : 1;
    if (words < count) {
        char *name = arguments[words];
        memmove((void *)(arguments + 1), (void *)arguments, (size_t)words * sizeof *arguments);
        arguments[0] = name;
    }
}

static void *allocate_or_end(size_t size) {
    return allocated(malloc(size));
}

int main(int count, char **arguments) {
    json_set_alloc_funcs(allocate_or_end, free); /* so that no result lacks a member */
    output_open();
    put_command_first(count - 1, arguments + 1);
    return output_close(dispatch(count - 1, arguments + 1));
}
