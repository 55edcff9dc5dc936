#include "sched/system/stamps.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"

#define STAMPS_MAX 2048

/* File times move with the kernel's tick, and on some filesystems only in whole seconds. */
#define TICK_US 20000
#define COARSE_TICK_US 2000000

struct state {
	int64_t error, device, inode, mode, user, group, changed_ns;
};

struct stamp {
	char *path;
	bool is_passage;
	struct state state;
};

static struct state state_read(const char *path, bool is_passage)
{
	struct stat status;

	if (stat(path, &status) < 0)
		return (struct state){ .error = errno };
	return (struct state){
		.device = (int64_t)status.st_dev,
		.inode = (int64_t)status.st_ino,
		.mode = status.st_mode,
		.user = status.st_uid,
		.group = status.st_gid,
		.changed_ns = is_passage ? 0 : status.st_ctim.tv_sec * 1000000000LL + status.st_ctim.tv_nsec,
	};
}

static bool stamps_append(struct stamps *stamps, const char *path, bool is_passage)
{
	int64_t now_us = clock_node_us();
	struct stamp stamp = { .is_passage = is_passage, .state = state_read(path, is_passage) }, *items;
	int64_t changed_ns = stamp.state.changed_ns;

	if (llabs(now_us - changed_ns / 1000) < (changed_ns % 1000000000 ? TICK_US : COARSE_TICK_US))
		stamps->error = stamps->error ?: -EAGAIN;
	if (stamps->count == STAMPS_MAX)
		stamps->error = -E2BIG;
	if (stamps->error)
		return false;
	items = reallocarray(stamps->items, stamps->count + 1, sizeof(*items));
	stamps->items = items ?: stamps->items;
	stamp.path = items ? strdup(path) : NULL;
	if (stamp.path)
		items[stamps->count++] = stamp;
	else
		stamps->error = -ENOMEM;
	return !stamps->error && !stamp.state.error;
}

bool stamps_add(struct stamps *stamps, const char *path)
{
	return stamps_append(stamps, path, false);
}

bool stamps_add_passage(struct stamps *stamps, const char *path)
{
	return stamps_append(stamps, path, true);
}

bool stamps_have(const struct stamps *stamps, const char *path)
{
	for (size_t i = stamps->count; i-- > 0;) {
		if (strcmp(stamps->items[i].path, path) == 0)
			return true;
	}
	return false;
}

bool stamps_are_current(const struct stamps *stamps)
{
	for (size_t i = 0; i < stamps->count; i++) {
		struct state now = state_read(stamps->items[i].path, stamps->items[i].is_passage);

		if (memcmp(&now, &stamps->items[i].state, sizeof(now)) != 0)
			return false;
	}
	return true;
}

void stamps_clear(struct stamps *stamps)
{
	while (stamps->count > 0)
		free(stamps->items[--stamps->count].path);
	free(stamps->items);
	*stamps = (struct stamps){ 0 };
}
