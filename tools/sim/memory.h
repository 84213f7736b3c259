/* Device memory. An address is a plain number, and its bytes lie in a sparse file. */
#ifndef SIM_MEMORY_H
#define SIM_MEMORY_H

#include "context.h"

/* Finds the context that owns a range. One that is not wholly in a live allocation is a violation.
 */
CUresult memory_owner(CUdeviceptr address, uint64_t bytes, CUcontext *owner);

/* For a range that has an owner. False if the host's disk or memory is full. */
bool memory_read(CUdeviceptr address, void *into, uint64_t bytes);
bool memory_write(CUdeviceptr address, const void *from, uint64_t bytes);

/* Frees all that a context has allocated. */
void memory_destroy(CUcontext context);

#endif
