/* What a step knows of the files that it has touched, so that it keeps each old state only once. */
#include "fs/view/gate/step.h"

/* Its time is only the least that step_record will give it. */
struct record_head record_head_of(enum record_type type, const struct backing *backing)
{
	const struct stat *st = &backing->st;

	return (struct record_head){ .type = type,
				     .mode = st->st_mode,
				     .links = st->st_nlink,
				     .birth = backing->identity.birth,
				     .time_us = (int64_t)(uint32_t)st->st_ctim.tv_sec * 1000000 +
						st->st_ctim.tv_nsec / 1000 + (type != RECORD_AFTER),
				     .ino = backing->number,
				     .size = st->st_size,
				     .mtime_s = st->st_mtim.tv_sec,
				     .mtime_ns = st->st_mtim.tv_nsec };
}

struct touch *touch_find(const struct step *step, uint64_t ino)
{
	TABLE_EACH (touch, &step->touches, file_hash(0, ino), struct touch, item)
		if (touch->ino == ino)
			return touch;
	return NULL;
}

static uint64_t stamp_make(const struct backing *file)
{
	const struct stat *st = &file->st;

	return ((uint64_t)st->st_size << 32 ^
		((uint64_t)st->st_mtim.tv_sec * 1000000000 + st->st_mtim.tv_nsec))
		       << 1 |
	       1;
}

void touch_stamp(struct touch *touch, const struct backing *file)
{
	touch->stamp = S_ISREG(file->st.st_mode) ? stamp_make(file) : 0;
}

bool touch_renew(struct touch *touch, const struct backing *file)
{
	if (touch->pin || !touch->stamp || touch->stamp == stamp_make(file))
		return false;
	touch->is_new = touch->is_saved = touch->has_xattrs = false;
	touch->stamp = 0;
	file_map_clear(&touch->blocks);
	return true;
}

/* Without the record an undo takes the file for changed by someone else, and asks for --force. */
void touch_settle(struct step *step, struct touch *touch)
{
	AUTO(pin_put) struct pin *pin = TAKE(touch->pin);
	struct record_head head;
	struct backing backing;

	list_remove(&touch->dirty_link);
	touch->stamp = pin ? 0 : touch->stamp;
	if (!pin || backing_stat(step->view, pin->fd, "", &backing) < 0)
		return;
	touch_stamp(touch, &backing);
	head = record_head_of(RECORD_AFTER, &backing);
	step_record(step, &head, NULL, NULL, NULL, NULL);
}

static void touch_free(struct step *step, struct touch *touch)
{
	table_remove(&step->touches, &touch->item);
	list_remove(&touch->link);
	list_remove(&touch->dirty_link);
	file_map_clear(&touch->blocks);
	pin_put(touch->pin);
	free(touch);
}

struct touch *touch_take(struct step *step, uint64_t ino, bool is_dir)
{
	struct touch *touch = touch_find(step, ino);

	if (touch)
		return touch;
	LIST_EACH (other, &steps.running, struct step, link) {
		touch = touch_find(other, ino);
		other->is_needed |= touch && touch->is_new;
		if (touch && !is_dir) {
			touch_settle(other, touch);
			touch_free(other, touch);
		}
	}
	touch = calloc(1, sizeof(*touch));
	if (!touch)
		return NULL;
	touch->ino = ino;
	table_add(&step->touches, &touch->item, file_hash(0, ino));
	list_append(&step->all, &touch->link);
	return touch;
}

void touch_forget(uint64_t ino)
{
	LIST_EACH (step, &steps.running, struct step, link) {
		struct touch *touch = touch_find(step, ino);

		if (touch) {
			touch_settle(step, touch);
			touch_free(step, touch);
		}
	}
}

void touches_clear(struct step *step)
{
	LIST_EACH (touch, &step->all, struct touch, link)
		touch_free(step, touch);
	table_clear(&step->touches);
}
