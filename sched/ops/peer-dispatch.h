/* Carries out what other nodes ask of this one. */
#pragma once

#include "sched/peers/peers.h"

/* The serve of a scheduler's peers. */
void peer_dispatch(struct peers *peers, const json_t *message, struct caller *caller);
