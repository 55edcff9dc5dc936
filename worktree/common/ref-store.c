#include "worktree/common/ref-store.h"

#include <fcntl.h>
#include <stdio.h>
#include <time.h>

#include "base/buffer.h"
#include "base/path.h"

/* Folders that hold no ref may be left where one is to go. Returns whether name is now free of them. */
static bool remove_empty(int dir_fd, const char *name, int depth)
{
	AUTO(closedir) DIR *dir = dir_open_beneath(dir_fd, name);

	if (!dir)
		return depth == 0;
	for (struct dirent *entry; depth < 64 && dir_next(dir, &entry) > 0;)
		if (entry->d_name[0] != '.' && !remove_empty(dirfd(dir), entry->d_name, depth + 1))
			return false;
	return unlinkat(dir_fd, name, AT_REMOVEDIR) == 0 || errno == ENOENT;
}

static bool clashes_with_packed(const struct refs *refs, const char *name)
{
	char above[REF_NAME_MAX];

	snprintf(above, sizeof(above), "%s", name);
	for (char *slash; (slash = strrchr(above, '/'));) {
		*slash = 0;
		if (refs_find_packed(refs, above, '\n'))
			return true;
	}
	return refs_find_packed(refs, name, '/');
}

static int refuse_clash(const char *name, struct fault *fault)
{
	return fault_say(fault, -ENOTDIR, "another ref's name is in the way of \"%s\"", name);
}

int ref_store_lock(struct ref_store *store, const char *name, const char *old, struct lockfile *lock,
		   struct fault *fault)
{
	char value[REF_VALUE_SIZE];

	if (strlen(name) >= REF_NAME_MAX)
		return fault_set(fault, -ENAMETOOLONG, "lock \"%.100s...\"", name);
	int result = lockfile_take(lock, store->worktree, store->side, name, fault);

	if (result < 0)
		return result == -ENOTDIR ? refuse_clash(name, fault) : result;
	if (refs_get(&store->refs, name, value, fault) < 0)
		return fault->code;
	if (!text_equal(value, old))
		return fault_say(fault, -EAGAIN, "\"%s\" has just been moved by someone else", name);
	if ((!*old && clashes_with_packed(&store->refs, name)) ||
	    !remove_empty(lock->dir_fd, strrchr(name, '/') + 1, 0))
		return refuse_clash(name, fault);
	return 0;
}

/* The caller holds packed-refs.lock. Like git, it keeps that until the loose ref is gone too. */
static int remove_packed(struct ref_store *store, const char *name, struct fault *fault)
{
	struct refs *refs = &store->refs;

	if (refs_load_packed(refs, fault) < 0)
		return fault->code;
	const char *line = refs_find_packed(refs, name, '\n');

	if (!line)
		return 0;
	const char *end = refs->packed + refs->packed_size, *rest = line + GIT_OID_HEXSZ + strlen(name) + 2;

	if (end - rest >= GIT_OID_HEXSZ + 2 && *rest == '^')
		rest += GIT_OID_HEXSZ + 2;
	size_t start = line - refs->packed, size = start + (end - rest);

	memmove(refs->packed + start, rest, end - rest);
	int result = file_put(refs->fd, "packed-refs.workfs", refs->fd, "packed-refs",
			      &(struct file_content){ refs->packed, size, .mode = 0666, .is_durable = true });

	auto_refs_clear(refs);
	return result < 0 ? fault_set(fault, result, "rewrite \"packed-refs\"") : 0;
}

static int remove_ref(struct ref_store *store, const char *name, struct lockfile *lock, struct fault *fault)
{
	AUTO(lockfile_drop) struct lockfile packed = { 0 };
	char log[PATH_MAX];

	if (lockfile_take(&packed, store->worktree, store->side, "packed-refs", fault) < 0 ||
	    remove_packed(store, name, fault) < 0)
		return fault->code;
	if (fsync(packed.dir_fd) < 0 ||
	    (unlinkat(lock->dir_fd, strrchr(name, '/') + 1, 0) < 0 && errno != ENOENT) ||
	    fsync(lock->dir_fd) < 0)
		return fault_set(fault, errno_result(-1), "delete \"%s\"", name);
	snprintf(log, sizeof(log), "logs/%s", name);
	safe_unlink(store->refs.fd, log, 0);
	auto_lockfile_drop(lock);
	safe_prune_parents(store->refs.fd, name, 2);
	return 0;
}

