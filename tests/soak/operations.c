/* What a thread can do next. A refusal must leave everything as it was. */
#include "soak.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define ANY_ARRAY (HOLDS_ARRAY | HOLDS_SHAREABLE)
#define ANYTHING (HOLDS_BLOCK | ANY_ARRAY)

#define GRANTED(call) is_granted(call, __LINE__)

static bool is_granted(berth_status status, int line)
{
    if (status == BERTH_OK)
        return true;
    if (status == BERTH_ERROR_OUT_OF_MEMORY && !simulated) {
        soak->refusals[LIMIT_GPU]++;
        return false;
    }
    berth_refusal refusal;
    check_status(status, BERTH_ERROR_QUOTA_EXCEEDED, "quota", __FILE__, line);
    OK(berth_last_refusal(&refusal, sizeof refusal));
    if (refusal.flags & BERTH_USAGE_GROUP_FULL)
        soak->refusals[LIMIT_GROUP]++;
    else
        soak->refusals[refusal.limit < LEAST_QUOTA ? LIMIT_PARTITION : LIMIT_PROCESS]++;
    return false;
}

/* ---- Choices ---- */

static uint64_t below(struct worker *worker, uint64_t bound)
{
    return random_below(&worker->random, bound);
}

static uint32_t any_word(struct worker *worker)
{
    return (uint32_t)below(worker, UINT32_MAX);
}

static struct pattern any_pattern(struct worker *worker)
{
    uint32_t first = any_word(worker);
    return (struct pattern){first, any_word(worker) | 1};
}

/* In whole words, and about as often in each octave. */
static size_t any_size(struct worker *worker, size_t most)
{
    size_t bound = most >> below(worker, (uint64_t)__builtin_ctzll(most / 128));
    return round_up(1 + below(worker, bound), sizeof(uint32_t));
}

/* At times it is made to lag, so that a missing order shows on a GPU too. */
static berth_stream *any_lane(struct worker *worker)
{
    berth_stream *stream = worker->lanes[below(worker, LANES)];
    if (below(worker, 16) == 0)
        delay(berth_stream_native(stream), 200);
    return stream;
}

/* A tenant, or the process's device if there is no such one. The caller releases it. */
static berth_device *retain_tenant(size_t index)
{
    pthread_mutex_lock(&process.tenants_lock);
    berth_device *device = index < TENANTS ? process.tenants[index] : NULL;
    device = device ? device : process.device;
    berth_device_retain(device);
    pthread_mutex_unlock(&process.tenants_lock);
    return device;
}

static berth_device *retain_any_device(struct worker *worker)
{
    return retain_tenant(below(worker, 2 * TENANTS));
}

/* ---- Blocks ---- */

static bool allocate_block(struct worker *worker, struct item *item)
{
    berth_stream *stream = any_lane(worker);
    item->device = retain_any_device(worker);
    item->bytes = any_size(worker, LARGEST_BLOCK);
    berth_status status = below(worker, 8) == 0
                              ? berth_malloc_up_to(item->device, item->bytes, LARGEST_BLOCK, stream,
                                                   &item->address, &item->bytes)
                              : berth_malloc(item->device, item->bytes, stream, &item->address);
    if (!GRANTED(status)) {
        berth_device_release(item->device);
        return false;
    }
    item->holding = HOLDS_BLOCK;
    item->bytes = round_down(item->bytes, sizeof(uint32_t));
    item->pattern = any_pattern(worker);
    block_write(item, stream);
    return true;
}

static bool verify(struct worker *worker, struct item *item)
{
    if (item->holding == HOLDS_BLOCK)
        block_verify(item, any_lane(worker), &worker->witness);
    else
        array_verify(item, any_lane(worker));
    return true;
}

bool retire(struct worker *worker, struct item *item)
{
    verify(worker, item);
    if (item->holding == HOLDS_BLOCK) {
        OK(berth_free(item->device, item->address));
        berth_device_release(item->device);
    } else {
        berth_array_release(item->array);
    }
    item->holding = HOLDS_NOTHING;
    return true;
}

/* ---- Arrays ---- */

