#include "quota/account.h"

#include "quota/overhead.h"

void account_init(struct account *account, struct gpu *gpu, const berth_options *options)
{
    uint64_t overhead = size_resolve(options->overhead, gpu->info.total_memory);
    *account = (struct account){
        .gpu = gpu,
        .quota = size_resolve(options->quota, gpu->info.total_memory),
        .overhead = overhead == OVERHEAD_AUTO ? 0 : overhead,
        .measures = overhead == OVERHEAD_AUTO,
    };
}

static void update_peaks(struct account *account)
{
    account->peak = larger(account->peak, account->overhead + account->held);
    account->peak_held = larger(account->peak_held, account->held);
}

void account_measure(struct account *account)
{
    if (account->measures) {
        uint64_t process = 0;
        account->estimated = !overhead_read_process(account->gpu, &process);
        uint64_t overhead = excess(process, account->held);
        /* A failed reading must not forget what other libraries were seen to hold. */
        bool lapsed = account->estimated && account->gpu->identified;
        account->overhead = lapsed ? larger(overhead, account->overhead) : overhead;
    }
    update_peaks(account);
}

uint64_t account_shortfall(const struct account *account, uint64_t bytes)
{
    if (account->quota == UNLIMITED)
        return 0;
    uint64_t total = 0;
    if (__builtin_add_overflow(account->overhead + account->held, bytes, &total))
        return UNLIMITED;
    return excess(total, account->quota);
}

uint64_t account_room(const struct account *account, uint64_t returned)
{
    return excess(account->quota, account->overhead + account->held - returned);
}

uint64_t account_overhead_cost(const struct account *account, uint64_t bytes)
{
    return account->measures ? bytes : 0;
}

void account_charge(struct account *account, uint64_t bytes)
{
    account->held += bytes;
    account->gpu->held += bytes;
    update_peaks(account);
}

void account_credit(struct account *account, uint64_t bytes)
{
    account->held -= bytes;
    account->gpu->held -= bytes;
}

berth_usage account_usage(const struct account *account)
{
    return (berth_usage){
        .quota = account->quota,
        .overhead = account->overhead,
        .held = account->held,
        .peak = account->peak,
        .flags = account->estimated ? BERTH_USAGE_OVERHEAD_ESTIMATED : 0,
    };
}
