/* Streams to read from. */
#ifndef REPORT_INPUT_H
#define REPORT_INPUT_H

#include <stdio.h>

/* Gives `start`, and then `refrain` for ever. A %llu in that counts its repetitions from 1. */
FILE *open_endless(const char *start, const char *refrain);

#endif
