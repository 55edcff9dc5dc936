/* Whatever relies on a context's lease: while one is busy, the lease is confirmed and not given up. */
#pragma once

#include "base/fault.h"
#include "base/list.h"

enum lease_user_kind {
	LEASE_JOB = 1 << 0,
	LEASE_FILE_CALL = 1 << 1, /* a change in exclusive sharing */
	LEASE_EDIT = 1 << 2,      /* a worktree is being added or removed */
	LEASE_MOUNT = 1 << 3,     /* a writable one in exclusive sharing; other nodes are refused */
};

/* Embed it, and put it in the active context's list of users. After taking it out, call handover_settle. */
struct lease_user {
	struct list link;
	enum lease_user_kind kind;
	bool (*busy)(const struct lease_user *user); /* NULL: for as long as it is listed */
	/* Optional. It must stop writing, and may not leave the list from within this call. */
	void (*lost)(struct lease_user *user, const struct fault *cause);
	const char *job_id;    /* a job's, once its receipt is stored */
	bool is_lasting;       /* a background job, for whose end nobody is made to wait */
	bool came_before_want; /* another node's */
};

static inline bool lease_user_is_busy(const struct lease_user *user)
{
	return !user->busy || user->busy(user);
}

/* The first busy one of these kinds, or NULL. */
static inline struct lease_user *lease_user_find(const struct list *users, int kinds)
{
	LIST_EACH (user, users, struct lease_user, link) {
		if ((user->kind & kinds) && lease_user_is_busy(user))
			return user;
	}
	return NULL;
}
