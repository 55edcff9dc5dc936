#include "fs/pack/format.h"

#include <endian.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/path.h"
#include "fs/context/pack.h"

bool bytes_are_zero(const char *bytes, size_t size)
{
	return size == 0 || (!bytes[0] && memcmp(bytes, bytes + 1, size - 1) == 0);
}

void digest_start(struct digest *digest)
{
	XXH3_INITSTATE(&digest->state);
	XXH3_128bits_reset(&digest->state);
}

void digest_add(struct digest *digest, const void *data, size_t size)
{
	XXH3_128bits_update(&digest->state, data, size);
}

static void digest_add_number(struct digest *digest, uint64_t number)
{
	number = htole64(number);
	digest_add(digest, &number, sizeof(number));
}

static void digest_add_text(struct digest *digest, const char *text)
{
	digest_add(digest, text ?: "", strlen(text ?: "") + 1);
}

/* A sum, since libarchive doesn't keep their order. */
static uint64_t xattrs_sum(struct archive_entry *entry)
{
	uint64_t sum = 0;
	const void *value;
	const char *name;
	size_t size;

	archive_entry_xattr_reset(entry);
	while (archive_entry_xattr_next(entry, &name, &value, &size) == ARCHIVE_OK)
		sum += XXH3_64bits_withSeed(value, size, XXH3_64bits(name, strlen(name)));
	return sum;
}

void digest_add_entry(struct digest *digest, struct archive_entry *entry)
{
	digest->offset = 0;
	digest_add_text(digest, archive_entry_pathname(entry));
	digest_add_text(digest, archive_entry_hardlink(entry));
	if (archive_entry_hardlink(entry))
		return;
	digest_add_text(digest, archive_entry_symlink(entry));
	digest_add_number(digest, archive_entry_mode(entry));
	digest_add_number(digest, archive_entry_uid(entry));
	digest_add_number(digest, archive_entry_gid(entry));
	digest_add_number(digest, archive_entry_size(entry));
	digest_add_number(digest, archive_entry_mtime(entry));
	digest_add_number(digest, archive_entry_mtime_nsec(entry));
	digest_add_number(digest, xattrs_sum(entry));
}

void digest_add_block(struct digest *digest, int64_t offset, const void *data, size_t size)
{
	if (size == 0)
		return;
	if (offset != digest->offset)
		digest_add_number(digest, offset);
	digest_add(digest, data, size);
	digest->offset = offset + (int64_t)size;
}

const char *digest_format(const struct digest *digest, char text[PACK_DIGEST_SIZE])
{
	XXH128_hash_t hash = XXH3_128bits_digest(&digest->state);

	snprintf(text, PACK_DIGEST_SIZE, "%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
	return text;
}

/* How many names the path has, or 0 if one of them is none. */
static size_t path_depth(const char *path)
{
	size_t depth = 0;

	for (; *path; depth++) {
		size_t size = strcspn(path, "/");

		if (size > NAME_MAX || (size <= 2 && strncmp(path, "..", size) == 0))
			return 0;
		path += size + (path[size] == '/');
	}
	return depth;
}

enum pack_area pack_area_of(const char *path)
{
	size_t depth = path_depth(path);
	const char *rest = path_beneath(path, PACK_STATE);
	char name[NAME_MAX + 1];

	if (depth == 0 || strlen(path) > PACK_PATH_MAX || (!rest && !path_beneath(path, PACK_FILES)))
		return AREA_NONE;
	if (depth == 1)
		return AREA_TRUSTED;
	if (!rest)
		return AREA_JOB;
	snprintf(name, sizeof(name), "%.*s", (int)strcspn(rest, "/"), rest);
	if (!pack_takes_state(name))
		return AREA_NONE;
	return depth > 3 && strcmp(name, USAGE_SCAN_GIT) == 0 ? AREA_JOB : AREA_TRUSTED;
}
