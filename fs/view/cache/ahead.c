/* Answers requests from what was fetched ahead, and learns from them what to fetch. */
#include <sys/param.h>

#include "base/clock.h"
#include "base/guard.h"
#include "fs/view/cache/ahead-table.h"
#include "fs/view/common/meter.h"

#define CREDIT_PER_USE 8
#define CREDIT_MAX 8192
#define CREDIT_AT_START 32
/* After so many in a folder, the rest is fetched. A job that has read a lot needn't prove it in each. */
#define USES_MIN 3
#define FOLDER_USES_MIN 2
#define READS_MIN 3
#define READER_CREDIT 64

void ahead_start(struct view *view, bool (*has_data)(struct view *view, const struct backing *file))
{
	ahead.has_data = has_data;
	ahead.view = view;
}

static atomic_bool is_paused;

void ahead_pause(bool pauses)
{
	is_paused = pauses;
}

static bool is_on(const struct view *view, const struct inode *inode)
{
	return view == ahead.view && !is_paused && !view->is_mounted && !inode->is_staged &&
	       !inode->place.read_only && !inode->place.is_virtual;
}

void ahead_forget(void)
{
	if (!ahead.view)
		return;

	GUARD(&ahead.pool.lock);
	ahead_table_drop();
}

void ahead_begin(void)
{
	GUARD(&ahead.pool.lock);

	ahead_table_drop();
	ahead.name_credit = CREDIT_AT_START;
	ahead.read_credit = 0;
}

void ahead_end(void)
{
	GUARD(&ahead.pool.lock);

	ahead_table_drop();
	trail_clear(&ahead.recalled);
}

/* The job may do something else, so it must earn most of the credit. */
void ahead_recall(bool is_alone)
{
	GUARD(&ahead.pool.lock);

	ahead.name_credit += (int)ahead.used.count / CREDIT_PER_USE;
	trail_clear(&ahead.recalled);
	ahead.recalled = ahead.used;
	ahead.used = (struct trail){ 0 };
	if (is_alone)
		trail_clear(&ahead.recalled);
}

void ahead_expire(void)
{
	GUARD(&ahead.pool.lock);

	if (ahead.table && clock_steady_us() >= ahead.table->until_us)
		ahead_table_drop();
}

static void credit_earn(struct ahead_table *table, int *credit)
{
	bool was_spent = *credit <= 0;

	*credit = MIN(MAX(*credit, 0) + CREDIT_PER_USE, CREDIT_MAX);
	if (was_spent && ahead_has_work(table))
		io_pool_wake(&ahead.pool);
}

/* Releases the lock to find the folder's descriptor. ahead_dir_leave follows if it returns true. */
static bool dir_enter(struct view *view, struct inode *inode, struct ahead_table *table,
		      struct ahead_dir *dir)
{
	AUTO(pin_put) struct pin *pin = NULL;

	if (dir->pin)
		return ahead_dir_enter(table, dir, dir->pin);
	pthread_mutex_unlock(&ahead.pool.lock);
	resolve_dir(view, inode, &pin);
	pthread_mutex_lock(&ahead.pool.lock);
	return pin && ahead_dir_enter(table, dir, pin);
}

static void dir_fetch(struct view *view, struct inode *inode, struct ahead_table *table,
		      struct ahead_dir *dir)
{
	if (!dir_enter(view, inode, table, dir))
		return;
	ahead_dir_queue(table, dir);
	ahead_dir_leave(table, dir);
}

/* The volume must have been asked about the folder in this job, or NFS would trust what it knows of the
 * names. */
static void dir_recall(struct view *view, struct inode *inode)
{
	AUTO(ahead_table_put)
	struct ahead_table *table = trail_find(&ahead.recalled, &inode->identity) ? ahead_table_hold() : NULL;
	struct ahead_dir *dir = table ? ahead_dir_find(table, &inode->identity, true) : NULL;

	if (!dir || !dir_enter(view, inode, table, dir))
		return;
	ahead_dir_recall(table, dir);
	ahead_dir_leave(table, dir);
}

