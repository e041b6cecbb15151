#include "estimate.h"

void pmc_estimator_observe(struct pmc_estimator *self, uint64_t count, struct pmc_span span)
{
    self->count += (double)count;
    self->ns += span.ns;
}

void pmc_estimator_miss(struct pmc_estimator *self, struct pmc_span span)
{
    self->pending_ns += span.ns;
}

struct pmc_guess pmc_estimator_guess(struct pmc_estimator *self)
{
    if (self->ns > 0 && self->pending_ns > 0) {
        double fill = self->count / self->ns * self->pending_ns;
        self->shown.missed += (uint64_t)(fill + 0.5);
        self->shown.spread += 4 * (fill + 1) * (fill + 1);
        self->pending_ns = 0;
    }
    return self->shown;
}
