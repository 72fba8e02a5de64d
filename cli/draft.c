/* Writes a file aside, and renames it once it is whole. */
#include "draft.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "output.h"
#include "signals.h"

static bool refuse_to_write(const draft *out) {
    return REFUSE("%s: cannot write it: %s", out->path, strerror(errno));
}

/* Those of the file that it replaces, or of any new file. */
static mode_t permissions(const struct stat *replaced) {
    mode_t mask = umask(0);
    umask(mask);
    return replaced != NULL ? replaced->st_mode & 0777 : 0666 & ~mask;
}

bool draft_begin(draft *out, const char *path) {
    *out = (draft){.path = path, .destination = path};
    struct stat old;
    char resolved[PATH_MAX];
    bool replaces = stat(path, &old) == 0;
    if (replaces && !S_ISREG(old.st_mode)) {
        return REFUSE("%s is not a regular file; give --out another name", path);
    }
    if (replaces && realpath(path, resolved) != NULL) { /* so that a link stays one */
        out->destination = text_of("%s", resolved);
    }
    char *aside = (char *)text_of("%s.partial-XXXXXX", out->destination);
    int descriptor = mkstemp(aside);
    if (descriptor < 0) {
        return refuse_to_write(out);
    }
    out->aside = aside;
    signals_remove_on_exit(aside);
    (void)fchmod(descriptor, permissions(replaces ? &old : NULL)); /* not every disk has them */
    out->file = allocated(fdopen(descriptor, "w"));
    return true;
}

bool draft_is_sound(const draft *out) {
    return !ferror(out->file) || refuse_to_write(out);
}

bool draft_end(draft *out, bool keep) {
    keep = keep && ((fflush(out->file) == 0 && fsync(fileno(out->file)) == 0 &&
                     rename(out->aside, out->destination) == 0) ||
                    refuse_to_write(out));
    (void)fclose(out->file);
    if (!keep) {
        unlink(out->aside);
    }
    signals_remove_on_exit(NULL);
    return keep;
}

bool write_json(const char *path, const json_t *value) {
    draft out;
    if (!draft_begin(&out, path)) {
        return false;
    }
    char *text = allocated(json_dumps(value, JSON_INDENT(2)));
    (void)fprintf(out.file, "%s\n", text);
    free(text);
    return draft_end(&out, draft_is_sound(&out));
}
