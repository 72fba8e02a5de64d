#include "data/tokenizers/merges.h"

#include <string.h>

struct merge {
    int32_t left, right, joined;
    uint32_t rank; /* from 1; 0 in a free slot */
};

struct neighbours {
    int32_t previous, next; /* -1 at the ends */
};

static struct merge *slot_of(const merge_table *table, int32_t left, int32_t right) {
    uint64_t pair = (uint64_t)left << 24 ^ (uint64_t)right;
    for (size_t i = pair * UINT64_C(0x9E3779B97F4A7C15) >> 40;; i++) {
        struct merge *slot = &table->slots[i & table->mask];
        if (slot->rank == 0 || (slot->left == left && slot->right == right)) {
            return slot;
        }
    }
}

static bool read_merge(struct merge *merge, const word_table *vocabulary, const json_t *json) {
    span left = json_span(json_array_get(json, 0));
    span right = json_span(json_array_get(json, 1));
    span line = json_span(json);
    const char *space = strchr(line.chars, ' ');
    if (space != NULL) {
        left = span_part(line, 0, (size_t)(space - line.chars));
        right = span_part(line, left.length + 1, line.length);
    } else if (json_array_size(json) != 2) {
        return false;
    }
    merge->left = word_table_find(vocabulary, left);
    merge->right = word_table_find(vocabulary, right);
    if (merge->left == NO_TOKEN || merge->right == NO_TOKEN) {
        return false;
    }
    char joined[2 * TOKEN_MOST_BYTES];
    memcpy(joined, left.chars, left.length);
    memcpy(joined + left.length, right.chars, right.length);
    merge->joined = word_table_find(vocabulary, (span){joined, left.length + right.length});
    return merge->joined != NO_TOKEN;
}

trga_status merges_load(merge_table *table, trga_tokenizer *t, const json_t *list) {
    if (!json_is_array(list)) {
        return FAIL(TRGA_ERROR_INVALID, "its model has no list of \"merges\"");
    }
    size_t slots = hash_slots_for(json_array_size(list));
    *table = (merge_table){arena_allocate(&t->memory, slots, sizeof *table->slots), slots - 1,
                           json_array_size(list)};
    if (table->slots == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    for (size_t i = 0; i < table->count; i++) {
        struct merge merge = {.rank = (uint32_t)i + 1};
        if (!read_merge(&merge, &t->vocabulary, json_array_get(list, i))) {
            return FAIL(TRGA_ERROR_INVALID,
                        "merge %zu is not two tokens that make a third; the merges and the "
                        "vocabulary must be of one tokenizer",
                        i + 1);
        }
        *slot_of(table, merge.left, merge.right) = merge;
    }
    return TRGA_OK;
}

static void offer(struct merge_queue *queue, const struct merge *merge, int32_t position) {
    if (merge->rank == 0) {
        return;
    }
    uint64_t entry = (uint64_t)merge->rank << 32 | (uint32_t)position;
    size_t at = queue->count++;
    for (; at > 0 && queue->heap[(at - 1) / 2] > entry; at = (at - 1) / 2) {
        queue->heap[at] = queue->heap[(at - 1) / 2];
    }
    queue->heap[at] = entry;
}

static uint64_t take_least(struct merge_queue *queue) {
    uint64_t least = queue->heap[0];
    uint64_t last = queue->heap[--queue->count];
    size_t at = 0;
    for (size_t child = 1; child < queue->count; child = 2 * at + 1) {
        child += child + 1 < queue->count && queue->heap[child + 1] < queue->heap[child];
        if (queue->heap[child] >= last) {
            break;
        }
        queue->heap[at] = queue->heap[child];
        at = child;
    }
    queue->heap[at] = last;
    return least;
}

/* An entry stays queued when its tokens change, and is known by its rank to be stale. */
static void run_queue(int32_t *ids, struct neighbours *links, struct merge_queue *queue,
                      const merge_table *table) {
    while (queue->count > 0) {
        uint64_t entry = take_least(queue);
        int32_t at = (int32_t)(entry & INT32_MAX);
        int32_t right = links[at].next;
        const struct merge *merge = right >= 0 ? slot_of(table, ids[at], ids[right]) : NULL;
        if (merge == NULL || merge->rank != entry >> 32) {
            continue;
        }
        int32_t previous = links[at].previous;
        int32_t next = links[at].next = links[right].next;
        ids[at] = merge->joined;
        links[right].next = -1;
        if (previous >= 0) {
            offer(queue, slot_of(table, ids[previous], ids[at]), previous);
        }
        if (next >= 0) {
            links[next].previous = at;
            offer(queue, slot_of(table, ids[at], ids[next]), at);
        }
    }
}

trga_status merges_apply(token_list *list, size_t first, const merge_table *table,
                         merge_scratch *scratch) {
    size_t length = list->count - first;
    if (length > INT32_MAX) {
        return FAIL(TRGA_ERROR_INVALID, "the text has a word of more than the limit of 2 GiB");
    }
    TRY(RESERVE(&scratch->links, of, length));
    TRY(RESERVE(&scratch->queue, heap, 2 * length)); /* a merge takes one entry and adds two */
    int32_t *ids = list->ids + first;
    struct neighbours *links = scratch->links.of;
    for (int32_t i = 0; i < (int32_t)length; i++) {
        links[i] = (struct neighbours){i - 1, i + 1 < (int32_t)length ? i + 1 : -1};
        if (i > 0) {
            offer(&scratch->queue, slot_of(table, ids[i - 1], ids[i]), i - 1);
        }
    }
    run_queue(ids, links, &scratch->queue, table);
    list->count = first;
    for (int32_t i = 0; length > 0 && i >= 0; i = links[i].next) {
        list->ids[list->count++] = ids[i];
    }
    return TRGA_OK;
}

void merge_scratch_release(merge_scratch *scratch) {
    memory_free(scratch->links.of);
    memory_free(scratch->queue.heap);
}
