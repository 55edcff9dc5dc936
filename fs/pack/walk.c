#include "fs/pack/walk.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/path.h"
#include "fs/context/former-ids.h"
#include "fs/context/pack.h"

/* A folder that the walk is in. Only the innermost is open, and the way back up is "..". */
struct level {
	struct level *outer;
	struct dirent **names;
	int count, next;
	size_t path_size;
	uint64_t ino;
	int closed_mode; /* to give back to it, or -1 */
};

struct walk {
	struct digest stamp;
	const struct pack_request *request;
	walk_visitor *visitor;
	void *data;
	struct level *level;
	int fd;
	char path[PACK_PATH_MAX + NAME_MAX + 2];
};

static atomic_bool is_canceled;

void walk_cancel(void)
{
	is_canceled = true;
}

int walk_check_canceled(struct fault *fault)
{
	return is_canceled ? fault_say(fault, -ECANCELED, "it was interrupted") : 0;
}

int walk_explain_change(struct fault *fault)
{
	return fault_say(fault, -EBUSY, "its files changed while they were being read");
}

static int walk_fail(const struct walk *walk, int code, struct fault *fault)
{
	if (code == -ENOENT || code == -ESTALE || code == -ENOTDIR || code == -ELOOP)
		return walk_explain_change(fault);
	return fault_set(fault, code, "read \"%.512s\"", walk->path);
}

static mode_t rights_needed(const struct statx *status)
{
	return S_ISDIR(status->stx_mode) ? S_IRUSR | S_IXUSR : S_IRUSR;
}

static bool is_closed(const struct statx *status)
{
	return (status->stx_mode & rights_needed(status)) != rights_needed(status);
}

/* Our own steps move the change time of what is closed, and of the top folder. */
static void walk_stamp(struct walk *walk, const struct statx *status)
{
	struct statx_timestamp changed =
		is_closed(status) || !walk->level ? status->stx_mtime : status->stx_ctime;
	int64_t facts[] = { (int64_t)status->stx_ino, status->stx_mode,
			    S_ISDIR(status->stx_mode) ? 0 : (int64_t)status->stx_size, changed.tv_sec,
			    changed.tv_nsec };

	/* Locks and drafts come and go there, and any use of a fork's source replaces .context.json. */
	if (strcmp(walk->path, PACK_STATE) == 0 || (walk->request->is_fork && !walk->level))
		return;
	digest_add(&walk->stamp, walk->path, strlen(walk->path) + 1);
	digest_add(&walk->stamp, facts, sizeof(facts));
}

