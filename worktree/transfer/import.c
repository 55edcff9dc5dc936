/*
 * worktree.import, in three rounds. The first moves the archive's records out of the way: ours are trusted,
 * and name files in a base. The second makes each worktree whole, and lists it in the manifest. The third
 * publishes. Until then a base has only gained objects, pins and an admin folder, so that worktree.prune can
 * undo a failure.
 *
 * The manifest is the one file that can't have come from the archive, so it alone tells how far a call came.
 */
#include "worktree/transfer/import.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/jsonfile.h"
#include "base/path.h"
#include "base/tree.h"
#include "worktree/common/admin.h"
#include "worktree/common/modules.h"
#include "worktree/common/safe-file.h"
#include "worktree/common/start.h"
#include "worktree/manifest.h"
#include "worktree/objects/charges.h"
#include "worktree/ops/list.h"
#include "worktree/ops/settle.h"
#include "worktree/publish/base-refs.h"
#include "worktree/publish/lend.h"
#include "worktree/publish/publish.h"

#define OLD_MANIFEST "worktrees.json" /* in TRANSFER_DIR */
#define OLD_RECORDS ".records"        /* likewise. No base's name starts with a dot. */
#define WORKTREES_MAX 256
#define REF_FILE_BYTES 4096
#define INCOMING "incoming" /* in the admin folder: what a failed import need not set aside */

struct session {
	struct context *context;
	const char *old_id;
	int64_t budget;
	int fd;          /* TRANSFER_DIR */
	json_t *entries; /* of the archive's manifest */
	json_t *worktrees, *warnings;
};

static void auto_session_clear(struct session *session)
{
	fd_close(&session->fd);
	json_decref(session->entries);
	json_decref(session->worktrees);
	json_decref(session->warnings);
}

static void auto_import_clear(struct import *import)
{
	worktree_close(import->worktree);
	fd_close(&import->fd);
	free(import->source);
	json_decref(import->refs);
	json_decref(import->given);
}

/* As settle_one would decide, for one that was being added or removed when the archive was written. */
static bool is_whole(const struct session *session, const char *name)
{
	const char *state = ref_map_get(json_object_get(session->entries, name), "state");
	char staging[PATH_MAX], sign[PATH_MAX];

	snprintf(staging, sizeof(staging), STAGING_FORMAT, name);
	snprintf(sign, sizeof(sign), OLD_RECORDS "/%s%s", name,
		 text_equal(state, "adding") ? "/" STAGED_MARK : "");
	return text_equal(state, "ready") ||
	       (safe_type(session->fd, sign) && !safe_type(session->context->state_fd, staging));
}

static int move_records(const struct session *session, struct fault *fault)
{
	const struct context *context = session->context;
	AUTO(json_decref) json_t *manifest = NULL;

	if (manifest_read(context, &manifest, fault) < 0)
		return fault->code;
	if (json_integer_value(json_object_get(manifest, "generation")) > 0)
		return 0;
	if (safe_type(context->state_fd, RECORDS_DIR)) {
		dir_grant_access(context->state_fd, RECORDS_DIR);
		if (tree_remove(session->fd, OLD_RECORDS, fault) < 0)
			return fault->code;
		if (renameat(context->state_fd, RECORDS_DIR, session->fd, OLD_RECORDS) < 0 ||
		    fsync(session->fd) < 0)
			return fault_set(fault, -errno, "move the archive's records aside");
	}
	return manifest_write(context, manifest, fault);
}

