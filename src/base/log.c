#include "base/log.h"

#include <pthread.h>

#include "base/text.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static trga_log_fn sink;
static void *sink_user;
static _Thread_local bool is_muted;

void trga_set_log(trga_log_fn log, void *user) {
    pthread_mutex_lock(&lock);
    sink = log;
    sink_user = user;
    pthread_mutex_unlock(&lock);
}

void log_mute(bool muted) {
    is_muted = muted;
}

void log_line(trga_log_level level, const char *format, ...) {
    char line[ERROR_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    text_format_line(line, sizeof line, format, arguments);
    va_end(arguments);

    pthread_mutex_lock(&lock);
    if (sink != NULL && !is_muted) {
        sink(level, line, sink_user);
    }
    pthread_mutex_unlock(&lock);
}
