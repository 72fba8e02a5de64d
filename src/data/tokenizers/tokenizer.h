/* What the library needs of a tokenizer beyond the public API. Nothing here changes a tokenizer, so
 * any number of threads may share one, each with a scratch of its own. */
#ifndef TRIGA_DATA_TOKENIZERS_TOKENIZER_H
#define TRIGA_DATA_TOKENIZERS_TOKENIZER_H

#include "base/error.h"
#include "triga/tokenizer.h"

/* Returns its argument, which then takes one more trga_tokenizer_free. */
trga_tokenizer *tokenizer_retain(trga_tokenizer *tokenizer);

const char *tokenizer_document(const trga_tokenizer *tokenizer);

/* Of the document. */
uint64_t tokenizer_hash(const trga_tokenizer *tokenizer);

typedef enum token_role { TOKEN_PADDING, TOKEN_MASK, TOKEN_END_OF_TEXT, TOKEN_ROLES } token_role;
enum { NO_TOKEN = -1 };

/* Or NO_TOKEN. */
int32_t tokenizer_role_id(const trga_tokenizer *tokenizer, token_role role);
bool tokenizer_is_special(const trga_tokenizer *tokenizer, int64_t id);

/* A zeroed list is empty; setting `count` to 0 empties it and keeps its memory. */
typedef struct token_list {
    int32_t *ids;
    size_t count, capacity;
} token_list;

void token_list_release(token_list *list);

/* Buffers and a cache of words, for one thread and one tokenizer. Freeing accepts NULL. */
typedef struct tokenizer_scratch tokenizer_scratch;

trga_status tokenizer_scratch_create(tokenizer_scratch **scratch, const trga_tokenizer *tokenizer);
void tokenizer_scratch_free(tokenizer_scratch *scratch);

/* Appends a text's ids, without a frame. Text that is not UTF-8 is refused, by its byte offset. */
trga_status tokenizer_append(token_list *list, const trga_tokenizer *tokenizer,
                             tokenizer_scratch *scratch, const char *text, size_t length);

/* Given the start of a longer text, which may end within a character, returns the last offset at
 * which that can be cut so that the ids of the two parts are those of the whole, whatever follows.
 * Returns 0 if there is none, as within one endless word: read more and ask again. */
size_t tokenizer_last_cut(const trga_tokenizer *tokenizer, const char *text, size_t length);

/* What a model is given: special tokens, and the places of the first and second text. */
enum { FRAME_FIRST = -1, FRAME_SECOND = -2, FRAME_MOST_PARTS = 16 };

typedef struct token_frame {
    int part_count;
    int special_count; /* of the parts */
    struct frame_part {
        int32_t id; /* or FRAME_FIRST or FRAME_SECOND */
        int32_t type_id;
    } parts[FRAME_MOST_PARTS];
} token_frame;

const token_frame *tokenizer_frame(const trga_tokenizer *tokenizer, bool is_pair);

/* Lowers the two texts' counts until they total at most `room`, the longer first. */
void tokenizer_truncate(size_t counts[2], size_t room);

#endif
