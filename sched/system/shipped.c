#include "sched/system/shipped.h"

#include <md5.h>
#include <stdio.h>
#include <string.h>

struct entry {
	struct table_item item;
	char md5[MD5_DIGITS + 1];
	char name[];
};

static int shipped_add(struct shipped *shipped, const struct package_record *record)
{
	size_t size = strlen(record->name) + 1;
	struct entry *entry = malloc(sizeof(*entry) + size);

	if (!entry)
		return -ENOMEM;
	snprintf(entry->md5, sizeof(entry->md5), "%s", record->md5);
	memcpy(entry->name, record->name, size);
	table_add(&shipped->records, &entry->item, text_hash(entry->name));
	return 0;
}

int shipped_load(struct shipped *shipped, const char *path, bool (*parse)(char *, struct package_record *))
{
	FILE *stream = fopen(path, "re");
	AUTO(free) char *line = NULL;
	struct package_record record;
	size_t capacity = 0;
	int r = 0;

	if (!stream)
		return 0;
	while (r == 0 && getline(&line, &capacity, stream) > 0)
		r = parse(line, &record) ? shipped_add(shipped, &record) : 0;
	fclose(stream);
	return r;
}

void shipped_clear(struct shipped *shipped)
{
	for (size_t i = 0; shipped->records.count > 0 && i <= shipped->records.mask; i++)
		for (struct table_item *item = table_chain(&shipped->records, i), *next; item; item = next) {
			next = item->next;
			free(CONTAINER_OF(item, struct entry, item));
		}
	table_clear(&shipped->records);
}

/* md5 may be NULL. */
static bool shipped_find(const struct shipped *shipped, const char *name, const char *md5)
{
	uint64_t hash = text_hash(name);

	TABLE_EACH (entry, &shipped->records, hash, struct entry, item) {
		if (!strcmp(entry->name, name) && (!md5 || !strcmp(entry->md5, md5)))
			return true;
	}
	return false;
}

bool shipped_has(const struct shipped *shipped, const char *name)
{
	return shipped_find(shipped, name, NULL);
}

bool shipped_is_unchanged(const struct shipped *shipped, const char *name, const char *data, size_t size)
{
	char md5[MD5_DIGEST_STRING_LENGTH];

	return shipped_find(shipped, name, MD5Data((const uint8_t *)data, size, md5));
}
