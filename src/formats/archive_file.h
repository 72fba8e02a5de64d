/* The members of a tar or zip archive, in order, through libarchive. Nothing is ever extracted, so
 * a member's name is only a name. Messages leave out the archive's path. */
#ifndef TRIGA_FORMATS_ARCHIVE_FILE_H
#define TRIGA_FORMATS_ARCHIVE_FILE_H

#include "base/error.h"

typedef enum archive_kind { ARCHIVE_KIND_TAR, ARCHIVE_KIND_ZIP } archive_kind;

typedef struct archive_member {
    struct archive *archive;
    const char *name;
    uint64_t size;
    bool is_link;
    bool is_in_place; /* its bytes lie in the archive as they are, from `offset` */
    uint64_t offset;
} archive_member;

typedef trga_status (*member_visitor)(const archive_member *member, void *user);

/* Visits each file and link, until a visit fails. A tar may be compressed. */
trga_status archive_visit(const char *path, archive_kind kind, member_visitor visit, void *user);

/* During its visit, reads a member's next `size` bytes. */
trga_status archive_member_read(const archive_member *member, void *data, size_t size);

/* Refuses a member that has bytes left, or whose checksum is wrong. */
trga_status archive_member_finish(const archive_member *member);

#endif