static bool create_with(struct worker *worker, struct item *item, uint32_t flags, size_t most)
{
    berth_device *device = retain_any_device(worker);
    size_t bytes = any_size(worker, simulated ? smaller(most, 64 * KIB) : most);
    int64_t count = (int64_t)(bytes / sizeof(uint32_t));
    berth_status status =
        berth_array_create(device, BERTH_I32, 1, &count, flags, any_lane(worker), &item->array);
    berth_device_release(device);
    if (!GRANTED(status))
        return false;
    item->holding = flags == BERTH_ARRAY_SHAREABLE ? HOLDS_SHAREABLE : HOLDS_ARRAY;
    item->pattern = any_pattern(worker);
    array_write(item, any_lane(worker));
    return true;
}

static bool create_array(struct worker *worker, struct item *item)
{
    return create_with(worker, item, 0, 16 * MIB);
}

static bool create_pinned(struct worker *worker, struct item *item)
{
    return create_with(worker, item, BERTH_ARRAY_PINNED_HOST, 64 * KIB);
}

static bool create_managed(struct worker *worker, struct item *item)
{
    return create_with(worker, item, BERTH_ARRAY_MANAGED, 64 * KIB);
}

static bool create_shareable(struct worker *worker, struct item *item)
{
    return create_with(worker, item, BERTH_ARRAY_SHAREABLE, 4 * MIB);
}

static bool add_in_place(struct worker *worker, struct item *item)
{
    uint32_t term = any_word(worker);
    if (!GRANTED(berth_binary_scalar_into(BERTH_ADD, item->array, BERTH_I32, &term, 0,
                                          any_lane(worker), item->array)))
        return false;
    item->pattern.first += term;
    return true;
}

/* The copy overlaps its source, so it takes a temporary. */
static bool reverse_in_place(struct worker *worker, struct item *item)
{
    berth_array *reversed = sliced(shared(item->array), 0, INT64_MAX, INT64_MIN, -1);
    berth_status status = berth_array_copy(reversed, item->array, any_lane(worker));
    berth_array_release(reversed);
    if (!GRANTED(status))
        return false;
    uint64_t last = (uint64_t)berth_array_count(item->array) - 1;
    item->pattern = (struct pattern){pattern_at(item->pattern, last), -item->pattern.step};
    return true;
}

/* The old array goes while the work that reads it is still queued. */
static void replace_array(struct item *item, berth_array *array)
{
    berth_array_release(item->array);
    item->array = array;
    item->holding = HOLDS_ARRAY;
}

static bool triple(struct worker *worker, struct item *item)
{
    berth_array *twice = NULL;
    berth_array *thrice = NULL;
    bool is_done = GRANTED(berth_array_cast(item->array, BERTH_I32, any_lane(worker), &twice)) &&
                   GRANTED(berth_binary_into(BERTH_ADD, twice, twice, any_lane(worker), twice)) &&
                   GRANTED(berth_binary(BERTH_ADD, twice, item->array, any_lane(worker), &thrice));
    berth_array_release(twice);
    if (!is_done)
        return false;
    replace_array(item, thrice);
    item->pattern = (struct pattern){3 * item->pattern.first, 3 * item->pattern.step};
    return true;
}

static bool move_array(struct worker *worker, struct item *item)
{
    berth_array *copy = NULL;
    berth_device *device = retain_any_device(worker);
    bool is_done = GRANTED(berth_array_to(item->array, device, any_lane(worker), &copy));
    berth_device_release(device);
    if (is_done)
        replace_array(item, copy);
    return is_done;
}

static bool sum_array(struct worker *worker, struct item *item)
{
    berth_array *sum = NULL;
    if (!GRANTED(berth_reduce(BERTH_ADD, item->array, any_lane(worker), &sum)))
        return false;
    int64_t expected = 0;
    for (int64_t i = 0, count = berth_array_count(item->array); i < count; i++)
        expected += (int32_t)pattern_at(item->pattern, (uint64_t)i);
    expect_result(sum, BERTH_I64, VALUES(expected));
    return true;
}

/* ---- Arrays that travel, to any process and perhaps back to their owner ---- */

static struct mailbox *take_mailbox(bool is_full)
{
    for (struct mailbox *box = soak->mailboxes; box < soak->mailboxes + MAILBOXES; box++) {
        if (!try_to_take(&box->is_taken))
            continue;
        if (box->is_full == is_full)
            return box;
        box->is_taken = false;
    }
    return NULL;
}

