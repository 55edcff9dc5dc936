/* Making and opening a context. Other files of this folder have the rest of context.h. */
#include "fs/context/context.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/log.h"
#include "base/path.h"
#include "base/tree.h"
#include "fs/context/metadata.h"
#include "fs/context/pack.h"
#include "fs/context/quota-store.h"
#include "fs/volume/state.h"
#include "fs/volume/storage.h"

void context_close(struct context *context)
{
	if (!context)
		return;
	fd_close(&context->fd);
	fd_close(&context->state_fd);
	/* Not unlocked: a child that was handed this descriptor keeps the context in use. */
	fd_close(&context->use_fd);
	free(context->state_path);
	free(context);
}

/* All of an open context but its fd. NULL on failure. */
static struct context *context_enter(struct volume *volume, const char *id, struct fault *fault)
{
	AUTO(context_close) struct context *context = calloc(1, sizeof(*context));
	bool is_stateless = false;
	int r = -ENOMEM;

	if (context) {
		context->volume = volume;
		context->fd = context->use_fd = -1;
		snprintf(context->id, sizeof(context->id), "%s", id);
		r = context->state_fd = state_enter(volume, id, LOCK_SH, &context->use_fd);
	}
	/* No state can be made for a folder that workfs has never used. The trash has none of its names. */
	if (r == -EROFS && storage_has(volume, volume->contexts_fd, id) == 0) {
		is_stateless = true;
		r = context->state_fd = errno_result(fcntl(volume->trash_fd, F_DUPFD_CLOEXEC, 0));
		context->use_fd = fcntl(volume->trash_fd, F_DUPFD_CLOEXEC, 0);
	}
	if (r >= 0 && asprintf(&context->state_path, "%s/" STATE_DIR "/%s%s", volume->path,
			       is_stateless ? STATE_TRASH : STATE_CONTEXTS "/", is_stateless ? "" : id) < 0)
		r = -ENOMEM;
	if (r >= 0)
		return TAKE(context);
	fault_set(fault, r, "open \"%s/" STATE_DIR "/" STATE_CONTEXTS "/%s\"", volume->path, id);
	return NULL;
}

static int open_workspace(struct context *context, struct fault *fault)
{
	int fd = state_open_workspace(context->volume, context->id, O_RDONLY, fault);

	if (fd == -EACCES && dir_grant_access(context->volume->fd, context->id) == 0)
		fd = state_open_workspace(context->volume, context->id, O_RDONLY, fault);
	context->fd = fd;
	return fd < 0 ? fd : 0;
}

/* Checks before any state is made, so that a mistyped id leaves nothing behind. */
static int check_workspace(const struct volume *volume, const char *id, struct fault *fault)
{
	AUTO(close) int fd = -1;

	if (context_check_id(id, fault) < 0 || state_check_root(volume, fault) < 0)
		return fault->code;
	fd = state_open_workspace(volume, id, O_PATH, fault);
	if (fd != -ENOENT)
		return fd < 0 ? fd : 0;
	if (pack_find(volume, id, &(struct stat){ 0 }) > 0)
		return 0;
	/* It may have been unpacked between the two looks. */
	fd = state_open_workspace(volume, id, O_PATH, fault);
	return fd < 0 ? fd : 0;
}

/* Under the in-use lock, which keeps it from being packed afterwards. */
static int check_not_packed(const struct context *context, struct fault *fault)
{
	int r = storage_has(context->volume, context->state_fd, STATE_PACKED);

	if (r < 0)
		return fault_set(fault, r, "look into \"%s\"", context->state_path);
	return r > 0 ? fault_say(fault, CONTEXT_PACKED, "context \"%s\" is packed", context->id) : 0;
}

int context_open_state(struct volume *volume, const char *id, struct context **ret, struct fault *fault)
{
	struct context *context =
		check_workspace(volume, id, fault) < 0 ? NULL : context_enter(volume, id, fault);

	if (!context)
		return fault->code;
	*ret = context;
	return 0;
}

int context_open(struct volume *volume, const char *id, struct context **ret, struct fault *fault)
{
	AUTO(context_close) struct context *context = NULL;

	if (context_open_state(volume, id, &context, fault) < 0 || !context ||
	    check_not_packed(context, fault) < 0 || open_workspace(context, fault) < 0)
		return fault->code;
	*ret = TAKE(context);
	return 0;
}

