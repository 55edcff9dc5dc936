#include "worktree/objects/pool.h"

#include <fcntl.h>
#include <git2/sys/repository.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/sendfile.h>

#include "base/path.h"
#include "fs/volume/storage.h"
#include "worktree/common/refs.h"
#include "worktree/common/shallow.h"

#define POOL_LOCK "pool"
#define COPY_DRAFT "tmp_workfs" /* git passes over such a name */

int pool_open(const struct base *base, struct base *pool, struct fault *fault)
{
	char path[2 * PATH_MAX];

	auto_pool_close(pool);
	if (!base->volume->is_local)
		storage_refresh_path(base->git_fd, POOL_DIR "/objects/pack/");
	if (safe_type(base->git_fd, POOL_DIR "/objects") != S_IFDIR)
		return 0;
	pool->volume = base->volume;
	pool->is_shallow = true;
	pool->git_fd = open_beneath(base->git_fd, POOL_DIR, O_RDONLY | O_DIRECTORY, 0);
	if (pool->git_fd < 0)
		return fault_set(fault, pool->git_fd, "open \"%s/" POOL_DIR "\"", base->git_dir);
	snprintf(path, sizeof(path), "%s/%s/" POOL_DIR "/objects", base->volume->path, base->git_dir);
	int r = git_odb_open(&pool->odb, path);

	if (r >= 0)
		r = git_repository_wrap_odb(&pool->repository, pool->odb);
	return r < 0 ? git_fault(fault, r, "open \"%s/" POOL_DIR "\"", base->git_dir) : 1;
}

void auto_pool_close(struct base *pool)
{
	git_repository_free(TAKE(pool->repository));
	git_odb_free(TAKE(pool->odb));
	fd_close(&pool->git_fd);
}

bool pool_has(const struct base *pool, const char *hex)
{
	git_oid id = ref_oid(hex);

	return pool->odb && ref_is_direct(hex) && git_odb_exists(pool->odb, &id);
}

static int copy_file(int from_fd, const char *from, int to_fd, const char *name)
{
	int64_t size = 0;
	AUTO(close) int in = safe_open(from_fd, from, &size);

	if (in < 0 || safe_type(to_fd, name))
		return in < 0 ? in : 0;
	unlinkat(to_fd, COPY_DRAFT, 0);
	AUTO(close) int out = open_beneath(to_fd, COPY_DRAFT, O_WRONLY | O_CREAT | O_EXCL, 0444);
	int r = out;

	for (off_t at = 0; r >= 0 && at < size;) {
		ssize_t sent = sendfile(out, in, &at, size - at);

		r = sent < 0 ? -errno : sent == 0 ? -ESTALE : 0;
	}
	if (r >= 0)
		r = errno_result(fsync(out)) ?: errno_result(renameat(to_fd, COPY_DRAFT, to_fd, name));
	if (r < 0)
		unlinkat(to_fd, COPY_DRAFT, 0);
	return r;
}

int pool_link(int from_fd, const char *from, int to_fd, const char *name)
{
	int r = errno_result(linkat(from_fd, from, to_fd, name, 0));

	/* Linux may forbid a link to another user's file, and some storage has none. */
	if (r == -EPERM || r == -EXDEV || r == -EMLINK || r == -EOPNOTSUPP)
		r = copy_file(from_fd, from, to_fd, name);
	return r == -EEXIST || r == -ENOENT ? 0 : r;
}

static int link_entry(int from_fd, int to_fd, const char *name, bool is_pack)
{
	const char *ending = strrchr(name, '.');
	char pack[NAME_MAX + 8];

	if (!is_pack)
		return name[strspn(name, HEX_DIGITS)] ? 0 : pool_link(from_fd, name, to_fd, name);
	if (!ending || !text_equal(ending, ".idx") || name[0] == '.' || text_after(name, "tmp_"))
		return 0;
	/* Git goes by the index, so that comes last. */
	snprintf(pack, sizeof(pack), "%.*s.pack", (int)(ending - name), name);
	int r = pool_link(from_fd, pack, to_fd, pack);

	return r < 0 || !safe_type(to_fd, pack) ? r : pool_link(from_fd, name, to_fd, name);
}

