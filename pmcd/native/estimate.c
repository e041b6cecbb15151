/* An event's time alternates between slices, on the PMU, and holes. Each hole is filled by a
 * regression of the count on time, cycles and instructions, plus what that regression leaves
 * unexplained in the slices on either side. The last hole is open: its fill is worked out afresh
 * for each guess, and is settled when the slice after it ends. */
#include "estimate.h"

#include <float.h>

/* Time further than this from a short hole says little about it, so longer slices are cut. */
#define NEAR_NS 50e6
/* No slice keeps a hole open for longer than this. */
#define SETTLE_NS 1e9
/* A first observation shorter than this is too noisy to scale up in full. */
#define SLIVER_NS 1e6
/* After so long on the PMU without a hole, the noise is no longer well known. */
#define STALE_NS 10e9

#define FIT_KEEP 0.93   /* the weight that the regression's history keeps from slice to slice */
#define FIT_NEIGHBOUR 4 /* the weight of a hole's two neighbours in its regression */
#define FIT_RIDGE 5e-4  /* small: on a busy CPU the references vary by only a few percent */
#define PHASE_CHANGE 3  /* a rate this many times off the history's starts a new phase */
#define NOISE_HOLES 48  /* how many holes the noise is averaged over */
#define REPAY_HOLES 256 /* how many holes share the repayment of a debt */

/* The spread of a hole, in variances. Gaussian noise would need 3.84 for the first two together;
 * the rest is for heavy tails, and for periodic work, which makes neighbours err alike. */
#define SPREAD_USUAL 2.5 /* of the average noise */
#define SPREAD_OWN 3     /* of the noise at this hole */
#define SPREAD_MODEL 4   /* of the difference from the unbiased fill */
#define SPREAD_COLD 9    /* of the rate itself, until several slices have been seen */
#define SPREAD_RARE 16   /* of one count, for events too rare to have been seen */

struct fill {
    double count, spread;
    double noise;     /* as measured by this hole's two neighbours */
    double shortfall; /* the unbiased fill less `count` */
};

static double min(double a, double b)
{
    return a < b ? a : b;
}

static double max(double a, double b)
{
    return a > b ? a : b;
}

/* Turns NaN into `low`. */
static double clamp(double x, double low, double high)
{
    return min(max(x, low), high);
}

static double square(double x)
{
    return x * x;
}

/* Stops short of subnormal numbers, which are slow. */
static double fade(double x, double keep)
{
    return x > 1e-30 ? x * keep : 0;
}

static uint64_t add_count(uint64_t total, double count)
{
    uint64_t whole = count < 0x1p64 ? (uint64_t)count : UINT64_MAX;
    return whole < UINT64_MAX - total ? total + whole : UINT64_MAX;
}

/* Rounding must not swallow a quiet hole's spread after busy weeks: it would pass for exact. */
static double add_spread(double total, double more)
{
    return more > 0 ? total + max(more, total * DBL_EPSILON) : total;
}

/* Spans and samples */

static struct pmc_span span_checked(struct pmc_span span)
{
    return (struct pmc_span){span.ns >= 1 ? min(span.ns, 0x1p64) : 0, clamp(span.cycles, 0, 0x1p64),
                             clamp(span.instructions, 0, 0x1p64)};
}

static struct pmc_span span_add(struct pmc_span a, double times, struct pmc_span b)
{
    return (struct pmc_span){a.ns + times * b.ns, a.cycles + times * b.cycles,
                             a.instructions + times * b.instructions};
}

static struct pmc_sample sample_add(struct pmc_sample a, double times, struct pmc_sample b)
{
    return (struct pmc_sample){a.count + times * b.count, span_add(a.span, times, b.span)};
}

/* How much the CPU did. A little of it is time, so that it is never 0. */
static double work(struct pmc_span span)
{
    return (span.cycles > 0 ? span.cycles : span.instructions) + 0.01 * span.ns;
}

static double contrast(double a, double b)
{
    return a + b > 0 ? square((a - b) / (a + b)) : 0;
}

