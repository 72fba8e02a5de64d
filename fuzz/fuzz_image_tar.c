/* Finds the splits and classes of a tar archive. Each line of the input is a member's name, since
 * checksums would keep almost any other change from reaching them; an input with a NUL is the
 * archive itself. */
#include <archive.h>
#include <archive_entry.h>
#include <string.h>

#include "input_file.h"
#include "triga/data.h"

static void write_names(const char *path, const char *text, const char *end) {
    struct archive *archive = archive_write_new();
    (void)archive_write_set_format_gnutar(archive);
    (void)archive_write_open_filename(archive, path);
    while (text < end) {
        const char *stop = memchr(text, '\n', (size_t)(end - text));
        int length = (int)((stop != NULL ? stop : end) - text);
        struct archive_entry *entry = archive_entry_new();
        archive_entry_set_pathname(entry, path_format("%.*s.png", length, text).chars);
        archive_entry_set_filetype(entry, AE_IFREG);
        archive_entry_set_size(entry, 0);
        (void)archive_write_header(archive, entry);
        archive_entry_free(entry);
        text = stop != NULL ? stop + 1 : end;
    }
    (void)archive_write_free(archive);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    file_path path = input_file(data, size, ".tar");
    if (size > 0 && memchr(data, '\0', size) == NULL) {
        write_names(path.chars, (const char *)data, (const char *)data + size);
    }
    trga_dataset *training = NULL;
    trga_dataset *validation = NULL;
    (void)trga_dataset_open(&training, &validation, path.chars, NULL);
    trga_dataset_free(training);
    trga_dataset_free(validation);
    (void)unlink(path.chars);
    return 0;
}
