/* What the environment says about the Hugging Face Hub, read as huggingface_hub reads it. */
#ifndef TRIGA_FORMATS_HUB_SETTINGS_H
#define TRIGA_FORMATS_HUB_SETTINGS_H

#include "base/file.h"

typedef struct hub_settings {
    file_path cache;
    file_path endpoint;
    char token[2048]; /* may be empty */
    bool offline;
    int lookup_seconds;   /* how long a server may stall when asked about a file, */
    int download_seconds; /* and when sending one */
} hub_settings;

trga_status hub_settings_read(hub_settings *settings);

#endif