static void entry_await(struct ahead_entry *entry, enum ahead_task task)
{
	while (entry->is_running && entry->task == task) {
		entry->is_awaited = true;
		pthread_cond_wait(&ahead.fetched, &ahead.pool.lock);
	}
}

/* A name was found. What has been queued for a folder moves to the front when the job gets there. */
static void dir_note_use(struct view *view, struct inode *inode, struct ahead_table *table,
			 struct ahead_dir *dir, const char *name, const struct backing *found)
{
	const struct ahead_entry *entry = ahead_entry_find(table, dir, name, false);
	bool begins_walk;

	trail_add(&ahead.used, &dir->identity, name, found->identity.ino);
	credit_earn(table, &ahead.name_credit);
	/* The last job has shown which names matter here, so these are no reason to fetch the others. */
	if (entry && entry->is_recalled) {
		if (++dir->recalled_uses == 1 && dir->pin)
			ahead_dir_hurry(table, dir);
		return;
	}
	begins_walk = S_ISDIR(found->st.st_mode) && ++dir->folder_uses >= FOLDER_USES_MIN && !dir->is_walked;
	dir->is_walked |= begins_walk;
	if (++dir->uses == USES_MIN || begins_walk)
		dir_fetch(view, inode, table, dir);
	else if (dir->uses == 1 && dir->pin)
		ahead_dir_hurry(table, dir);
}

/* 1 if the volume must be asked. */
static int name_find(struct ahead_table *table, struct ahead_dir *dir, const char *name, struct backing *ret)
{
	struct ahead_entry *entry = ahead_entry_find(table, dir, name, false);

	if (!entry)
		return dir->is_whole ? -ENOENT : 1;
	entry_await(entry, AHEAD_STAT);
	if (entry->was_given || entry->state != AHEAD_KNOWN) {
		entry->was_given = true;
		return 1;
	}
	entry->was_given = true;
	*ret = entry->backing;
	meter_note(METER_FETCHED_USED);
	return 0;
}

/* For the open or the removal that may follow. */
static void name_keep(struct ahead_table *table, struct ahead_dir *dir, const char *name, int result,
		      const struct backing *found, bool is_sure)
{
	struct ahead_entry *entry = ahead_entry_find(table, dir, name, result == 0);

	if (!entry || entry->is_spoiled)
		return;
	entry->was_given = true;
	if (entry->is_running || entry->data || result < 0 || !is_sure) {
		ahead_entry_spoil(entry);
		return;
	}
	entry->state = AHEAD_KNOWN;
	entry->backing = *found;
	ahead_entry_set_ino(table, entry, found->identity.ino);
	if (dir->pin)
		ahead_entry_queue(table, entry);
}

static int name_resolve(struct view *view, struct inode *dir, const char *name, const struct place *place,
			struct backing *ret)
{
	GUARD(&ahead.pool.lock);
	AUTO(ahead_table_put) struct ahead_table *table = ahead_table_hold();
	struct ahead_dir *known = table ? ahead_dir_find(table, &dir->identity, true) : NULL;
	int r = known ? name_find(table, known, name, ret) : 1;
	uint64_t changes = ahead.changes;

	if (r > 0) {
		pthread_mutex_unlock(&ahead.pool.lock);
		r = resolve_name(view, dir, name, place, ret);
		pthread_mutex_lock(&ahead.pool.lock);
		if (known)
			name_keep(table, known, name, r, ret, changes == ahead.changes);
	}
	if (known && r == 0)
		dir_note_use(view, dir, table, known, name, ret);
	else if (known && ++known->misses == USES_MIN && !known->was_listed)
		dir_fetch(view, dir, table, known);
	return r;
}

int ahead_resolve(struct view *view, struct inode *dir, const char *name, const struct place *place,
		  struct backing *ret)
{
	if (!is_on(view, dir))
		return resolve_name(view, dir, name, place, ret);
	pthread_mutex_lock(&ahead.pool.lock);
	dir_recall(view, dir);
	pthread_mutex_unlock(&ahead.pool.lock);
	if (place->route || place->hidden || place->is_virtual || !ahead_name_is_plain(name) ||
	    place_stored_name(&dir->place, name) != name)
		return resolve_name(view, dir, name, place, ret);
	return name_resolve(view, dir, name, place, ret);
}

