#include "fs/history/unsure.h"

#include <fcntl.h>
#include <string.h>

#include "base/path.h"
#include "fs/volume/storage.h"

/* Besides those that were put off, each of the view's threads may be making one. */
#define RECORDS_MAX (UNSURE_REMOVALS_MAX + 64)

struct doubt {
	struct table_item item;
	struct list link;
	struct record_head head;
	off_t at, data_at;
	char path[];
};

/* Up to last, or all of them for NULL. */
static void doubts_drop(struct unsure *unsure, const struct doubt *last)
{
	LIST_EACH (doubt, &unsure->all, struct doubt, link) {
		bool is_last = doubt == last;

		table_remove(&unsure->by_path, &doubt->item);
		list_remove(&doubt->link);
		free(doubt);
		if (is_last)
			return;
	}
}

static const struct doubt *doubt_find(const struct unsure *unsure, const char *path)
{
	uint64_t hash = text_hash(path);

	TABLE_EACH (doubt, &unsure->by_path, hash, struct doubt, item)
		if (strcmp(doubt->path, path) == 0)
			return doubt;
	return NULL;
}

static int doubt_add(struct unsure *unsure, const struct record *record, off_t end)
{
	const struct record_head *head = &record->head;
	struct doubt *doubt = malloc(sizeof(*doubt) + head->path_size + 1);
	off_t paths_end = head->data_size ? record->data_at - head->padding_size : end;

	if (!doubt)
		return -ENOMEM;
	*doubt = (struct doubt){ .head = *head,
				 .at = paths_end - head->to_size - head->path_size - (off_t)sizeof(*head),
				 .data_at = record->data_at };
	memcpy(doubt->path, record->path, head->path_size + 1U);
	list_append(&unsure->all, &doubt->link);
	table_add(&unsure->by_path, &doubt->item, text_hash(doubt->path));
	if (unsure->by_path.count > RECORDS_MAX)
		doubts_drop(unsure, LIST_FRONT(&unsure->all, struct doubt, link));
	return 0;
}

/*
 * A rename, and the making of a name that was removed, wait for the removals before them. Afterwards a path
 * may well lead to its old inode number again. A rename has the view to itself, so only the last is in doubt.
 */
int unsure_note(struct unsure *unsure, const struct record *record, FILE *file)
{
	const struct record_head *head = &record->head;
	bool adds = head->type == RECORD_INTENT || head->type == RECORD_ADD;
	const struct doubt *refilled;

	if (head->type == RECORD_AFTER)
		return 0;
	if (unsure->ends_with_move)
		doubts_drop(unsure, NULL);
	refilled = adds ? doubt_find(unsure, record->path) : NULL;
	if (refilled)
		doubts_drop(unsure, refilled);
	unsure->ends_with_move = head->to_size > 0;
	if (head->type == RECORD_REMOVE || (unsure->ends_with_move && head->data_size))
		return doubt_add(unsure, record, ftello(file));
	return 0;
}

/* The clock that dates a record can be this far behind the volume's. */
#define CLOCK_LAG_MAX_US 3000000

/* Someone else may have made the name again since, and got the same number. */
static bool is_recorded_file(int volume_fd, const char *path, const struct record_head *head)
{
	struct statx found;

	if (statx(volume_fd, path, AT_SYMLINK_NOFOLLOW, STATX_TYPE | STATX_INO | STATX_BTIME, &found) < 0 ||
	    found.stx_ino != head->ino || (found.stx_mode & S_IFMT) != (head->mode & S_IFMT))
		return false;
	return !(found.stx_mask & STATX_BTIME) ||
	       found.stx_btime.tv_sec * 1000000 + found.stx_btime.tv_nsec / 1000 <=
		       head->time_us + CLOCK_LAG_MAX_US;
}

struct survey {
	int volume_fd, journal_fd;
	char path[PATH_MAX], fresh_dir[PATH_MAX];
};

static bool is_still_there(struct survey *survey, const struct doubt *doubt)
{
	const struct record_head *head = &doubt->head;
	char *path = survey->path, *name;

	if (!head->data_size)
		memcpy(path, doubt->path, head->path_size + 1U);
	else if (head->data_size < PATH_MAX && journal_read(survey->journal_fd, doubt->data_at,
							    head->data_size, &head->data_sum, path) == 0)
		path[head->data_size] = 0;
	else
		return false;
	name = strrchr(path, '/');
	if (!name)
		return false;
	*name = 0;
	if (strcmp(path, survey->fresh_dir) != 0)
		storage_refresh_path(survey->volume_fd, path);
	memcpy(survey->fresh_dir, path, name - path + 1);
	*name = '/';
	return is_recorded_file(survey->volume_fd, path, head);
}

int unsure_settle(const struct unsure *unsure, const struct context *context, const struct step_name *name,
		  struct amount *size)
{
	AUTO(close) int fd = -1;
	AUTO(close) int volume_fd = -1;
	AUTO(free) struct survey *survey = NULL;
	bool has_voided = false;

	if (list_is_empty(&unsure->all))
		return 0;
	fd = open_beneath(context->state_fd, STEP_PATH(name), O_RDWR, 0);
	/* In an undo's thread, the state's descriptor is the only one that holds. */
	volume_fd = errno_result(openat(context->state_fd, "../../..", O_PATH | O_CLOEXEC));
	if (fd < 0 || volume_fd < 0)
		return fd < 0 ? fd : volume_fd;
	survey = malloc(sizeof(*survey));
	if (!survey)
		return -ENOMEM;
	*survey = (struct survey){ .volume_fd = volume_fd, .journal_fd = fd };
	LIST_EACH (doubt, &unsure->all, struct doubt, link) {
		const struct record_head *head = &doubt->head;
		int r;

		if (!is_still_there(survey, doubt))
			continue;
		r = journal_void(&(struct journal){ .fd = fd, .written = INT64_MAX }, doubt->at, true);
		if (r < 0)
			return r;
		has_voided = true;
		if (head->flags & RECORD_IS_KEPT)
			*size = amount_sub(*size, amount_of(head->mode, head->size));
	}
	return has_voided ? errno_result(fdatasync(fd)) : 0;
}

void auto_unsure_clear(struct unsure *unsure)
{
	doubts_drop(unsure, NULL);
	table_clear(&unsure->by_path);
}