/* How unlike the references' rates are. The constant hides differences of under a third or so. */
static double unlikeness(struct pmc_span a, struct pmc_span b)
{
    return 0.03 + contrast(a.cycles * b.ns, b.cycles * a.ns) +
           contrast(a.instructions * b.ns, b.instructions * a.ns);
}

/* The regression. Its coefficients, counts per unit of each field, are held in a span. */

static void fit_learn(struct pmc_moments *m, double weight, struct pmc_sample sample)
{
    struct pmc_span x = sample.span;
    if (x.ns == 0)
        return;
    weight *= min(1, NEAR_NS / x.ns) / x.ns;
    double t = weight * x.ns, c = weight * x.cycles, i = weight * x.instructions;
    m->tt += t * x.ns;
    m->tc += t * x.cycles;
    m->ti += t * x.instructions;
    m->cc += c * x.cycles;
    m->ci += c * x.instructions;
    m->ii += i * x.instructions;
    m->ty += t * sample.count;
    m->cy += c * sample.count;
    m->iy += i * sample.count;
}

static void fit_forget(struct pmc_moments *m, double keep)
{
    *m = (struct pmc_moments){fade(m->tt, keep), fade(m->tc, keep), fade(m->ti, keep),
                              fade(m->cc, keep), fade(m->ci, keep), fade(m->ii, keep),
                              fade(m->ty, keep), fade(m->cy, keep), fade(m->iy, keep)};
}

/* Gaussian elimination. The ridge keeps the pivots positive, and gives an absent reference the
 * coefficient 0. It is stiffer for time: most events stop when the CPU does. */
static struct pmc_span fit_solve(const struct pmc_moments *m)
{
    double tt = m->tt * (1 + 4 * FIT_RIDGE) + 1e-20;
    double c_on_t = m->tc / tt, i_on_t = m->ti / tt;
    double cc = m->cc * (1 + FIT_RIDGE) + 1e-20 - c_on_t * m->tc;
    double ci = m->ci - c_on_t * m->ti, cy = m->cy - c_on_t * m->ty;
    double i_on_c = ci / cc;
    double ii = m->ii * (1 + FIT_RIDGE) + 1e-20 - i_on_t * m->ti - i_on_c * ci;
    double i = (m->iy - i_on_t * m->ty - i_on_c * cy) / ii;
    double c = cy / cc - i_on_c * i;
    return (struct pmc_span){m->ty / tt - c_on_t * c - i_on_t * i, c, i};
}

static double fit_predict(struct pmc_span fit, struct pmc_span span)
{
    return fit.ns * span.ns + fit.cycles * span.cycles + fit.instructions * span.instructions;
}

/* The count over `span`, going by `near`. A fit from another phase can be wrong by orders of
 * magnitude, so the result is kept within reach of plain scaling by time or by work. */
static double extrapolate(const struct pmc_moments *m, struct pmc_sample near, struct pmc_span span)
{
    struct pmc_span fit = fit_solve(m);
    double by_time = span.ns / near.span.ns, by_work = work(span) / work(near.span);
    double least = min(by_time, by_work), most = max(by_time, by_work);
    double count = fit_predict(fit, span) + (near.count - fit_predict(fit, near.span)) * least;
    return clamp(count, near.count * least / 5, near.count * most * 2);
}

/* Filling the open hole */

/* The hole's neighbours as one sample, each cut down to the part that is near. */
static struct pmc_sample neighbours(const struct pmc_estimator *self, double before, double after)
{
    double near_ns = max(NEAR_NS, self->hole.ns);
    struct pmc_sample near = {0};
    near = sample_add(near, before * near_ns / max(near_ns, self->before.span.ns), self->before);
    return sample_add(near, after * near_ns / max(near_ns, self->after.span.ns), self->after);
}