static int is_name(const struct dirent *entry)
{
	return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

/* Takes the entry's descriptor. */
static int walk_down(struct walk *walk, struct walk_entry *entry, int closed_mode)
{
	struct level *level = malloc(sizeof(*level));

	if (!level)
		return -ENOMEM;
	*level = (struct level){ .outer = walk->level,
				 .path_size = strlen(walk->path),
				 .ino = entry->status.stx_ino,
				 .closed_mode = closed_mode };
	walk->level = level;
	fd_close(&walk->fd);
	walk->fd = fd_take(&entry->fd);
	level->count = errno_result(scandirat(walk->fd, ".", &level->names, is_name, alphasort));
	return level->count;
}

static int walk_up(struct walk *walk)
{
	AUTO(free) struct level *level = walk->level;
	AUTO(close) int fd = fd_take(&walk->fd);
	struct stat outer;

	walk->level = level->outer;
	for (int i = 0; i < level->count; i++)
		free(level->names[i]);
	free(level->names);
	if (walk->level)
		walk->fd = openat(fd, "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (level->closed_mode >= 0)
		fchmod(fd, level->closed_mode);
	if (!walk->level || (fstat(walk->fd, &outer) == 0 && outer.st_ino == walk->level->ino))
		return 0;
	fd_close(&walk->fd);
	return -ESTALE;
}

/* Returns 1 if that took a change of its mode. */
static int entry_open(struct walk_entry *entry, bool keeps_modes)
{
	const struct statx *status = &entry->status;
	bool unlocks = is_closed(status) && faccessat(entry->dir_fd, entry->name,
						      S_ISDIR(status->stx_mode) ? R_OK | X_OK : R_OK, 0) < 0;

	if (unlocks && keeps_modes)
		return -EACCES;
	if (unlocks &&
	    fchmodat(entry->dir_fd, entry->name, (status->stx_mode & ALLPERMS) | rights_needed(status),
		     AT_SYMLINK_NOFOLLOW) < 0)
		return errno_result(-1);
	entry->fd = open_beneath(entry->dir_fd, entry->name, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
	if (entry->fd < 0 && unlocks)
		fchmodat(entry->dir_fd, entry->name, status->stx_mode & ALLPERMS, AT_SYMLINK_NOFOLLOW);
	return entry->fd < 0 ? entry->fd : unlocks;
}

static int walk_visit(struct walk *walk, int dir_fd, const char *name, struct fault *fault)
{
	struct walk_entry entry = { .path = walk->path, .dir_fd = dir_fd, .name = name, .fd = -1 };
	int closed_mode = -1, r;

	r = errno_result(statx(dir_fd, name, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | AT_STATX_FORCE_SYNC,
			       STATX_BASIC_STATS, &entry.status));
	if (r < 0)
		return walk_fail(walk, r, fault);
	if (entry.status.stx_attributes & STATX_ATTR_MOUNT_ROOT) {
		fault_say(fault, -EXDEV, "\"%.512s\" is a mount point", walk->path);
		return fault_remedy(fault, "unmount it");
	}
	walk_stamp(walk, &entry.status);
	if (S_ISDIR(entry.status.stx_mode) || (S_ISREG(entry.status.stx_mode) && walk->visitor))
		r = entry_open(&entry, walk->request->keeps_modes);
	if (r < 0)
		return walk_fail(walk, r, fault);
	if (r > 0)
		closed_mode = entry.status.stx_mode & ALLPERMS;
	r = walk->visitor ? walk->visitor(walk->data, &entry, fault) : 0;
	if (r >= 0 && S_ISDIR(entry.status.stx_mode) && (r = walk_down(walk, &entry, closed_mode)) < 0)
		walk_fail(walk, r, fault);
	if (entry.fd >= 0 && closed_mode >= 0)
		fchmod(entry.fd, closed_mode);
	fd_close(&entry.fd);
	return r < 0 ? fault->code : 0;
}

/* For an entry of either top folder. What is added to the state stays the source's unless it is named here.
 */
static bool fork_takes(const char *path)
{
	static const char *const state[] = { USAGE_SCAN_GIT, "worktrees", "worktrees.json", FORMER_IDS_FILE };
	const char *name = path_beneath(path, PACK_FILES);

	if (name)
		return strcmp(name, CONTEXT_SCRATCH) != 0 && strcmp(name, CONTEXT_FILE) != 0;
	for (size_t i = 0; i < COUNT_OF(state); i++) {
		if (strcmp(path_beneath(path, PACK_STATE), state[i]) == 0)
			return true;
	}
	return false;
}

static int walk_step(struct walk *walk, struct fault *fault)
{
	struct level *level = walk->level;
	const char *name;

	if (walk_check_canceled(fault) < 0)
		return fault->code;
	if (level->next == level->count)
		return walk_up(walk) < 0 ? walk_explain_change(fault) : 0;
	name = level->names[level->next++]->d_name;
	snprintf(walk->path + level->path_size, NAME_MAX + 2, "/%s", name);
	if (level->path_size + strlen(name) + 2 > PACK_PATH_MAX)
		return fault_say(fault, -ENAMETOOLONG, "\"%.200s...\" is longer than %d bytes", walk->path,
				 PACK_PATH_MAX);
	if (!level->outer &&
	    (pack_area_of(walk->path) == AREA_NONE || (walk->request->is_fork && !fork_takes(walk->path))))
		return 0;
	return walk_visit(walk, walk->fd, name, fault);
}

static int walk_tree(struct walk *walk, int fd, const char *member, struct fault *fault)
{
	int r;

	snprintf(walk->path, sizeof(walk->path), "%s", member);
	r = walk_visit(walk, fd, ".", fault);
	while (r >= 0 && walk->level)
		r = walk_step(walk, fault);
	while (walk->level)
		walk_up(walk);
	return r;
}

int walk_context(const struct pack_request *request, walk_visitor *visitor, void *data,
		 char stamp[PACK_DIGEST_SIZE], struct fault *fault)
{
	struct walk walk = { .request = request, .visitor = visitor, .data = data, .fd = -1 };

	digest_start(&walk.stamp);
	if (walk_tree(&walk, request->files_fd, PACK_FILES, fault) < 0 ||
	    walk_tree(&walk, request->state_fd, PACK_STATE, fault) < 0)
		return fault->code;
	digest_format(&walk.stamp, stamp);
	return 0;
}
