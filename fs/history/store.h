/*
 * Where a context's history is, in its state folder:
 *
 *     history/steps/NAME    a step's journal (journal.h). The name alone tells its order, age and size.
 *     history/files/D/INODE a file that has lost a name, under its inode number. It is the file itself, not a
 *                           copy, and may have other names still. D is the number's last hex digit, because
 *                           network storage makes one name in a folder at a time.
 *     history/lock          byte 0 is locked to prune, and byte begin_us for as long as that step runs
 *     undoing               a symbolic link to the id of an undo that has not finished
 *
 * Safe beside other threads and nodes. Errors are negative errnos.
 */
#pragma once

#include <stdio.h>
#include <sys/stat.h>

#include "fs/context/usage-scan.h"
#include "fs/history/history.h"
#include "fs/volume/state.h"

#define HISTORY_FORMAT 1
#define HISTORY_STEPS STATE_HISTORY "/steps"
#define HISTORY_FILES STATE_HISTORY "/files"
#define KEPT_FOLDERS 16
#define HISTORY_LOCK STATE_HISTORY "/lock"

enum {
	STEP_IS_UNDO = 1 << 0,
	STEP_IS_LOST = 1 << 1,        /* some of its changes have no record */
	STEP_IS_INTERRUPTED = 1 << 2, /* its view server died */
	STEP_IS_UNLISTED = 1 << 3,    /* other steps need its records, but people don't */
	STEP_SHARES_FILES = 1 << 4,   /* it may have kept a file that an earlier step kept too */
	STEP_IS_PRUNED = 1 << 5,      /* its files have yet to go, or it marks a gap behind an older step */
	STEP_MAY_LACK_FILES = 1 << 6, /* it has kept a copy of a file, whose number another may now have */
};

#define STEP_CUT_OFF_REASON "later steps, without which it can't be read, left the history while it ran"

struct step_name {
	int64_t begin_us, end_us; /* end_us is 0 until it is closed, and so is the size */
	struct amount size;
	unsigned flags;
	char id[STEP_ID_SIZE];
};

#define STEP_PATH_SIZE 128
#define STEP_PATH(name) step_path((name), (char[STEP_PATH_SIZE]){ 0 })
#define KEPT_PATH(ino) kept_path((ino), (char[STEP_PATH_SIZE]){ 0 })

/* Both are relative to the state folder. */
const char *step_path(const struct step_name *name, char buffer[STEP_PATH_SIZE]);
const char *kept_path(uint64_t ino, char buffer[STEP_PATH_SIZE]);

/* Moves the file with this number to its place among the kept ones, or links it there. */
int kept_put(const struct context *context, int dir_fd, const char *name, uint64_t ino, bool moves);

/* -EINVAL: it is no journal's name. -EPROTO: a newer version wrote it. */
int step_name_parse(const char *text, struct step_name *ret);

/* The journals, by when they began, in a malloc'd array. A context without a history has none. */
int history_store_list(const struct context *context, struct step_name **ret, size_t *ret_count);

/* After listing: makes the files that other nodes have kept for those steps visible. */
void history_store_refresh_files(const struct context *context);

/* Makes the folders and the lock file, if need be, and opens that. */
int history_store_open_lock(const struct context *context);

/* For one that is not closed. In doubt, yes. */
bool step_is_running(const struct context *context, const struct step_name *name);

/* Sets errno on failure. */
FILE *step_open(const struct context *context, const struct step_name *name);

int step_rename(const struct context *context, const struct step_name *from, const struct step_name *to);

/* 0 if history has this inode, which then has one link more than it has names in the context. */
int kept_stat(const struct context *context, uint64_t ino, struct stat *ret);

/* Whether a path from the view's root has a history. Scratch and HOME don't. */
bool history_covers(const char *context_id, const char *path);

/* How much of such a path is a git directory, or 0 if it is in none. */
size_t history_git_prefix(const char *context_id, const char *path);
