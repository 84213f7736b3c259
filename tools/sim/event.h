/* Events. */
#ifndef SIM_EVENT_H
#define SIM_EVENT_H

#include "stream.h"

void events_destroy(CUcontext context);

#endif
