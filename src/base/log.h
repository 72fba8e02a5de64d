/* Notices and warnings, which go to the callback of trga_set_log. */
#ifndef TRIGA_BASE_LOG_H
#define TRIGA_BASE_LOG_H

#include "base/error.h"

void log_line(trga_log_level level, const char *format, ...) PRINTF_LIKE(2);

/* Drops this thread's lines, or takes them again. */
void log_mute(bool muted);

#endif
