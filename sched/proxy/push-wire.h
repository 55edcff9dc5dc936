/* The messages of a push over git's smart HTTP, as gitprotocol-pack(5) gives them. Pure functions. */
#pragma once

#include "base/buffer.h"
#include "sched/proxy/push-commits.h"

#define PUSH_UPDATES_MAX 10000
#define PUSH_REF_MAX 1024

struct push_update {
	const char *old_id, *new_id; /* in the body, without a NUL. NULL: the ref is created, or deleted. */
	char *ref;
	char *refusal; /* for the caller to set; freed with the push */
};

/* A zeroed one is empty. It points into the body that was read. */
struct push {
	struct push_update *updates;
	size_t count, id_length;
	bool wants_report, has_bands;
	const char *start, *pack; /* of the body, and of what follows its commands and options */
	size_t pack_size;
};

/*
 * Reads a body, or its start if that holds all the commands. Returns NULL, or why it is refused: nothing
 * passes that a server could take for other updates than these. Clear the push either way.
 */
const char *push_parse(struct push *push, const char *body, size_t size);
void push_clear(struct push *push);

static inline void auto_push_clear(struct push *push)
{
	push_clear(push);
}

/* Takes in the commits of its pack, as a server that believes its "shallow" lines would. */
void push_read_commits(const struct push *push, struct commits *commits);

/* Each of the next two appends to out, and returns 0 or -ENOMEM. */

/* The reply that rejects every update. */
int push_write_report(const struct push *push, struct buffer *out);

/* A request to git-upload-pack for what the edge's commits have, and old_id hasn't. */
int push_write_fetch(const struct push *push, const struct commits_edge *edge, const char *old_id,
		     struct buffer *out);

/* Takes in the commits of its reply. Returns whether the whole pack was there. */
bool push_read_fetched(const char *reply, size_t size, struct commits *commits);
