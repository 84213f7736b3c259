/* The processes of one group do everything at random, with too little memory, while their parent
 * watches them through NVML. Every other one has the paged backing.
 *
 * BERTH_SOAK_SECONDS sets the length, 2 by default, and BERTH_SOAK_SEED the seed. */
#ifndef SOAK_H
#define SOAK_H

#include "support/processes.h"

#include <pthread.h>

enum {
    PROCESSES = 4,
    THREADS = 3,
    LANES = 3,   /* streams of each thread at a time */
    TENANTS = 3, /* partitions of each process at a time */
    ITEMS = 256,
    MAILBOXES = 8,
    MOST_OPERATIONS = 32,
};

/* A process's quota moves between these. A lean context takes 254 MiB of it, and 518 at first. */
#define LEAST_QUOTA (320 * MIB)
#define MOST_QUOTA (640 * MIB)
#define GROUP_QUOTA (1664 * MIB)

#define LARGEST_BLOCK (32 * MIB)

/* Element i is `first + i * step`, wrapping around. In a block, an element is a whole span. */
struct pattern {
    uint32_t first;
    uint32_t step;
};

/* ---- What all processes see ---- */

enum stage {
    STAGE_OPENING,
    STAGE_WORKING,
    STAGE_STOPPING,
    STAGE_EMPTYING,
    STAGE_CLOSING,
    STAGE_EXITING,
};

enum limit {
    LIMIT_PARTITION,
    LIMIT_PROCESS,
    LIMIT_GROUP,
    LIMIT_GPU, /* which only other programs can fill */
    LIMITS,
};

struct mailbox {
    atomic_bool is_taken;
    bool is_full;
    berth_token token;
    struct pattern pattern;
};

extern struct soak {
    uint64_t seed;
    _Atomic enum stage stage; /* the overseer moves it on once all await that */
    struct mailbox mailboxes[MAILBOXES];

    _Atomic uint64_t done[MOST_OPERATIONS];
    _Atomic uint64_t refusals[LIMITS];
    _Atomic uint64_t hand_overs; /* of an item, to another thread */
    _Atomic uint64_t verified;   /* bytes */

    struct member {
        _Atomic enum stage awaited;
        _Atomic uint64_t quota;
        _Atomic uint64_t quota_changes; /* odd while one is under way */
        struct progress {
            _Atomic uint64_t steps;
            _Atomic(const char *) doing;
        } threads[THREADS];
    } members[PROCESSES];
} *soak;

/* ---- What one process has ---- */

/* Bits, so that an operation can accept several. */
enum holding {
    HOLDS_NOTHING = 1,
    HOLDS_BLOCK = 2,
    HOLDS_ARRAY = 4,
    HOLDS_SHAREABLE = 8,
};

/* All but `is_taken` belongs to the thread that has taken it. */
struct item {
    atomic_bool is_taken;
    enum holding holding;
    const struct worker *last_user;
    struct pattern pattern;
    berth_array *array; /* of int32 */

    berth_device *device; /* retained */
    berth_ptr address;
    size_t bytes;
    berth_event *filled;
};

/* A copy of a block that is on its way to the host. Nobody waits for it before the block is freed,
 * so it gets another block's pattern if the memory is reused too early. */
struct witness {
    berth_array *buffer; /* pinned */
    uint32_t *words;
    berth_event *arrived;
    berth_ptr address;
    size_t bytes; /* 0 if there is none */
    struct pattern pattern;
};

struct worker {
    pthread_t thread;
    struct progress *progress;
    uint64_t random;
    berth_stream *lanes[LANES];
    struct witness witness;
};

extern struct process {
    struct member *member;
    berth_device *device;
    bool keeps_tags; /* only some do, since a device with tags leaves its fast paths */
    struct item items[ITEMS];
    struct worker workers[THREADS];

    pthread_mutex_t quota_lock; /* for a change of the device's quota */
    pthread_mutex_t tenants_lock;
    berth_device *tenants[TENANTS]; /* NULL until there was room */
} process;

static inline bool try_to_take(atomic_bool *is_taken)
{
    return !atomic_exchange(is_taken, true);
}

/* process.c */
void run_process(int rank);

/* operations.c */
extern const struct operation {
    const char *name;
    unsigned weight;
    unsigned accepts; /* the holdings of the item that it works on; 0 if it needs none */
    /* False if it was refused, or found nothing to do. */
    bool (*run)(struct worker *worker, struct item *item);
} operations[];
extern const size_t operation_count;

/* Verifies what the item holds, and frees it. */
bool retire(struct worker *worker, struct item *item);

/* Imports and verifies the array in any mailbox, if there is one. */
bool receive(struct worker *worker, struct item *item);

/* contents.c */
void witness_open(struct witness *witness);
void witness_close(struct witness *witness);

void block_write(const struct item *item, berth_stream *stream);

/* The verdict comes at the witness's next use. */
void block_verify(const struct item *item, berth_stream *stream, struct witness *witness);

void array_write(const struct item *item, berth_stream *stream);
void array_verify(const struct item *item, berth_stream *stream);

static inline uint32_t pattern_at(struct pattern pattern, uint64_t index)
{
    return pattern.first + (uint32_t)index * pattern.step;
}

#endif
