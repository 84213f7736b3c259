/* A trace, read whole and checked, with its blocks and streams numbered from 0. */
#ifndef CLI_SCRIPT_H
#define CLI_SCRIPT_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

enum step_kind {
    STEP_ALLOCATE = 'a',
    STEP_FREE = 'f',
    STEP_USE = 'u',
};

struct step {
    enum step_kind kind;
    uint32_t block;  /* each allocation has its own, even if the trace reuses an ID */
    uint32_t stream; /* 0 is the default stream; a free has its block's */
    uint32_t line;
    uint64_t bytes; /* of its block */
};

struct script {
    struct step *steps;
    uint32_t step_count;
    uint32_t block_count;
    uint32_t stream_count;
    uint64_t peak_live;
};

struct script_error {
    uint32_t line;
    char reason[160];
};

/* After a failure there is nothing to destroy. */
bool script_read(FILE *file, struct script *script, struct script_error *error);
void script_destroy(struct script *script);

#endif
