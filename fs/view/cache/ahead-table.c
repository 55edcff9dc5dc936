#include "fs/view/cache/ahead-table.h"

#include <string.h>

#include "base/clock.h"
#include "fs/view/common/git-names.h"

#define AGE_MAX_US 5000000
#define COUNT_MAX 65536

struct ahead ahead = { .pool = IO_POOL_INIT(ahead_work), .fetched = PTHREAD_COND_INITIALIZER };

void ahead_data_free(struct file_data *data)
{
	if (data)
		ahead.data_bytes -= data->size;
	free(data);
}

void ahead_table_put(struct ahead_table *table)
{
	if (--table->refs > 0)
		return;
	LIST_EACH (dir, &table->all_dirs, struct ahead_dir, link) {
		LIST_EACH (entry, &dir->entries, struct ahead_entry, link) {
			ahead_data_free(entry->data);
			free(entry);
		}
		pin_put(dir->pin);
		free(dir);
	}
	table_clear(&table->dirs);
	table_clear(&table->by_name);
	table_clear(&table->by_file);
	free(table);
}

void ahead_table_drop(void)
{
	ahead.epoch++;
	if (ahead.table)
		ahead_table_put(TAKE(ahead.table));
}

struct ahead_table *ahead_table_hold(void)
{
	struct ahead_table *table = ahead.table;

	if (table && (table->count >= COUNT_MAX || clock_steady_us() >= table->until_us))
		ahead_table_drop();
	if (!ahead.table && (table = ahead.table = malloc(sizeof(*table)))) {
		*table = (struct ahead_table){ .refs = 1, .until_us = clock_steady_us() + AGE_MAX_US };
		list_init(&table->all_dirs);
		list_init(&table->listings);
		list_init(&table->names);
		list_init(&table->reads);
	}
	if (ahead.table)
		ahead.table->refs++;
	return ahead.table;
}

struct ahead_dir *ahead_dir_find(struct ahead_table *table, const struct identity *identity, bool adds)
{
	uint64_t hash = file_hash(identity->dev, identity->ino);
	struct ahead_dir *dir;

	TABLE_EACH (known, &table->dirs, hash, struct ahead_dir, item)
		if (identity_equal(&known->identity, identity))
			return known;
	dir = adds && table->count < COUNT_MAX ? calloc(1, sizeof(*dir)) : NULL;
	if (!dir)
		return NULL;
	dir->identity = *identity;
	list_init(&dir->entries);
	list_append(&table->all_dirs, &dir->link);
	table_add(&table->dirs, &dir->item, hash);
	table->count++;
	return dir;
}

struct ahead_entry *ahead_entry_find(struct ahead_table *table, struct ahead_dir *dir, const char *name,
				     bool adds)
{
	uint64_t hash = file_hash((uintptr_t)dir, text_hash(name));
	size_t size = strlen(name) + 1;
	struct ahead_entry *entry;

	TABLE_EACH (known, &table->by_name, hash, struct ahead_entry, by_name)
		if (known->dir == dir && strcmp(known->name, name) == 0)
			return known;
	entry = adds && table->count < COUNT_MAX ? calloc(1, sizeof(*entry) + size) : NULL;
	if (!entry)
		return NULL;
	entry->dir = dir;
	memcpy(entry->name, name, size);
	list_append(&dir->entries, &entry->link);
	table_add(&table->by_name, &entry->by_name, hash);
	table->count++;
	return entry;
}

void ahead_entry_set_ino(struct ahead_table *table, struct ahead_entry *entry, uint64_t ino)
{
	if (entry->ino)
		table_remove(&table->by_file, &entry->by_file);
	entry->ino = ino;
	if (ino)
		table_add(&table->by_file, &entry->by_file, file_hash(0, ino));
}

void ahead_entry_spoil(struct ahead_entry *entry)
{
	entry->is_spoiled = true;
	if (entry->state == AHEAD_KNOWN)
		entry->state = AHEAD_UNKNOWN;
	ahead_data_free(TAKE(entry->data));
}

bool ahead_name_is_plain(const char *name)
{
	return !git_name_find(name) && !strstr(name, GIT_NAME_SUFFIX) && strcmp(name, ".git") != 0 &&
	       strcmp(name, "index") != 0 && strcmp(name, CONTEXT_SCRATCH) != 0 &&
	       strcmp(name, CONTEXT_HOME) != 0;
}
