/* Threads allocate, use, share and free blocks at random, on streams of every kind that come and
 * go, and everything that berth does is held against a plain model.
 *
 * Each block is filled with a value of its own through its stream. Every stream that uses it queues
 * a copy of its ends into a witness, and nobody waits for those. So a block that is reused early
 * shows at the end of the round, as a witness with another block's value.
 *
 * BERTH_MODEL_OPTIONS adds options, such as trace=FILE, and BERTH_MODEL_SEED shifts the seeds. */
#include "support/check.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    THREADS = 4,
    LANES = 3, /* streams of each thread at a time */
    MOST_BLOCKS = 96,
    ROUNDS = 12,
    STEPS = 250,
    MOST_WITNESSES = 8 * STEPS,
};

enum lane_kind {
    LANE_OWN,
    LANE_WRAPPED,
    LANE_NATIVE,
    LANE_PER_THREAD,
    LANE_LEGACY,
    LANE_DEFAULT,
    LANE_KINDS,
};

struct lane {
    enum lane_kind kind;
    CUstream handle;
    berth_stream *stream; /* NULL where it is used natively */
    atomic_int
        references; /* its thread's, and those of the blocks that a native one must outlive */
};

struct block {
    berth_ptr address; /* 0: the slot is empty */
    size_t bytes;
    uint32_t value;
    bool busy;      /* a thread has taken it */
    CUevent filled; /* for other streams to wait on */
    struct lane *native_lanes[4];
    size_t native_count;
};

struct worker {
    pthread_t thread;
    uint64_t random;
    struct lane *lanes[LANES];
    CUdeviceptr witnesses;
    uint32_t expected[MOST_WITNESSES];
    size_t witness_count;
};

static struct {
    berth_device *device;
    CUcontext context;
    uint64_t quota;
    berth_ptr ballast[2][260]; /* of 256 KiB, on the default and the legacy stream */
    uint64_t ballast_bytes;
    pthread_barrier_t barrier;
    struct worker workers[THREADS];
    atomic_uint granted; /* and so the last value */
    atomic_uint refused;
    atomic_uint uses;

    pthread_mutex_t lock; /* guards the blocks' addresses, sizes and `busy` */
    struct block blocks[MOST_BLOCKS];
} model = {.lock = PTHREAD_MUTEX_INITIALIZER};

static bool one_in(struct worker *worker, uint64_t count)
{
    return random_below(&worker->random, count) == 0;
}

static struct lane *open_lane(struct worker *worker)
{
    struct lane *lane = calloc(1, sizeof *lane);
    lane->references = 1;
    lane->kind = (enum lane_kind)random_below(&worker->random, LANE_KINDS);
    berth_status status =
        lane->kind == LANE_OWN ? berth_stream_create(model.device, &lane->stream) : BERTH_OK;
    if (status != BERTH_OK) {
        FAILS(status, QUOTA_EXCEEDED, "for a stream");
        lane->kind = LANE_DEFAULT;
    }
    if (lane->kind == LANE_DEFAULT)
        berth_stream_retain(lane->stream = berth_device_stream(model.device));
    lane->handle = berth_stream_native(lane->stream);

    if (lane->kind == LANE_WRAPPED || lane->kind == LANE_NATIVE)
        lane->handle = create_stream_in(model.context);
    if (lane->kind == LANE_PER_THREAD)
        lane->handle = CU_STREAM_PER_THREAD;
    if (!lane->stream && lane->kind != LANE_NATIVE &&
        (lane->kind == LANE_WRAPPED || one_in(worker, 2)))
        OK(berth_stream_wrap(model.device, lane->handle, &lane->stream));
    return lane;
}

/* A stream ends as early as berth's contract allows, with its work still queued. */
static void release_lane(struct lane *lane)
{
    if (atomic_fetch_sub(&lane->references, 1) > 1)
        return;
    berth_stream_release(lane->stream);
    if (lane->kind == LANE_WRAPPED || lane->kind == LANE_NATIVE)
        CU(cuda.StreamDestroy(lane->handle));
    free(lane);
}

static void outlive(struct block *block, struct lane *lane)
{
    if (lane->kind != LANE_NATIVE)
        return;
    atomic_fetch_add(&lane->references, 1);
    block->native_lanes[block->native_count++] = lane;
}

static CUdeviceptr last_word(const struct block *block)
{
    return block->address + round_down(block->bytes, 4) - 4;
}

static void witness(struct worker *worker, const struct block *block, const struct lane *lane)
{
    const CUdeviceptr ends[] = {block->address, last_word(block)};
    if (one_in(worker, 4))
        delay(lane->handle, 300);
    for (size_t i = 0; i < COUNT_OF(ends); i++) {
        CU(cuda.MemcpyDtoDAsync(worker->witnesses + 4 * worker->witness_count, ends[i], 4,
                                lane->handle));
        worker->expected[worker->witness_count++] = block->value;
    }
}

