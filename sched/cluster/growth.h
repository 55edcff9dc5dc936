/*
 * Doubles the volume's claim when its filesystem fills.
 *
 * Nodes need no lock. The patch holds only for the version of the claim that was judged, and notes on the
 * claim how large the filesystem was, so that nobody grows it again before the filesystem has followed.
 */
#pragma once

#include "sched/cluster/kube-api.h"
#include "sched/config/config.h"

enum growth_state {
	GROWTH_UNCHECKED,
	GROWTH_OK,
	GROWTH_ELASTIC,
	GROWTH_RESIZING,
	GROWTH_CAPPED,
	GROWTH_NOT_EXPANDABLE,
	GROWTH_REFUSED,
	GROWTH_FAILED,
	GROWTH_UNKNOWN,
	GROWTH_STATE_COUNT
};

extern const char *const growth_state_names[GROWTH_STATE_COUNT];

struct growth {
	enum growth_state state;
	char detail[FAULT_MESSAGE_SIZE]; /* a sentence that stays the same while nothing changes */
	char step[80];                   /* "from 1Gi to 2Gi" if this check grew it, or else "" */
};

/* Blocks on the volume and on the API. */
void growth_check(struct kube_api *api, const struct kubernetes_config *config, int volume_fd,
		  struct growth *ret);
