#include "placement.h"

#include "precision.h"
#include "setup.h"

typedef struct collector {
    ranking *ranked;
    int capacity;
    bool without_zero; /* the library takes a 0 to leave it the choice */
} collector;

static bool collect(const trga_placement *placement, void *user) {
    collector *c = user;
    ranking *r = c->ranked;
    if (r->count == c->capacity) {
        c->capacity = 2 * c->capacity + 16;
        trga_placement *more = allocate_lasting((size_t)c->capacity, sizeof *more);
        for (int i = 0; i < r->count; i++) {
            more[i] = r->placements[i];
        }
        r->placements = more;
    }
    r->placements[r->count] = *placement;
    r->count += !c->without_zero || placement->zero == 0;
    return true;
}

/* Only a model that is on GPUs takes TF32, whose rate a described cluster has in place of FP32's.
 */
static bool give_precision(trga_model *model, const trga_cluster *cluster, const settings *flags) {
    if (precision_needs_devices(flags)) {
        return cluster != NULL || place_model(model, flags);
    }
    return precision_apply(model, flags);
}

bool placement_rank(ranking *ranked, trga_model *model, const trga_recipe *recipe,
                    const trga_cluster *cluster, const settings *flags) {
    *ranked = (ranking){0};
    trga_device_options held = device_options(flags);
    trga_plan_options options = TRGA_INIT(trga_plan_options);
    options.devices = cluster == NULL ? flags->devices.text : NULL;
    options.cluster = cluster;
    options.device_options = &held;
    collector c = {ranked, 0, given(&flags->zero) && flags->zero.integer == 0};
    print_status(cluster == NULL ? "Timing the model's kernels, to plan its placement" : "");
    return give_precision(model, cluster, flags) &&
           succeeded(trga_plan(model, recipe, &options, collect, &c)) &&
           (ranked->count > 0 || REFUSE("no placement fits with --zero 0; drop it"));
}

static void impose(setting *value, int number) {
    (void)setting_parse(value, text_of("%d", number), ORIGIN_COMMAND_LINE, value->flag->name);
}

/* A single micro-batch is left unsaid where it is the default, so that more can be taken to fit. */
void placement_adopt(settings *flags, const trga_placement *chosen) {
    impose(&flags->tp, chosen->tensor_parallel);
    impose(&flags->pp, chosen->pipeline_parallel);
    impose(&flags->zero, chosen->zero);
    if (chosen->micro_batches > 1 || chosen->pipeline_parallel > 1) {
        impose(&flags->micro_batches, chosen->micro_batches);
    }
    if (chosen->recompute) {
        (void)setting_parse(&flags->recompute, "true", ORIGIN_COMMAND_LINE, "recompute");
    }
    if (chosen->data_parallel == 1) {
        setting_clear(&flags->grad_dtype);
    }
}

/* Unless the run has none, or it does not suit these devices. */
static bool inherit(bool *inherited, settings *flags) {
    settings before = *flags;
    setting *const heirs[] = {&flags->tp, &flags->pp, &flags->zero, &flags->micro_batches};
    int devices = processes().ranks;
    if (!flags_inherit(heirs, COUNT_OF(heirs), flags->out.text) ||
        (devices == 1 && !succeeded(trga_device_count(&devices, flags->devices.text)))) {
        return false;
    }
    *inherited = given(&flags->tp) && given(&flags->pp) && given(&flags->zero) &&
                 devices % (flags->tp.integer * flags->pp.integer) == 0;
    *flags = *inherited ? *flags : before;
    return true;
}

bool placement_choose(trga_model *model, const trga_recipe *recipe, settings *flags) {
    if (!given(&flags->parallel)) {
        return true;
    }
    setting_clear(&flags->parallel);
    bool inherited = false;
    ranking ranked;
    if ((flags->resume.integer && !inherit(&inherited, flags)) ||
        (!inherited && !placement_rank(&ranked, model, recipe, NULL, flags))) {
        return false;
    }
    if (!inherited) {
        placement_adopt(flags, ranked.placements);
        print_notice("took the best of %s, predicted at %.4g ms a step",
                     text_plural(ranked.count, "placement"), 1e3 * ranked.placements->step_seconds);
    }
    return true;
}