static void admit(struct block *block, berth_ptr address, size_t bytes)
{
    assert_int_equal(address % 256, 0);
    pthread_mutex_lock(&model.lock);
    for (const struct block *other = model.blocks; other < model.blocks + MOST_BLOCKS; other++)
        assert_true(!other->address || other->address + other->bytes <= address ||
                    address + bytes <= other->address);
    block->address = address;
    block->bytes = bytes;
    pthread_mutex_unlock(&model.lock);
}

static void allocate_block(struct worker *worker, struct block *block, struct lane *lane)
{
    size_t bytes = 4 + random_below(&worker->random, KIB << random_below(&worker->random, 16));
    berth_ptr address = 0;
    berth_status status = BERTH_OK;
    if (!lane->stream)
        status = berth_malloc_native(model.device, bytes, lane->handle, &address);
    else if (one_in(worker, 8))
        status = berth_malloc_up_to(model.device, 4, bytes, lane->stream, &address, &bytes);
    else
        status = berth_malloc(model.device, bytes, lane->stream, &address);
    if (status != BERTH_OK) {
        FAILS(status, QUOTA_EXCEEDED, "quota");
        atomic_fetch_add(&model.refused, 1);
        return;
    }

    admit(block, address, bytes);
    outlive(block, lane);
    block->value = atomic_fetch_add(&model.granted, 1) + 1;
    /* The simulator's memory is a file, so there only the first and last pages are written. */
    size_t part = round_down(simulated ? smaller(bytes, 4 * KIB) : bytes, 4);
    fill(lane->handle, address, part, block->value);
    fill(lane->handle, last_word(block) + 4 - part, part, block->value);
    CU(cuda.EventRecord(block->filled, lane->handle));
    witness(worker, block, lane);
}

static void use_block(struct worker *worker, struct block *block, struct lane *lane)
{
    if (lane->stream)
        OK(berth_record_use(model.device, block->address, lane->stream));
    else
        OK(berth_record_use_native(model.device, block->address, lane->handle));
    outlive(block, lane);
    CU(cuda.StreamWaitEvent(lane->handle, block->filled, 0));
    witness(worker, block, lane);
    atomic_fetch_add(&model.uses, 1);
}

static void free_block(struct block *block)
{
    pthread_mutex_lock(&model.lock);
    berth_ptr address = block->address;
    block->address = 0;
    pthread_mutex_unlock(&model.lock);
    OK(berth_free(model.device, address));
    while (block->native_count > 0)
        release_lane(block->native_lanes[--block->native_count]);
}

/* Returns what it was. */
static bool set_busy(struct block *block, bool busy)
{
    pthread_mutex_lock(&model.lock);
    bool was = block->busy;
    block->busy = busy;
    pthread_mutex_unlock(&model.lock);
    return was;
}

static void step(struct worker *worker)
{
    struct lane **lane = &worker->lanes[random_below(&worker->random, LANES)];
    struct block *block = &model.blocks[random_below(&worker->random, MOST_BLOCKS)];
    if (one_in(worker, 40)) {
        release_lane(*lane);
        *lane = open_lane(worker);
    } else if (one_in(worker, 400)) {
        OK(berth_device_trim(model.device, random_below(&worker->random, 64 * MIB)));
    } else if (one_in(worker, 200)) {
        OK(berth_device_check(model.device));
        assert_true(usage_of(model.device).held <= model.quota);
    } else if (!set_busy(block, true)) {
        if (!block->address)
            allocate_block(worker, block, *lane);
        else if (one_in(worker, 3) && block->native_count < COUNT_OF(block->native_lanes))
            use_block(worker, block, *lane);
        else
            free_block(block);
        set_busy(block, false);
    }
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    CU(cuda.CtxSetCurrent(model.context));
    for (int i = 0; i < LANES; i++)
        worker->lanes[i] = open_lane(worker);
    pthread_barrier_wait(&model.barrier);
    for (int i = 0; i < STEPS; i++)
        step(worker);
    for (int i = 0; i < LANES; i++)
        release_lane(worker->lanes[i]);
    return NULL;
}

/* While the threads rest, with their work and their pending frees as they left them. */
static void check_figures(void)
{
    uint64_t live = model.ballast_bytes;
    uint64_t rounding = 0;
    for (const struct block *block = model.blocks; block < model.blocks + MOST_BLOCKS; block++) {
        live += block->address ? block->bytes : 0;
        rounding += block->address ? 64 * KIB : 0;
    }
    OK(berth_device_check(model.device));
    berth_usage usage = usage_of(model.device);
    assert_in_range(usage.in_use, live, live + rounding);
    if (model.quota == UNLIMITED)
        return;

    berth_ptr address = allocate(model.device, usage.available, NULL);
    if (address)
        fill(berth_stream_native(berth_device_stream(model.device)), address, 256, 0);
    assert_true(usage.overhead == 0 || nvml_used(0) <= model.quota);
    OK(berth_free(model.device, address));
    expect_refusal(model.device, usage.available + 1);
}