/* The latest slice, padded with the one before if it is too short to stand alone. */
static struct pmc_sample latest_slice(const struct pmc_estimator *self)
{
    double lack = min(self->before.span.ns, NEAR_NS) / 4 - self->after.span.ns;
    return sample_add(self->after, lack > 0 ? lack / self->before.span.ns : 0, self->before);
}

/* Predicts the slice after the hole by a fit that has not seen it, and measures the miss. */
static double measure_noise(const struct pmc_estimator *self, const struct pmc_moments *m)
{
    if (self->before.span.ns == 0 || self->after.span.ns == 0)
        return 0;
    struct pmc_sample after = latest_slice(self);
    double surprise = after.count - extrapolate(m, self->before, after.span);
    return square(surprise / after.span.ns) / (1 / self->before.span.ns + 1 / after.span.ns);
}

/* The accurate fill is biased: it is clamped, and fitted to the very slices that it scales. This
 * one is noisier but fair, because it is linear in the neighbours and its fit predates them. */
static double unbiased_count(const struct pmc_estimator *self, struct pmc_sample near)
{
    struct pmc_span fit = fit_solve(&self->history);
    double residual = near.count - fit_predict(fit, near.span);
    return fit_predict(fit, self->hole) + residual * self->hole.ns / near.span.ns;
}

/* The share to add to a fill so that long totals follow the unbiased ones. Only debt beyond what
 * chance explains is repaid, and in proportion, lest a busy phase's swamp a quiet one. */
static double repayment(const struct pmc_estimator *self)
{
    if (square(self->debt) <= self->debt_variance)
        return 0;
    double due = self->debt - self->debt_variance / self->debt;
    return clamp(due / (REPAY_HOLES * max(self->peak, 1)), -0.5, 0.5);
}

static double noise_spread(const struct pmc_estimator *self, struct pmc_sample near, double noise)
{
    double seen = (double)self->holes + 1;
    double prior = SPREAD_COLD * square(near.count / seen) + SPREAD_RARE / min(seen, NOISE_HOLES);
    double per_ns = SPREAD_USUAL * self->noise + SPREAD_OWN * noise + prior / near.span.ns;

    /* The hole has noise of its own, and gets that of the slices, magnified. */
    double slice_ns = min(max(self->before.span.ns, self->after.span.ns), near.span.ns);
    return per_ns * self->hole.ns * (1 + self->hole.ns / slice_ns);
}

/* Needs a hole, and a slice on at least one side. */
static struct fill fill_hole(const struct pmc_estimator *self)
{
    struct fill fill;
    struct pmc_moments m = self->history;
    fit_learn(&m, 1, self->before);
    fill.noise = measure_noise(self, &m);
    fit_learn(&m, FIT_NEIGHBOUR - 1, self->before);
    fit_learn(&m, FIT_NEIGHBOUR, self->after);

    /* Where a phase ends, the references tell which neighbour the hole belongs with. */
    double before = unlikeness(self->after.span, self->hole);
    double after = unlikeness(self->before.span, self->hole);
    double count = extrapolate(&m, neighbours(self, before, after), self->hole);

    struct pmc_sample near = neighbours(self, 1, 1);
    double unbiased = unbiased_count(self, near);
    fill.count = count * (1 + repayment(self));
    fill.shortfall = unbiased - fill.count;
    fill.spread = noise_spread(self, near, fill.noise) + SPREAD_MODEL * square(unbiased - count);
    return fill;
}

/* Moving on */

/* An early guess may have shown more spread than its hole ended up with. Later holes still add
 * half of theirs to that, so that no interval lacks an error while the rest catches up. */
static double spread_floor(const struct pmc_estimator *self, struct fill fill)
{
    return add_spread(self->spread_floor, fill.spread / 2);
}

/* An early guess may also have shown too high a count. Usually the guess then waits for the next
 * fills to catch up, but after a busy phase a quiet one would show no fill for minutes. An excess
 * that large is set aside as a lead, which only fills of a busy phase's size pay off quickly. */
static double lead_left(const struct pmc_estimator *self, struct fill fill)
{
    return max(0, self->lead - fill.count * min(1, fill.count / max(self->peak, 1e-9)));
}

