/* Sealed requests (seal.h) to other nodes' addresses, with libcurl on the loop. Connections are kept. */
#pragma once

#include "base/list.h"
#include "fs/volume/lease.h"
#include "sched/jobs/seal.h"

struct dialer;
struct scheduler;

/* Embed it. What it points to must last until done is called. */
struct dial {
	const struct holder *holder;
	const char *text;
	struct buffer *answer; /* appended to, and of use only if it is answered */
	int64_t timeout_ms;
	void (*done)(struct dial *dial, bool is_answered);

	struct dialer *dialer; /* private from here on */
	struct list link;
	void *easy;
	struct curl_slist *headers;
	char seal[SEAL_SIZE];
};

/* NULL without memory. */
struct dialer *dialer_new(struct scheduler *scheduler);

/* Only when no dial is under way. Takes NULL. */
void dialer_free(struct dialer *dialer);

/* False: use the volume, as when that node's address has failed lately. Otherwise done follows. */
bool dial_start(struct dialer *dialer, struct dial *dial);

/* Calls done at once, if it is under way. */
void dial_cancel(struct dial *dial);
