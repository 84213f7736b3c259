/* What the fuzz targets share. Each defines the one function that libFuzzer or replay.c calls. */
#ifndef FUZZ_FUZZ_H
#define FUZZ_FUZZ_H

#include "base/compiler.h"

#include <berth/status.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define REQUIRE(property) ((property) ? (void)0 : violated(#property, __FILE__, __LINE__))

_Noreturn void violated(const char *property, const char *file, int line);

/* A failure must leave a new message, and a success none. Evaluates to the call's status. */
#define CHECKED(call) (mark_last_error(), check_last_error(call))

void mark_last_error(void);
berth_status check_last_error(berth_status status);

/* The input with a zero byte after it, to be freed. */
char *as_text(const uint8_t *data, size_t size);

/* The input as a file to read, to be closed. */
FILE *as_file(const void *data, size_t size);

/* Whether there is something to read, and nothing that a terminal would obey. */
bool is_fit_to_print(const char *text);

#endif
