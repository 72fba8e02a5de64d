#include "formats/archive_file.h"

#include <archive.h>
#include <archive_entry.h>

#include "base/file.h"

enum { BLOCK_SIZE = 4096 }; /* small, since indexing reads one block for each header */

static trga_status damaged(const char *reason) {
    return FAIL(TRGA_ERROR_INVALID,
                "it is not a whole archive of the kind that its name says (%s); copy or download "
                "it again",
                reason != NULL ? reason : "it ends early");
}

trga_status archive_member_read(const archive_member *member, void *data, size_t size) {
    for (size_t done = 0; done < size;) {
        la_ssize_t got = archive_read_data(member->archive, (char *)data + done, size - done);
        if (got <= 0) {
            return damaged(got < 0 ? archive_error_string(member->archive) : NULL);
        }
        done += (size_t)got;
    }
    return TRGA_OK;
}

trga_status archive_member_finish(const archive_member *member) {
    char extra = 0;
    la_ssize_t got = archive_read_data(member->archive, &extra, 1);
    if (got != 0) {
        return damaged(got < 0 ? archive_error_string(member->archive) : "a member is too long");
    }
    return TRGA_OK;
}

static archive_member describe(struct archive *archive, struct archive_entry *entry) {
    const char *name = archive_entry_pathname(entry);
    return (archive_member){
        .archive = archive,
        .name = name != NULL ? name : "",
        .size = (uint64_t)archive_entry_size(entry),
        .is_link =
            archive_entry_hardlink(entry) != NULL || archive_entry_filetype(entry) == AE_IFLNK,
        .is_in_place = (archive_format(archive) & ARCHIVE_FORMAT_BASE_MASK) == ARCHIVE_FORMAT_TAR &&
                       archive_filter_code(archive, 0) == ARCHIVE_FILTER_NONE &&
                       archive_entry_sparse_count(entry) == 0,
        .offset = (uint64_t)archive_filter_bytes(archive, 0),
    };
}

static trga_status visit_members(struct archive *archive, uint64_t file_size, member_visitor visit,
                                 void *user) {
    for (;;) {
        struct archive_entry *entry = NULL;
        int result = archive_read_next_header(archive, &entry);
        if (result == ARCHIVE_EOF) {
            return TRGA_OK;
        }
        if (result != ARCHIVE_OK && result != ARCHIVE_WARN) { /* it warns of names outside ASCII */
            return damaged(archive_error_string(archive));
        }
        archive_member member = describe(archive, entry);
        if (member.is_in_place &&
            (member.size > file_size || member.offset > file_size - member.size)) {
            return damaged(NULL);
        }
        if (member.is_link || archive_entry_filetype(entry) == AE_IFREG) {
            TRY(visit(&member, user));
        }
    }
}

static void enable(struct archive *archive, archive_kind kind) {
    if (kind == ARCHIVE_KIND_ZIP) {
        (void)archive_read_support_format_zip_seekable(archive);
        return;
    }
    (void)archive_read_support_format_tar(archive);
    (void)archive_read_support_filter_gzip(archive);
    (void)archive_read_support_filter_bzip2(archive);
    (void)archive_read_support_filter_xz(archive);
    (void)archive_read_support_filter_zstd(archive);
}

trga_status archive_visit(const char *path, archive_kind kind, member_visitor visit, void *user) {
    int descriptor = -1;
    uint64_t size = 0;
    TRY(file_open(&descriptor, &size, path));
    struct archive *archive = archive_read_new();
    if (archive == NULL) {
        file_close(descriptor);
        return FAIL(TRGA_ERROR_MEMORY, "out of memory: cannot start to read an archive");
    }
    enable(archive, kind);
    trga_status status = archive_read_open_fd(archive, descriptor, BLOCK_SIZE) == ARCHIVE_OK
                             ? visit_members(archive, size, visit, user)
                             : damaged(archive_error_string(archive));
    (void)archive_read_free(archive);
    file_close(descriptor);
    return status;
}