static void check_witnesses(struct worker *worker)
{
    uint32_t seen[MOST_WITNESSES];
    CU(cuda.CtxSynchronize());
    CU(cuda.MemcpyDtoH(seen, worker->witnesses, sizeof seen));
    for (size_t i = 0; i < worker->witness_count; i++)
        assert_int_equal(seen[i], worker->expected[i]);
    worker->witness_count = 0;
}

/* The threads are new in each round, and so are their per-thread streams. */
static void run_round(void)
{
    for (int i = 0; i < THREADS; i++)
        pthread_create(&model.workers[i].thread, NULL, work, &model.workers[i]);
    for (int i = 0; i < THREADS; i++)
        pthread_join(model.workers[i].thread, NULL);
    check_figures();
    for (int i = 0; i < THREADS; i++)
        check_witnesses(&model.workers[i]);
}

/* Takes all that the test itself needs of the GPU first, since no quota can bound that. */
static void set_up(uint64_t seed)
{
    const char *shift = getenv("BERTH_MODEL_SEED");
    seed += shift ? strtoull(shift, NULL, 10) : 0;
    char machine[64];
    snprintf(machine, sizeof machine, "seed=%llu addresses=%s", (unsigned long long)seed,
             seed % 2 ? "reused" : "unaligned");
    setenv("BERTH_SIM", machine, 1);
    setenv("CMOCKA_TEST_ABORT", "1", 1); /* cmocka cannot unwind from another thread */

    model.context = use_primary_context(0);
    pthread_barrier_init(&model.barrier, NULL, THREADS);
    for (int i = 0; i < THREADS; i++) {
        model.workers[i].random = seed * THREADS + (uint64_t)i;
        CU(cuda.MemAlloc(&model.workers[i].witnesses, sizeof model.workers[i].expected));
    }
    for (int i = 0; i < MOST_BLOCKS; i++)
        CU(cuda.EventCreate(&model.blocks[i].filled, CU_EVENT_DISABLE_TIMING));
    CUstream streams[128];
    for (size_t i = 0; i < COUNT_OF(streams); i++)
        delay(streams[i] = create_stream_in(model.context), 1);
    for (size_t i = 0; i < COUNT_OF(streams); i++)
        CU(cuda.StreamDestroy(streams[i]));
    CU(cuda.CtxSynchronize());
}

/* So that short blocks on these two streams go into outlines. */
static void crowd_caches(void)
{
    for (size_t i = 0; i < COUNT_OF(model.ballast[0]); i++) {
        model.ballast[0][i] = allocate(model.device, 256 * KIB, NULL);
        model.ballast[1][i] = allocate_native(model.device, 256 * KIB, NULL);
        model.ballast_bytes += 512 * KIB;
    }
}

static void free_everything(void)
{
    for (int i = 0; i < MOST_BLOCKS; i++)
        free_block(&model.blocks[i]);
    for (size_t i = 0; i < COUNT_OF(model.ballast[0]); i++) {
        OK(berth_free(model.device, model.ballast[0][i]));
        OK(berth_free(model.device, model.ballast[1][i]));
    }
}

/* `room` is what the quota leaves for berth's own memory. */
static void run_model(uint64_t seed, uint64_t room, const char *options, bool crowded)
{
    set_up(seed);
    uint64_t baseline = nvml_used(0);
    const char *more = getenv("BERTH_MODEL_OPTIONS");
    char quota[32] = "none";
    char text[1024];
    if (room != UNLIMITED)
        snprintf(quota, sizeof quota, "%llu", (unsigned long long)baseline + room);
    snprintf(text, sizeof text, "quota=%s %s %s", quota, options, more ? more : "");
    model.device = open_with(text);
    model.quota = usage_of(model.device).quota;
    if (crowded)
        crowd_caches();

    for (int round = 0; round < ROUNDS; round++)
        run_round();
    printf(NOTE "%u blocks, %u uses, %u refusals\n", model.granted, model.uses, model.refused);
    assert_true(model.granted > 1000 && model.uses > 500);
    assert_int_equal(model.refused > 0, room != UNLIMITED);

    free_everything();
    OK(berth_device_trim(model.device, 0));
    berth_usage usage = usage_of(model.device);
    assert_true(usage.held == 0 && usage.in_use == 0 && usage.peak <= model.quota);
    assert_int_equal(nvml_used(0), baseline);
    close_device(model.device);
    CU(cuda.DevicePrimaryCtxRelease(0));
    assert_int_equal(nvml_used(0), 0);
    if (simulated)
        assert_true(inspect(0).peak <= model.quota);
}

TEST(with_no_quota)
{
    run_model(0, UNLIMITED, "", false);
}

TEST(with_a_small_cache)
{
    run_model(1, UNLIMITED, "max_cache=32MiB", false);
}

TEST(under_a_quota_that_often_refuses)
{
    run_model(0, 96 * MIB, "", false);
}

TEST(under_a_quota_that_often_refuses_with_another_seed)
{
    run_model(3, 128 * MIB, "", false);
}

TEST(under_a_quota_so_tight_that_streams_live_on_loans)
{
    run_model(4, 12 * MIB, "", false);
}

TEST(with_crowded_caches)
{
    run_model(5, 256 * MIB, "", true);
}
