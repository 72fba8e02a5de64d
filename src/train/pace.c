#include "train/pace.h"

#include <math.h>
#include <string.h>

#include "base/log.h"
#include "base/system.h"
#include "runtime/company.h"
#include "runtime/pieces.h"

#define BALANCING_WINDOW_SECONDS 0.3
#define WATCHING_WINDOW_SECONDS 2.0
#define LARGE_GAIN 0.25 /* of a step */
#define SMALL_GAIN 0.05
#define STRAGGLING_RATIO 1.3
#define STRAGGLING_SECONDS 5.0

enum {
    LASTING_WINDOWS = 3,
    FEWEST_STEPS = 2,
    FIRST_BALANCING_STEPS = 4,
    FIRST_WATCHING_STEPS = 32
};

/* ---- Deciding ---- */

static double row_seconds(const effort *e) {
    return e->rows > 0 ? e->busy / e->rows : 0;
}

static void note(verdict *v, int slowest, bool by_a_margin, double seconds) {
    *v = slowest == v->slowest && by_a_margin ? *v : (verdict){.slowest = slowest};
    v->windows += by_a_margin;
    v->seconds += by_a_margin ? seconds : 0;
}

/* Each place keeps a row, or its speed could not be seen again. A step's fixed costs make slow
 * places look slower still, which later windows put right. Returns the longest time. */
static double apportion(int *proposal, const effort *efforts, int places, int rows) {
    double total = 0;
    int left = rows;
    for (int place = 0; place < places; place++) {
        total += efforts[place].rows > 0 ? 1 / row_seconds(&efforts[place]) : 0;
        left -= efforts[place].rows > 0;
    }
    int spare = left;
    for (int place = 0; place < places; place++) {
        double due = efforts[place].rows > 0 ? spare / row_seconds(&efforts[place]) / total : 0;
        int more = (int)fmax(due - 1, 0);
        proposal[place] = (efforts[place].rows > 0) + more;
        left -= more;
    }
    for (; left > 0; left--) {
        int best = -1;
        for (int place = 0; place < places; place++) {
            bool sooner = best < 0 || (proposal[place] + 1) * row_seconds(&efforts[place]) <
                                          (proposal[best] + 1) * row_seconds(&efforts[best]);
            best = efforts[place].rows > 0 && sooner ? place : best;
        }
        proposal[best]++;
    }
    double longest = 0;
    for (int place = 0; place < places; place++) {
        longest = fmax(longest, proposal[place] * row_seconds(&efforts[place]));
    }
    return longest;
}

static bool all_were_measured(const int *shares, const effort *window, int places, int rows) {
    for (int place = 0; place < places; place++) {
        rows -= shares[place] > 0;
        if (shares[place] > 0 && !(row_seconds(&window[place]) > 0)) {
            return false;
        }
    }
    return rows >= 0;
}

bool pace_rebalance(int *shares, verdict *v, effort *pooled, const effort *window, int places,
                    int rows, int *proposal) {
    if (!all_were_measured(shares, window, places, rows)) {
        return false;
    }
    int slowest = 0;
    double longest = 0;
    for (int place = 0; place < places; place++) {
        double seconds =
            (double)range_share(rows, places, place, shares).count * row_seconds(&window[place]);
        slowest = seconds > longest ? place : slowest;
        longest = fmax(longest, seconds);
    }
    double gain = 1 - apportion(proposal, window, places, rows) / longest;
    note(v, slowest, gain >= SMALL_GAIN, 0);
    for (int place = 0; place < places; place++) {
        bool goes_on = v->windows > 1 && gain < LARGE_GAIN;
        pooled[place].busy = window[place].busy + (goes_on ? pooled[place].busy : 0);
        pooled[place].rows = window[place].rows + (goes_on ? pooled[place].rows : 0);
    }
    if (gain < LARGE_GAIN && v->windows < LASTING_WINDOWS) {
        return false;
    }
    (void)apportion(shares, pooled, places, rows);
    *v = (verdict){0};
    return true;
}

double pace_straggling(verdict *v, const effort *window, int places, double seconds) {
    int slowest = 0;
    for (int place = 1; place < places; place++) {
        slowest = window[place].busy > window[slowest].busy ? place : slowest;
    }
    double ratio = 0; /* the greatest by which half of the others are faster */
    for (const effort *e = window; e < window + places; e++) {
        int as_fast = 0;
        int others = 0;
        for (int place = 0; e->rows > 0 && place < places; place++) {
            others += place != slowest && window[place].rows > 0;
            as_fast += place != slowest && window[place].rows > 0 &&
                       row_seconds(&window[place]) <= row_seconds(e);
        }
        if (others > 0 && 2 * as_fast >= others && e->busy > 0) {
            ratio = fmax(ratio, fmin(row_seconds(&window[slowest]) / row_seconds(e),
                                     window[slowest].busy / e->busy));
        }
    }
    note(v, slowest, ratio >= STRAGGLING_RATIO, seconds);
    return v->windows >= LASTING_WINDOWS && v->seconds >= STRAGGLING_SECONDS ? ratio : 0;
}

/* ---- Measuring ---- */

typedef struct report {
    effort effort;
    double seconds; /* of the window */
} report;

struct pace {
    job *job;
    batch_dims planned;
    bool balances;
    bool done; /* it has nothing more to say, and the steps are left alone */
    int64_t window_steps, steps;
    double began_at, loading;
    verdict verdict;
    int64_t changes;

