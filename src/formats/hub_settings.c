#include "formats/hub_settings.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/memory.h"
#include "base/numbers.h"

/* NULL if it is unset or empty. */
static const char *variable(const char *name) {
    const char *value = getenv(name);
    return value != NULL && value[0] != '\0' ? value : NULL;
}

static bool is_on(const char *name) {
    static const char *const words[] = {"1", "true", "yes", "on"};
    const char *value = variable(name);
    for (int i = 0; value != NULL && i < COUNT_OF(words); i++) {
        if (strcasecmp(value, words[i]) == 0) {
            return true;
        }
    }
    return false;
}

static int seconds_in(const char *name, int usual) {
    enum { HOUR = 3600 };
    const char *value = variable(name);
    long seconds = value != NULL ? strtol(value, NULL, 10) : 0;
    return seconds > 0 ? (int)min_i64(seconds, HOUR) : usual;
}

/* The path in a variable, in which ~ is the home folder, or else `name` in `folder`. Empty if there
 * is neither the variable nor the folder. */
static file_path path_in(const char *variable_name, const char *folder, const char *name) {
    const char *value = variable(variable_name);
    const char *home = variable("HOME");
    if (value == NULL) {
        return folder != NULL && folder[0] != '\0' ? path_join(folder, name) : (file_path){""};
    }
    bool in_home = home != NULL && value[0] == '~' && (value[1] == '/' || value[1] == '\0');
    return path_format("%s%s", in_home ? home : "", value + in_home);
}

static trga_status set_token(hub_settings *settings, const char *text, const char *source) {
    static const char spaces[] = " \t\r\n";
    const char *token = text + strspn(text, spaces);
    size_t length = 0;
    while (token[length] > ' ' && token[length] < 0x7F) {
        length++;
    }
    if (token[length + strspn(token + length, spaces)] != '\0' ||
        length >= sizeof settings->token) {
        return FAIL(TRGA_ERROR_INVALID, "%s does not hold a token, which is one word; correct it",
                    source);
    }
    memcpy(settings->token, token, length);
    return TRGA_OK;
}

/* HF_TOKEN, or the one that logging in saved. */
static trga_status read_token(hub_settings *settings, const char *home) {
    const char *given = variable("HF_TOKEN");
    if (given != NULL) {
        return set_token(settings, given, "HF_TOKEN");
    }
    file_path path = path_in("HF_TOKEN_PATH", home, "token");
    char *text = NULL;
    size_t size = 0;
    if (file_read(&text, &size, path.chars, sizeof settings->token) != TRGA_OK) {
        return TRGA_OK; /* in a shared HF_HOME it is somebody else's */
    }
    trga_status status = set_token(settings, text, path.chars);
    memory_free(text);
    return status;
}

trga_status hub_settings_read(hub_settings *settings) {
    file_path caches = path_in("XDG_CACHE_HOME", variable("HOME"), ".cache");
    file_path home = path_in("HF_HOME", caches.chars, "huggingface");
    const char *endpoint = variable("HF_ENDPOINT");
    *settings = (hub_settings){
        .cache =
            path_in(variable("HF_HUB_CACHE") != NULL ? "HF_HUB_CACHE" : "HUGGINGFACE_HUB_CACHE",
                    home.chars, "hub"),
        .endpoint = path_format("%s", endpoint != NULL ? endpoint : "https://huggingface.co"),
        .offline = is_on("HF_HUB_OFFLINE"),
        .lookup_seconds = seconds_in("HF_HUB_ETAG_TIMEOUT", 10),
        .download_seconds = seconds_in("HF_HUB_DOWNLOAD_TIMEOUT", 20)};
    if (settings->cache.chars[0] == '\0') {
        return FAIL(TRGA_ERROR_IO, "there is nowhere to keep it; set HOME or HF_HOME");
    }
    return settings->offline || is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")
               ? TRGA_OK
               : read_token(settings, home.chars);
}
