/* Cuts delimited text into records of cells, with quotes as in RFC 4180. */
#ifndef TRIGA_FORMATS_CSV_RECORDS_H
#define TRIGA_FORMATS_CSV_RECORDS_H

#include "formats/text_file.h"

enum { CSV_LONGEST_RECORD = 1 << 20, CSV_MOST_CELLS = 1 << 16 };

/* Valid until the next call. */
typedef struct csv_record {
    int64_t line;             /* where it starts; 0 at the end of the file */
    int count;                /* of cells */
    const char *const *cells; /* in UTF-8, without quotes or the spaces at their ends */
    const char *fault;        /* NULL, or what is wrong with the line and what to do */
} csv_record;

typedef struct csv_records csv_records;

/* Borrows `path`. */
trga_status csv_records_open(csv_records **opened, const char *path, text_mode mode);
void csv_records_close(csv_records *records);

/* Goes to the start of the file. Call it before the first record. */
trga_status csv_records_start(csv_records *records, char delimiter);

/* Reads tab-separated records until one shows that their writer did not quote. If one does, every
 * quote is text from the next start on. */
void csv_records_judge_quotes(csv_records *records);

/* After a record with bad quotes, the next starts on the following line. */
trga_status csv_records_next(csv_record *record, csv_records *records);

#endif
