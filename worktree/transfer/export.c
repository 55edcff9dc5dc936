/* worktree.export and worktree.fork. transfer.h says what they write. */
#include <fcntl.h>
#include <stdio.h>

#include "base/tree.h"
#include "worktree/common/safe-file.h"
#include "worktree/common/scrub.h"
#include "worktree/publish/exchange.h"
#include "worktree/publish/publish.h"
#include "worktree/repo/repo.h"
#include "worktree/transfer/transfer.h"

struct export
{
	struct exchange *exchange;
	const struct base *base;
	git_packbuilder *builder;
	json_t *queue; /* of the ids that have been met, but for those of files */
	json_t *needs; /* a map of those (needs.h) */
	bool has_lfs;
};

/* The state folder that gets TRANSFER_DIR. */
struct target {
	int fd;
	const char *path; /* from the volume's root */
	bool is_fork;
	json_t *result;
};

static void auto_export_clear(struct export *export)
{
	git_packbuilder_free(export->builder);
	json_decref(export->queue);
	json_decref(export->needs);
	auto_exchange_close(&export->exchange);
}

/* Returns libgit2's result. What the base lacks, as beyond the end of a shallow history, is left out. */
static int add(struct export *export, const git_oid *id, git_object_t type, const char *name)
{
	if (json_object_get(export->queue, OID_TEXT(id)) || !git_odb_exists(export->base->odb, id))
		return 0;
	if (type != GIT_OBJECT_BLOB && json_object_set_new(export->queue, OID_TEXT(id), json_null()) < 0) {
		git_error_set_oom();
		return GIT_ERROR;
	}
	size_t count = git_packbuilder_object_count(export->builder);
	/* The name brings the versions of a file together, for deltas. */
	int r = git_packbuilder_insert(export->builder, id, name);

	if (r < 0 || !export->has_lfs || git_packbuilder_object_count(export->builder) == count)
		return r;
	return transfer_note_pointer(export->exchange->worktree, id, export->needs);
}

static int add_entries(struct export *export, const git_tree *tree)
{
	int r = 0;

	for (size_t i = 0; r >= 0 && i < git_tree_entrycount(tree); i++) {
		const git_tree_entry *entry = git_tree_entry_byindex(tree, i);

		if (git_tree_entry_type(entry) != GIT_OBJECT_COMMIT)
			r = add(export, git_tree_entry_id(entry), git_tree_entry_type(entry),
				git_tree_entry_name(entry));
		else
			r = json_object_set_new(export->needs, OID_TEXT(git_tree_entry_id(entry)),
						json_null());
	}
	return r;
}

/* libgit2's own walk can't pass the end of a shallow history. */
static int add_links(struct export *export, const git_oid *id)
{
	AUTO(git_object_free) git_object *object = NULL;
	const git_commit *commit;
	git_object_t type;
	size_t size;
	int r = git_odb_read_header(&size, &type, export->base->odb, id);

	if (r < 0 || type == GIT_OBJECT_BLOB ||
	    (r = git_object_lookup(&object, export->base->repository, id, type)) < 0)
		return r;
	if (type == GIT_OBJECT_TREE)
		return add_entries(export, (git_tree *)object);
	if (type == GIT_OBJECT_TAG)
		return add(export, git_tag_target_id((git_tag *)object), GIT_OBJECT_ANY, NULL);
	commit = (git_commit *)object;
	r = add(export, git_commit_tree_id(commit), GIT_OBJECT_TREE, NULL);
	for (unsigned i = 0; r >= 0 && i < git_commit_parentcount(commit); i++)
		r = add(export, git_commit_parent_id(commit, i), GIT_OBJECT_COMMIT, NULL);
	return r;
}

static int add_value(struct export *export, const char *value)
{
	git_oid id = ref_oid(value);

	return ref_is_direct(value) ? add(export, &id, GIT_OBJECT_ANY, NULL) : 0;
}

static int add_values(struct export *export, json_t *refs)
{
	const char *name;
	json_t *value;
	int r = 0;

	json_object_foreach (refs, name, value)
		r = r < 0 ? r : add_value(export, json_string_value(value));
	return r;
}

