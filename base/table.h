/* An intrusive hash table with chaining. A zeroed one is empty. Not thread-safe. */
#pragma once

#include <stdint.h>

#include "base/cleanup.h"

struct table_item {
	struct table_item *next;
	uint64_t hash;
};

struct table {
	struct table_item **buckets, *only_bucket;
	size_t mask, count;
};

/* The chain that holds every item with this hash, among others. */
struct table_item *table_chain(const struct table *table, uint64_t hash);

/* Declares each, and runs the body for the members that have this hash. The body must not change the table.
 */
#define TABLE_EACH(each, table, wanted, type, member)                                                        \
	for (__typeof__(type) *(each) =                                                                      \
		     table_member(table_chain(table, wanted), wanted, offsetof(type, member));               \
	     (each); (each) = table_member((each)->member.next, wanted, offsetof(type, member)))

static inline void *table_member(struct table_item *item, uint64_t hash, size_t offset)
{
	while (item && item->hash != hash)
		item = item->next;
	return item ? (char *)item - offset : NULL;
}

/* Can't fail: without memory to grow, the chains get longer. */
void table_add(struct table *table, struct table_item *item, uint64_t hash);
void table_remove(struct table *table, struct table_item *item);

/* Leaves it empty. The items are not touched. */
void table_clear(struct table *table);

/* For a string, and for a file's device and inode number. */
uint64_t text_hash(const char *text);
uint64_t file_hash(uint64_t dev, uint64_t ino);

/* A table as a map from files to numbers. Adding finds the number, or starts it at 0. NULL: out of memory. */
unsigned *file_map_add(struct table *map, uint64_t dev, uint64_t ino);
unsigned *file_map_find(struct table *map, uint64_t dev, uint64_t ino);
void file_map_clear(struct table *map);
