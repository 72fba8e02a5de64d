/* `triga devices`: lists the devices and transports that this build can use on this machine. */
#include "setup.h"

static json_t *device_to_json(const trga_device_info *info) {
    return json_pack("{ss so ss ss si sI sI}", "name", info->name, "description",
                     json_text(info->description), "features", info->features, "kernels",
                     info->kernels, "cores", info->cores, "total_memory",
                     (json_int_t)info->total_memory, "free_memory", (json_int_t)info->free_memory);
}

static void print_device(const trga_device_info *info) {
    print_result("%-12s %s, %s", info->name, info->description, text_plural(info->cores, "core"));
    print_result("  memory     %s free of %s", text_bytes(info->free_memory),
                 text_bytes(info->total_memory));
    print_result("  kernels    %s%s", info->kernels,
                 info->features[0] == '\0' ? "" : text_of(" (of: %s)", info->features));
}

/* Adds the devices of a list to `array`, or prints them if that is NULL. */
static bool show_list(json_t *array, const char *list) {
    int count = 0;
    if (!succeeded(trga_device_count(&count, list))) {
        return false;
    }
    for (int i = 0; i < count; i++) {
        trga_device_info info = TRGA_INIT(trga_device_info);
        if (!succeeded(trga_device_describe(&info, list, i))) {
            return false;
        }
        if (array != NULL) {
            json_array_append_new(array, device_to_json(&info));
        } else {
            print_device(&info);
        }
    }
    return true;
}

static int list_devices(settings *flags) {
    json_t *devices = flags->json.integer ? allocated(json_array()) : NULL;
    bool shown = !given(&flags->devices) || show_list(devices, flags->devices.text);
    for (int i = 0; shown && !given(&flags->devices) && trga_device_kind(i) != NULL; i++) {
        shown = show_list(devices, trga_device_kind(i));
    }
    if (!shown) {
        json_decref(devices);
        return EXIT_USAGE;
    }

    json_t *transports = json_array();
    const char *names = "";
    for (int i = 0; trga_transport(i) != NULL; i++) {
        json_array_append_new(transports, json_string(trga_transport(i)));
        names = text_list(names, trga_transport(i));
    }
    if (devices != NULL) {
        print_json(json_pack("{so sO}", "devices", devices, "backends", transports));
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
    .details = "The CPU can act as any number of devices: cpu:0-3 is four that share its cores.",
    .example = "triga devices --json",
    .groups = (const flag_group *const[]){&list_flags, &format_flags, NULL},
    .run = list_devices,
};