/* Only where git keeps a log of the ref already. Nothing depends on it, so a failure is let pass. */
static void append_log(const struct ref_store *store, const char *name, const char *old, const char *value)
{
	char path[PATH_MAX];
	struct stat status;

	if (!ref_is_direct(old) || !ref_is_direct(value))
		return;
	if (text_after(name, "refs/"))
		snprintf(path, sizeof(path), "logs/%s", name);
	else
		snprintf(path, sizeof(path), "worktrees/%s/logs/HEAD", store->worktree->admin);
	AUTO(close)
	int fd = open_beneath(store->refs.fd, path, O_WRONLY | O_APPEND | O_NONBLOCK | O_NOCTTY, 0);

	if (fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && status.st_nlink == 1)
		dprintf(fd, "%s %s workfs <workfs@localhost> %lld +0000\tworkfs: %s\n", old, value,
			(long long)time(NULL), store->side == SIDE_BASE ? "publish" : "sync");
}

int ref_store_commit(struct ref_store *store, const char *name, const char *old, const char *value,
		     struct lockfile *lock, struct fault *fault)
{
	char line[REF_VALUE_SIZE + 1];

	if (!*value)
		return remove_ref(store, name, lock, fault);
	append_log(store, name, old, value);
	return lockfile_commit(lock, line, snprintf(line, sizeof(line), "%s\n", value), NULL, fault);
}

int ref_store_swap(struct ref_store *store, const char *name, const char *old, const char *value,
		   struct fault *fault)
{
	AUTO(lockfile_drop) struct lockfile lock = { 0 };

	if (text_equal(old, value))
		return 0;
	int result = ref_store_lock(store, name, old, &lock, fault);

	return result < 0 ? result : ref_store_commit(store, name, old, value, &lock, fault);
}

int ref_store_set(struct ref_store *store, const char *name, const char *value, struct fault *fault)
{
	char old[REF_VALUE_SIZE];

	return refs_get(&store->refs, name, old, fault) < 0 ? fault->code
							    : ref_store_swap(store, name, old, value, fault);
}

static int compare_names(const void *left, const void *right)
{
	return strcmp(*(const char *const *)left, *(const char *const *)right);
}

int ref_map_format(json_t *refs, struct buffer *text)
{
	static const char header[] = "# pack-refs with: sorted \n";
	AUTO(free) const char **names = calloc(json_object_size(refs) + 1, sizeof(*names));
	const char *name;
	size_t count = 0;
	json_t *value;

	if (!names)
		return -ENOMEM;
	json_object_foreach (refs, name, value) {
		if (!ref_is_direct(json_string_value(value)))
			return -EBADMSG;
		names[count++] = name;
	}
	qsort(names, count, sizeof(*names), compare_names);
	int result = buffer_append(text, header, strlen(header));

	for (size_t i = 0; result >= 0 && i < count; i++) {
		char line[2 * REF_VALUE_SIZE];
		int length = snprintf(line, sizeof(line), "%s %s\n", ref_map_get(refs, names[i]), names[i]);

		result = buffer_append(text, line, length);
	}
	return result;
}

static int drop_clashes(json_t *refs, json_t *existing)
{
	AUTO(json_decref) json_t *folders = json_object();
	const char *name;
	json_t *value;
	void *next;

	json_object_foreach (existing, name, value)
		for (const char *slash = name; (slash = strchr(slash + 1, '/'));)
			if (json_object_setn_new_nocheck(folders, name, slash - name, json_null()) < 0)
				return -ENOMEM;
	json_object_foreach_safe (refs, next, name, value) {
		bool is_free = !json_object_get(existing, name) && !json_object_get(folders, name);

		for (const char *slash = name; is_free && (slash = strchr(slash + 1, '/'));)
			is_free = !json_object_getn(existing, name, slash - name);
		if (!is_free || !ref_is_direct(json_string_value(value)))
			json_object_del(refs, name);
	}
	return 0;
}

int ref_store_create_packed(struct ref_store *store, json_t *refs, struct fault *fault)
{
	AUTO(json_decref) json_t *existing = json_object(), *packed = json_object();
	AUTO(lockfile_drop) struct lockfile lock = { 0 };
	AUTO(buffer_clear) struct buffer text = { 0 };

	if (lockfile_take(&lock, store->worktree, store->side, "packed-refs", fault) < 0 ||
	    refs_list(&store->refs, "refs/", existing, fault) < 0)
		return fault->code;
	int result = drop_clashes(refs, existing);

	if (result >= 0)
		result = refs_parse_packed(store->refs.packed, store->refs.packed_size, "", packed);
	if (result >= 0)
		result = json_object_update(packed, refs) < 0 ? -ENOMEM : ref_map_format(packed, &text);
	if (result < 0)
		return fault_set(fault, result, "rewrite \"packed-refs\"");
	return lockfile_commit(&lock, buffer_front(&text), buffer_size(&text), NULL, fault);
}
