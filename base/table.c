#include "base/table.h"

#include <stdlib.h>

static struct table_item **bucket_of(struct table *table, uint64_t hash)
{
	return table->buckets ? &table->buckets[hash & table->mask] : &table->only_bucket;
}

struct table_item *table_chain(struct table *table, uint64_t hash)
{
	return *bucket_of(table, hash);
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

	while (*at != item)
		at = &(*at)->next;
	*at = item->next;
	table->count--;
}