static int link_folder(const struct volume *volume, int objects_fd, int pool_fd, const char *name)
{
	AUTO(closedir) DIR *dir = dir_open_beneath(objects_fd, name);
	char path[NAME_MAX + 16];
	struct dirent *entry;
	int r;

	if (!dir)
		return errno == ENOENT ? 0 : -errno;
	snprintf(path, sizeof(path), "objects/%s/", name);
	AUTO(close) int to_fd = safe_make_parent(pool_fd, path);

	if (to_fd < 0)
		return to_fd;
	storage_refresh(volume, to_fd);
	while ((r = dir_next(dir, &entry)) > 0 &&
	       (r = link_entry(dirfd(dir), to_fd, entry->d_name, text_equal(name, "pack"))) >= 0)
		continue;
	return r < 0 ? r : dir_sync(to_fd);
}

/* Packs come last, since a git gc beside this moves loose objects there. */
static int link_objects(const struct volume *volume, int git_fd, int pool_fd)
{
	AUTO(closedir) DIR *dir = dir_open_beneath(git_fd, "objects");
	struct dirent *entry;
	int r;

	if (!dir)
		return -errno;
	while ((r = dir_next(dir, &entry)) > 0)
		if (strlen(entry->d_name) == 2 && strspn(entry->d_name, HEX_DIGITS) == 2 &&
		    (r = link_folder(volume, dirfd(dir), pool_fd, entry->d_name)) < 0)
			break;
	return r < 0 ? r : link_folder(volume, dirfd(dir), pool_fd, "pack");
}

static bool lacks_parent(const struct base *pool, const char *hex)
{
	AUTO(git_commit_free) git_commit *commit = NULL;
	git_oid id = ref_oid(hex);

	if (git_commit_lookup(&commit, pool->repository, &id) < 0)
		return true;
	for (unsigned i = 0; i < git_commit_parentcount(commit); i++)
		if (!git_odb_exists(pool->odb, git_commit_parent_id(commit, i)))
			return true;
	return false;
}

static int write_shallow(int pool_fd, json_t *set, struct fault *fault)
{
	if (json_object_size(set) == 0)
		unlinkat(pool_fd, "shallow", 0);
	return shallow_write(pool_fd, set, fault);
}

/* One repository may bring the parents that another does without. */
static int trim_shallow(const struct base *base, json_t *set, struct fault *fault)
{
	AUTO(pool_close) struct base pool = POOL_NONE;
	size_t count = json_object_size(set);
	const char *hex;
	json_t *unused;
	void *next;

	if (count == 0)
		return 0;
	if (pool_open(base, &pool, fault) < 0)
		return fault->code;
	json_object_foreach_safe (set, next, hex, unused)
		if (pool.odb && !lacks_parent(&pool, hex))
			json_object_del(set, hex);
	return json_object_size(set) < count ? write_shallow(pool.git_fd, set, fault) : 0;
}

static int add_locked(const struct base *base, int git_fd, struct fault *fault)
{
	AUTO(json_decref) json_t *shallow = json_object();

	storage_refresh(base->volume, base->git_fd);
	AUTO(close) int objects_fd = safe_make_parent(base->git_fd, POOL_DIR "/objects/pack/");
	AUTO(close) int fd = objects_fd < 0 ? objects_fd : safe_make_parent(base->git_fd, POOL_DIR "/");

	if (fd < 0)
		return fault_set(fault, fd, "make \"%s/" POOL_DIR "\"", base->git_dir);
	storage_refresh(base->volume, fd);
	if (shallow_read(fd, shallow, fault) < 0)
		return fault->code;
	size_t count = json_object_size(shallow);

	if (shallow_read(git_fd, shallow, fault) < 0 ||
	    (json_object_size(shallow) > count && write_shallow(fd, shallow, fault) < 0))
		return fault->code;
	int r = link_objects(base->volume, git_fd, fd);

	if (r < 0)
		return fault_set(fault, r, "link objects into \"%s/" POOL_DIR "\"", base->git_dir);
	return trim_shallow(base, shallow, fault);
}

int pool_add(const struct base *base, int git_fd, struct fault *fault)
{
	AUTO(close) int lock_fd = base_lock(base->volume, base->name, POOL_LOCK, LOCK_EX, fault);
	char path[sizeof(BASE_STATE_DIR "/." POOL_LOCK) + REPO_NAME_MAX];

	if (lock_fd < 0)
		return lock_fd;
	int r = add_locked(base, git_fd, fault);

	snprintf(path, sizeof(path), BASE_STATE_DIR "/%s." POOL_LOCK, base->name);
	unlinkat(base->volume->state_fd, path, 0);
	return r;
}