static struct ahead_entry *file_find(struct ahead_table *table, const struct identity *file)
{
	TABLE_EACH (entry, &table->by_file, file_hash(0, file->ino), struct ahead_entry, by_file)
		if (entry->state == AHEAD_KNOWN && identity_equal(&entry->backing.identity, file))
			return entry;
	return NULL;
}

bool ahead_stat(struct view *view, const struct inode *inode, struct backing *ret)
{
	if (!is_on(view, inode))
		return false;

	GUARD(&ahead.pool.lock);
	AUTO(ahead_table_put) struct ahead_table *table = ahead_table_hold();
	const struct ahead_entry *entry = table ? file_find(table, &inode->identity) : NULL;

	if (entry)
		*ret = entry->backing;
	return entry;
}

/* It counts once in each table, and not at all after a lookup or a change. */
static void file_note_use(struct view *view, const struct inode *inode, const struct inode_name *name)
{
	GUARD(&ahead.pool.lock);
	AUTO(ahead_table_put) struct ahead_table *table = ahead_table_hold();
	struct ahead_dir *dir = table ? ahead_dir_find(table, &name->dir->identity, true) : NULL;
	struct ahead_entry *entry = dir ? ahead_entry_find(table, dir, name->text, true) : NULL;
	struct backing file = { .identity = inode->identity };

	if (!entry || entry->was_given || entry->is_spoiled)
		return;
	entry_await(entry, AHEAD_STAT);
	entry->was_given = true;
	if (entry->state == AHEAD_KNOWN)
		meter_note(METER_FETCHED_USED);
	dir_note_use(view, name->dir, table, dir, name->text, &file);
}

bool ahead_use_stat(struct view *view, const struct inode *inode, struct backing *ret)
{
	struct inode_name name;

	if (is_on(view, inode) && !S_ISDIR(inode->identity.type) && !inode->place.route &&
	    inodes_name(view->inodes, inode, 0, &name)) {
		if (is_on(view, name.dir) && ahead_name_is_plain(name.text))
			file_note_use(view, inode, &name);
		inodes_put(view->inodes, name.dir);
	}
	return ahead_stat(view, inode, ret);
}

/* Looking up recalled folders begins no walk. Going on to list those that the last job did not list does. */
static void parent_note_walk(struct view *view, struct inode *inode, struct ahead_table *table)
{
	struct inode_name name;
	struct ahead_dir *parent;

	if (!inodes_name(view->inodes, inode, 0, &name))
		return;
	parent = is_on(view, name.dir) ? ahead_dir_find(table, &name.dir->identity, false) : NULL;
	if (parent && parent->recalled_uses > 0 && !parent->is_walked &&
	    ++parent->folder_uses >= FOLDER_USES_MIN) {
		parent->is_walked = true;
		dir_fetch(view, name.dir, table, parent);
	}
	pthread_mutex_unlock(&ahead.pool.lock);
	inodes_put(view->inodes, name.dir);
	pthread_mutex_lock(&ahead.pool.lock);
}

/* The folder, listed by now unless that has failed. */
static struct ahead_dir *dir_listed(struct view *view, struct inode *inode, struct ahead_table *table)
{
	struct ahead_dir *dir = table ? ahead_dir_find(table, &inode->identity, true) : NULL;

	if (dir && !dir->was_listed && !dir->is_listing && !trail_find(&ahead.recalled, &dir->identity))
		parent_note_walk(view, inode, table);
	if (dir && !dir->was_listed && dir_enter(view, inode, table, dir)) {
		while (dir->is_listing && list_is_empty(&dir->queued))
			pthread_cond_wait(&ahead.fetched, &ahead.pool.lock);
		if (!dir->was_listed)
			ahead_dir_list(table, dir);
		ahead_dir_leave(table, dir);
	}
	return dir;
}

