/* One handle's quota, and what counts against it. Its GPU's growth lock guards it. */
#ifndef QUOTA_ACCOUNT_H
#define QUOTA_ACCOUNT_H

#include "base/options.h"
#include "quota/gpu.h"

#include <berth/usage.h>

struct account {
    struct gpu *gpu;
    uint64_t quota;
    uint64_t overhead;
    uint64_t held;
    uint64_t peak;
    uint64_t peak_held;
    bool measures;  /* overhead=auto */
    bool estimated; /* ... and NVML gave no figure last time */
};

void account_init(struct account *account, struct gpu *gpu, const berth_options *options);

/* Brings the overhead up to date. */
void account_measure(struct account *account);

/* By how much `bytes` more would pass the quota; 0 if they fit. */
uint64_t account_shortfall(const struct account *account, uint64_t bytes);

/* How much could be added if `returned` bytes went back to the driver first. */
uint64_t account_room(const struct account *account, uint64_t returned);

/* What something that adds `bytes` to the overhead costs here. A fixed overhead covers it. */
uint64_t account_overhead_cost(const struct account *account, uint64_t bytes);

void account_charge(struct account *account, uint64_t bytes);
void account_credit(struct account *account, uint64_t bytes);

/* All but what only the caches know: `in_use` and `available`. */
berth_usage account_usage(const struct account *account);

#endif