    report *own, *all;       /* by rank: those of this process, and of all */
    effort *window, *pooled; /* by place, as are */
    int *laggards;           /* its busiest rank, */
    int *before, *proposal;  /* and room for shares */
};

trga_status pace_create(pace **created, job *training, batch_dims planned) {
    int places = job_places(training);
    const team *t = training->model->team;
    if (places == 1) {
        return TRGA_OK;
    }
    TRY(ALLOCATE(*created, 1));
    pace *p = *created;
    *p = (pace){training, planned, team_options(t)->balance, .began_at = system_seconds()};
    p->window_steps = p->balances ? FIRST_BALANCING_STEPS : FIRST_WATCHING_STEPS;
    TRY(ALLOCATE(p->own, team_size(t) + team_total(t)));
    TRY(ALLOCATE(p->window, 2 * places));
    TRY(ALLOCATE(p->laggards, 3 * places));
    p->all = p->own + team_size(t);
    p->pooled = p->window + places;
    p->before = p->laggards + places;
    p->proposal = p->before + places;
    return TRGA_OK;
}

void pace_free(pace *p) {
    if (p != NULL) {
        memory_free(p->own);
        memory_free(p->window);
        memory_free(p->laggards);
        memory_free(p);
    }
}

/* A window's first step may pay for new programs and memory. Timing stops a GPU from running ahead,
 * so only the last is timed there. */
bool pace_times_step(const pace *p) {
    if (p == NULL || p->done) {
        return false;
    }
    return stream_backend(rank_stream(p->job, 0))->shares_host ? p->steps > 0
                                                               : p->steps + 1 == p->window_steps;
}

int64_t pace_changes(const pace *p) {
    return p != NULL ? p->changes : 0;
}

/* Fills `window`, and gives its length. */
static trga_status pool(double *seconds, pace *p) {
    const trga_model *model = p->job->model;
    int here = team_size(model->team);
    for (int rank = 0; rank < here; rank++) {
        trga_comm *comm = team_rank(model->team, rank);
        double loading = has_company(model) ? p->loading : 0;
        p->own[rank] =
            (report){{comm->busy + loading, (double)comm->rows}, system_seconds() - p->began_at};
        comm->busy = 0;
        comm->rows = 0;
    }
    TRY(company_gather(p->all, model, p->own, (size_t)here * sizeof *p->own, "the ranks' speeds"));
    memset(p->window, 0, (size_t)job_places(p->job) * sizeof *p->window);
    for (int rank = 0; rank < team_total(model->team); rank++) {
        int place = grid_place(model->partition->size, rank).data;
        if (p->all[rank].effort.busy >= p->window[place].busy) {
            p->window[place] = p->all[rank].effort;
            p->laggards[place] = rank;
        }
    }
    *seconds = p->all[0].seconds;
    return TRGA_OK;
}

/* If the faster devices have no room for more, the shares go half the way, and so on. */
static trga_status adopt_shares(pace *p, int rows) {
    trga_model *model = p->job->model;
    int places = job_places(p->job);
    for (bool moved = true; moved;) {
        jobs_unreserve(model);
        trga_status status = job_plan(p->job, p->planned);
        if (status != TRGA_ERROR_MEMORY) {
            p->changes++;
            return status;
        }
        moved = false;
        for (int place = 0; place < places; place++) {
            int had = (int)range_share(rows, places, place, p->before).count;
            model->shares[place] = had + (model->shares[place] - had) / 2;
            moved = moved || model->shares[place] > had;
        }
    }
    memcpy(model->shares, p->before, (size_t)places * sizeof *p->before);
    jobs_unreserve(model);
    return job_plan(p->job, p->planned);
}

static trga_status judge(pace *p, double seconds) {
    trga_model *model = p->job->model;
    int places = job_places(p->job);
    if (p->balances) {
        int rows = (int)min_i64(ceil_div(p->planned.rows, micro_batch_count(p->job, p->planned)),
                                INT32_MAX);
        memcpy(p->before, model->shares, (size_t)places * sizeof *p->before);
        return pace_rebalance(model->shares, &p->verdict, p->pooled, p->window, places, rows,
                              p->proposal)
                   ? adopt_shares(p, rows)
                   : TRGA_OK;
    }
    double ratio = pace_straggling(&p->verdict, p->window, places, seconds);
    p->done = ratio > 0;
    if (p->done) {
        log_line(TRGA_LOG_WARNING,
                 "rank %d has been %.1f times as slow as the others for %.0f s, and they wait for "
                 "it; --balance would give it less of each batch",
                 p->laggards[p->verdict.slowest], ratio, p->verdict.seconds);
    }
    return TRGA_OK;
}

trga_status pace_observe(pace *p, double loading) {
    if (p == NULL || p->done) {
        return TRGA_OK;
    }
    p->loading += pace_times_step(p) ? loading : 0;
    if (++p->steps < p->window_steps) {
        return TRGA_OK;
    }
    double seconds = 0;
    TRY(pool(&seconds, p));
    TRY(judge(p, seconds));
    double wanted = p->balances ? BALANCING_WINDOW_SECONDS : WATCHING_WINDOW_SECONDS;
    p->window_steps = (int64_t)fmax(FEWEST_STEPS, (double)p->steps * fmin(wanted / seconds, 8));
    p->steps = 0;
    p->loading = 0;
    p->began_at = system_seconds();
    return TRGA_OK;
}