static bool send(struct worker *worker, struct item *item)
{
    struct mailbox *box = take_mailbox(false);
    if (!box)
        return false;
    add_in_place(worker, item); /* for the import to wait for */
    OK(berth_array_export(item->array, &box->token));
    berth_array_release(item->array);
    item->holding = HOLDS_NOTHING;
    box->pattern = item->pattern;
    box->is_full = true;
    box->is_taken = false;
    return true;
}

bool receive(struct worker *worker, struct item *item)
{
    struct mailbox *box = take_mailbox(true);
    if (!box)
        return false;
    berth_device *device = retain_any_device(worker);
    OK(berth_array_import(device, &box->token, &item->array));
    berth_device_release(device);
    item->holding = HOLDS_SHAREABLE;
    item->pattern = box->pattern;
    box->is_full = false;
    box->is_taken = false;
    return verify(worker, item);
}

/* ---- Tags and snapshots ---- */

static const char *any_tag(struct worker *worker)
{
    static const char *const tags[] = {"weights", "activations", "gradients", "\"odd\"\n"};
    return tags[below(worker, COUNT_OF(tags))];
}

static bool retag(struct worker *worker, struct item *item)
{
    const char *tag = below(worker, 4) > 0 ? any_tag(worker) : NULL;
    if (!process.keeps_tags)
        return false;
    if (item->holding == HOLDS_BLOCK)
        OK(berth_tag(item->device, item->address, tag));
    else if (berth_array_flags(item->array) == BERTH_ARRAY_PINNED_HOST)
        FAILS(berth_array_tag(item->array, tag), INVALID_ARGUMENT, "");
    else
        OK(berth_array_tag(item->array, tag));
    return true;
}

static bool allocate_in_scope(struct worker *worker, struct item *item)
{
    if (!process.keeps_tags)
        return false;
    OK(berth_device_push_tag(process.device, any_tag(worker)));
    bool is_done = (below(worker, 2) ? allocate_block : create_array)(worker, item);
    OK(berth_device_pop_tag(process.device));
    return is_done;
}

static size_t count_mentions(const char *text, const char *word)
{
    size_t count = 0;
    for (; (text = strstr(text, word)); text++)
        count++;
    return count;
}

/* Whatever the other threads do meanwhile, a block is there once as a holder, and once in place. */
static bool find_in_snapshot(struct worker *worker, struct item *item)
{
    char tag[64];
    char *snapshot = NULL;
    snprintf(tag, sizeof tag, "<the block of thread %td>", worker - process.workers);
    OK(berth_tag(item->device, item->address, tag));
    OK(berth_device_snapshot(process.device, &snapshot));
    OK(berth_tag(item->device, item->address, NULL));
    if (count_mentions(snapshot, tag) != 2)
        fail_msg("%s, of %zu bytes at %#" PRIx64 ", is %zu times in this snapshot: %s", tag,
                 item->bytes, item->address, count_mentions(snapshot, tag), snapshot);
    berth_snapshot_free(snapshot);
    return true;
}

/* ---- Streams and devices ---- */

static bool replace_lane(struct worker *worker, struct item *unused)
{
    (void)unused;
    berth_stream **lane = &worker->lanes[below(worker, LANES)];
    berth_stream *stream = NULL;
    berth_device *device = retain_any_device(worker);
    bool is_own = below(worker, 4) > 0 && GRANTED(berth_stream_create(device, &stream));
    if (!is_own)
        berth_stream_retain(stream = berth_device_stream(device));
    berth_device_release(device);
    berth_stream_release(*lane);
    *lane = stream;
    return is_own;
}

static uint64_t any_tenant_quota(struct worker *worker)
{
    return (16 + below(worker, 48)) * MIB;
}

/* The last is a partition of the first. The old one lives on as long as anything of its own. */
static bool replace_tenant(struct worker *worker, struct item *unused)
{
    (void)unused;
    char text[64];
    uint64_t quota = any_tenant_quota(worker);
    snprintf(text, sizeof text, "quota=%" PRIu64 " reserve=%" PRIu64 "MiB", quota,
             4 * below(worker, 4));
    size_t index = below(worker, TENANTS);
    berth_device *parent = retain_tenant(index == TENANTS - 1 ? 0 : TENANTS);
    berth_options *options = NULL;
    berth_device *tenant = NULL;
    OK(berth_options_create(text, &options));
    bool is_made = GRANTED(berth_device_partition(parent, options, &tenant));
    berth_options_destroy(options);
    berth_device_release(parent);

    pthread_mutex_lock(&process.tenants_lock);
    berth_device *old = process.tenants[index];
    process.tenants[index] = tenant;
    pthread_mutex_unlock(&process.tenants_lock);
    berth_device_release(old);
    return is_made;
}

