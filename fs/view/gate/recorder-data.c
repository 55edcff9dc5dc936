/* Records changes in place: a file's old size, mode and times once, and each old block once. */
#include <fcntl.h>
#include <string.h>
#include <sys/param.h>

#include "base/path.h"
#include "fs/history/xattrs.h"
#include "fs/view/gate/recorder.h"

#define BLOCK ((int64_t)4096)
#define BLOCKS_PER_MASK 32
#define LARGE ((int64_t)65536) /* worth looking for holes, and worth a reflink */
#define RUN_MAX ((int64_t)64 << 20)

/* Under the lock of steps. */
static bool cannot_clone;

struct saving {
	struct recording *recording;
	struct touch *touch;
	int fd; /* readable */
	bool marks;
};

static bool block_is_saved(struct touch *touch, int64_t offset)
{
	const unsigned *mask = file_map_find(&touch->blocks, 0, offset / BLOCK / BLOCKS_PER_MASK);

	return mask && (*mask >> (offset / BLOCK % BLOCKS_PER_MASK) & 1);
}

/* One that can't be marked is merely saved again. */
static void block_mark(struct touch *touch, int64_t offset)
{
	unsigned *mask = file_map_add(&touch->blocks, 0, offset / BLOCK / BLOCKS_PER_MASK);

	if (mask)
		*mask |= 1U << (offset / BLOCK % BLOCKS_PER_MASK);
}

/* Returns how much of it was saved: none if the file ends before. */
static int bytes_save(struct saving *saving, int64_t offset, int64_t length)
{
	struct record_head head = { .type = RECORD_BYTES, .ino = saving->touch->ino, .offset = offset };
	struct step *step = saving->recording->step;
	AUTO(free) char *data = NULL;
	int r;

	if (length >= LARGE && !cannot_clone) {
		struct record_head cloned = head;

		cloned.data_size = length / BLOCK * BLOCK;
		r = step_record_clone(step, &cloned, saving->fd);
		if (r == 0)
			return (int)cloned.data_size;
		cannot_clone = r == -EOPNOTSUPP || r == -ENOTTY || r == -EXDEV;
	}
	length = MIN(length, (int64_t)RECORD_DATA_MAX);
	data = malloc(length);
	r = data ? errno_result(TEMP_FAILURE_RETRY(pread(saving->fd, data, length, offset))) : -ENOMEM;
	head.data_size = r;
	return r <= 0 ? r : step_record(step, &head, NULL, NULL, data, NULL) ?: r;
}

/* Returns where the data goes on. */
static int64_t hole_save(struct saving *saving, int64_t offset, int64_t end)
{
	struct record_head head = { .type = RECORD_HOLE, .ino = saving->touch->ino, .offset = offset };
	int64_t data = end - offset < LARGE ? offset : lseek(saving->fd, offset, SEEK_DATA);

	if (data < 0)
		data = errno == ENXIO ? end : offset;
	head.size = (data >= end ? end : data / BLOCK * BLOCK) - offset;
	if (head.size <= 0)
		return offset;
	return step_record(saving->recording->step, &head, NULL, NULL, NULL, NULL) ?: offset + head.size;
}

static int64_t run_limit(const struct saving *saving, int64_t at, int64_t end)
{
	int64_t hole = end - at < LARGE ? -1 : lseek(saving->fd, at, SEEK_HOLE);

	end = at + MIN(end - at, cannot_clone ? (int64_t)RECORD_DATA_MAX : RUN_MAX);
	return hole > at ? MIN(hole, end) : end;
}

static int range_save(struct saving *saving, int64_t at, int64_t end)
{
	while (at < end) {
		int64_t next = block_is_saved(saving->touch, at) ? at + BLOCK : hole_save(saving, at, end),
			limit;
		int r;

		if (next < 0)
			return (int)next;
		if (next > at) {
			at = next;
			continue;
		}
		limit = run_limit(saving, at, end);
		while (next < limit && !block_is_saved(saving->touch, next))
			next += BLOCK;
		r = bytes_save(saving, at, MIN(next, end) - at);
		if (r <= 0)
			return r;
		saving->recording->must_write = true;
		for (next = at + r; saving->marks && at < next; at += BLOCK)
			block_mark(saving->touch, at);
		at = next;
	}
	return 0;
}

