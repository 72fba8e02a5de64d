/* `triga completion`: scripts by which a shell completes commands, flags and their values. */
#include <string.h>

#include "bench_kernels.h"
#include "bench_links.h"
#include "workloads.h"

/* What may stand for a value or an operand. */
typedef struct offer {
    const char *words; /* separated by spaces */
    bool files;
} offer;

/* Without the separators' commas and bars, and without placeholders such as the N of "dynamic|N".
 */
static const char *words_of(const char *list) {
    const char *words = "";
    while (*(list += strspn(list, "|, ")) != '\0') {
        int length = (int)strcspn(list, "|, ");
        if (length > 1 || *list != 'N') {
            words = text_of("%s%s%.*s", words, words[0] != '\0' ? " " : "", length, list);
        }
        list += length;
    }
    return words;
}

static offer offer_for(const char *placeholder) {
    static const char *const paths[] = {"FILE", "DIR", "PATH", "SOURCE", "HARDWARE", "PROGRAM"};
    if (placeholder == NULL) {
        return (offer){"", false};
    }
    if (strcmp(placeholder, "MODEL") == 0) {
        const char *names = "";
        for (int i = 0; trga_builtin_model(i) != NULL; i++) {
            names = text_list(names, trga_builtin_model(i));
        }
        return (offer){words_of(names), true};
    }
    if (strcmp(placeholder, "DATA") == 0) {
        return (offer){"fashion-mnist", true};
    }
    if (strcmp(placeholder, "WORKLOAD") == 0) {
        return (offer){
            text_of("%s " LINKS_WORKLOAD " " KERNELS_WORKLOAD, words_of(workload_names())), false};
    }
    for (int i = 0; i < COUNT_OF(paths); i++) {
        if (strcmp(placeholder, paths[i]) == 0) {
            return (offer){"", true};
        }
    }
    return (offer){strchr(placeholder, '|') != NULL ? words_of(placeholder) : "", false};
}

static offer offer_for_flag(const flag *entry) {
    return entry->kind == FLAG_CHOICE ? (offer){words_of(entry->value_name), false}
                                      : offer_for(entry->value_name);
}

static void print_lines(const char *text) {
    print_prose(text, strlen(text));
}

/* ---- bash ----------------------------------------------------------------------------------- */

static void print_bash_command(const command *chosen) {
    const char *names = "--help";
    const flag *entry = NULL;
    for (int i = 0; (entry = flag_at(chosen, i)) != NULL; i++) {
        names = text_of("%s --%s", names, entry->name);
        if (entry->kind != FLAG_SWITCH) {
            offer value = offer_for_flag(entry);
            print_result("    '%s --%s '*) words='%s' files=%d ;;", chosen->name, entry->name,
                         value.words, value.files);
        }
    }
    offer operand = offer_for(chosen->operand);
    print_result("    '%s '*' -') words='%s' ;;", chosen->name, names);
    print_result("    '%s '*) words='%s' files=%d ;;", chosen->name, operand.words, operand.files);
}

static void print_bash(void) {
    const char *names = "--help --version";
    print_lines("_triga() {\n"
                "    local word=${COMP_WORDS[COMP_CWORD]} before=${COMP_WORDS[COMP_CWORD - 1]}\n"
                "    local words='' files=0 match\n"
                "    if [[ $word == = ]]; then\n"
                "        word=''\n"
                "    elif [[ $before == = ]]; then\n"
                "        before=${COMP_WORDS[COMP_CWORD - 2]}\n"
                "    fi\n"
                "    case \"${COMP_WORDS[1]} $before ${word:0:1}\" in\n");
    for (const command *const *c = commands; *c != NULL; c++) {
        print_bash_command(*c);
        names = text_of("%s %s", names, (*c)->name);
    }
    print_result("    esac");
    print_result("    if ((COMP_CWORD == 1)); then words='%s' files=0; fi", names);
    print_lines("    COMPREPLY=()\n"
                "    while IFS= read -r match; do COMPREPLY+=(\"$match\"); done < <(\n"
                "        compgen -W \"$words\" -- \"$word\"\n"
                "        if ((files)); then compgen -f -- \"$word\"; fi\n"
                "    )\n"
                "}\n"
                "complete -o filenames -F _triga triga\n");
}

