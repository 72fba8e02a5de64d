#include "processes.h"

#include <string.h>

#include "files.h"
#include "setup.h"

enum { BACKEND_THREADS, BACKEND_MPI, BACKEND_GLOO, BACKEND_NCCL };

static const flag process_table[] = {
    FLAG("backend", backend, CHOICE, "threads|mpi|gloo|nccl",
         "what connects the devices; by default nccl for GPUs, threads in one process, mpi under "
         "mpirun, and else gloo"),
    FLAG("timeout", timeout, POSITIVE, "SECONDS",
         "how long a device or a process may be silent before it is given up; default 600"),
    FLAG("local-rank", local_rank, WHOLE, "N", "among this host's processes; launchers set it"),
};

const flag_group process_flags = FLAG_GROUP("Processes", process_table);

trga_world_info processes(void) {
    trga_world_info info = TRGA_INIT(trga_world_info);
    (void)trga_world_describe(&info);
    return info;
}

/* One that a run recorded is dropped, so that its config.json also serves without its launcher. */
bool check_backend(settings *flags, int device_count) {
    setting *backend = &flags->backend;
    trga_device_info first = TRGA_INIT(trga_device_info);
    if (!given(backend) || trga_device_describe(&first, flags->devices.text, 0) != TRGA_OK) {
        return true;
    }
    const char *fault = NULL;
    bool several_here = processes().ranks == 1 && device_count > 1;
    if (backend->integer == BACKEND_NCCL && !is_gpu(first.name)) {
        fault = "connects only GPUs; drop it, or choose GPUs with --devices";
    } else if (backend->integer == BACKEND_THREADS && processes().ranks > 1) {
        fault = "cannot connect processes; drop it, or name another";
    } else if (backend->integer == BACKEND_THREADS && several_here && is_gpu(first.name)) {
        fault = "cannot connect GPUs; drop it";
    } else if ((backend->integer == BACKEND_MPI || backend->integer == BACKEND_GLOO) &&
               several_here) {
        fault = "connects processes, and this one is alone; start several with `triga launch`, or "
                "drop it";
    }
    if (fault != NULL && backend->origin == ORIGIN_CONFIG && processes().ranks == 1) {
        setting_clear(backend);
        return true;
    }
    return fault == NULL || REFUSE("--backend %s %s", backend->text, fault);
}

/* ---- Sharing ---- */

/* Replaces text, which may be NULL, by rank 0's. */
static bool share_text(const char **text) {
    uint64_t size = *text != NULL ? strlen(*text) + 1 : 0;
    if (!succeeded(trga_world_broadcast(&size, sizeof size, 0))) {
        return false;
    }
    if (processes().rank > 0) {
        *text = size > 0 ? allocate_lasting(size, 1) : NULL;
    }
    return *text == NULL || succeeded(trga_world_broadcast((char *)*text, size, 0));
}

bool share_file(json_t **object, const char *path) {
    const char *text = NULL;
    *object = NULL;
    if (processes().rank == 0 && path_exists(path)) {
        json_t *file = file_read_object(path);
        if (file == NULL) {
            return false;
        }
        text = text_json(file);
        json_decref(file);
    }
    bool shared = share_text(&text);
    *object = shared ? parse_json(text) : NULL;
    return shared;
}

const double *gather_numbers(double own) {
    double *all = allocate_lasting((size_t)processes().ranks, sizeof *all);
    return succeeded(trga_world_all_gather(all, &own, sizeof own)) ? all : NULL;
}

/* ---- Comparing flags ---- */

/* Each host has its own devices and paths. The library compares what those lead to. */
static json_t *common_flags(const command *chosen, settings flags) {
    setting *const own[] = {&flags.devices, &flags.threads,  &flags.memory_limit, &flags.local_rank,
                            &flags.config,  &flags.json,     &flags.model,        &flags.weights,
                            &flags.data,    &flags.val_data, &flags.classes,      &flags.tokenizer,
                            &flags.out};
    for (int i = 0; i < COUNT_OF(own); i++) {
        setting_clear(own[i]);
    }
    json_t *common = flags_to_json(&flags, chosen);
    json_object_set_new(common, "COMMAND", json_string(chosen->name));
    json_object_set_new(common, "INPUT count", json_integer(flags.input_count));
    return common;
}

static const char *shown(const json_t *flags, const char *key) {
    const json_t *value = json_object_get(flags, key);
    return value != NULL ? text_json(value) : "not given";
}

static bool has_same_flags(json_t *listed, const json_t *own, const json_t *first) {
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(listed, key, value) {
        if (!json_equal(json_object_get(own, key), json_object_get(first, key))) {
            char *name = (char *)text_of("%s%s", key[0] >= 'a' ? "--" : "the ", key);
            for (char *c = strchr(name, '_'); c != NULL; c = strchr(c, '_')) {
                *c = '-';
            }
            return REFUSE("%s is %s here, but %s on rank 0; give every process the same flags",
                          name, shown(own, key), shown(first, key));
        }
    }
    return true;
}

static bool agree_on_flags(const command *chosen, const settings *flags) {
    json_t *own = common_flags(chosen, *flags);
    const char *text = text_json(own);
    json_t *first = share_text(&text) ? parse_json(text) : NULL;
    bool same =
        first != NULL && has_same_flags(first, own, first) && has_same_flags(own, own, first);
    json_decref(first);
    json_decref(own);
    return same;
}

/* ---- Running ---- */

int processes_run(const command *chosen, settings *flags) {
    if (flags->backend.flag == NULL) {
        return chosen->run(flags);
    }
    trga_world_options options = TRGA_INIT(trga_world_options);
    options.transport = flags->backend.integer != BACKEND_THREADS ? flags->backend.text : NULL;
    options.timeout = flags->timeout.number;
    options.local_rank =
        (int)(flags->local_rank.integer < INT32_MAX ? flags->local_rank.integer : INT32_MAX);
    trga_status joined = trga_world_join(&options);
    if (!succeeded(joined)) {
        return exit_status_of(joined);
    }
    trga_world_info world = processes();
    if (world.ranks > 1) {
        output_join(world.rank);
    }
    int status =
        world.ranks == 1 || agree_on_flags(chosen, flags) ? chosen->run(flags) : EXIT_USAGE;
    if (status == EXIT_USAGE || status == EXIT_FAILED) {
        (void)trga_world_leave(TRGA_ERROR_INVALID);
        return output_blames_another() ? EXIT_FAILED : status;
    }
    return succeeded(trga_world_leave(TRGA_OK)) ? status : EXIT_FAILED;
}
