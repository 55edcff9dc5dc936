#include "fs/view/inodes/alias.h"

#include "base/guard.h"

/* Far from what volumes give out, also in its low half, and below the numbers of virtual files. */
#define FIRST_NUMBER (UINT64_C(1) << 61 | UINT64_C(1) << 31)

static struct {
	pthread_mutex_t lock;
	struct table by_file, by_number;
	struct list moved;
	atomic_size_t count;
	uint64_t last_number;
} aliases = { .lock = PTHREAD_MUTEX_INITIALIZER,
	      .moved = { &aliases.moved, &aliases.moved },
	      .last_number = FIRST_NUMBER };

static struct alias *alias_of(uint64_t dev, uint64_t ino)
{
	TABLE_EACH (alias, &aliases.by_file, file_hash(dev, ino), struct alias, by_file)
		if (alias->file.dev == dev && alias->file.ino == ino)
			return alias;
	return NULL;
}

static void alias_detach(struct alias *alias)
{
	table_remove(&aliases.by_file, &alias->by_file);
	table_remove(&aliases.by_number, &alias->by_number);
	list_remove(&alias->link);
	aliases.count--;
}

static void alias_free(struct alias *alias)
{
	if (alias)
		alias_detach(alias);
	free(alias);
}

int alias_add(const struct identity *file, uint64_t number)
{
	struct alias *alias = malloc(sizeof(*alias));
	GUARD(&aliases.lock);

	if (!alias)
		return -ENOMEM;
	*alias = (struct alias){ .file = *file, .number = number ?: ++aliases.last_number };
	table_add(&aliases.by_file, &alias->by_file, file_hash(file->dev, file->ino));
	table_add(&aliases.by_number, &alias->by_number, file_hash(0, (uint32_t)alias->number));
	aliases.count++;
	return 0;
}

void alias_remove(const struct identity *file)
{
	GUARD(&aliases.lock);

	alias_free(alias_of(file->dev, file->ino));
}

void alias_move(const struct identity *staged, struct timespec staged_ctime, const struct backing *file)
{
	GUARD(&aliases.lock);
	struct alias *alias = alias_of(staged->dev, staged->ino);

	if (!alias)
		return;
	/* The volume may have given the number of a removed file out again. */
	alias_free(alias_of(file->identity.dev, file->identity.ino));
	table_remove(&aliases.by_file, &alias->by_file);
	alias->file = file->identity;
	alias->staged_ctime = staged_ctime;
	alias->ctime = file->st.st_ctim;
	alias->mtime = file->st.st_mtim;
	alias->is_unchanged = true;
	table_add(&aliases.by_file, &alias->by_file, file_hash(alias->file.dev, alias->file.ino));
	list_append(&aliases.moved, &alias->link);
}

void alias_note_change(const struct identity *file)
{
	struct alias *alias;

	if (aliases.count == 0)
		return;

	GUARD(&aliases.lock);
	alias = alias_of(file->dev, file->ino);
	if (alias)
		alias->is_unchanged = false;
}

void alias_show(const struct view *view, const struct identity *file, struct stat *st)
{
	const struct alias *alias;

	st->st_ino = identity_number(view, file);
	if (aliases.count == 0 || !view->for_jobs)
		return;

	GUARD(&aliases.lock);
	alias = alias_of(file->dev, file->ino);
	if (!alias)
		return;
	st->st_ino = alias->number;
	if (alias->is_unchanged && st->st_mtim.tv_sec == alias->mtime.tv_sec &&
	    st->st_mtim.tv_nsec == alias->mtime.tv_nsec)
		st->st_ctim = alias->staged_ctime;
}

ino_t alias_number(const struct view *view, const struct identity *file)
{
	struct stat st = { 0 };

	alias_show(view, file, &st);
	return st.st_ino;
}

bool alias_find(uint32_t number, struct alias *ret)
{
	GUARD(&aliases.lock);

	TABLE_EACH (alias, &aliases.by_number, file_hash(0, number), struct alias, by_number) {
		if ((uint32_t)alias->number == number && !list_is_empty(&alias->link)) {
			*ret = *alias;
			return true;
		}
	}
	return false;
}

size_t aliases_count(void)
{
	return aliases.count;
}

static bool alias_end_one(struct identity *ret)
{
	GUARD(&aliases.lock);
	struct alias *alias = LIST_FRONT(&aliases.moved, struct alias, link);

	if (!alias)
		return false;
	*ret = alias->file;
	alias_free(alias);
	return true;
}

void aliases_end(void (*ended)(struct view *view, const struct identity *file), struct view *view)
{
	for (struct identity file; alias_end_one(&file);)
		ended(view, &file);
}
