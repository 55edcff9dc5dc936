/*
 * What has been fetched ahead, and what is to be. It is all dropped at once, by starting a new table, so no
 * folder or entry goes while someone holds its table. Private to the ahead files, and under the pool's lock.
 */
#pragma once

#include "fs/view/cache/ahead-trail.h"
#include "fs/view/cache/ahead.h"
#include "fs/view/common/io-pool.h"

#define AHEAD_FILE_MAX ((off_t)256 * 1024)

enum ahead_state {
	AHEAD_UNKNOWN,
	AHEAD_KNOWN,
	AHEAD_MISSING,
};

/* In the order in which an entry gets them. */
enum ahead_task {
	AHEAD_NO_TASK,
	AHEAD_STAT,
	AHEAD_LIST,
	AHEAD_READ,
};

struct ahead_entry {
	struct table_item by_name, by_file; /* the second only if ino is set */
	struct list link, queued;
	struct ahead_dir *dir;
	uint64_t ino;
	unsigned char type;
	enum ahead_state state;
	enum ahead_task task;
	bool is_running, is_awaited;
	bool is_listed;
	bool is_spoiled;  /* the view has changed it, so it is never fetched again */
	bool was_given;   /* to a lookup */
	bool was_read;    /* or is no file to read ahead */
	bool is_recalled; /* the last job used it */
	bool was_opened;  /* a folder, for its own tasks */
	struct backing backing;
	struct file_data *data;
	char name[];
};

struct ahead_dir {
	struct table_item item;
	struct list link, entries, queued;
	struct identity identity;
	struct pin *pin; /* while it has tasks */
	unsigned tasks;

	bool is_listing, was_listed;
	bool is_whole;    /* a name without an entry is missing */
	bool has_listing; /* the entries are its listing, which has not been given out */
	unsigned version; /* rises when the view changes its names */

	unsigned uses, recalled_uses, folder_uses, misses, reads;
	bool is_walked, is_read; /* so its folders, or its files, are fetched too */
};

struct ahead_table {
	unsigned refs;
	int64_t until_us;
	struct table dirs, by_name, by_file;
	struct list all_dirs;
	struct list listings, names, reads; /* the queues: of folders, and twice of entries */
	size_t count;
	unsigned pinned;
};

struct ahead {
	struct io_pool pool;
	pthread_cond_t fetched;
	struct view *_Atomic view; /* NULL: nothing is fetched ahead */
	bool (*has_data)(struct view *view, const struct backing *file);
	struct ahead_table *table;
	atomic_uint epoch;
	uint64_t changes;
	int name_credit, read_credit;
	struct trail used, recalled; /* since the newest job began, and before that */
	_Atomic size_t data_bytes;
};

extern struct ahead ahead;

/* A reference to the present one, which is made if need be. NULL: out of memory. */
struct ahead_table *ahead_table_hold(void);
void ahead_table_put(struct ahead_table *table);
DEFINE_AUTO(ahead_table, ahead_table_put)
void ahead_table_drop(void);

/* With adds, NULL means that there is no room. */
struct ahead_dir *ahead_dir_find(struct ahead_table *table, const struct identity *identity, bool adds);
struct ahead_entry *ahead_entry_find(struct ahead_table *table, struct ahead_dir *dir, const char *name,
				     bool adds);
void ahead_entry_set_ino(struct ahead_table *table, struct ahead_entry *entry, uint64_t ino);

/* What is known of it, or is being fetched, may be out of date. */
void ahead_entry_spoil(struct ahead_entry *entry);

/* False for the names that the gate works on by itself, in a git directory or beside one. Also for scratch
 * and HOME, which every job looks up whatever it is going to do. */
bool ahead_name_is_plain(const char *name);

/* ahead-fetch.c. What waits for the volume releases the lock meanwhile. */

/* Gives the folder a descriptor for its tasks. False if too many have one. Each is followed by the next. */
bool ahead_dir_enter(struct ahead_table *table, struct ahead_dir *dir, struct pin *pin);
void ahead_dir_leave(struct ahead_table *table, struct ahead_dir *dir);

/*
 * All for a folder that has been entered. The first lists it now. The second has whatever its entries lack
 * fetched before the rest, and the third its listing too. The last does so for what the last job used there.
 */
void ahead_dir_list(struct ahead_table *table, struct ahead_dir *dir);
void ahead_dir_hurry(struct ahead_table *table, struct ahead_dir *dir);
void ahead_dir_queue(struct ahead_table *table, struct ahead_dir *dir);
void ahead_dir_recall(struct ahead_table *table, struct ahead_dir *dir);

/* The first queues the entry's next task, if its folder has been entered. The second does that task now. */
void ahead_entry_queue(struct ahead_table *table, struct ahead_entry *entry);
void ahead_entry_run(struct ahead_table *table, struct ahead_entry *entry);

bool ahead_has_work(struct ahead_table *table);
int64_t ahead_work(void);
