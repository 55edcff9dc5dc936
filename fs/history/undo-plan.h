/* What undo.c and the undo-*.c share. The model's TIME_LAST is kept true to the view. */
#pragma once

#include "fs/history/content.h"
#include "fs/history/undo.h"

/* A file's marks. Its target is where a folder belongs, or a name that another file has got back. */
enum {
	MARK_MOVES = 1 << 0,   /* from its slot to one of its old names */
	MARK_DOOMED = 1 << 1,  /* a folder that goes */
	MARK_PLACING = 1 << 2, /* a folder, like the next two */
	MARK_PLACED = 1 << 3,
	MARK_UNLOCKED = 1 << 4, /* it was closed to its owner; "names" has its mode */
	MARK_FINISHED = 1 << 5, /* its content and attributes are to stay as they are */
	MARK_COPIED = 1 << 6,   /* others have changed it under another name, which keeps that */
};

struct plan {
	const struct undo_request *request;
	struct fault *fault;
	struct history_steps steps;
	struct model model;
	struct content_reader reader;
	const struct history_step *first;
	bool force, rolls_back, has_changed, spares_index;
	bool has_writers; /* some file is open for writing */
	json_t *conflicts, *skipped;
	size_t conflict_count, plain_conflict_count; /* those come first that are in no git directory */
	const struct history_step *earlier_culprit;  /* that began before the first selected step */
	const struct history_step *running_culprit;

	const struct model_file *open_dir;
	int open_fd, hint_fd;
	unsigned aside_count;
	char path[PATH_MAX];
};

/* Declares each. A slot is planned if it is to get back what it had at TIME_BEFORE. */
#define PLAN_EACH(each, plan)                                                                                \
	LIST_EACH (each, &(plan)->model.slots, struct model_slot, link)                                      \
		if ((each)->is_planned)

/* Before a forced undo is planned: marks each index that must stay, because its branch has moved on. */
void plan_spare_indexes(struct plan *plan);

/* In this order. The second compares the slots with the view, and lists the conflicts. */
int plan_choose(struct plan *plan);
int plan_survey(struct plan *plan);
int plan_check_room(struct plan *plan);
int plan_apply(struct plan *plan);

/* A borrowed O_PATH descriptor, valid until the next call. access is what the folder's owner must have. */
int plan_open_dir(struct plan *plan, struct model_file *dir, mode_t access);

/* One of undo.h's ioctls. */
int plan_ask_view(struct plan *plan, unsigned long command, uint64_t key);

/* The path as people know it: relative to the context, where it is in that. Valid until the next call. */
const char *plan_path(struct plan *plan, const struct model_slot *slot, int time);

/* Sets the fault, unless it has been. */
int plan_fail(struct plan *plan, int code, const char *action, const struct model_slot *slot);

/* undo-file.c: both are for a file that is no folder, and return an errno without setting the fault. */
int plan_copy_file(struct plan *plan, struct model_slot *slot, enum source source);
int plan_finish_file(struct plan *plan, struct model_slot *slot);

/* Gives any file the extended attributes, mode and, if asked, time of TIME_BEFORE. */
int plan_set_attributes(struct plan *plan, const struct model_file *file, int fd, bool with_time);
