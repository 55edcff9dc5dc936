#include "base/table.h"

#include <assert.h>
#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

struct mapped_file {
	struct table_item item;
	uint64_t dev, ino;
	unsigned value;
};

static struct table_item **bucket_of(struct table *table, uint64_t hash)
{
	return table->buckets ? &table->buckets[hash & table->mask] : &table->only_bucket;
}

struct table_item *table_chain(const struct table *table, uint64_t hash)
{
	return table->buckets ? table->buckets[hash & table->mask] : table->only_bucket;
}

static void table_grow(struct table *table)
{
	size_t size = (table->mask + 1) * 2;
	struct table_item **buckets = calloc(size, sizeof(void *));

	if (!buckets)
		return;
	for (size_t i = 0; i <= table->mask; i++) {
		for (struct table_item *item = table_chain(table, i), *next; item; item = next) {
			next = item->next;
			item->next = buckets[item->hash & (size - 1)];
			buckets[item->hash & (size - 1)] = item;
		}
	}
	free(table->buckets);
	table->buckets = buckets;
	table->mask = size - 1;
}

void table_add(struct table *table, struct table_item *item, uint64_t hash)
{
	struct table_item **bucket;

	if (table->count > table->mask)
		table_grow(table);
	bucket = bucket_of(table, hash);
	*item = (struct table_item){ .next = *bucket, .hash = hash };
	*bucket = item;
	table->count++;
}

void table_remove(struct table *table, struct table_item *item)
{
	struct table_item **at = bucket_of(table, item->hash);

	while (*at && *at != item)
		at = &(*at)->next;
	assert(*at);
	*at = item->next;
	table->count--;
}

void table_clear(struct table *table)
{
	free(table->buckets);
	*table = (struct table){ 0 };
}

uint64_t text_hash(const char *text)
{
	return XXH64(text, strlen(text), 0);
}

uint64_t file_hash(uint64_t dev, uint64_t ino)
{
	return (ino ^ dev << 20) * 0x9e3779b97f4a7c15ULL >> 24;
}

unsigned *file_map_find(struct table *map, uint64_t dev, uint64_t ino)
{
	uint64_t hash = file_hash(dev, ino);

	TABLE_EACH (file, map, hash, struct mapped_file, item)
		if (file->dev == dev && file->ino == ino)
			return &file->value;
	return NULL;
}

unsigned *file_map_add(struct table *map, uint64_t dev, uint64_t ino)
{
	unsigned *found = file_map_find(map, dev, ino);
	struct mapped_file *file = found ? NULL : malloc(sizeof(*file));

	if (!file)
		return found;
	*file = (struct mapped_file){ .dev = dev, .ino = ino };
	table_add(map, &file->item, file_hash(dev, ino));
	return &file->value;
}

void file_map_clear(struct table *map)
{
	for (size_t i = 0; i <= map->mask; i++) {
		for (struct table_item *item = table_chain(map, i), *next; item; item = next) {
			next = item->next;
			free(item);
		}
	}
	table_clear(map);
}
