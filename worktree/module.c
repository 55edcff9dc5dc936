#include "worktree/module.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/buffer.h"
#include "base/path.h"
#include "fs/volume/storage.h"
#include "worktree/copy.h"
#include "worktree/offer.h"
#include "worktree/ref-store.h"

#define BRANCH_PREFIX "refs/heads/commit-"
#define STORE_CONFIG "[core]\n\trepositoryformatversion = 0\n\tbare = true\n"

DEFINE_AUTO(git_config_iterator, git_config_iterator_free)

int module_is_published(const struct worktree *worktree, const char *commit, struct fault *fault)
{
	char path[PATH_MAX], value[REF_VALUE_SIZE];

	snprintf(path, sizeof(path), MODULE_STORE_FORMAT, worktree->context->id);
	AUTO(close) int fd = open_beneath(worktree->base->git_fd, path, O_RDONLY | O_DIRECTORY, 0);
	AUTO(refs_clear) struct refs refs = { .fd = fd };

	if (fd < 0)
		return fd == -ENOENT ? 0 : fault_set(fault, fd, "open \"%s\" in the base", path);
	snprintf(path, sizeof(path), BRANCH_PREFIX "%s", commit);
	return refs_get(&refs, path, value, fault) < 0 ? fault->code : text_equal(value, commit);
}

static int write_file(const struct worktree *worktree, const char *name, const char *text,
		      struct fault *fault)
{
	AUTO(lockfile_drop) struct lockfile lock = { 0 };

	if (lockfile_take(&lock, worktree, SIDE_BASE, name, fault) < 0)
		return fault->code;
	return lockfile_commit(&lock, text, strlen(text), NULL, fault);
}

static int open_store(struct module *module, const struct base *base, struct fault *fault)
{
	struct base *store = &module->store;
	char folder[NAME_MAX], path[PATH_MAX];
	const char *unused;

	snprintf(folder, sizeof(folder), MODULE_STORE_FORMAT "/", module->worktree.context->id);
	storage_refresh_path(base->git_fd, folder);
	int result = store->git_fd = parent_make(base->git_fd, folder, &unused);

	for (int i = 0; result >= 0 && i < 2; i++) {
		AUTO(close)
		int fd = result = parent_make(store->git_fd, i ? "refs/heads/" : "objects/", &unused);
	}
	if (result < 0)
		return fault_set(fault, result, "make \"%s\" in the base", folder);
	lockfiles_recover(&module->worktree);
	if (faccessat(store->git_fd, "HEAD", F_OK, 0) < 0 &&
	    (write_file(&module->worktree, "config", STORE_CONFIG, fault) < 0 ||
	     write_file(&module->worktree, "HEAD", "ref: refs/heads/main\n", fault) < 0))
		return fault->code;
	snprintf(path, sizeof(path), "%s/%s/%s", base->volume->path, base->git_dir, folder);
	result = git_repository_open_bare(&store->repository, path);
	return result < 0 ? git_fault(fault, result, "open \"%s\" in the base", folder) : 0;
}

static bool is_shallow(void *data, const git_oid *commit)
{
	const struct module *module = data;

	return json_object_get(module->shallow, OID_TEXT(commit));
}

/* If it can't be noted, the commit's parents are followed after all. */
static bool cut_if_borrowed(void *data, const git_oid *commit)
{
	struct module *module = data;

	return (is_shallow(module, commit) || module_is_upstream(module, commit)) &&
	       json_object_set_new(module->cut, OID_TEXT(commit), json_null()) == 0;
}

/* As git reads a URL. A path may lead into the context, and go with it. */
static bool is_on_another_host(const char *url)
{
	return url && url[strcspn(url, ":/")] == ':' && !text_after(url, "file:");
}

/* What can't be read here is only copied needlessly. */
static void walk_remote(struct module *module, const char *url_key)
{
	AUTO(refs_clear) struct refs refs = { .fd = module->worktree.private_fd };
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
			walk_from(module->upstream, &id, GIT_OBJECT_COMMIT, &ignored);
	}
}

