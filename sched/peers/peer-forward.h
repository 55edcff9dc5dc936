/*
 * Has the node that holds a context's lease carry out a caller's operation, as it is, and passes the
 * caller's streams both ways. peer-message.h has the protocol, and peer-serve.h the holder's side.
 *
 * If the holder has let go, the operation starts over here, and finds whoever has the lease by then. So it
 * does if the holder is silent, provided that nothing can happen twice. Otherwise the caller is told what is
 * not known.
 */
#pragma once

#include "sched/peers/peer-message.h"
#include "sched/peers/peers.h"

enum forward_kind {
	FORWARD_QUERY,        /* to repeat it does no harm */
	FORWARD_DETACHED_JOB, /* nor does it for a job, since its id is drawn here */
	FORWARD_ATTACHED_JOB, /* if that is declined, it starts over with forwarding.declined_generation */
	FORWARD_CHANGE,       /* it must not be repeated */
};

/* Sends the operation in the caller's retry, and finishes the caller. Another node's is told to start over.
 */
void peer_forward(struct peers *peers, const struct holder *holder, enum forward_kind kind,
		  struct caller *caller);

/* Once the node is stopping: calls that don't end within a moment are left. */
void peer_forward_stop(struct peers *peers);

/* Finishes a caller because this node is stopping. Another node's is told to start over. */
void forward_fail_stopped(struct caller *caller);