/* ---- zsh and fish --------------------------------------------------------------------------- */

/* The first clause of some help, for between single quotes and zsh's brackets. */
static const char *gist(const char *help) {
    const char *text = "";
    for (const char *end = help + strcspn(help, ";:["); help < end;) {
        int length = (int)strcspn(help, "';:[");
        text = text_of("%s%.*s%s", text, length, help, help[length] == '\'' ? "'\\''" : "");
        help += length + 1;
    }
    return text;
}

static const char *zsh_action(offer value) {
    if (value.words[0] == '\0') {
        return value.files ? "_files" : " ";
    }
    return text_of(value.files ? "{compadd -- %s; _files}" : "(%s)", value.words);
}

static void print_zsh_command(const command *chosen) {
    print_result("    %s) _arguments \\", chosen->name);
    const flag *entry = NULL;
    for (int i = 0; (entry = flag_at(chosen, i)) != NULL; i++) {
        bool has_value = entry->kind != FLAG_SWITCH;
        print_result("        '%s--%s%s[%s]%s' \\", entry->kind == FLAG_TEXTS ? "*" : "",
                     entry->name, has_value ? "=" : "", gist(entry->help),
                     has_value ? text_of(":value:%s", zsh_action(offer_for_flag(entry))) : "");
    }
    if (chosen->operand != NULL) {
        print_result("        '*:argument:%s' \\", zsh_action(offer_for(chosen->operand)));
    }
    print_result("        '--help[list the flags]' ;;");
}

static void print_zsh(void) {
    print_lines("#compdef triga\n"
                "_triga() {\n"
                "    local -a subcommands=(\n");
    for (const command *const *c = commands; *c != NULL; c++) {
        print_result("        '%s:%s'", (*c)->name, gist((*c)->summary));
    }
    print_lines("    )\n"
                "    if ((CURRENT == 2)); then\n"
                "        _describe command subcommands\n"
                "        return\n"
                "    fi\n"
                "    shift words\n"
                "    ((CURRENT--))\n"
                "    case $words[1] in\n");
    for (const command *const *c = commands; *c != NULL; c++) {
        print_zsh_command(*c);
    }
    print_lines(
        "    esac\n"
        "}\n"
        "if [[ $funcstack[1] == _triga ]]; then _triga \"$@\"; else compdef _triga triga; fi\n");
}

static const char *fish_offer(offer value) {
    return text_of("%s -a '%s'", value.files ? "-F" : "-f", value.words);
}

static void print_fish(void) {
    for (const command *const *c = commands; *c != NULL; c++) {
        const char *start =
            text_of("complete -c triga -n '__fish_seen_subcommand_from %s'", (*c)->name);
        print_result("complete -c triga -n __fish_use_subcommand -f -a %s -d '%s'", (*c)->name,
                     gist((*c)->summary));
        print_result("%s %s", start, fish_offer(offer_for((*c)->operand)));
        const flag *entry = NULL;
        for (int i = 0; (entry = flag_at(*c, i)) != NULL; i++) {
            print_result("%s -l %s -d '%s'%s", start, entry->name, gist(entry->help),
                         entry->kind != FLAG_SWITCH
                             ? text_of(" -r %s", fish_offer(offer_for_flag(entry)))
                             : "");
        }
    }
}

static int completion(settings *flags) {
    static void (*const printers[])(void) = {print_bash, print_zsh, print_fish};
    setting shell = {.flag =
                         &(flag){.kind = FLAG_CHOICE, .value_name = completion_command.operand}};
    if (!setting_parse(&shell, flags->operand, ORIGIN_COMMAND_LINE, "the shell")) {
        return EXIT_USAGE;
    }
    printers[shell.integer]();
    return EXIT_DONE;
}

const command completion_command = {
    .name = "completion",
    .operand = "bash|zsh|fish",
    .usage = "bash|zsh|fish",
    .summary = "Print the script by which a shell completes this command",
    .details = "A package or `cmake --install` puts them where the shells look.",
    .example = "triga completion bash > ~/.local/share/bash-completion/completions/triga",
    .groups = (const flag_group *const[]){NULL},
    .run = completion,
};