static void update_lead(struct pmc_estimator *self, struct fill fill)
{
    self->lead = lead_left(self, fill);
    if (self->shown.missed <= self->settled.missed)
        return;
    double excess = (double)(self->shown.missed - self->settled.missed) - self->fraction - 0.5;
    if (excess > self->lead + 3 * fill.count)
        self->lead = excess;
}

static void settle_hole(struct pmc_estimator *self)
{
    struct fill fill = fill_hole(self);
    double count = self->fraction + fill.count;
    self->settled.missed = add_count(self->settled.missed, count);
    self->fraction = count < 0x1p53 ? count - (double)(uint64_t)count : 0;
    self->settled.spread = add_spread(self->settled.spread, fill.spread);
    self->spread_floor = max(spread_floor(self, fill), self->shown.spread);
    update_lead(self, fill);

    self->debt += fill.shortfall;
    self->debt_variance += square(fill.shortfall);
    /* The peak wears off with counts, not with time, so that it outlasts an idle phase. */
    self->peak = max(fill.count, self->peak - fill.count / NOISE_HOLES);

    if (self->before.span.ns > 0) {
        self->holes++;
        double share = 1 / min(self->holes, NOISE_HOLES);
        self->noise = fade(self->noise, 1 - share) + share * fill.noise;
    }
    self->hole = (struct pmc_span){0};
}

/* The weight that the history keeps: less, the further the present rate is from its own. */
static double history_keep(const struct pmc_estimator *self)
{
    if (self->history.ty == 0 || self->history.tt == 0 || self->level == 0)
        return FIT_KEEP;
    double ratio = self->level * self->history.tt / self->history.ty;
    return FIT_KEEP * min(1, PHASE_CHANGE * min(ratio, 1 / ratio));
}

static void end_slice(struct pmc_estimator *self)
{
    if (self->hole.ns > 0)
        settle_hole(self);
    else
        self->holes = (float)fade(self->holes, STALE_NS / (STALE_NS + self->after.span.ns));

    struct pmc_sample latest = latest_slice(self);
    self->level = (float)(fade(self->level, 0.5) + 0.5 * latest.count / latest.span.ns);
    fit_learn(&self->history, 1, self->before);
    fit_forget(&self->history, history_keep(self));
    self->before = latest;
    self->after = (struct pmc_sample){0};
}

void pmc_estimator_observe(struct pmc_estimator *self, uint64_t count, struct pmc_span span)
{
    struct pmc_sample piece = {(double)count, span_checked(span)};
    self->after = sample_add(self->after, 1, piece);
    if (self->after.span.ns >= clamp(2 * self->hole.ns, NEAR_NS, SETTLE_NS))
        end_slice(self);
}

void pmc_estimator_miss(struct pmc_estimator *self, struct pmc_span span)
{
    span = span_checked(span);
    if (span.ns == 0)
        return;
    if (self->after.span.ns > 0)
        end_slice(self);
    self->hole = span_add(self->hole, 1, span);
}

struct pmc_guess pmc_estimator_guess(struct pmc_estimator *self)
{
    struct fill fill = {0};
    double observed_ns = self->before.span.ns + self->after.span.ns;
    if (self->hole.ns > 0 && observed_ns > 0) {
        fill = fill_hole(self);
        /* One count in a first microsecond would be scaled to thousands, never to be taken back.
         * The spread still covers the full fill. */
        fill.count *= min(1, observed_ns / min(SLIVER_NS, self->hole.ns / 8));
    }

    double unsettled = self->fraction + fill.count + lead_left(self, fill);
    uint64_t missed = add_count(self->settled.missed, unsettled + 0.5);
    double spread = max(add_spread(self->settled.spread, fill.spread), spread_floor(self, fill));
    if (missed > self->shown.missed)
        self->shown.missed = missed;
    self->shown.spread = max(self->shown.spread, spread);
    return self->shown;
}
