#include "worktree/publish/submodule.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/path.h"
#include "fs/volume/storage.h"
#include "worktree/checkout/private-config.h"
#include "worktree/common/ref-store.h"
#include "worktree/common/shallow.h"
#include "worktree/objects/pool.h"

#define BRANCH_PREFIX "refs/heads/commit-"
#define STORE_CONFIG "[core]\n\trepositoryformatversion = 0\n\tbare = true\n"
/* The comment is for Git LFS: see alternates_for_lfs. */
#define STORE_ALTERNATES "../../../" POOL_DIR "/objects\n#/../../../" POOL_DIR "/objects\n"

DEFINE_AUTO(git_config_iterator, git_config_iterator_free)

int submodule_is_published(const struct worktree *worktree, const char *commit, struct fault *fault)
{
	char path[PATH_MAX], value[REF_VALUE_SIZE];

	snprintf(path, sizeof(path), SUBMODULE_STORE_FORMAT, worktree->context->id);
	AUTO(close) int fd = open_beneath(worktree->base->git_fd, path, O_RDONLY | O_DIRECTORY, 0);
	AUTO(refs_clear) struct refs refs = { .fd = fd };

	if (fd < 0)
		return fd == -ENOENT ? 0 : fault_set(fault, fd, "open \"%s\" in the base", path);
	snprintf(path, sizeof(path), BRANCH_PREFIX "%s", commit);
	return refs_get(&refs, path, value, fault) < 0 ? fault->code : text_equal(value, commit);
}

int submodule_list_store(int store_fd, json_t *map, struct fault *fault)
{
	AUTO(json_decref) json_t *branches = json_object();
	AUTO(refs_clear) struct refs refs = { .fd = store_fd };
	const char *name;
	json_t *value;

	if (refs_list(&refs, "refs/heads/", branches, fault) < 0)
		return fault->code;
	json_object_foreach (branches, name, value)
		if (ref_is_direct(json_string_value(value)) &&
		    json_object_set_new(map, json_string_value(value), json_null()) < 0)
			return fault_set(fault, -ENOMEM, "list submodules");
	return 0;
}

int submodule_write_branches(int dir_fd, json_t *commits, struct fault *fault)
{
	char name[REF_NAME_MAX];
	const char *hex;
	json_t *unused;

	json_object_foreach (commits, hex, unused) {
		snprintf(name, sizeof(name), BRANCH_PREFIX "%s", hex);
		if (safe_printf(dir_fd, name, fault, "%s\n", hex) < 0)
			return fault->code;
	}
	return 0;
}

int submodule_pool_store(const struct base *base, int store_fd, struct fault *fault)
{
	if (safe_type(store_fd, ALTERNATES_FILE) && safe_type(base->git_fd, POOL_DIR))
		return 0;
	if (pool_add(base, store_fd, fault) < 0)
		return fault->code;
	AUTO(close) int fd = safe_make_parent(store_fd, ALTERNATES_FILE);
	int r = fd < 0 ? fd : file_replace(fd, fd, basename(ALTERNATES_FILE), STORE_ALTERNATES, NULL);

	return r < 0 ? fault_set(fault, r, "write \"" ALTERNATES_FILE "\"") : 0;
}

static int write_file(const struct worktree *worktree, const char *name, const char *text,
		      struct fault *fault)
{
	AUTO(lockfile_drop) struct lockfile lock = { 0 };

	if (lockfile_take(&lock, worktree, SIDE_BASE, name, fault) < 0)
		return fault->code;
	return lockfile_commit(&lock, text, strlen(text), NULL, fault);
}

static int open_store(struct submodule *submodule, const struct base *base, struct fault *fault)
{
	struct base *store = &submodule->store;
	char folder[NAME_MAX], path[PATH_MAX];

	snprintf(folder, sizeof(folder), SUBMODULE_STORE_FORMAT "/", submodule->worktree.context->id);
	storage_refresh_path(base->git_fd, folder);
	int result = store->git_fd = safe_make_parent(base->git_fd, folder);

	for (int i = 0; result >= 0 && i < 2; i++) {
		AUTO(close) int fd = safe_make_parent(store->git_fd, i ? "refs/heads/" : "objects/");

		result = fd;
	}
	if (result < 0)
		return fault_set(fault, result, "make \"%s\" in the base", folder);
	lockfiles_recover(&submodule->worktree);
	if (faccessat(store->git_fd, "HEAD", F_OK, 0) < 0 &&
	    (write_file(&submodule->worktree, "config", STORE_CONFIG, fault) < 0 ||
	     write_file(&submodule->worktree, "HEAD", "ref: refs/heads/main\n", fault) < 0))
		return fault->code;
	if (submodule->pooling && submodule_pool_store(base, store->git_fd, fault) < 0)
		return fault->code;
	snprintf(path, sizeof(path), "%s/%s/%s", base->volume->path, base->git_dir, folder);
	result = git_repository_open_bare(&store->repository, path);
	if (result >= 0)
		result = git_repository_odb(&store->odb, store->repository);
	return result < 0 ? git_fault(fault, result, "open \"%s\" in the base", folder) : 0;
}

static bool is_shallow(void *data, const git_oid *commit)
{
	const struct submodule *submodule = data;

	return json_object_get(submodule->shallow, OID_TEXT(commit));
}

/* If it can't be noted, the commit's parents are followed after all. */
static bool cut_if_borrowed(void *data, const git_oid *commit)
{
	struct submodule *submodule = data;

	return (is_shallow(submodule, commit) || submodule_is_upstream(submodule, commit)) &&
	       json_object_set_new(submodule->cut, OID_TEXT(commit), json_null()) == 0;
}