static int walk_upstream(struct module *module, struct fault *fault)
{
	AUTO(git_config_free) git_config *config = NULL;
	AUTO(git_config_iterator_free) git_config_iterator *iterator = NULL;
	git_config_entry *entry;
	struct fault ignored;

	if (walk_new(&module->worktree, NULL, &module->upstream, fault) < 0)
		return fault->code;
	walk_cut_history(module->upstream, is_shallow, module);
	if (copy_read_config(&module->worktree, "config", &config, &ignored) < 0 ||
	    git_config_iterator_glob_new(&iterator, config, "^remote\\..+\\.url$") < 0)
		return 0;
	while (git_config_next(&entry, iterator) == 0)
		if (is_on_another_host(entry->value))
			walk_remote(module, entry->name);
	return 0;
}

int module_open(const struct worktree *worktree, int git_fd, int depth, struct module **ret,
		struct fault *fault)
{
	AUTO(module_close) struct module *module = malloc(sizeof(*module));
	AUTO(buffer_clear) struct buffer lines = { 0 };
	const char *unused;
	char records[32];

	if (!module)
		return fault_set(fault, -ENOMEM, "open a submodule");
	snprintf(records, sizeof(records), "module-%d/", depth);
	*module = (struct module){ .worktree = { .context = worktree->context,
						 .base = &module->store,
						 .private_fd = git_fd,
						 .records_fd = parent_make(worktree->records_fd, records,
									   &unused) },
				   .store = { .volume = worktree->base->volume, .git_fd = -1 },
				   .shallow = json_object(),
				   .cut = json_object() };
	int result = module->worktree.records_fd;

	if (result < 0 || (result = shallow_read(git_fd, module->shallow, &lines)) < 0)
		return fault_set(fault, result, "open a submodule");
	if (open_store(module, worktree->base, fault) < 0 || walk_upstream(module, fault) < 0 ||
	    intake_new(&module->worktree, &module->intake, fault) < 0 ||
	    walk_new(&module->worktree, module->intake, &module->walk, fault) < 0)
		return fault->code;
	walk_cut_history(module->walk, cut_if_borrowed, module);
	*ret = TAKE(module);
	return 0;
}

void module_close(struct module *module)
{
	auto_walk_free(&module->upstream);
	auto_walk_free(&module->walk);
	auto_intake_free(&module->intake);
	git_repository_free(module->store.repository);
	fd_close(&module->store.git_fd);
	fd_close(&module->worktree.records_fd);
	json_decref(module->shallow);
	json_decref(module->cut);
	free(module);
}

bool module_is_upstream(const struct module *module, const git_oid *commit)
{
	return walk_has_seen(module->upstream, commit);
}

static int write_shallow(struct module *module, struct fault *fault)
{
	AUTO(lockfile_drop) struct lockfile lock = { 0 };
	AUTO(buffer_clear) struct buffer lines = { 0 };
	AUTO(json_decref) json_t *listed = json_object();
	const char *hex;
	json_t *unused;

	if (json_object_size(module->cut) == 0)
		return 0;
	if (lockfile_take(&lock, &module->worktree, SIDE_BASE, "shallow", fault) < 0)
		return fault->code;
	int result = shallow_read(module->store.git_fd, listed, &lines);

	json_object_foreach (module->cut, hex, unused)
		if (!json_object_get(listed, hex) &&
		    (buffer_append(&lines, hex, GIT_OID_HEXSZ) < 0 || buffer_append(&lines, "\n", 1) < 0))
			result = -ENOMEM;
	if (result < 0)
		return fault_set(fault, result, "update \"shallow\"");
	return lockfile_commit(&lock, buffer_front(&lines), buffer_size(&lines), NULL, fault);
}

int module_commit(struct module *module, json_t *commits, struct fault *fault)
{
	AUTO(ref_store_clear) struct ref_store store = ref_store_of(&module->worktree, SIDE_BASE);
	char name[REF_NAME_MAX], value[REF_VALUE_SIZE];
	const char *hex;
	json_t *unused;

	if (json_object_size(commits) == 0)
		return 0;
	if (write_shallow(module, fault) < 0 || intake_commit(module->intake, fault) < 0)
		return fault->code;
	json_object_foreach (commits, hex, unused) {
		snprintf(name, sizeof(name), BRANCH_PREFIX "%s", hex);
		if (refs_get(&store.refs, name, value, fault) < 0 ||
		    ref_store_swap(&store, name, value, hex, fault) < 0)
			return fault->code;
	}
	/* Git warns of a HEAD that leads nowhere. */
	snprintf(value, sizeof(value), "ref: %s\n", name);
	return write_file(&module->worktree, "HEAD", value, fault);
}