int ahead_list(struct view *view, struct inode *dir, dir_add_fn *add, void *data)
{
	if (!is_on(view, dir))
		return 0;

	GUARD(&ahead.pool.lock);
	AUTO(ahead_table_put) struct ahead_table *table = ahead_table_hold();
	struct ahead_dir *known = dir_listed(view, dir, table);

	if (!known || !known->has_listing)
		return 0;
	known->has_listing = false;
	trail_add(&ahead.used, &dir->identity, NULL, 0);
	credit_earn(table, &ahead.name_credit);
	LIST_EACH (entry, &known->entries, struct ahead_entry, link) {
		int r = entry->is_listed ? add(data, entry->name, entry->ino, entry->type) : 0;

		if (r < 0)
			return r;
	}
	return 1;
}

bool ahead_is_empty(struct view *view, const struct inode *dir)
{
	if (!is_on(view, dir))
		return false;

	GUARD(&ahead.pool.lock);
	AUTO(ahead_table_put) struct ahead_table *table = ahead_table_hold();
	struct ahead_dir *known = table ? ahead_dir_find(table, &dir->identity, false) : NULL;

	if (!known || !known->is_whole)
		return false;
	LIST_EACH (entry, &known->entries, struct ahead_entry, link)
		if (entry->state != AHEAD_MISSING)
			return false;
	return true;
}

static struct file_data *file_read(struct view *view, struct inode *inode, const struct inode_name *name)
{
	GUARD(&ahead.pool.lock);
	AUTO(ahead_table_put) struct ahead_table *table = ahead_table_hold();
	struct ahead_dir *dir = table ? ahead_dir_find(table, &name->dir->identity, true) : NULL;
	struct ahead_entry *entry;

	if (!dir)
		return NULL;
	credit_earn(table, &ahead.read_credit);
	if (!dir->is_read && (++dir->reads >= READS_MIN || ahead.read_credit >= READER_CREDIT)) {
		dir->is_read = true;
		credit_earn(table, &ahead.name_credit);
		dir_fetch(view, name->dir, table, dir);
	}
	entry = ahead_entry_find(table, dir, name->text, false);
	if (!entry)
		return NULL;
	entry_await(entry, AHEAD_STAT);
	if (entry->task == AHEAD_READ && !entry->is_running)
		ahead_entry_run(table, entry);
	entry_await(entry, AHEAD_READ);
	entry->was_read = true;
	if (!entry->data || table != ahead.table ||
	    !identity_equal(&entry->backing.identity, &inode->identity))
		return NULL;
	entry->data->epoch = ahead.epoch;
	meter_note(METER_FETCHED_USED);
	return TAKE(entry->data);
}

struct file_data *ahead_read(struct view *view, struct inode *inode)
{
	unsigned change_count = inode->change_count;
	struct file_data *data;
	struct inode_name name;

	if (!is_on(view, inode) || !inodes_name(view->inodes, inode, 0, &name))
		return NULL;
	data = is_on(view, name.dir) ? file_read(view, inode, &name) : NULL;
	inodes_put(view->inodes, name.dir);
	if (data)
		data->change_count = change_count;
	return data;
}

bool ahead_data_is_current(const struct file_data *data, const struct inode *inode)
{
	return data->epoch == ahead.epoch && data->change_count == inode->change_count && !inode->has_twin;
}

static void file_spoil(const struct identity *file)
{
	ahead.changes++;
	if (!ahead.table)
		return;
	TABLE_EACH (entry, &ahead.table->by_file, file_hash(0, file->ino), struct ahead_entry, by_file)
		if (entry->ino == file->ino)
			ahead_entry_spoil(entry);
}

void ahead_note_change(const struct identity *file)
{
	if (!ahead.view)
		return;

	GUARD(&ahead.pool.lock);
	file_spoil(file);
}

void ahead_note_name(const struct inode *dir, const char *name, bool is_gone)
{
	if (!ahead.view)
		return;

	GUARD(&ahead.pool.lock);
	struct ahead_dir *known = ahead.table ? ahead_dir_find(ahead.table, &dir->identity, false) : NULL;
	struct ahead_entry *entry = known ? ahead_entry_find(ahead.table, known, name, true) : NULL;

	file_spoil(&dir->identity);
	if (known && !entry)
		ahead_table_drop();
	if (!entry)
		return;
	known->version++;
	known->has_listing = false;
	ahead_entry_spoil(entry);
	entry->state = is_gone ? AHEAD_MISSING : AHEAD_UNKNOWN;
}
