/* What must hold of the history's readers for any input. test-history.c and fuzz-history.c both check it. */
#pragma once

#include <sha1.h>
#include <stdlib.h>
#include <string.h>

#include "fs/history/content.h"
#include "fs/history/xattrs.h"
#include "fs/view/gate/git-index.h"

#define PROPERTY(condition) ((condition) ? (void)0 : abort())

static inline void check_step_name(const char *text)
{
	struct step_name name;

	if (step_name_parse(text, &name) == 0)
		PROPERTY(strcmp(strrchr(STEP_PATH(&name), '/') + 1, text) == 0);
}

static inline void check_xattrs(const char *data, size_t size)
{
	const char *name, *value;
	size_t at = 0, value_size;

	while (xattrs_next(data, size, &at, &name, &value, &value_size) > 0)
		PROPERTY(name + strlen(name) < value && value + value_size <= data + size);
}

/* An index equals itself or can't be followed, and never equals one with another header. */
static inline void check_index(const unsigned char *data, size_t size)
{
	AUTO(free) unsigned char *copy = malloc(size + 1);

	memcpy(copy, data, size);
	if (size > 11 && git_index_equal(data, copy, size)) {
		copy[11] ^= 1;
		PROPERTY(!git_index_equal(data, copy, size));
	}
}

static inline void index_seal(unsigned char *data, size_t size)
{
	SHA1_CTX state;

	SHA1Init(&state);
	SHA1Update(&state, data, size - SHA1_DIGEST_LENGTH);
	SHA1Final(data + size - SHA1_DIGEST_LENGTH, &state);
}

static inline bool stat_invert(struct git_stat *seen)
{
	*seen = (struct git_stat){ ~seen->ctime, ~seen->ctime_ns, ~seen->ino };
	return true;
}

/* Once it has the right checksum, amending changes only what git caches, and can be reversed. */
static inline void check_amending(const unsigned char *data, size_t size)
{
	AUTO(free) unsigned char *old = memcpy(malloc(size + !size), data, size);
	AUTO(free) unsigned char *new = NULL;

	if (size >= SHA1_DIGEST_LENGTH)
		index_seal(old, size);
	new = memcpy(malloc(size + !size), old, size);
	if (!git_index_amend_data(new, size, stat_invert))
		return;
	PROPERTY(memcmp(old, new, size) != 0 &&
		 git_index_equal(old, new, size) == git_index_equal(old, old, size));
	PROPERTY(git_index_amend_data(new, size, stat_invert) && memcmp(old, new, size) == 0);
}

static inline void check_model(const struct model *model)
{
	char path[PATH_MAX];

	LIST_EACH (slot, &model->slots, struct model_slot, link)
		for (int time = 0; time < TIME_COUNT; time++)
			PROPERTY(model_path(slot, time, path) < 0 || strlen(path) >= strlen(slot->name));
	LIST_EACH (file, &model->files, struct model_file, link) {
		content_is_whole(file, TIME_BEFORE);
		content_is_whole(file, TIME_AFTER);
	}
}

/* Returns how many records it has. They take turns among three steps, as their times say. */
static inline int check_journal(const void *data, size_t size)
{
	struct history_step three[] = { { .name = { .begin_us = 1, .end_us = 2 }, .is_selected = true },
					{ .name = { .begin_us = 3, .end_us = 0 }, .is_selected = true },
					{ .name = { .begin_us = 4, .end_us = 5 } } };
	AUTO(fclose) FILE *file = size ? fmemopen((void *)data, size, "r") : NULL;
	AUTO(model_clear) struct model model = { 0 };
	static struct record record;
	int count = 0, r = 0;

	list_init(&model.files);
	list_init(&model.slots);
	model.root = model_file_new(&model, S_IFDIR);
	for (; file && journal_next(file, &record) > 0; count++)
		r = r
			    ?: model_apply(&model, &three[(uint64_t)record.head.time_us % COUNT_OF(three)],
					   &record);
	check_model(&model);
	return count;
}

/* Makes a sound record of each 6 bytes, among a few names and inodes, so that the model sees any order of
 * them. */
static inline void journal_from_bytes(const unsigned char *data, size_t size, struct journal *ret)
{
	static const char *const paths[] = { "a", "b", "a/a", "a/b", "b/a", "a/a/a", "a/b/a", "b/a/b" };

	for (size_t at = 0; at + 6 <= size; at += 6) {
		const unsigned char *byte = data + at;
		struct record_head head = { .type = RECORD_INTENT +
						    byte[0] % (RECORD_TYPE_END - RECORD_INTENT),
					    .flags = byte[1] % RECORD_IS_CLONED,
					    .mode = (byte[2] & 1 ? S_IFDIR : S_IFREG) | 0700,
					    .ino = 1 + byte[2] / 2 % 4,
					    .size = byte[3],
					    .offset = byte[4] / 8,
					    .time_us = byte[5] };

		PROPERTY(journal_add(ret, &head, paths[byte[3] % 8], paths[byte[4] % 8], NULL) == 0);
	}
}
