/* Which devices a study's cells run on. This process may use none itself, so another one looks. */
#include <inttypes.h>
#include <string.h>

#include "apart.h"
#include "setup.h"
#include "study.h"

static const char *name_at(const json_t *devices, int64_t index) {
    return json_string_value(json_object_get(json_array_get(devices, (size_t)index), "name"));
}

/* The first of a list; or, of a CPU, which can act as any number, that many. */
static const char *first_devices(const json_t *devices, int64_t count, bool multiplies) {
    const char *list = text_copy(name_at(devices, 0));
    if (multiplies) {
        return count > 1 ? text_of("%s-%" PRId64, list, count - 1) : list;
    }
    for (int64_t i = 1; i < count; i++) {
        list = text_of("%s,%s", list, strchr(name_at(devices, i), ':') + 1);
    }
    return list;
}

/* CPU devices would share all the cores out, so that more of them had no more. */
static void share_cores(settings *flags, int64_t cores, int64_t most) {
    if (!given(&flags->threads)) {
        setting_impose(&flags->threads, text_of("%" PRId64, cores > most ? cores / most : 1));
    }
    if (most * flags->threads.integer > cores) {
        print_warning("%s of %s each outnumber the %s, so the largest counts cannot be faster",
                      text_plural(most, "device"), text_plural(flags->threads.integer, "thread"),
                      text_plural(cores, "core"));
    }
}

static bool list_devices(study *grid, settings *flags, const json_t *devices) {
    const setting *counts = &flags->device_counts;
    int64_t most = counts->items[counts->integer - 1];
    bool on_gpus = is_gpu(name_at(devices, 0));
    bool multiplies = !on_gpus && (!given(&flags->devices) ||
                                   strpbrk(flags->devices.text, ":0123456789") == NULL);
    int64_t present = multiplies ? TRGA_MAX_DEVICES : (int64_t)json_array_size(devices);
    if (most > present) {
        return REFUSE("--device-counts goes up to %s, but there %s only %s; ask for fewer%s",
                      text_count(most), present > 1 ? "are" : "is", text_plural(present, "device"),
                      given(&flags->devices) ? ", or change --devices" : "");
    }
    grid->device_lists = allocate_lasting((size_t)counts->integer, sizeof *grid->device_lists);
    for (int64_t i = 0; i < counts->integer; i++) {
        grid->device_lists[i] = first_devices(devices, counts->items[i], multiplies);
    }
    if (!on_gpus) {
        share_cores(flags, json_integer_value(json_object_get(json_array_get(devices, 0), "cores")),
                    most);
    }
    return true;
}

int study_find_devices(study *grid, settings *flags) {
    settings asking;
    flags_derive(&asking, &devices_command, flags);
    setting_impose(&asking.devices, given(&flags->devices) ? flags->devices.text : "auto");
    setting_impose(&asking.json, "true");
    outcome found = run_apart(&devices_command, &asking, "--devices");
    const json_t *devices = json_object_get(found.result, "devices");
    int status = found.signal != 0 ? EXIT_SIGNALLED + found.signal : found.exit_status;
    if (found.signal == 0 && found.result == NULL) {
        print_error("--devices: %s", found.error);
        status = status != EXIT_DONE ? status : EXIT_FAILED;
    } else if (found.signal == 0) {
        grid->hardware = text_copy(
            json_string_value(json_object_get(json_array_get(devices, 0), "description")));
        bool listed = !given(&flags->device_counts) || list_devices(grid, flags, devices);
        status = listed ? EXIT_DONE : EXIT_USAGE;
    }
    json_decref(found.result);
    return status;
}