/* False if too much is in use. That is no refusal of a request, and has no figures. */
static bool try_quota(berth_device *device, uint64_t quota)
{
    berth_status status = berth_device_set_quota(device, quota);
    if (status != BERTH_OK)
        FAILS(status, QUOTA_EXCEEDED, "quota");
    return status == BERTH_OK;
}

static bool change_quota(struct worker *worker, struct item *unused)
{
    (void)unused;
    uint64_t quota = LEAST_QUOTA + below(worker, (MOST_QUOTA - LEAST_QUOTA) / MIB + 1) * MIB;
    pthread_mutex_lock(&process.quota_lock);
    process.member->quota_changes++;
    bool is_changed = try_quota(process.device, quota);
    if (is_changed)
        process.member->quota = quota;
    process.member->quota_changes++;
    pthread_mutex_unlock(&process.quota_lock);
    return is_changed;
}

static bool change_tenant_quota(struct worker *worker, struct item *unused)
{
    (void)unused;
    berth_device *device = retain_tenant(below(worker, TENANTS));
    bool is_changed = device != process.device && try_quota(device, any_tenant_quota(worker));
    berth_device_release(device);
    return is_changed;
}

static bool trim(struct worker *worker, struct item *unused)
{
    (void)unused;
    berth_device *device = retain_any_device(worker);
    OK(berth_device_trim(device, 8 * MIB * below(worker, 4)));
    berth_device_release(device);
    return true;
}

/* The overhead is left to the overseer, which goes on after a quota is passed. */
static bool audit(struct worker *worker, struct item *unused)
{
    (void)unused;
    berth_device *device = retain_any_device(worker);
    OK(berth_device_check(device));
    berth_usage usage = usage_of(device);
    /* Managed memory may leave a reserve less than a step short, and a full GPU more. */
    bool lacks_reserve = simulated && usage.held + 2 * MIB <= usage.reserve;
    if (usage.in_use > usage.held || usage.held > usage.quota || lacks_reserve)
        fail_msg("%s are in use and %s held, with a quota of %s and a reserve of %s",
                 SIZE_TEXT(usage.in_use), SIZE_TEXT(usage.held), SIZE_TEXT(usage.quota),
                 SIZE_TEXT(usage.reserve));
    berth_device_release(device);
    return true;
}

const struct operation operations[] = {
    {"stream", 12, 0, replace_lane},
    {"partition", 3, 0, replace_tenant},
    {"block", 300, HOLDS_NOTHING, allocate_block},
    {"use of a block", 60, HOLDS_BLOCK, verify},
    {"array", 60, HOLDS_NOTHING, create_array},
    {"pinned array", 4, HOLDS_NOTHING, create_pinned},
    {"managed array", 4, HOLDS_NOTHING, create_managed},
    {"shareable array", 8, HOLDS_NOTHING, create_shareable},
    {"export", 12, HOLDS_SHAREABLE, send},
    {"import", 12, HOLDS_NOTHING, receive},
    {"addition", 25, ANY_ARRAY, add_in_place},
    {"reversal", 15, ANY_ARRAY, reverse_in_place},
    {"sum", 10, ANY_ARRAY, sum_array},
    {"new result", 15, ANY_ARRAY, triple},
    {"copy", 15, ANY_ARRAY, move_array},
    {"free", 280, ANYTHING, retire},
    {"tag", 20, HOLDS_BLOCK | HOLDS_ARRAY, retag},
    {"scope", 20, HOLDS_NOTHING, allocate_in_scope},
    {"snapshot", 4, HOLDS_BLOCK, find_in_snapshot},
    {"trim", 4, 0, trim},
    {"quota", 6, 0, change_quota},
    {"partition's quota", 6, 0, change_tenant_quota},
    {"audit", 6, 0, audit},
};
const size_t operation_count = COUNT_OF(operations);
_Static_assert(COUNT_OF(operations) <= MOST_OPERATIONS, "each has its count");