/* Saves whole blocks. If they are all that is left of the old file, it remembers only that. */
static int blocks_save(struct recording *recording, struct touch *touch, int fd, int64_t start, int64_t end)
{
	struct saving saving = { recording, touch, fd, end < touch->saved_from };
	AUTO(close) int own_fd = -1;
	int r;

	start = start / BLOCK * BLOCK;
	end = saving.marks ? MIN((end + BLOCK - 1) / BLOCK * BLOCK, touch->saved_from) : touch->saved_from;
	while (saving.marks && start < end && block_is_saved(touch, start))
		start += BLOCK;
	if (start >= end)
		return 0;
	if ((fcntl(fd, F_GETFL) & (O_ACCMODE | O_PATH)) != O_RDWR) {
		own_fd = fd_reopen(fd, O_RDONLY);
		saving.fd = own_fd;
	}
	recording->must_write = true;
	r = saving.fd < 0 ? saving.fd : range_save(&saving, start, end);
	if (r == 0 && !saving.marks)
		touch->saved_from = start;
	return r;
}

int recorder_save_xattrs(struct recording *recording, int fd, const struct backing *file, const char *path)
{
	struct record_head head = { .type = RECORD_XATTRS, .ino = file->number };
	AUTO(buffer_clear) struct buffer xattrs = { 0 };
	int r = xattrs_pack(fd, &xattrs);

	head.data_size = buffer_size(&xattrs);
	/* What is made again starts with none. */
	if (r < 0 || (!head.data_size && recording->change->dir))
		return r;
	recording->must_write = true;
	return step_record(recording->step, &head, S_ISDIR(file->st.st_mode) ? path : NULL, NULL,
			   buffer_front(&xattrs), NULL);
}

static int target_save(struct recording *recording, int fd, const struct backing *file)
{
	struct record_head head = { .type = RECORD_BYTES, .ino = file->number };
	AUTO(free) char *target = malloc(PATH_MAX);
	int r = target ? errno_result(readlinkat(fd, "", target, PATH_MAX)) : -ENOMEM;

	head.data_size = r;
	recording->must_write = true;
	return r < 0 ? r : step_record(recording->step, &head, NULL, NULL, target, NULL);
}

/* Only what it has allocated need fit. */
static int room_check(const struct recording *recording, const struct stat *st, int64_t bytes, bool frees)
{
	int64_t allocated = MIN(bytes, amount_clamp(st->st_blocks) * 512);

	return step_could_keep(recording->step, allocated, frees ? bytes : 0) ? 0 : -EDQUOT;
}

static int file_copy(struct recording *recording, int dir_fd, const char *stored, const struct backing *file)
{
	AUTO(close) int fd = open_beneath(dir_fd, stored, O_PATH | O_NOFOLLOW, 0);
	struct touch touch = { .ino = file->number, .saved_from = file->st.st_size };

	recording->step->closing_flags |= STEP_MAY_LACK_FILES;
	if (fd < 0 || S_ISLNK(file->st.st_mode))
		return fd < 0 ? fd : target_save(recording, fd, file);
	if (!S_ISREG(file->st.st_mode))
		return 0;
	return room_check(recording, &file->st, file->st.st_size, true)
		       ?: blocks_save(recording, &touch, fd, 0, INT64_MAX)
		       ?: recorder_save_xattrs(recording, fd, file, NULL);
}

int recorder_keep(struct recording *recording, int dir_fd, const char *stored, const struct backing *file)
{
	const struct context *context = recording->view->context;
	struct step *step = recording->step;
	uint64_t ino = file->number;
	struct touch *touch = touch_find(step, ino);
	int r = kept_put(context, dir_fd, stored, ino, false);
	struct stat st;

	if (r == -ENOENT || r == -ENOSPC || r == -EDQUOT)
		return r;
	if (r < 0 && (r != -EEXIST || kept_stat(context, ino, &st) < 0))
		return file_copy(recording, dir_fd, stored, file);
	if (r == 0)
		recording->change->note.linked_ino = ino;
	if (touch)
		touch->is_kept = true;
	if (r == 0 || file->st.st_nlink == 1)
		step->kept = amount_add(step->kept, amount_of(file->st.st_mode, file->st.st_size));
	step->closing_flags |= r < 0 || file->st.st_nlink > 1 ? STEP_SHARES_FILES : 0;
	return 0;
}

/* One of its names that is covered, or else any. Returns 1 for the first kind. */
static int path_choose(struct view *view, struct inode *inode, char **ret)
{
	struct inode_name name;

	for (size_t i = 0; inodes_name(view->inodes, inode, i, &name); i++) {
		AUTO(free) char *path = NULL;
		int r = inodes_path(view->inodes, name.dir, name.text, &path);
		bool is_covered = r == 0 && history_covers(view->context->id, path);

		inodes_put(view->inodes, name.dir);
		if (r == -ENOMEM)
			return r;
		if (path && (is_covered || !*ret)) {
			free(*ret);
			*ret = TAKE(path);
		}
		if (is_covered)
			return 1;
	}
	return 0;
}

