/* Stands in for the library's host.c: it counts, and fails on demand. */
#ifndef FAULTS_HOST_H
#define FAULTS_HOST_H

#include <stdatomic.h>
#include <stdint.h>

extern _Atomic uint64_t host_calls;
extern _Atomic uint64_t failing_host_call; /* UINT64_MAX for none */
extern _Atomic int64_t host_blocks;

#endif
