#include "player.h"

#include "base/options.h"

#include <stdlib.h>
#include <time.h>

#define QUOTA_STEP (2 * MIB)

/* A stream lives from its first step to its last, so a long trace may name any number of them. */
struct lane {
    berth_stream *stream;
    uint32_t last_step;
};

struct stage {
    berth_device *device;
    berth_ptr *blocks;
    struct lane *lanes;
};

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static berth_status play_step(struct stage *stage, const struct step *step, uint32_t index)
{
    struct lane *lane = &stage->lanes[step->stream];
    berth_status status = BERTH_OK;
    if (step->stream && !lane->stream)
        status = berth_stream_create(stage->device, &lane->stream);
    if (status != BERTH_OK)
        return status;

    berth_ptr *block = &stage->blocks[step->block];
    switch (step->kind) {
    case STEP_ALLOCATE:
        status = berth_malloc(stage->device, step->bytes, lane->stream, block);
        break;
    case STEP_USE:
        status = berth_record_use(stage->device, *block, lane->stream);
        break;
    case STEP_FREE:
        status = berth_free(stage->device, *block);
        *block = 0;
        break;
    }
    if (index == lane->last_step) {
        berth_stream_release(lane->stream);
        lane->stream = NULL;
    }
    return status;
}

static void play_steps(const struct script *script, struct stage *stage, struct outcome *outcome)
{
    for (uint32_t i = 0; i < script->step_count; i++)
        stage->lanes[script->steps[i].stream].last_step = i;

    double start = now();
    for (uint32_t i = 0; i < script->step_count && outcome->status == BERTH_OK; i++) {
        outcome->status = play_step(stage, &script->steps[i], i);
        if (outcome->status != BERTH_OK)
            outcome->line = script->steps[i].line;
    }
    outcome->seconds = now() - start;

    berth_device_counters(stage->device, &outcome->counters, sizeof outcome->counters);
    berth_status status = berth_device_usage(stage->device, &outcome->usage, sizeof outcome->usage);
    if (outcome->status == BERTH_OK)
        outcome->status = status;

    for (uint32_t i = 0; i < script->block_count; i++)
        berth_free(stage->device, stage->blocks[i]);
    for (uint32_t i = 0; i < script->stream_count; i++)
        berth_stream_release(stage->lanes[i].stream);
}

struct outcome play(const struct script *script, int ordinal, const berth_options *options)
{
    struct stage stage = {
        .blocks = calloc((size_t)script->block_count + 1, sizeof *stage.blocks),
        .lanes = calloc(script->stream_count, sizeof *stage.lanes),
    };
    struct outcome outcome = {.status = BERTH_ERROR_SYSTEM};
    if (stage.blocks && stage.lanes)
        outcome.status = berth_device_open(ordinal, options, &stage.device);
    if (outcome.status == BERTH_OK)
        play_steps(script, &stage, &outcome);
    berth_device_release(stage.device);
    free(stage.blocks);
    free(stage.lanes);
    return outcome;
}

static struct outcome play_at(const struct script *script, int ordinal, berth_options *options,
                              uint64_t quota)
{
    berth_status status = berth_options_set_size(options, "quota", quota);
    return status == BERTH_OK ? play(script, ordinal, options) : (struct outcome){.status = status};
}

static struct outcome search(const struct script *script, int ordinal, berth_options *options)
{
    berth_options_set(options, "quota", "none");
    struct outcome best = play(script, ordinal, options);
    if (best.status != BERTH_OK)
        return best;

    /* Quotas count steps from here. Below the peak of live bytes, none can do. */
    uint64_t origin = best.usage.overhead % QUOTA_STEP;
    uint64_t least = round_up(script->peak_live, QUOTA_STEP) / QUOTA_STEP;
    uint64_t enough = larger(least, round_up(best.usage.peak - origin, QUOTA_STEP) / QUOTA_STEP);

    /* Under a quota the allocator chooses differently, so even the free run's peak may not do. */
    while ((best = play_at(script, ordinal, options, origin + enough * QUOTA_STEP)).status ==
           BERTH_ERROR_QUOTA_EXCEEDED) {
        least = enough + 1;
        enough += 1 + enough / 8;
    }
    while (best.status == BERTH_OK && least < enough) {
        uint64_t middle = least + (enough - least) / 2;
        struct outcome trial = play_at(script, ordinal, options, origin + middle * QUOTA_STEP);
        if (trial.status == BERTH_ERROR_QUOTA_EXCEEDED) {
            least = middle + 1;
        } else {
            enough = middle;
            best = trial;
        }
    }
    return best;
}

struct outcome play_at_smallest_quota(const struct script *script, int ordinal,
                                      berth_options *options)
{
    berth_options untraced = *options;
    berth_options_set(&untraced, "trace", "none");
    struct outcome best = search(script, ordinal, &untraced);
    return best.status == BERTH_OK && options->trace[0]
               ? play_at(script, ordinal, options, best.usage.quota)
               : best;
}
