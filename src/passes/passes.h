/* The passes, in the order in which they run. Each edits a graph in place and leaves it tidy and
 * verified; one that fails leaves a graph that can only be freed. Those that divide a model over
 * ranks are in divide.h. */
#ifndef TRIGA_PASSES_PASSES_H
#define TRIGA_PASSES_PASSES_H

#include "base/numbers.h"
#include "device/backend.h"
#include "graph/partition.h"
#include "ops/optimizer.h"
#include "ops/pixel_scale.h"

/* How every pass ends: tidies the graph, dumps it if TRIGA_DUMP names the pass, and verifies it. */
trga_status pass_finish(graph *g, const char *name);

/* ---- Once for a model, with the batch size left open ---- */

/* Drops the ops, and the parts of ops, that act only in training. */
trga_status pass_inference(graph *g);

/* Crops images of the lines and columns that no result depends on, where that saves time. */
trga_status pass_trim(graph *g);

/* Has batch norms use their running statistics: all outside training, else the frozen ones. */
trga_status pass_fix_statistics(graph *g, const definition *model, bool training);

/* Gives every value a placement, and inserts collectives where an op cannot take its inputs as they
 * are. Results in SLOT_TOTALS become partial sums, and those in ports split by rows. */
trga_status pass_shard(graph *g);

/* The same for nodes that another pass has added after `last_placed`. */
void shard_new_nodes(graph *g, node *last_placed);

/* Has an F32 input come as the bytes of images, and scales them. */
trga_status pass_take_bytes(graph *g, value *input, const pixel_scale *scale);

/* Where in SLOT_TOTALS the loss and the counts of a batch are. */
#define LOSS_HOME ((home){SLOT_TOTALS, 0})
#define COUNT_HOME(index) ((home){SLOT_TOTALS, (uint64_t)(1 + (index)) * sizeof(float)})

/* Two halves of one graph. The first only computes the batch totals and stores them. The second
 * reads them back instead of computing them, and says how many there are. */
trga_status pass_count(graph *g);
trga_status pass_use_counts(graph *g, int *count);

/* For generation, one sample at a time: each attention adds its keys and values to `capacity` of
 * them in SLOT_CACHE, whose size it gives, and attends to those. */
trga_status pass_cache_attention(graph *g, int64_t capacity, uint64_t *bytes);

/* Which parameter each gradient in SLOT_GRADIENTS belongs to. */
typedef struct gradient_entry {
    int parameter; /* a value's id */
    uint64_t offset;
    uint64_t moment_offset; /* for moment_home; pass_settle sets it, and `moment_bytes` */
} gradient_entry;

/* A batch norm's moments are summed there too, over the whole batch, for its running statistics. */
typedef struct staged_moments {
    const batch_norm *norm;
    uint64_t offset;
} staged_moments;

/* A zeroed table is empty. */
typedef struct gradient_table {
    staged_moments *staged;
    int staged_count;
    gradient_entry *entries; /* in the graph's arena, in the order in which they are begun */
    int count;
    uint64_t bytes, moment_bytes;
} gradient_table;

/* Stores the moments of the batch norms that use the batch's statistics. */
trga_status pass_stage_statistics(graph *g, const definition *model, gradient_table *table);

/* Appends the backward pass of the value stored at LOSS_HOME. Each parameter that it depends on
 * gets its gradient stored, as a partial sum, term by term. If `scaled`, they are all times
 * the number at LOSS_SCALE_HOME. */
trga_status pass_differentiate(graph *g, gradient_table *gradients, bool scaled);

/* Has each rank normalize with the statistics of its own rows. */
trga_status pass_local_statistics(graph *g);

/* Gives each float the type that it is stored in, by its op's precision class, and inserts casts.
 */
trga_status pass_autocast(graph *g, const definition *model);

/* Has the backward pass make most activations again, from a few that it keeps. */
trga_status pass_recompute(graph *g);

/* Makes each constant, and each count of samples or positions, only once. With `keep_casts` that
 * goes for the casts of weights too, which then stay in memory until the backward pass. */
trga_status pass_deduplicate(graph *g, bool keep_casts);

/* For a micro-batch after the first: stored partial sums are added to what their homes hold. */
trga_status pass_accumulate(graph *g);

/* For the last micro-batch: stored partial sums are all-reduced in buckets, each as soon as it is
 * full, so that the rest of the backward pass overlaps it. If `served`, the gradients' buckets go
 * to GROUP_SERVERS instead. */
trga_status pass_reduce(graph *g, bool served);

/* Of a stored sum. The others are the loss and the batch norms' moments. */
static inline bool is_parameter_gradient(const value *sum) {
    return sum->home.slot == SLOT_GRADIENTS && sum->type.dtype == TRGA_F32;
}

/* Replaces the graph by the part of the update that servers leave to a worker: that of the running
 * statistics. */
trga_status pass_track_statistics(graph *g, const gradient_table *gradients);

/* Appends the update of the parameters and running statistics. SLOT_OPTIMIZER begins with its
 * update_state. */
trga_status pass_optimize(graph *g, const gradient_table *gradients, int count_count,
                          const update_rule *rule, const role *own);

/* ---- For each rank and batch size ---- */

typedef struct piece_shape {
    int64_t batch_rows; /* of the micro-batch, on all ranks */
    range rows;         /* this rank's among them */
    int rank_count;
    int64_t length; /* of the sequences */
} piece_shape;

/* Gives every value the shape of the rank's own part of it. Placements mean nothing afterwards. */
trga_status pass_specialize(graph *g, const piece_shape *piece);

/* Gives images the layout that each op needs, with copies where neighbours disagree. */
trga_status pass_layout(graph *g);

/* Has the op that makes a stored value write it straight to its home. */
trga_status pass_elide_stores(graph *g);

/* Folds elementwise ops into the node that feeds them, where the stream's back end can run that. */
trga_status pass_fuse(graph *g, const stream *s);

#endif