/* A file in scratch or HOME that has another link may also be covered under that, or be kept. */
bool recorder_wants_data(struct recording *recording)
{
	struct change *change = recording->change;
	struct inode *inode = change->inode;
	const struct step *step = step_current(recording->view, false);
	struct touch *touch =
		step ? touch_find(step, identity_number(recording->view, &inode->identity)) : NULL;
	bool is_dir = S_ISDIR(inode->identity.type);
	struct stat st = { .st_nlink = change->charge.links };
	struct backing file;
	int r;

	if ((step && step->is_lost) || (inode->link_count == 0 && (is_dir || !inode->is_kept)))
		return false;
	if (touch && touch->stamp && !touch->pin &&
	    backing_stat_changed(recording->view, change->fd, "", &file) == 0)
		change->note.follows_others = touch_renew(touch, &file);
	if (touch && !is_dir && (touch->is_new || touch->is_saved))
		return true;
	r = path_choose(recording->view, inode, &change->note.path);
	change->note.error = MIN(r, 0);
	if (r != 0 || is_dir)
		return r != 0;
	if (change->kind != CHANGE_WRITE && change->kind != CHANGE_RESIZE && fstat(change->fd, &st) < 0)
		return false;
	return st.st_nlink > (change->note.path ? 1 : 0);
}

static int state_save(struct recording *recording, struct touch *touch, struct backing *file)
{
	struct change *change = recording->change;
	struct record_head head;
	int r = backing_stat_changed(recording->view, change->fd, "", file);

	if (r < 0 || touch->is_saved)
		return r;
	head = record_head_of(RECORD_BEFORE, file);
	head.flags = change->note.follows_others ? RECORD_FOLLOWS_OTHERS : 0;
	touch->is_kept = file->is_kept || change->inode->is_kept;
	touch->is_hidden =
		change->inode->is_kept || (file->is_kept && file->st.st_nlink == 1 && change->note.path &&
					   !history_covers(recording->view->context->id, change->note.path));
	r = step_record(recording->step, &head, touch->is_hidden ? NULL : change->note.path, NULL, NULL,
			NULL);
	touch->mode = file->st.st_mode;
	touch->is_saved = r == 0;
	touch->saved_from = file->st.st_size;
	recording->must_write = true;
	return r;
}

int recorder_before_data(struct recording *recording)
{
	struct change *change = recording->change;
	struct touch *touch =
		touch_take(recording->step, identity_number(recording->view, &change->inode->identity),
			   S_ISDIR(change->inode->identity.type));
	bool cuts = change->kind == CHANGE_RESIZE;
	int64_t start = cuts ? change->length : change->offset;
	int64_t length = cuts ? AMOUNT_MAX : change->appends ? 0 : amount_clamp(change->overwritten);
	struct backing file;
	int r = 0;

	if (!touch || touch->is_new)
		return touch ? 0 : -ENOMEM;
	if (!touch->is_saved || length > LARGE * 16 || change->sets_xattr)
		r = state_save(recording, touch, &file);
	if (r == 0 && change->sets_xattr && !touch->has_xattrs) {
		r = recorder_save_xattrs(recording, change->fd, &file, change->note.path);
		touch->has_xattrs = r == 0;
	}
	if (r < 0 || length == 0 || start >= touch->saved_from)
		return r;
	if (length > LARGE * 16)
		r = room_check(recording, &file.st, MIN(length, touch->saved_from - start), cuts);
	return r ?: blocks_save(recording, touch, change->fd, start, start + MIN(length, INT64_MAX - start));
}

/* Even a change that failed may have been made in part. */
int recorder_after_data(struct recording *recording)
{
	struct change *change = recording->change;
	struct step *step = recording->step;
	struct touch *touch = touch_find(step, identity_number(recording->view, &change->inode->identity));
	struct record_head head;
	struct backing file;

	/* Another step has taken it meanwhile. */
	if (!touch) {
		step->has_old_change = true;
		return 0;
	}
	step->is_needed |= touch->is_hidden;
	step->has_old_change |=
		!touch->is_new && !touch->is_hidden &&
		(change->kind != CHANGE_MODE || ((touch->mode ^ change->mode) & (ACCESSPERMS | S_ISVTX)));
	if (touch->is_kept || change->inode->is_kept)
		step->kept = amount_add(step->kept, change->charge.need);
	if (change->pin && !touch->pin) {
		change->pin->refs++;
		touch->pin = change->pin;
		list_append(&step->dirty, &touch->dirty_link);
	}
	if (touch->pin || backing_stat_changed(recording->view, change->fd, "", &file) < 0)
		return 0;
	touch_stamp(touch, &file);
	head = record_head_of(RECORD_AFTER, &file);
	return step_record(step, &head, S_ISDIR(file.st.st_mode) ? change->note.path : NULL, NULL, NULL,
			   NULL);
}
