/*
 * Who asks. An actor is a job or a call of a file tool, from its "begin" to its "end" (control.h). Rules, a
 * cap, the log of changes and write errors are each actor's own. A mount's users have no actor.
 *
 * A request names only a thread. That is a call's own, or a descendant of a job's process 1, which no process
 * of that PID namespace can cease to be. A request on an open file belongs to the actor that opened it.
 *
 * Thread-safe. No other lock is taken while the list's is held.
 */
#pragma once

#include <jansson.h>

#include "base/list.h"
#include "fs/view/common/rules.h"
#include "fs/view/common/view.h"

#define ACTORS_MAX 4096

enum actor_kind {
	ACTOR_JOB,
	/* File calls. */
	ACTOR_READER,
	ACTOR_WRITER,
	ACTOR_EDITOR, /* may replace the file that it opens for reading: see gate/edit.h */
};

struct actor {
	/* Fixed once it is listed. */
	enum actor_kind kind;
	uint64_t serial;
	struct rules *rules;     /* NULL if there are none */
	int64_t max_added_bytes; /* 0: no cap */
	bool is_aside;           /* all that it sees is beneath ASIDE_DIR, where nobody else goes */

	struct list link; /* the list's lock, like the next */
	pid_t pid;        /* of its process 1, or its thread; 0 until that is known */
	atomic_uint refs;
	atomic_uint requests, open_files; /* in progress; not yet released */
	atomic_bool is_aborted;           /* it may change nothing more */
	atomic_bool met_job;              /* another ran at the same time */
	atomic_bool may_have_strays;      /* a request could not be traced, and may have been its own */
	atomic_bool cap_refused;
	atomic_int room_error;       /* the last -EDQUOT or -ENOSPC of the quota or the volume */
	atomic_int write_error;      /* from a close that no process waited for */
	_Atomic int64_t added_bytes; /* net, with the changes in flight */
	_Atomic uint64_t change_count;

	pthread_mutex_t log_lock;
	struct change_log *log; /* the gate's */

	/* See stage/stage.h. */
	atomic_bool has_put_off;
	atomic_uint removal_run;
	atomic_int send_error; /* the first */
	json_t *unsent;        /* under log_lock, like the next: the first paths that failed */
	size_t unsent_count;

	struct step *step;          /* gate/step.h's, under its lock */
	atomic_bool has_begun_step; /* so it is recorded to its end, also if history is turned off */
	atomic_bool is_undo;        /* only then may it restore */
	atomic_bool rolls_back;     /* an undo, which no rule may keep half done */
	_Atomic uint64_t restores;  /* see HISTORY_IOCTL_RESTORE */
};

/* Takes over rules. NULL: out of memory. */
struct actor *actor_new(enum actor_kind kind, struct rules *rules);

/* Both pass NULL through. */
struct actor *actor_hold(struct actor *actor);
void actor_put(struct actor *actor);
DEFINE_AUTO(actor, actor_put)

/* Requests lead to it from now on. The list has no reference of its own. -EBUSY: there are too many. */
int actors_add(struct actor *actor);
void actors_remove(struct actor *actor);
size_t actors_count(void);

void actor_set_pid(struct actor *actor, pid_t pid);

/* Whether its process 1, or its thread, still runs. */
bool actor_is_alive(struct actor *actor);

/* True if some actor has other rules than these, so that what the kernel caches for one may not suit all. */
bool actors_differ_from(const struct rules *rules);

/* All that the rules of any actor deny at a path. */
unsigned actors_denied(const char *path);

/* A reference to the actor of a thread that uses the view, or NULL. */
struct actor *actor_find(const struct view *view, pid_t pid);

/* A worker's, around each request. Once *failed_for is set, the thread may be gone, and that is its actor. */
void actor_request_begin(const struct view *view, pid_t pid, struct actor *_Atomic *failed_for);
void actor_request_end(void);

/* The request is about a file that this actor opened, or nobody's if that is NULL. Comes before the next. */
void actor_assume(struct actor *actor);

/* The actor of this thread's request, valid until that ends. It is looked for only once. NULL if it has none.
 */
struct actor *actor_current(void);

/* The thread that has sent this thread's request. */
pid_t actor_request_pid(void);

/* True if this thread's request comes from a user of a mount. */
bool actor_is_mount_user(void);

/* True if this thread's request comes from a file call of the kind ACTOR_EDITOR. */
bool actor_is_editor(void);

static inline bool actor_is_aside(void)
{
	return actor_current() && actor_current()->is_aside;
}

/* The rules for this thread's request, or NULL. Those of a view need its tree_lock. */
const struct rules *actor_rules(const struct view *view);
