#include "fs/view/cache/ahead-trail.h"

#include <string.h>

#define COUNT_MAX 16384

struct trail_dir *trail_find(const struct trail *trail, const struct identity *dir)
{
	TABLE_EACH (known, &trail->by_identity, file_hash(dir->dev, dir->ino), struct trail_dir, item)
		if (identity_equal(&known->identity, dir))
			return known->is_spent ? NULL : known;
	return NULL;
}

static struct trail_dir *dir_add(struct trail *trail, const struct identity *identity)
{
	struct trail_dir *dir = malloc(sizeof(*dir));

	if (!dir)
		return NULL;
	*dir = (struct trail_dir){ .older = trail->newest, .identity = *identity };
	table_add(&trail->by_identity, &dir->item, file_hash(identity->dev, identity->ino));
	trail->newest = dir;
	return dir;
}

void trail_add(struct trail *trail, const struct identity *dir, const char *name, uint64_t ino)
{
	struct trail_dir *known =
		trail->count < COUNT_MAX ? trail_find(trail, dir) ?: dir_add(trail, dir) : NULL;
	char record[sizeof(ino) + NAME_MAX + 1];

	if (!known)
		return;
	trail->count++;
	known->was_listed |= !name;
	if (!name)
		return;
	memcpy(record, &ino, sizeof(ino));
	memcpy(record + sizeof(ino), name, strlen(name) + 1);
	buffer_append(&known->names, record, sizeof(ino) + strlen(name) + 1);
}

const char *trail_next(const struct trail_dir *dir, size_t *offset, uint64_t *ret_ino)
{
	const char *record;

	if (*offset >= buffer_size(&dir->names))
		return NULL;
	record = buffer_front(&dir->names) + *offset;
	memcpy(ret_ino, record, sizeof(*ret_ino));
	*offset += sizeof(*ret_ino) + strlen(record + sizeof(*ret_ino)) + 1;
	return record + sizeof(*ret_ino);
}

void trail_clear(struct trail *trail)
{
	for (struct trail_dir *dir = trail->newest, *older; dir; dir = older) {
		older = dir->older;
		buffer_clear(&dir->names);
		free(dir);
	}
	table_clear(&trail->by_identity);
	*trail = (struct trail){ 0 };
}
