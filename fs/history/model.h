/*
 * The part of a context that some steps touched, as their journals tell it: before the selected steps, after
 * them, and after all later ones. Nothing else of the tree is in it, so its size follows that of the steps.
 *
 * A file or folder keeps its identity when it is renamed, removed or restored. A slot is a name in a folder.
 * Not thread-safe. Errors are negative errnos.
 */
#pragma once

#include "base/list.h"
#include "base/table.h"
#include "fs/history/journal.h"
#include "fs/history/steps.h"

#define MODEL_RECORDS_MAX 8000000

enum {
	TIME_BEFORE,
	TIME_AFTER,
	TIME_LAST,
	TIME_COUNT
};

struct file_state {
	mode_t mode; /* 0: it is not known */
	unsigned links;
	int64_t size;
	struct timespec mtime;
};

/* A RECORD_BYTES, RECORD_HOLE or RECORD_XATTRS. */
struct model_edit {
	struct model_edit *older;
	const struct history_step *step;
	enum record_type type;
	bool has_sum;
	uint32_t sum;
	off_t data_at;
	int64_t offset, length;
};

struct model_file {
	struct table_item item; /* by inode number; a folder, by the time of its removal */
	struct list link;
	mode_t type;
	uint64_t ino; /* 0: it is not known */
	uint32_t birth;
	struct file_state state[TIME_COUNT];
	/* Its newest edit at each time. The later ones lead back to that time. */
	struct model_edit *edit[TIME_COUNT];
	/* Someone has changed it past the gate since that time, after this edit. */
	bool is_broken[TIME_LAST];
	struct model_edit *last_sound[TIME_LAST];
	/* A folder's place. For others: a name that the selected steps took, one that they gave, and any. */
	struct model_slot *slot[TIME_COUNT];
	struct model_slot *former; /* a folder's place before its last move or removal */
	struct model_slot *children;
	int64_t removed_us;                    /* a folder's last time */
	const struct history_step *last_step;  /* that touched it */
	const struct history_step *changed_by; /* in place, after a selected step; it is in effect */
	const struct history_step *kept_by;    /* that was charged kept_bytes for it; or NULL */
	int64_t kept_bytes;
	struct file_state taken_state; /* when it was some slot's "taken" */
	struct model_edit *taken_edit;
	const struct model_file *original; /* of an index that git has only refreshed; or NULL */
	bool is_listed;                    /* in the table: no later file has had its number */
	bool is_selected, is_passed;       /* a selected step touched it, or a path through it */
	bool is_born, is_changed;          /* one made it, or changed it in place */
	bool is_added;                     /* one gave it a name */
	bool is_made_by_undo;
	bool is_unfinished; /* a folder whose step may have made more in it than is known */
	bool has_gap;       /* something else changed it between two selected steps */
	bool is_secret;     /* a rule denies reading one of its paths */

	/* For the model's user. */
	struct model_slot *target;
	unsigned marks, names;
};

struct model_slot {
	struct table_item item;
	struct list link;
	struct model_file *dir, *file[TIME_COUNT]; /* NULL: nothing has that name */
	struct model_file *removed; /* a folder that a step which was cut short may have left there */
	struct model_file
		*taken; /* someone else put it there while a selected step ran, and that removed it */
	const struct history_step *gap_by; /* NULL: a direct writer */
	struct model_slot *sibling;
	const struct history_step *changed_by; /* the last to touch it, unless that is selected */
	const struct history_step *edited_by;  /* the same, but never for refreshing git's index */
	bool is_known, is_selected, has_gap;
	bool is_unsure; /* the last selected step to touch it was cut short, perhaps before the change */
	bool is_planned, is_spared; /* for the model's user */
	char name[];
};

/* Zeroed, but for the first members. */
struct model {
	struct history_steps *steps;
	bool (*is_denied)(void *data, const char *path); /* or NULL */
	int (*progress)(void *data);                     /* or NULL; a negative result ends the work */
	void *data;
	size_t records_max; /* 0: MODEL_RECORDS_MAX */
	bool only_selected; /* TIME_LAST is of no interest */

	struct model_file *root;  /* the view's */
	struct list files, slots; /* in the order of their first mention */

	/* Private. */
	struct table slot_table, file_table, removed_folders;
	size_t record_count;
	const struct model_file *refreshed;
};

/* Reads the journals from the first selected step on. -ENODATA: one that is selected is damaged. */
int model_load(struct model *model, struct fault *fault);
void auto_model_clear(struct model *model);

struct model_slot *model_slot_find(const struct model *model, const struct model_file *dir, const char *name);

/* The last file that had this inode number, or NULL. Never a folder. */
struct model_file *model_file_find(const struct model *model, uint64_t ino);

/* These make what is missing, and give NULL without memory. A new file is in no table. */
struct model_slot *model_slot_get(struct model *model, struct model_file *dir, const char *name);
struct model_file *model_file_new(struct model *model, mode_t type);

/* From the view's root. A folder that is gone by TIME_LAST counts as where it was. -ENOENT: it has none. */
int model_path(const struct model_slot *slot, int time, char ret[PATH_MAX]);

struct file_state file_state_of(const struct stat *st);

/* In all but the number of links. A folder's size and time follow its entries, and don't count. */
bool file_state_equal(const struct file_state *one, const struct file_state *other);

static inline bool model_is_dir(const struct model_file *file)
{
	return file && S_ISDIR(file->type);
}

/* Tells git's index from another, but not from one that git has only refreshed. */
static inline const struct model_file *model_original(const struct model_file *file)
{
	return file && file->original ? file->original : file;
}

/* Whether the selected steps left a slot, or its file, different. */
static inline bool model_slot_differs(const struct model_slot *slot)
{
	return slot->is_selected && (slot->file[TIME_BEFORE] != slot->file[TIME_AFTER] ||
				     (slot->file[TIME_BEFORE] && slot->file[TIME_BEFORE]->is_changed));
}

static inline bool model_slot_is_refreshed(const struct model_slot *slot)
{
	return slot->file[TIME_BEFORE] != slot->file[TIME_AFTER] &&
	       model_original(slot->file[TIME_BEFORE]) == model_original(slot->file[TIME_AFTER]);
}

/* For model-load.c. */
int model_apply(struct model *model, const struct history_step *step, const struct record *record);
