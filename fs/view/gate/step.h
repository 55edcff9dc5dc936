/*
 * The steps that this server is recording: one for each actor that may change something, and one for the
 * present burst of changes through mounts. A step has no journal until its first change.
 *
 * One lock guards them all. It comes after an inode's lock of the quota, and before the reservation's. The
 * functions of the first part take it, and those of the second need it.
 */
#pragma once

#include "fs/history/journal.h"
#include "fs/history/prune.h"
#include "fs/view/common/actor.h"
#include "fs/view/inodes/resolve.h"

/* A file or folder that a step has touched. Only one step at a time has a file's. */
struct touch {
	struct table_item item;
	struct list link, dirty_link;
	uint64_t ino;
	bool is_new;               /* the step made it, so there is nothing to keep */
	bool is_seen;              /* a folder has its RECORD_SEEN */
	bool is_hidden;            /* it has no covered name, so its changes are for older steps alone */
	bool is_kept;              /* it has a link in the history, which grows with it */
	bool is_saved, has_xattrs; /* it has its RECORD_BEFORE, and its RECORD_XATTRS */
	mode_t mode;               /* in its RECORD_BEFORE */
	uint64_t stamp;            /* of its size and time when the step last closed it, or 0 */
	int64_t saved_from;        /* the old bytes from here on are saved, or there were none */
	struct table blocks;       /* a file map, of the other blocks that are */
	struct pin *pin;           /* while it is written, and so owes a RECORD_AFTER */
};

struct step {
	struct list link;
	struct view *view;
	json_t *label;
	struct step_name name; /* begin_us is 0 while it has no journal */
	struct journal journal;
	struct pin *pin;      /* the journal's descriptor */
	_Atomic off_t synced; /* recorder_confirm has flushed so much of it */
	int lock_fd;
	struct amount kept;
	size_t record_count;
	unsigned in_flight;

	struct table touches;
	struct list all, dirty;
	int64_t new_names;   /* that it has made and not removed */
	bool has_old_change; /* it has changed something that it did not make */
	bool is_needed;      /* even if it has changed nothing in the end: other steps build on its records */
	bool is_lost;
	unsigned closing_flags; /* for its name */
};

/*
 * node goes into each label. on_filling is called, under the lock, when the volume is over 70% full, or with
 * need_bytes, has no room for them. It returns whether other contexts' histories have made way.
 */
void steps_set_up(const char *node, bool (*on_filling)(int64_t need_bytes));
void steps_switch(bool is_on);
bool steps_are_on(void);

/*
 * Gives the actor a step with this label, in place of one that has another id. The label has history.h's
 * "id", "kind", "who", "command" and perhaps "undoes". The burst ends, so that it comes before.
 */
int step_begin(struct view *view, struct actor *actor, const json_t *label, struct fault *fault);

/* Makes it a step that people see, whatever it changes. */
int step_insist(struct actor *actor);

/* Returns the receipt's "history", or NULL if the actor has changed nothing. */
json_t *step_end(struct actor *actor);

/* Ends the burst before the process does. Gives up on a volume that hangs. */
void steps_finish(void);

/* step-room.c. After a change that made the context or its history grow by so much. */
void steps_note_growth(struct view *view, struct amount growth);

/* A change that needs this much has failed with code. True if history has made way, and it is worth a retry.
 */
bool steps_give_way(struct view *view, int code, int64_t need_bytes);

/* Under the lock. */

struct steps {
	pthread_mutex_t lock;
	struct list running;
	struct history_totals totals; /* of those that have ended, on any node */
	bool (*on_filling)(int64_t need_bytes);
};

extern struct steps steps;

/* That of this thread's request. NULL: it has none, and makes_burst is false or memory has run out. */
struct step *step_current(struct view *view, bool makes_burst);

/* Ends what a change began by counting itself in in_flight. */
void step_leave(struct step *step);

/* Buffers a record, and sets its time. Makes the journal if need be. *ret_at, unless NULL, is for voiding it.
 */
int step_record(struct step *step, struct record_head *head, const char *path, const char *to,
		const void *data, off_t *ret_at);
int step_record_clone(struct step *step, struct record_head *head, int from_fd);
int step_write(struct step *step);

/* Gives up on it, because of this error or, with -EDQUOT, for lack of room. */
void step_lose(struct step *step, int code);

static inline struct amount step_size(const struct step *step)
{
	return amount_add(step->kept,
			  (struct amount){ journal_size(&step->journal), step->name.begin_us != 0 });
}

static inline bool step_is_undo(const struct step *step)
{
	return step->name.flags & STEP_IS_UNDO;
}

/* Both are around a change to the folder of journals. The first brings totals up to date. */
int steps_look(const struct view *view);
void steps_note_own_change(const struct view *view);

/* step-room.c. ending, unless NULL, is about to be closed. No room that it has freed need show yet in the
 * quota. */
void steps_make_room(struct view *view, const struct step *ending);
bool steps_give_way_locked(struct view *view, int code, int64_t need_bytes, bool may_lose);

/* Whether a step could keep this much more if all others went, and the context shrank by freed_bytes. */
bool step_could_keep(const struct step *step, int64_t bytes, int64_t freed_bytes);

/* touch.c */

struct record_head record_head_of(enum record_type type, const struct backing *backing);

struct touch *touch_find(const struct step *step, uint64_t ino);

/* The step's own, made if need be. A file's is taken from whichever step had it. NULL: out of memory. */
struct touch *touch_take(struct step *step, uint64_t ino, bool is_dir);

/* The inode is gone, or is to count as one that no step has touched. */
void touch_forget(uint64_t ino);
void touches_clear(struct step *step);

/* The step has left the file like this. */
void touch_stamp(struct touch *touch, const struct backing *file);

/* If someone else has changed it since, it forgets what it knew, and returns true. */
bool touch_renew(struct touch *touch, const struct backing *file);

/* Records how a file that was written is now, and lets go of its descriptor. */
void touch_settle(struct step *step, struct touch *touch);