static int write_objects(struct export *export, json_t *refs, const char *head, int fd, struct fault *fault)
{
	AUTO(close) int pack_fd = safe_make_dir(fd, "objects/pack", fault);
	AUTO(json_decref) json_t *borrowed = NULL;
	int64_t budget = INT64_MAX;
	const char *hex;
	json_t *unused;
	int r;

	if (pack_fd < 0 || borrowed_list(export->exchange->worktree, &borrowed, fault) < 0)
		return fault->code;
	r = git_packbuilder_new(&export->builder, export->base->repository);
	r = r < 0 ? r : add_value(export, head);
	r = r < 0 ? r : add_values(export, refs);
	r = r < 0 ? r : add_values(export, export->exchange->record.tables[TABLE_GIVEN]);
	json_object_foreach (borrowed, hex, unused)
		r = r < 0 ? r : add_value(export, hex);
	for (void *at = json_object_iter(export->queue); at && r >= 0;
	     at = json_object_iter_next(export->queue, at)) {
		git_oid id = ref_oid(json_object_iter_key(at));

		git_progress("Counting objects", (int64_t)git_packbuilder_object_count(export->builder), -1);
		r = add_links(export, &id);
	}
	if (r < 0)
		return git_fault(fault, r, "read the repository's objects");
	return transfer_write_pack(export->builder, pack_fd, &budget, fault);
}

static int list_refs(struct exchange *exchange, const char *head, json_t *refs, struct fault *fault)
{
	const char *names[] = { exchange->worktree->branch, text_after(head, "ref: ") };
	char prefix[PUBLISHED_NAME_SIZE], value[REF_VALUE_SIZE];

	for (size_t i = 0; i < COUNT_OF(names) && names[i]; i++)
		if (refs_get(&exchange->base.refs, names[i], value, fault) < 0 ||
		    ref_map_set(refs, names[i], value, fault) < 0)
			return fault->code;
	return refs_list(&exchange->base.refs, exchange_published_name(exchange, "refs/", prefix), refs,
			 fault);
}

static int write_refs(json_t *refs, int fd, struct fault *fault)
{
	AUTO(buffer_clear) struct buffer text = { 0 };
	const char *name;
	json_t *value;
	void *next;

	json_object_foreach_safe (refs, next, name, value)
		if (!ref_is_direct(json_string_value(value)))
			json_object_del(refs, name);
	if (ref_map_format(refs, &text) < 0)
		return fault_set(fault, -ENOMEM, "list refs");
	return safe_write(fd, "packed-refs", buffer_front(&text), buffer_size(&text), fault);
}

static int write_description(const struct base *base, int fd, struct fault *fault)
{
	AUTO(git_remote_free) git_remote *remote = NULL;
	AUTO(json_decref) json_t *description = NULL;
	AUTO(free) char *source = NULL, *text = NULL;

	if (repo_find_remote(base->repository, &remote, fault) < 0)
		return fault->code;
	if (remote && git_remote_url(remote))
		source = scrub_url(git_remote_url(remote));
	description = json_pack("{s:i, s:o}", "format", TRANSFER_FORMAT, "source",
				source ? jsonx_bytes(source) : json_null());
	text = json_dumps(description, 0);
	return text ? safe_printf(fd, TRANSFER_FILE, fault, "%s\n", text)
		    : fault_set(fault, -ENOMEM, "describe the repository");
}

/* The archive has neither the trusted HEAD nor its index, but it has the context's refs. */
static void keep_loose_work(struct worktree *worktree, json_t *warnings)
{
	AUTO(json_decref) json_t *kept = NULL;
	struct fault fault;
	const char *name;
	json_t *what;

	if (publish_keep(worktree, &kept, &fault) < 0)
		transfer_warn(warnings, worktree, "the archive may lack work from outside jobs: %s",
			      fault.text);
	json_object_foreach (kept, name, what)
		transfer_warn(warnings, worktree, "%s %s", name, json_string_value(what));
}

static int write_all(struct worktree *worktree, const struct target *target, json_t *warnings,
		     struct fault *fault)
{
	AUTO(export_clear)
	struct export export = { .base = worktree->base,
				 .queue = json_object(),
				 .needs = json_object(),
				 .has_lfs = safe_type(worktree->base->git_fd, "lfs/objects") ||
					    safe_type(worktree->admin_fd, LENT_DIR) };
	AUTO(json_decref) json_t *refs = json_object(), *shallow = json_object();
	char path[PATH_MAX], head[REF_VALUE_SIZE];
	AUTO(close) int fd = -1;

