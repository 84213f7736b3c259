/* Any bytes as a trace. What is accepted must be safe to play, and read the same when written. */
#include "fuzz.h"
#include "script.h"

#include <inttypes.h>

static void check_steps(const struct script *script)
{
    const struct step **live = calloc(script->block_count + 1, sizeof(void *));
    REQUIRE(live);
    uint32_t blocks = 0;
    uint64_t bytes = 0;
    uint64_t peak = 0;
    for (uint32_t i = 0; i < script->step_count; i++) {
        const struct step *step = &script->steps[i];
        REQUIRE(step->block < script->block_count && step->stream < script->stream_count);
        REQUIRE(step->line > (i ? step[-1].line : 0));
        if (step->kind == STEP_ALLOCATE) {
            REQUIRE(step->block == blocks && !__builtin_add_overflow(bytes, step->bytes, &bytes));
            live[blocks++] = step;
            peak = larger(peak, bytes);
        }
        REQUIRE(live[step->block] && live[step->block]->bytes == step->bytes);
        if (step->kind == STEP_FREE) {
            REQUIRE(live[step->block]->stream == step->stream);
            live[step->block] = NULL;
            bytes -= step->bytes;
        }
    }
    REQUIRE(blocks == script->block_count && peak == script->peak_live);
    free((void *)live);
}

/* To be freed. */
static char *spell(const struct script *script)
{
    char *text = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&text, &length);
    REQUIRE(out);
    fputs("# berth trace 1\n", out);
    for (uint32_t i = 0; i < script->step_count; i++) {
        const struct step *step = &script->steps[i];
        fprintf(out, "%c %u", step->kind, step->block);
        if (step->kind == STEP_ALLOCATE)
            fprintf(out, " %" PRIu64, step->bytes);
        if (step->kind != STEP_FREE)
            fprintf(out, " %u", step->stream);
        fputc('\n', out);
    }
    fclose(out);
    return text;
}

static bool read_script(const void *data, size_t size, struct script *script)
{
    FILE *file = as_file(data, size);
    struct script_error error;
    bool is_good = script_read(file, script, &error);
    fclose(file);
    REQUIRE(is_good || (error.line >= 1 && error.line <= size && is_fit_to_print(error.reason)));
    return is_good;
}

static void check_round_trip(const struct script *script)
{
    struct script again;
    char *text = spell(script);
    REQUIRE(read_script(text, strlen(text), &again));
    char *same = spell(&again);
    REQUIRE(strcmp(text, same) == 0 && again.stream_count == script->stream_count);
    free(same);
    free(text);
    script_destroy(&again);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct script script;
    if (read_script(data, size, &script)) {
        check_steps(&script);
        check_round_trip(&script);
        script_destroy(&script);
    }
    return 0;
}