/* It may be unpacked between the first two looks. */
bool context_is_missing(const struct volume *volume, const char *id)
{
	return storage_has(volume, volume->fd, id) == 0 && pack_find(volume, id, &(struct stat){ 0 }) == 0 &&
	       storage_has(volume, volume->fd, id) == 0;
}

bool context_is_current(const struct context *context)
{
	const struct volume *volume = context->volume;
	const int dir_fds[] = { volume->fd, volume->state_fd, volume->contexts_fd, context->state_fd };

	storage_refresh_all(volume, dir_fds, COUNT_OF(dir_fds));
	return storage_was_at(volume->fd, STATE_DIR, volume->state_fd) > 0 &&
	       storage_was_at(volume->state_fd, STATE_CONTEXTS, volume->contexts_fd) > 0 &&
	       storage_was_at(volume->fd, context->id, context->fd) > 0 &&
	       storage_was_at(volume->contexts_fd, context->id, context->state_fd) > 0 &&
	       storage_was_at(context->state_fd, STATE_USE_LOCK, context->use_fd) > 0;
}

static int move_aside(int dir_fd, const char *name)
{
	char aside[64], random[13];
	int r = io_random_hex(random, sizeof(random));

	if (r < 0)
		return r;
	snprintf(aside, sizeof(aside), "%s.moved-%s", name, random);
	return errno_result(renameat(dir_fd, name, dir_fd, aside));
}

/* Under the edit lock, or one caller could move aside the folder that another has just made. */
static int remake_folder(const struct context *context, const char *name)
{
	AUTO(storage_unlock)
	int lock_fd = storage_lock(context->volume, context->state_fd, STATE_EDIT_LOCK, LOCK_EX);
	int r;

	if (lock_fd < 0)
		return lock_fd;
	storage_refresh(context->volume, context->fd);
	r = dir_grant_access(context->fd, name);
	if (r == -ENOTDIR)
		r = move_aside(context->fd, name);
	else if (r != -ENOENT)
		return r;
	if (r < 0 && r != -ENOENT)
		return r;
	return mkdirat(context->fd, name, 0700) == 0 || errno == EEXIST ? 0 : errno_result(-1);
}

static int mend_folders(const struct context *context, struct fault *fault)
{
	static const char *const names[] = { CONTEXT_SCRATCH, CONTEXT_HOME };
	const char *path = context->volume->path;
	struct stat status;

	storage_refresh(context->volume, context->fd);
	if (fstat(context->fd, &status) < 0 ||
	    ((status.st_mode & S_IRWXU) != S_IRWXU &&
	     fchmod(context->fd, (status.st_mode & ALLPERMS) | S_IRWXU) < 0))
		return fault_set(fault, -errno, "restore access to \"%s/%s\"", path, context->id);
	for (size_t i = 0; i < COUNT_OF(names); i++) {
		int r = dir_grant_access(context->fd, names[i]);

		if (r == -ENOENT || r == -ENOTDIR || r == -ESTALE)
			r = remake_folder(context, names[i]);
		if (r < 0)
			return fault_set(fault, r, "prepare \"%s/%s/%s\"", path, context->id, names[i]);
	}
	return 0;
}

static int seed_limits(struct context *context, const struct context_defaults *defaults, struct fault *fault)
{
	struct limits limits = { defaults->quota_bytes, defaults->quota_inodes };

	return quota_store_set_limits(context, &limits, true, fault);
}

int context_prepare(struct context *context, const struct context_defaults *defaults, struct fault *fault)
{
	int64_t now_us = clock_steady_us(), wait_us;
	struct fault skipped;

	if (mend_folders(context, fault) < 0)
		return volume_explain(fault);
	if (now_us < context->next_touch_us)
		return 0;
	if (seed_limits(context, defaults, fault) < 0)
		return fault->code;
	/* A damaged file or a full volume must not stop the job that could free some room. */
	wait_us = metadata_touch(context, defaults, &skipped);
	if (wait_us < 0) {
		fault_wrap(&skipped, "record the use of context \"%s\"", context->id);
		log_fault(&skipped);
		wait_us = METADATA_STALE_US;
	}
	context->next_touch_us = now_us + wait_us;
	return 0;
}

