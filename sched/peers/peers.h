/* How this node asks others, and is asked by them. For the loop's thread. */
#pragma once

#include "base/table.h"
#include "sched/core/node.h"
#include "sched/peers/inbox.h"
#include "sched/peers/peer-request.h"

/* Embed it. */
struct peers {
	struct node *node;
	/* Answers any message that is no call of this version: handover_answer. */
	void (*answer_want)(struct peers *peers, const json_t *message, struct caller *caller);
	/* operation_call, and what it takes. The daemon sets these before its loop runs. */
	void (*call)(struct service *service, const char *name, const json_t *params, struct caller *caller);
	struct service *service;

	struct peer_requests requests;
	struct inbox inbox;
	struct list forwards; /* peer-forward.h */
	struct list served;   /* peer-serve.h */
	struct table served_by_id;
};

static inline void peers_init(struct peers *peers, struct node *node,
			      void (*answer_want)(struct peers *, const json_t *, struct caller *))
{
	*peers = (struct peers){ .node = node, .answer_want = answer_want };
	list_init(&peers->forwards);
	list_init(&peers->served);
}