/* As git reads a URL. A path may lead into the context, and go with it. */
static bool is_on_another_host(const char *url)
{
	return url && url[strcspn(url, ":/")] == ':' && !text_after(url, "file:");
}

/* What can't be read here is only copied needlessly. */
static void walk_remote(struct submodule *submodule, const char *url_key)
{
	AUTO(refs_clear) struct refs refs = { .fd = submodule->worktree.private_fd };
	AUTO(json_decref) json_t *tips = json_object();
	const char *remote = url_key + strlen("remote."), *name;
	char prefix[REF_NAME_MAX];
	struct fault ignored;
	json_t *value;

	snprintf(prefix, sizeof(prefix), "refs/remotes/%.*s/", (int)(strlen(remote) - strlen(".url")),
		 remote);
	refs_list(&refs, prefix, tips, &ignored);
	json_object_foreach (tips, name, value) {
		git_oid id = ref_oid(json_string_value(value));

		if (ref_is_direct(json_string_value(value)))
			walk_from(submodule->upstream, &id, GIT_OBJECT_COMMIT, &ignored);
	}
}

static int walk_upstream(struct submodule *submodule, struct fault *fault)
{
	AUTO(git_config_free) git_config *config = NULL;
	AUTO(git_config_iterator_free) git_config_iterator *iterator = NULL;
	git_config_entry *entry;
	struct fault ignored;

	if (walk_new(&submodule->worktree, NULL, &submodule->upstream, fault) < 0)
		return fault->code;
	walk_cut_history(submodule->upstream, is_shallow, submodule);
	if (private_read_config(&submodule->worktree, "config", &config, &ignored) < 0 ||
	    git_config_iterator_glob_new(&iterator, config, "^remote\\..+\\.url$") < 0)
		return 0;
	while (git_config_next(&entry, iterator) == 0)
		if (is_on_another_host(entry->value))
			walk_remote(submodule, entry->name);
	return 0;
}

int submodule_open(const struct worktree *worktree, int git_fd, int depth, struct submodule **ret,
		   struct fault *fault)
{
	AUTO(submodule_close) struct submodule *submodule = malloc(sizeof(*submodule));
	char records[32];

	if (!submodule)
		return fault_set(fault, -ENOMEM, "open a submodule");
	snprintf(records, sizeof(records), "module-%d/", depth);
	*submodule = (struct submodule){ .pooling = worktree->base->repository ? worktree->base : NULL,
					 .worktree = { .context = worktree->context,
						       .admin_fd = worktree->admin_fd,
						       .base = &submodule->store,
						       .private_fd = git_fd,
						       .charges = worktree->charges,
						       .records_fd = safe_make_parent(worktree->records_fd,
										      records) },
					 .store = { .volume = worktree->base->volume, .git_fd = -1 },
					 .shallow = json_object(),
					 .cut = json_object() };
	int result = submodule->worktree.records_fd;

	if (result < 0)
		return fault_set(fault, result, "open a submodule");
	if (shallow_read(git_fd, submodule->shallow, fault) < 0 ||
	    open_store(submodule, worktree->base, fault) < 0 || walk_upstream(submodule, fault) < 0 ||
	    intake_new(&submodule->worktree, &submodule->intake, fault) < 0 ||
	    walk_new(&submodule->worktree, submodule->intake, &submodule->walk, fault) < 0)
		return fault->code;
	walk_cut_history(submodule->walk, cut_if_borrowed, submodule);
	*ret = TAKE(submodule);
	return 0;
}

void submodule_close(struct submodule *submodule)
{
	auto_walk_free(&submodule->upstream);
	auto_walk_free(&submodule->walk);
	auto_intake_free(&submodule->intake);
	git_odb_free(submodule->store.odb);
	git_repository_free(submodule->store.repository);
	fd_close(&submodule->store.git_fd);
	fd_close(&submodule->worktree.records_fd);
	json_decref(submodule->shallow);
	json_decref(submodule->cut);
	free(submodule);
}

bool submodule_is_upstream(const struct submodule *submodule, const git_oid *commit)
{
	return walk_has_seen(submodule->upstream, commit);
}

/* The store's history goes on in the pool, and so ends where that does. */
static int deliver(struct submodule *submodule, struct fault *fault)
{
	const struct base *base = submodule->pooling;
	AUTO(close) int pool_fd = base ? open_beneath(base->git_fd, POOL_DIR, O_RDONLY | O_DIRECTORY, 0) : -1;

	if ((pool_fd >= 0 && shallow_read(pool_fd, submodule->cut, fault) < 0) ||
	    shallow_add(&submodule->worktree, SIDE_BASE, submodule->cut, fault) < 0 ||
	    intake_commit(submodule->intake, fault) < 0)
		return fault->code;
	return base ? pool_add(base, submodule->store.git_fd, fault) : 0;
}

int submodule_commit(struct submodule *submodule, json_t *commits, struct fault *fault)
{
	AUTO(ref_store_clear) struct ref_store store = ref_store_of(&submodule->worktree, SIDE_BASE);
	char name[REF_NAME_MAX], value[REF_VALUE_SIZE];
	const char *hex;
	json_t *unused;

	if (json_object_size(commits) == 0)
		return 0;
	if (deliver(submodule, fault) < 0)
		return fault->code;
	json_object_foreach (commits, hex, unused) {
		snprintf(name, sizeof(name), BRANCH_PREFIX "%s", hex);
		if (ref_store_set(&store, name, hex, fault) < 0)
			return fault->code;
	}
	/* Git warns of a HEAD that leads nowhere. */
	snprintf(value, sizeof(value), "ref: %s\n", name);
	return write_file(&submodule->worktree, "HEAD", value, fault);
}