static int fill_draft(const struct context *context, const struct context_defaults *defaults,
		      struct fault *fault)
{
	static const struct {
		const char *name;
		mode_t mode;
	} folders[] = {
		{ "scripts", 0755 }, { "data", 0755 },          { "repos", 0755 },
		{ "output", 0755 },  { CONTEXT_SCRATCH, 0700 }, { CONTEXT_HOME, 0700 },
	};
	AUTO(close) int fd = -1;

	if (tree_remove(context->state_fd, STATE_DRAFT, fault) < 0)
		return fault->code;
	if (mkdirat(context->state_fd, STATE_DRAFT, 0755) < 0)
		return fault_set(fault, -errno, "make its folder");
	fd = open_beneath(context->state_fd, STATE_DRAFT, O_RDONLY | O_DIRECTORY, 0);
	if (fd < 0)
		return fault_set(fault, fd, "open its folder");
	for (size_t i = 0; i < COUNT_OF(folders); i++) {
		if (mkdirat(fd, folders[i].name, folders[i].mode) < 0)
			return fault_set(fault, -errno, "make \"%s\"", folders[i].name);
	}
	return metadata_seed(context, fd, defaults, fault);
}

/* 1: done; 0: someone else was first. */
static int make_workspace(const struct context *context, const struct context_defaults *defaults,
			  struct fault *fault)
{
	const struct volume *volume = context->volume;
	AUTO(storage_unlock) int lock_fd = state_lock_edit(volume, context->state_fd, fault);
	int r;

	if (lock_fd < 0)
		return lock_fd;
	if (storage_has(volume, volume->fd, context->id) > 0)
		return 0;
	if (fill_draft(context, defaults, fault) < 0)
		return fault->code;
	/* Asked again, since rename would replace an empty folder that another tool made meanwhile. */
	r = storage_has(volume, volume->fd, context->id);
	if (r == 0)
		r = errno_result(renameat(context->state_fd, STATE_DRAFT, volume->fd, context->id));
	if (r > 0 || r == -ENOTEMPTY || r == -EEXIST || r == -ENOTDIR)
		return tree_remove(context->state_fd, STATE_DRAFT, fault);
	if (r == 0)
		r = dir_sync(volume->fd);
	return r < 0 ? fault_set(fault, r, "make \"%s/%s\"", volume->path, context->id) : 1;
}

static int adopt_workspace(struct context *context, const struct context_defaults *defaults,
			   struct fault *fault)
{
	AUTO(storage_unlock) int lock_fd = -1;

	if (open_workspace(context, fault) < 0 || mend_folders(context, fault) < 0)
		return fault->code;
	if (storage_has(context->volume, context->fd, CONTEXT_FILE) > 0)
		return 0;
	lock_fd = state_lock_edit(context->volume, context->state_fd, fault);
	return lock_fd < 0 ? lock_fd : metadata_seed(context, context->fd, defaults, fault);
}

static int make_or_adopt(struct volume *volume, const char *id, const struct context_defaults *defaults,
			 struct fault *fault)
{
	AUTO(context_close) struct context *context = NULL;
	int r = check_workspace(volume, id, fault);

	if (r < 0 && r != -ENOENT)
		return r;
	context = context_enter(volume, id, fault);
	if (!context)
		return fault_wrap(fault, "create context \"%s\"", id);
	if (check_not_packed(context, fault) < 0)
		return fault->code;
	r = storage_has(volume, volume->fd, id) > 0 ? 0 : make_workspace(context, defaults, fault);
	if (r == 0)
		r = adopt_workspace(context, defaults, fault);
	if (r >= 0 && seed_limits(context, defaults, fault) < 0)
		r = fault->code;
	auto_storage_unlock(&context->use_fd);
	return r < 0 ? fault_wrap(fault, "create context \"%s\"", id) : r;
}

int context_create(struct volume *volume, const char *id, const struct context_defaults *defaults,
		   struct fault *fault)
{
	int r = make_or_adopt(volume, id, defaults, fault);

	return r < 0 ? volume_explain(fault) : r;
}
