/*
 * Whatever an archive holds, an import stays inside its folder and its limits. The unit test and the fuzz
 * target share this check, and run it in an empty folder.
 */
#pragma once

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "base/io.h"
#include "base/jsonx.h"
#include "base/tree.h"
#include "fs/pack/format.h"
#include "fs/pack/serve.h"

#define FORGED_BYTES 600
#define FORGED_INODES 8

static inline void forge_member(struct archive *archive, struct digest *digest, struct archive_entry *entry,
				const char *data)
{
	size_t size = archive_entry_size(entry);

	digest_add_entry(digest, entry);
	digest_add_block(digest, 0, data, size);
	archive_write_header(archive, entry);
	archive_write_data(archive, data, size);
	archive_entry_free(entry);
}

static inline struct archive_entry *forge_entry(const char *path, mode_t mode, size_t size)
{
	struct archive_entry *entry = archive_entry_new();

	archive_entry_copy_pathname(entry, path);
	archive_entry_set_mode(entry, mode);
	archive_entry_set_size(entry, (int64_t)size);
	return entry;
}

/* Each four bytes choose a member: its kind, path, target or size, and mode. The checksum is right. */
static inline void forge_archive(int fd, const uint8_t *data, size_t size)
{
	static const char *const paths[] = { "files/a",
					     "files/b",
					     "files/a/kept",
					     "files/b/c",
					     "files/a/b",
					     "state/git",
					     "state/git/a",
					     "state/git/a/b",
					     "state/a",
					     "state/use.lock",
					     "../outside",
					     "../../outside",
					     "../../outside/kept",
					     "/",
					     "files/../../outside/new",
					     "files/b/a/kept" };
	static const mode_t types[] = { S_IFREG, S_IFDIR, S_IFLNK, 0, S_IFREG, S_IFDIR, S_IFIFO, S_IFCHR };
	static const char manifest[] = "{\"format\": 1, \"context_id\": \"a\", \"bytes\": 0}", zeros[256];
	struct archive *archive = archive_write_new();
	char checksum[PACK_DIGEST_SIZE], path[64];
	struct digest digest;

	digest_start(&digest);
	archive_write_set_format_pax(archive);
	archive_write_open_fd(archive, fd);
	forge_member(archive, &digest, forge_entry(PACK_MANIFEST, S_IFREG, strlen(manifest)), manifest);
	forge_member(archive, &digest, forge_entry("files/", S_IFDIR | 0755, 0), "");
	forge_member(archive, &digest, forge_entry("state/", S_IFDIR | 0755, 0), "");
	for (; size >= 4; data += 4, size -= 4) {
		mode_t type = types[data[0] % COUNT_OF(types)];
		struct archive_entry *entry;

		snprintf(path, sizeof(path), "%s%s", paths[data[1] % COUNT_OF(paths)],
			 type == S_IFDIR ? "/" : "");
		entry = forge_entry(path, type | (data[3] * 0111 & 07777), type == S_IFREG ? data[2] : 0);
		if (type == S_IFLNK)
			archive_entry_copy_symlink(entry, paths[data[2] % COUNT_OF(paths)]);
		if (type == 0)
			archive_entry_copy_hardlink(entry, paths[data[2] % COUNT_OF(paths)]);
		forge_member(archive, &digest, entry, zeros);
	}
	digest_format(&digest, checksum);
	forge_member(archive, &digest, forge_entry(PACK_CHECKSUM, S_IFREG, strlen(checksum)), checksum);
	archive_write_free(archive);
}

static struct amount forged_found;

static inline int forged_look(const char *path, const struct stat *status, int kind, struct FTW *place)
{
	(void)path, (void)kind, (void)place;
	forged_found.inodes++;
	forged_found.bytes += S_ISREG(status->st_mode) ? status->st_size / (off_t)status->st_nlink : 0;
	return S_ISCHR(status->st_mode) ||
	       (S_ISREG(status->st_mode) && status->st_mode & (S_ISUID | S_ISGID));
}

/* 1 if the archive was taken, 0 if it was refused, and -1 if it did harm. */
static inline int forged_import(int archive_fd)
{
	struct pack_request request = { .op = PACK_IMPORT,
					.archive_fd = archive_fd,
					.job_limit = { FORGED_BYTES, FORGED_INODES },
					.other_limit = { FORGED_BYTES, FORGED_INODES } };
	AUTO(json_decref) json_t *result = NULL;
	struct stat kept, outside;
	struct fault fault;
	bool is_safe;
	int r;

	if (mkdir("tree", 0755) < 0 || mkdir("outside", 0700) < 0 ||
	    mknod("outside/kept", S_IFREG | 0600, 0) < 0)
		return -1;
	request.files_fd = open("tree", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	request.is_local = false;
	lseek(archive_fd, 0, SEEK_SET);
	r = pack_read(&request, &result, &fault);
	close(request.files_fd);
	forged_found = (struct amount){ 0, -1 };
	is_safe = nftw("tree", forged_look, 16, FTW_PHYS) == 0 &&
		  forged_found.bytes <= 2 * (int64_t)FORGED_BYTES &&
		  forged_found.inodes <= 2 * (int64_t)FORGED_INODES && stat("outside/kept", &kept) == 0 &&
		  kept.st_mode == (S_IFREG | 0600) && kept.st_nlink == 1 && kept.st_size == 0 &&
		  stat("outside", &outside) == 0 && outside.st_mode == (S_IFDIR | 0700) &&
		  unlink("outside/kept") == 0 && rmdir("outside") == 0;
	return is_safe && tree_remove(AT_FDCWD, "tree", &fault) == 0 ? r >= 0 : -1;
}

static inline int forged_import_of(const uint8_t *choices, size_t size)
{
	AUTO(close) int fd = memfd_create("archive", MFD_CLOEXEC);

	forge_archive(fd, choices, size);
	return forged_import(fd);
}
