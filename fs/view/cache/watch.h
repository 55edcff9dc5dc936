/*
 * The kernel's notices of changes on a local disk, from a fanotify group that needs no privilege.
 *
 * A notice names an inode by its key, a digest of its file handle. Two inodes may share one, so a key can
 * cause needless work but hides nothing. Thread-safe.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct notice {
	bool is_loss;    /* notices were lost; nothing else is set */
	bool is_own;     /* this process caused it */
	bool is_certain; /* false: a writer closed the file, and may have changed it through a mapping */
	bool is_of_name; /* name was made, removed or moved */
	bool is_move;
	bool is_of_folder;
	bool is_gone;   /* the inode is deleted, and its watch with it */
	uint64_t inode; /* the inode that changed, or 0 */
	uint64_t dir;   /* where it happened, or 0 */
	const char *name;
};

/* Returns the group's descriptor, which can be polled. */
int watch_open(void);

/* How many watches one server may take of those that its user has. */
size_t watch_budget(void);

/* fd may be O_PATH. A key is never 0. */
int watch_key(int fd, uint64_t *ret);

/* The watch lasts until the inode is deleted. A folder's also hears writes made by the names in it. */
int watch_add(int group, int fd, bool is_folder);

/* Watches fd's folder and all beneath it. Returns their count, or an error if any was left out. */
int watch_add_tree(int group, int fd, size_t folders_max);

/* Reports at least every notice that was waiting when it was called. */
typedef void watch_notice_fn(void *data, const struct notice *notice);
void watch_read(int group, watch_notice_fn *report, void *data);

/* A digest of what is mounted beneath fd's folder, of which no notice tells. */
uint64_t watch_mounts_digest(int fd);
