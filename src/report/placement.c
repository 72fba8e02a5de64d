/* The card that shows a run's placement, and where each rank's time went. */
#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "report/source.h"

typedef struct part {
    const char *key, *label;
} part;

static const part uses[] = {
    {"compute_s", "compute"}, {"communication_s", "communication"}, {"data_s", "waiting for data"}};

/* Of the grid's size, and of a rank's place in it. */
static const part axes[] = {
    {"data_parallel", "data"}, {"tensor_parallel", "tensor"}, {"pipeline_parallel", "stage"}};

short_text placement_describe(const json_t *summary) {
    const json_t *placement = json_object_get(summary, "placement");
    short_text text = {""};
    double devices = 1;
    for (int i = 0; i < COUNT_OF(axes); i++) {
        double size = member_figure(placement, axes[i].key);
        devices *= size;
        if (size > 1) {
            text_append(text.chars, sizeof text.chars, "%s%s parallel %s",
                        text.chars[0] != '\0' ? " \u00D7 " : "",
                        i + 1 < COUNT_OF(axes) ? axes[i].label : "pipeline",
                        text_count(size).chars);
        }
    }
    text_append(text.chars, sizeof text.chars, "%s", devices == 1 ? "one device" : "");
    if (member_figure(placement, "zero") > 0) {
        text_append(text.chars, sizeof text.chars, ", ZeRO %s",
                    text_count(member_figure(placement, "zero")).chars);
    }
    const char *pooling = member_text(placement, "pooling");
    if (pooling != NULL && strcmp(pooling, "all-reduce") != 0) {
        text_append(text.chars, sizeof text.chars, ", %s", pooling);
    }
    return text;
}

static void put_arrangement(text_writer *to, const json_t *summary) {
    const json_t *placement = json_object_get(summary, "placement");
    PUT(to, "<p>");
    put_text(to, placement_describe(summary).chars);
    PUT(to, "; batch %s", text_count(member_figure(summary, "batch_size")).chars);
    if (member_figure(placement, "micro_batches") > 1) {
        PUT(to, " in %s micro-batches",
            text_count(member_figure(placement, "micro_batches")).chars);
    }
    PUT(to, "%s%s", json_is_true(json_object_get(placement, "balance")) ? ", balanced" : "",
        json_is_true(json_object_get(placement, "recompute")) ? ", with recomputation" : "");
    if (member_figure(placement, "processes") > 1) {
        PUT(to, "; %s processes", text_count(member_figure(placement, "processes")).chars);
    }
    PUT(to, "<br>");
    put_element(to, "small", member_text(placement, "hardware"));
    PUT(to, "</p>");
}

static double total_seconds(const json_t *rank) {
    double total = 0;
    for (int i = 0; i < COUNT_OF(uses); i++) {
        double seconds = member_figure(rank, uses[i].key);
        total += seconds >= 0 ? seconds : NAN;
    }
    return total;
}

static void put_rank(text_writer *to, const json_t *rank, size_t index, const json_t *placement) {
    PUT(to, "\n<p>Rank %zu <small>", index);
    put_text(to, member_text(rank, "device"));
    for (int i = 0; i < COUNT_OF(axes); i++) {
        if (member_figure(placement, axes[i].key) > 1) {
            PUT(to, ", %s %s", axes[i].label, text_count(member_figure(rank, axes[i].label)).chars);
        }
    }
    double total = total_seconds(rank);
    bool only_serves = json_is_true(json_object_get(rank, "only_serves"));
    if (only_serves || !(total > 0)) {
        PUT(to, "%s</small></p>", only_serves ? ", only a parameter server" : "");
        return;
    }
    for (int i = 0; i < COUNT_OF(uses); i++) {
        PUT(to, "%s%.0f%%", i > 0 ? " / " : ": ", 100 * member_figure(rank, uses[i].key) / total);
    }
    PUT(to, "</small></p><div class=\"bar\">");
    for (int i = 0; i < COUNT_OF(uses); i++) {
        double seconds = member_figure(rank, uses[i].key);
        PUT(to, "<i class=\"c%d\" style=\"width:%.2f%%\" title=\"%s: %s\"></i>", i,
            100 * seconds / total, uses[i].label, text_duration(seconds).chars);
    }
    PUT(to, "</div>");
}

void placement_put(text_writer *to, const json_t *summary) {
    const json_t *placement = json_object_get(summary, "placement");
    const json_t *ranks = json_object_get(summary, "ranks");
    if (placement == NULL) {
        return;
    }
    PUT(to, "\n<section class=\"card\"><h3>Placement</h3>");
    put_arrangement(to, summary);
    if (total_seconds(json_array_get(ranks, 0)) > 0) {
        PUT(to,
            "<h3>Where each rank's time went</h3><small>steps %s to %s</small><ul "
            "class=\"legend\">",
            text_count(member_figure(summary, "resumed_from") + 1).chars,
            text_count(member_figure(summary, "steps")).chars);
        for (int i = 0; i < COUNT_OF(uses); i++) {
            PUT(to, "<li><i class=\"dot c%d\"></i>%s</li>", i, uses[i].label);
        }
        PUT(to, "</ul>");
    }
    PUT(to, "<div class=\"ranks\">");
    for (size_t i = 0; i < json_array_size(ranks); i++) {
        put_rank(to, json_array_get(ranks, i), i, placement);
    }
    PUT(to, "</div></section>");
}
