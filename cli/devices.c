/* `triga devices`: lists the devices and transports that this build can use on this machine. */
#include <stdlib.h>
#include <string.h>

#include "setup.h"

static json_t *device_to_json(const trga_device_info *info) {
    return json_pack("{ss so ss ss si sI sI}", "name", info->name, "description",
                     json_text(info->description), "features", info->features, "kernels",
                     info->kernels, "cores", info->cores, "total_memory",
                     (json_int_t)info->total_memory, "free_memory", (json_int_t)info->free_memory);
}

static void print_device(const trga_device_info *info) {
    print_result("%-12s %s, %s", info->name, info->description, describe_cores(info));
    print_result("  memory     %s free of %s", text_bytes(info->free_memory),
                 text_bytes(info->total_memory));
    if (is_gpu(info->name)) {
        long capability = strtol(info->kernels + strlen("sm_"), NULL, 10);
        print_result("  capability %ld.%ld, with Tensor Cores for %s", capability / 10,
                     capability % 10, info->features);
    } else {
        print_result("  kernels    %s%s", info->kernels,
                     info->features[0] == '\0' ? "" : text_of(" (of: %s)", info->features));
    }
}

/* What is found goes in these arrays, or is printed if they are NULL. */
typedef struct listing {
    json_t *devices;
    json_t *unavailable;
} listing;

/* What was asked for by name must be there. Of anything else, the reason is part of the answer. */
static bool show_absence(const listing *found, bool asked_for) {
    if (asked_for) {
        return REFUSE("%s", trga_error_message());
    }
    if (found->unavailable != NULL) {
        json_array_append_new(found->unavailable, json_text(trga_error_message()));
    } else {
        print_result("unavailable  %s", trga_error_message());
    }
    return true;
}

static bool show_list(const listing *found, const char *list, bool asked_for) {
    int count = 0;
    bool shown = trga_device_count(&count, list) == TRGA_OK || show_absence(found, asked_for);
    for (int i = 0; shown && i < count; i++) {
        trga_device_info info = TRGA_INIT(trga_device_info);
        if (trga_device_describe(&info, list, i) != TRGA_OK) {
            shown = show_absence(found, asked_for);
        } else if (found->devices != NULL) {
            json_array_append_new(found->devices, device_to_json(&info));
        } else {
            print_device(&info);
        }
    }
    return shown;
}

static int list_devices(settings *flags) {
    listing found = {NULL, NULL};
    if (flags->json.integer) {
        found = (listing){allocated(json_array()), allocated(json_array())};
    }
    if (!given(&flags->devices)) {
        for (int i = 0; trga_device_kind(i) != NULL; i++) {
            (void)show_list(&found, trga_device_kind(i), false);
        }
        if (!is_gpu(trga_device_kind(0))) {
            (void)show_list(&found, "cuda", false);
        }
    } else if (!show_list(&found, flags->devices.text, true)) {
        json_decref(found.devices);
        json_decref(found.unavailable);
        return EXIT_USAGE;
    }

    json_t *transports = json_array();
    const char *names = "";
    for (int i = 0; trga_transport(i) != NULL; i++) {
        json_array_append_new(transports, json_string(trga_transport(i)));
        names = text_list(names, trga_transport(i));
    }
    if (found.devices != NULL) {
        print_json(json_pack("{so so sO}", "devices", found.devices, "unavailable",
                             found.unavailable, "backends", transports));
    } else {
        print_result("transports   %s", names);
    }
    json_decref(transports);
    return EXIT_DONE;
}

static const flag list_table[] = {
    FLAG("devices", devices, TEXT, "LIST", "show these, such as cpu:0-3; by default each kind"),
};

static const flag_group list_flags = FLAG_GROUP("Devices", list_table);

const command devices_command = {
    .name = "devices",
    .usage = "[FLAGS]",
    .summary = "List devices, their memory and features, and the transports between them",
    .details = "The CPU can act as any number of devices: cpu:0-3 is four that share its cores. If "
               "no GPU can be used, this says why.",
    .example = "triga devices --json",
    .groups = (const flag_group *const[]){&list_flags, &format_flags, NULL},
    .run = list_devices,
};
