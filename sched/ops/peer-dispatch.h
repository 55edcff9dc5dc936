/* Carries out what other nodes ask of this one. */
#pragma once

#include "sched/peers/peers.h"

/* Carries out another node's request. It is the serve method of struct peers. */
void peer_dispatch(struct peers *peers, const json_t *message, struct caller *caller);
