/* An intrusive hash table with chaining. A zeroed one is empty. Not thread-safe. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct table_item {
	struct table_item *next;
	uint64_t hash;
};

struct table {
	struct table_item **buckets, *only_bucket;
	size_t mask, count;
};

/* The chain that holds every item with this hash, among others. */
struct table_item *table_chain(struct table *table, uint64_t hash);

/* Can't fail: without memory to grow, the chains get longer. */
void table_add(struct table *table, struct table_item *item, uint64_t hash);
void table_remove(struct table *table, struct table_item *item);