	snprintf(path, sizeof(path), "%s/" TRANSFER_DIR "/%s", target->path, worktree->name);
	fd = safe_make_dir(target->fd, path + strlen(target->path) + 1, fault);
	if (fd < 0 || exchange_open(worktree, &export.exchange, fault) < 0 ||
	    refs_get(&export.exchange->base.refs, "HEAD", head, fault) < 0 ||
	    list_refs(export.exchange, head, refs, fault) < 0 ||
	    (!target->is_fork && write_objects(&export, refs, head, fd, fault) < 0) ||
	    write_refs(refs, fd, fault) < 0 || safe_printf(fd, "HEAD", fault, "%s\n", head) < 0 ||
	    shallow_read(worktree->base->git_fd, shallow, fault) < 0 ||
	    shallow_write(fd, shallow, fault) < 0 ||
	    (target->is_fork
		     ? transfer_fork_needs(worktree, fd, fault)
		     : transfer_export_needs(worktree, export.needs, fd, path, warnings, fault)) < 0 ||
	    transfer_copy_modules(worktree->admin_fd, fd, &(int64_t){ INT64_MAX }, fault) < 0)
		return fault->code;
	return write_description(worktree->base, fd, fault);
}

/* Whether the base is gone or is no repository, as opposed to a failure that may pass. */
static bool is_lost(int code)
{
	return code == -ENOENT || code == -ESTALE || code == -ENOTDIR || code == -EINVAL || code == -ENOTSUP;
}

static int export_one(struct worktree *worktree, void *data, struct fault *fault)
{
	const struct target *target = data;
	json_t *result = target->result, *warnings = json_object_get(result, "warnings");
	int r;

	if (!worktree_is(worktree, "ready"))
		return 0;
	if (json_array_append_new(json_object_get(result, "worktrees"), json_string(worktree->name)) < 0)
		return fault_set(fault, -ENOMEM, "list the worktrees");
	r = worktree_attach(worktree, fault);
	if (r >= 0 && !target->is_fork)
		keep_loose_work(worktree, warnings);
	if (r >= 0 && !target->is_fork && repository_is_partial(worktree->base->repository))
		transfer_warn(warnings, worktree,
			      "its repository is a partial clone, so on another volume, add that before you "
			      "import");
	if (is_lost(r) && !target->is_fork)
		transfer_warn(warnings, worktree,
			      "the archive lacks its history, and can be imported only where a repository "
			      "has that: %s",
			      fault->text);
	else if (r < 0 || write_all(worktree, target, warnings, fault) < 0)
		return fault_wrap(fault, "%s worktree \"%s\"", target->is_fork ? "copy" : "export",
				  worktree->name);
	return 0;
}

static int export_all(struct context *context, struct target *target, json_t **ret, struct fault *fault)
{
	AUTO(json_decref) json_t *result = json_pack("{s:[], s:[]}", "worktrees", "warnings");
	struct fault ignored;

	target->result = result;
	if (tree_remove(target->fd, TRANSFER_DIR, fault) < 0)
		return fault->code;
	if (worktrees_each(context, export_one, target, fault) < 0) {
		tree_remove(target->fd, TRANSFER_DIR, &ignored);
		return fault->code;
	}
	*ret = TAKE(result);
	return 0;
}

int worktree_export(const struct git_call *call, json_t **ret, struct fault *fault)
{
	struct target target = { .fd = call->context->state_fd,
				 .path = call->context->state_path + strlen(call->volume->path) + 1 };

	return export_all(call->context, &target, ret, fault);
}

int worktree_fork(const struct git_call *call, json_t **ret, struct fault *fault)
{
	struct target target = { .fd = call->draft_fd, .path = call->draft_path, .is_fork = true };

	if (export_all(call->context, &target, ret, fault) < 0)
		return fault->code;
	return syncfs(target.fd) < 0 ? fault_set(fault, -errno, "flush its worktrees to disk") : 0;
}
