/* Between them, these take every public call that has a status as a step. */
#ifndef FAULTS_JOURNEYS_H
#define FAULTS_JOURNEYS_H

#include "sweep.h"

/* GPU 0 reaches GPU 1, and copies to GPU 2 are staged. */
#define JOURNEYS_MACHINE "gpus=3 peers=0>1"

#define JOURNEYS(JOURNEY)                                                                          \
    JOURNEY(opening)                                                                               \
    JOURNEY(streams_and_events)                                                                    \
    JOURNEY(allocating)                                                                            \
    JOURNEY(inspecting)                                                                            \
    JOURNEY(partitions)                                                                            \
    JOURNEY(capturing)                                                                             \
    JOURNEY(views_and_access)                                                                      \
    JOURNEY(computing)                                                                             \
    JOURNEY(launching)                                                                             \
    JOURNEY(peer_copies)                                                                           \
    JOURNEY(staged_copies)                                                                         \
    JOURNEY(exporting)

#define DECLARE_JOURNEY(name) journey name;
JOURNEYS(DECLARE_JOURNEY)
#undef DECLARE_JOURNEY

journey listing;
journey large_host_copies;

/* These import the board's first token, of another process's array that counts from 1 to 4. */
journey importing;
journey importing_from_a_peer;

#endif