static int read_description(struct import *import, struct fault *fault)
{
	AUTO(close) int fd = open_beneath(import->fd, TRANSFER_FILE, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
	AUTO(jsonfile_free) struct jsonfile *file = NULL;
	AUTO(json_decref) json_t *description = NULL;
	json_int_t format;

	if (fd < 0)
		return fault_set(fault, fd, "open \"" TRANSFER_FILE "\"");
	if (jsonfile_read(fd, TRANSFER_FILE, &file, fault) < 0)
		return fault->code;
	description = json_loadb(file->text + file->root, file->size - file->root, 0, NULL);
	format = json_integer_value(json_object_get(description, "format"));
	if (format != TRANSFER_FORMAT) {
		fault_say(fault, -EPROTONOSUPPORT, TRANSFER_FILE " has format %lld, and this workfs knows %d",
			  format, TRANSFER_FORMAT);
		return fault_remedy(fault, "upgrade workfs");
	}
	jsonx_bytes_get(json_object_get(description, "source"), &import->source);
	return 0;
}

static int read_transfer(const struct session *session, struct import *import, struct fault *fault)
{
	AUTO(refs_clear) struct refs refs = { .fd = -1 };

	refs.fd = import->fd = open_beneath(session->fd, import->worktree->name, O_RDONLY | O_DIRECTORY, 0);
	if (import->fd == -ENOENT)
		return 0;
	if (import->fd < 0)
		fault_set(fault, import->fd, "open it");
	else if (read_description(import, fault) >= 0 && refs_get(&refs, "HEAD", import->head, fault) >= 0 &&
		 refs_list(&refs, "refs/", import->refs, fault) >= 0)
		return 0;
	return fault_wrap(fault, "read the archive's \"" TRANSFER_DIR "/%s\"", import->worktree->name);
}

/* Without it, each of the private copy's branches counts as the context's own, and nothing is lost. */
static int read_record(const struct session *session, struct import *import, struct fault *fault)
{
	AUTO(record_clear) struct record record = { 0 };
	AUTO(free) char *text = NULL;
	char path[PATH_MAX];
	size_t size = 0;

	snprintf(path, sizeof(path), OLD_RECORDS "/%s/exchanged", import->worktree->name);
	safe_read(session->fd, path, REFS_TEXT_MAX, &text, &size);
	if (record_init(&record) < 0 || record_parse(text, size, &record) == -ENOMEM)
		return fault_set(fault, -ENOMEM, "read the archive's record");
	import->given = json_incref(record.tables[TABLE_GIVEN]);
	return 0;
}

static int import_open(struct session *session, const char *name, struct import *import, struct fault *fault)
{
	*import = (struct import){ .worktree = worktree_lock(session->context, name, fault),
				   .old_id = session->old_id,
				   .warnings = session->warnings,
				   .budget = &session->budget,
				   .fd = -1,
				   .refs = json_object() };
	if (!import->worktree || read_transfer(session, import, fault) < 0)
		return fault->code;
	return read_record(session, import, fault);
}

static int borrow(const struct import *import, struct fault *fault)
{
	AUTO(exchange_close) struct exchange *exchange = NULL;
	struct worktree *worktree = import->worktree;

	if (transfer_spend(import->budget, (int64_t)json_object_size(import->refs) * REF_FILE_BYTES, fault) <
		    0 ||
	    exchange_open(worktree, &exchange, fault) < 0 || import_objects(import, exchange, fault) < 0 ||
	    (import_owns_base(worktree->base, worktree->context->id) &&
	     import_fill_base(import, exchange, fault) < 0) ||
	    import_record(import, exchange, fault) < 0 || exchange_pin(exchange, fault) < 0)
		return fault->code;
	/* The first time fills the pool, so that the archive adds only what the base lacks. */
	if (lend_as_to(worktree, import->old_id, fault) < 0 || lend_all(worktree, fault) < 0 ||
	    (import->fd >= 0 &&
	     (transfer_import_needs(worktree, import->fd, import->old_id, import->budget, fault) < 0 ||
	      lend_all(worktree, fault) < 0)))
		return fault->code;
	return base_refs_copy_shallow(exchange, fault);
}

static int restore_modules(const struct import *import, struct fault *fault)
{
	AUTO(close) int fd = -1;

	if (import->fd < 0 || !safe_type(import->fd, MODULES_NAME))
		return 0;
	fd = safe_make_dir(import->worktree->admin_fd, INCOMING, fault);
	if (fd < 0 || transfer_copy_modules(import->fd, fd, import->budget, fault) < 0)
		return fault->code;
	return rename_trusted_modules(import->worktree, fd, import->old_id, fault);
}

/* start_find checks that the base has the commit. */
static int restore_start(const struct session *session, const struct worktree *worktree, struct fault *fault)
{
	AUTO(free) char *commit = NULL;
	char path[PATH_MAX];
	size_t size;

	snprintf(path, sizeof(path), OLD_RECORDS "/%s/" START_RECORD, worktree->name);
	return safe_read(session->fd, path, GIT_OID_HEXSZ, &commit, &size) < 0
		       ? 0
		       : start_record(worktree, commit, fault);
}

/* The next publish reviews them, which ends the charge for what this base has on its own branches. */
static void restore_charges(const struct session *session, const struct worktree *worktree)
{
	static const char *const names[] = { CHARGES_LIST, CHARGE_FILE };
	char path[PATH_MAX];

	for (size_t i = 0; i < COUNT_OF(names); i++) {
		snprintf(path, sizeof(path), OLD_RECORDS "/%s/%s", worktree->name, names[i]);
		if (safe_type(session->fd, path) == S_IFREG)
			renameat(session->fd, path, worktree->records_fd, names[i]);
	}
}

static int list(struct worktree *worktree, struct fault *fault)
{
	/* No crash may keep the entry and lose the renames. */
	if (syncfs(worktree->private_fd) < 0)
		return fault_set(fault, -errno, "flush it to disk");
	if (json_object_set_new(json_object_get(worktree->manifest, "worktrees"), worktree->name,
				json_pack("{s:s, s:s}", "git_dir", worktree->base->git_dir, "admin",
					  worktree->admin)) < 0)
		return fault_set(fault, -ENOMEM, "list it");
	return worktree_set_state(worktree, "ready", fault);
}

static int restore(struct session *session, const char *name, struct fault *fault)
{
	const char *id = session->context->id,
		   *git_dir = ref_map_get(json_object_get(session->entries, name), "git_dir");
	AUTO(import_clear) struct import import = { .fd = -1 };
	struct worktree *worktree;

	if (import_open(session, name, &import, fault) < 0)
		return fault->code;
	worktree = import.worktree;
	if (worktree_entry(worktree))
		return 0;
	if (import_open_base(&import, git_dir, fault) < 0 || base_check(worktree->base, fault) < 0 ||
	    admin_check_free(worktree->base, id, fault) < 0 ||
	    import_claim_base(worktree->base, id, fault) < 0 || worktree_open_state(worktree, fault) < 0 ||
	    modules_set_aside(worktree->base, id, NULL, fault) < 0 ||
	    admin_clear(worktree->base, id, fault) < 0)
		return fault->code;
	lockfiles_recover(worktree);
	worktree->admin_fd = admin_make(worktree->base, id, fault);
	if (worktree->admin_fd < 0 ||
	    rename_private(worktree, session->old_id, session->warnings, fault) < 0 ||
	    borrow(&import, fault) < 0 || restore_modules(&import, fault) < 0 ||
	    restore_start(session, worktree, fault) < 0)
		return fault->code;
	restore_charges(session, worktree);
	return list(worktree, fault);
}

/* After all renaming, so that no link which an archive asks for has the last word. */
static int link_files(struct session *session, const char *name, struct fault *fault)
{
	AUTO(worktree_close) struct worktree *worktree = NULL;
	AUTO(close) int fd = -1;
	char path[PATH_MAX];

	snprintf(path, sizeof(path), WORKTREES_DIR "/%s", name);
	/* Someone had removed its files by hand. */
	if (!safe_type(session->context->fd, path))
		return 0;
	fd = safe_make_dir(session->context->fd, path, fault);
	if (fd < 0 || worktree_open(session->context, name, &worktree, fault) < 0)
		return fault->code;
	return safe_printf(fd, ".git", fault, GIT_FILE_FORMAT, worktree->base->git_dir, worktree->admin);
}

/* A backup must come back even with what can't be published, as it was before. */
static int publish(struct session *session, const char *name, struct fault *fault)
{
	AUTO(import_clear) struct import import = { .fd = -1 };
	AUTO(json_decref) json_t *published = NULL, *description = NULL;
	struct worktree *worktree;
	const char *ref;
	json_t *cause;

	if (import_open(session, name, &import, fault) < 0 || worktree_attach(import.worktree, fault) < 0)
		return fault->code;
	worktree = import.worktree;
	if (import_refs(&import, fault) < 0 && fault->code != -EBADMSG)
		return fault->code;
	if (publish_run(worktree, &published, fault) < 0)
		transfer_warn(session->warnings, worktree, "it could not be published: %s",
			      FAULT_MESSAGE(fault));
	json_object_foreach (json_object_get(published, "skipped"), ref, cause)
		transfer_warn(session->warnings, worktree, "%.300s was not published: %s", ref,
			      json_string_value(cause));
	if (json_is_true(json_object_get(published, "diverged")))
		transfer_warn(
			session->warnings, worktree,
			"branch \"workfs/%s\" has other commits in the repository, so the archive's are at "
			"\"" NAMESPACE_FORMAT "/heads/workfs/%s\"",
			worktree->context->id, worktree->context->id, worktree->context->id);
	if (worktree_describe(worktree, &description, fault) < 0)
		description = json_pack("{s:s, s:s, s:o}", "context_id", worktree->context->id, "name", name,
					"error", jsonx_string(FAULT_MESSAGE(fault)));
	if (published)
		json_object_set(description, "published", published);
	return json_array_append(session->worktrees, description) < 0
		       ? fault_set(fault, -ENOMEM, "describe it")
		       : 0;
}

static int release(struct session *session, const char *name, struct fault *fault)
{
	AUTO(base_close) struct base *base = NULL;
	AUTO(close) int fd = -1;
	char path[PATH_MAX];

	if (base_open(session->context->volume, name, &base, fault) < 0)
		return fault->code;
	snprintf(path, sizeof(path), "worktrees/" ADMIN_PREFIX "%s", session->context->id);
	fd = open_beneath(base->git_fd, path, O_RDONLY | O_DIRECTORY, 0);
	if (fd < 0)
		return fault_set(fault, fd, "open \"%s/%s\"", base->git_dir, path);
	if (renameat(fd, INCOMING "/" MODULES_NAME, fd, MODULES_NAME) < 0 && errno != ENOENT)
		return fault_set(fault, -errno, "move its submodules into place");
	if (unlinkat(fd, INCOMING, AT_REMOVEDIR) == 0 && fsync(fd) < 0)
		return fault_set(fault, -errno, "flush its submodules to disk");
	return import_release_base(base, fault);
}

static int each_whole(struct session *session, int (*step)(struct session *, const char *, struct fault *),
		      struct fault *fault)
{
	const char *name;
	json_t *entry;

	json_object_foreach (session->entries, name, entry)
		if (is_whole(session, name) && step(session, name, fault) < 0)
			return fault_wrap(fault, "import worktree \"%s\"", name);
	return 0;
}

/* What was half added or half removed goes, as it would at the next settle. */
static int drop_unfinished(const struct session *session, struct fault *fault)
{
	AUTO(close) int fd = open_beneath(session->context->state_fd, PRIVATE_DIR, O_RDONLY | O_DIRECTORY, 0);
	const char *name;
	json_t *entry;

	json_object_foreach (session->entries, name, entry) {
		char staging[PATH_MAX];

		if (fd < 0 || is_whole(session, name))
			continue;
		snprintf(staging, sizeof(staging), STAGING_FORMAT, name);
		if (tree_remove(fd, name, fault) < 0 || tree_remove(fd, basename(staging), fault) < 0)
			return fault->code;
	}
	return 0;
}

static int session_open(struct session *session, const json_t *request, struct fault *fault)
{
	const json_t *max_bytes = json_object_get(request, "max_bytes");
	struct context archive = { .volume = session->context->volume, .state_path = TRANSFER_DIR };
	AUTO(json_decref) json_t *manifest = NULL;

	session->old_id = ref_map_get(request, "from");
	if (context_check_id(session->old_id, fault) < 0)
		return fault_wrap(fault, "read the archive's context");
	if (json_integer_value(max_bytes) < 0 || (max_bytes && !json_is_integer(max_bytes)))
		return fault_say(fault, -EINVAL, "the request to the git helper has no valid \"max_bytes\"");
	session->budget = json_integer_value(max_bytes) ?: INT64_MAX;
	archive.state_fd = session->fd = safe_make_dir(session->context->state_fd, TRANSFER_DIR, fault);
	if (session->fd < 0 || manifest_read(&archive, &manifest, fault) < 0)
		return fault->code;
	session->entries = json_incref(json_object_get(manifest, "worktrees"));
	if (json_object_size(session->entries) > WORKTREES_MAX)
		return fault_say(fault, -E2BIG, "the archive has more than %d worktrees", WORKTREES_MAX);
	return 0;
}

int worktree_import(const struct git_call *call, json_t **ret, struct fault *fault)
{
	AUTO(session_clear)
	struct session session = {
		.context = call->context, .fd = -1, .worktrees = json_array(), .warnings = json_array()
	};

	if (session_open(&session, call->request, fault) < 0 || move_records(&session, fault) < 0 ||
	    each_whole(&session, restore, fault) < 0 || each_whole(&session, link_files, fault) < 0 ||
	    each_whole(&session, publish, fault) < 0 || each_whole(&session, release, fault) < 0)
		return fault->code;
	/* First, so that no call is repeated with half of the folder. */
	if ((unlinkat(session.fd, OLD_MANIFEST, 0) < 0 && errno != ENOENT) || fsync(session.fd) < 0)
		return fault_set(fault, -errno, "remove \"" TRANSFER_DIR "/" OLD_MANIFEST "\"");
	if (drop_unfinished(&session, fault) < 0 ||
	    tree_remove(call->context->state_fd, TRANSFER_DIR, fault) < 0)
		return fault->code;
	*ret = json_pack("{s:O, s:O}", "worktrees", session.worktrees, "warnings", session.warnings);
	return 0;
}
