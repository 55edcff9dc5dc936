/*
 * From a job's path to a name in a folder of the view, for a call's thread.
 *
 * The kernel is given one name at a time, and never a link or "..". Those are worked out on the text of the
 * path, which is then walked again from the view's root. So no rename can lead a walk out of the view.
 */
#pragma once

#include <limits.h>
#include <sys/stat.h>

#include "sched/files/call.h"

#define ETAG_SIZE 80
#define VIEW_PATH_SIZE (PATH_MAX + CONTEXT_ID_MAX + sizeof(CONTEXT_SCRATCH) + 2)

struct place {
	int dir_fd; /* -1 if a folder above it is missing */
	char name[NAME_MAX + 1];
	char path[PATH_MAX]; /* as a job would see it, without links */
	bool exists;
	bool names_folder; /* the path ended in a slash, "." or ".." */
	struct stat st;    /* if it exists */
};

enum {
	PLACE_FOLLOW = 1,       /* a final link */
	PLACE_MAY_BE_NEW = 2,   /* the last name may be missing */
	PLACE_MAKE_PARENTS = 4, /* the missing folders above it are made */
	PLACE_PLAN_PARENTS = 8, /* they are taken for made */
};

#define PLACE_NONE                                                                                           \
	{                                                                                                    \
		.dir_fd = -1                                                                                 \
	}

int place_find(struct file_op *op, const char *path, unsigned flags, struct place *place);

/* Refuses a change that a view's routes would. */
int place_guard(struct file_op *op, const struct place *place);

/*
 * -EACCES if a folder's mode keeps a job, which is its owner, from changing the names in it. The kernel would
 * let a daemon that is root pass. The first only returns it, and the second is about the place's folder.
 */
int folder_check_mode(int fd);
int place_check_folder(struct file_op *op, const struct place *place, const char *step);

/* Both set op->fault for a step that the mode of what ("it", "its folder") refuses. needed has S_I?USR bits.
 */
int path_fail_mode(struct file_op *op, const char *step, const char *path, const char *what, mode_t mode,
		   mode_t needed);
int place_fail_read_only(struct file_op *op, const struct place *place, const char *step, const char *what,
			 mode_t mode);

/* Adds to op->fault a name in the place's folder that looks like its missing one, if there is any. */
void place_suggest(struct file_op *op, const struct place *place);

static inline void auto_place_close(struct place *place)
{
	fd_close(&place->dir_fd);
}

/*
 * Each returns a descriptor, and sets op->fault on failure. place->st is then that of what was opened. The
 * last two refuse what its mode keeps a job from reading, also to a daemon that is root.
 */
int place_open_file(struct file_op *op, struct place *place);
int place_open_to_read(struct file_op *op, struct place *place);
int place_open_folder(struct file_op *op, struct place *place);

/*
 * Before a rename over it. If it is a file, the view keeps other writers away until then, and refuses if one
 * has it open: what that wrote later would be lost.
 */
int place_claim(struct file_op *op, struct place *place);

/* Copies the "user." extended attributes. Errors are only returned. */
int xattrs_copy(int from_fd, int to_fd);

/* Asks the view, not the kernel's cache. An empty name means dir_fd itself. */
int stat_now(int dir_fd, const char *name, struct stat *ret);

const char *etag_of(const struct stat *st, char buffer[ETAG_SIZE]);

/* A second change within the same tick would get the same times. After this wait, no later one can. */
void etag_settle(const struct stat *st);

/* -ESTALE unless the request's if_match and if_none_match hold. */
int place_check_etag(struct file_op *op, const struct place *place);

json_t *place_describe(const struct place *place);

/* Describes it as it is now, as op->result. */
int place_report(struct file_op *op, struct place *place);

/* {"path"}, and for one that is not UTF-8 also "path_bytes". */
json_t *path_object(const char *path);

/* Writes a job's path as it is from the view's root. False if it is not in the view. */
bool path_in_view(const struct file_op *op, const char *path, char inner[VIEW_PATH_SIZE]);

/* The first file rule that denies any of access (DENY_*) at a job's path, or NULL. */
const char *path_denial(const struct file_op *op, const char *path, unsigned access);

/* Sets op->fault for a step that failed. It names the quota, or a rule that denies any of access there. */
int path_fail(struct file_op *op, int code, const char *step, const char *path, unsigned access);

struct names {
	char **items;
	size_t count;
	bool has_more;
};

/* The first names of a folder that sort after the given one, in order. Errors are only returned. */
int names_read(struct file_op *op, int dir_fd, const char *after, size_t limit, struct names *names);
void auto_names_clear(struct names *names);

/* Appends a slash and name. -ENAMETOOLONG leaves it as it was. */
int path_push(char path[PATH_MAX], const char *name);
void path_pop(char path[PATH_MAX]);
