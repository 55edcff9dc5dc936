/* worktree.remove. settle.h explains what makes it all or nothing. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "base/glob.h"
#include "base/io.h"
#include "base/jsonx.h"
#include "base/path.h"
#include "fs/volume/storage.h"
#include "worktree/common/refs.h"
#include "worktree/ops/settle.h"
#include "worktree/ops/unsaved.h"
#include "worktree/publish/publish.h"

#define IGNORED_NAMED_MAX 5     /* in a refusal */
#define IGNORED_LISTED_MAX 1000 /* in the result */

/* Git has no copy of an ignored file, such as .env, so only --force drops one. */
struct ignored {
	struct buffer paths; /* each with a NUL */
	char folder[NAME_MAX + 1];
	const json_t *rules; /* the context's file rules, borrowed */
};

static void auto_ignored_clear(struct ignored *ignored)
{
	buffer_clear(&ignored->paths);
}

static json_t *ignored_list(const struct ignored *ignored, size_t limit)
{
	const char *path = buffer_front(&ignored->paths), *end = path + buffer_size(&ignored->paths);
	json_t *list = json_array();

	for (; path < end && json_array_size(list) < limit; path += strlen(path) + 1)
		json_array_append_new(list, jsonx_string(path));
	return list;
}

static void name_ignored(const struct ignored *ignored, struct fault *fault)
{
	AUTO(json_decref) json_t *list = ignored_list(ignored, IGNORED_NAMED_MAX + 1);

	for (size_t i = 0; i < json_array_size(list); i++) {
		size_t end = strlen(fault->text);

		if (i == IGNORED_NAMED_MAX)
			snprintf(fault->text + end, sizeof(fault->text) - end, " and more");
		else
			snprintf(fault->text + end, sizeof(fault->text) - end, "%s \"%.80s\"",
				 i ? "," : "; --force would also drop the ignored",
				 json_string_value(json_array_get(list, i)));
	}
}

/* All bits once the pattern covers the path. */
static uint64_t state_at(const struct glob *glob, const char *path)
{
	uint64_t state = glob_start(glob);

	for (const char *at = path; !glob_accepts(glob, state) && *(at += strspn(at, "/"));
	     at = strchrnul(at, '/'))
		state = glob_step(glob, state, at);
	return glob_accepts(glob, state) ? UINT64_MAX : state;
}

/* As in a view, nothing may be moved out from under a rule that denies reading it. */
static int check_rule(const struct worktree *worktree, const struct ignored *ignored, const json_t *rule,
		      struct fault *fault)
{
	const char *path = buffer_front(&ignored->paths), *end = path + buffer_size(&ignored->paths);
	char old[2 * PATH_MAX], new[2 * PATH_MAX];
	AUTO(free) char *pattern = NULL;
	struct glob glob;

	if (!text_equal(ref_map_get(rule, "access"), "read"))
		return 0;
	if (jsonx_bytes_get(json_object_get(rule, "pattern"), &pattern) < 0 || !glob_compile(pattern, &glob))
		return fault_say(fault, -EINVAL, "the request to the git helper has no valid \"rules\"");
	for (; path < end; path += strlen(path) + 1) {
		snprintf(old, sizeof(old), "%s/" WORKTREES_DIR "/%s/%s", worktree->context->id,
			 worktree->name, path);
		snprintf(new, sizeof(new), "%s/%s/%s", worktree->context->id, ignored->folder, path);
		if (!(state_at(&glob, old) & ~state_at(&glob, new)))
			continue;
		fault_say(fault, -ENOTEMPTY,
			  "setting the ignored \"%.300s\" aside would take it out from under %.300s", path,
			  ref_map_get(rule, "rule"));
		name_ignored(ignored, fault);
		return fault_remedy(fault, "copy what you need on the volume; --force then drops the rest");
	}
	return 0;
}

/* Before the manifest is next written. settle_one moves them. */
static int plan_ignored(struct worktree *worktree, struct ignored *ignored, struct fault *fault)
{
	char date[32], random[9];
	time_t now = time(NULL);
	struct tm parts;
	int r = io_random_hex(random, sizeof(random));

	if (buffer_size(&ignored->paths) == 0)
		return 0;
	strftime(date, sizeof(date), "%Y%m%d", gmtime_r(&now, &parts));
	snprintf(ignored->folder, sizeof(ignored->folder), "ignored-%s-%s-%s", worktree->name, date, random);
	for (size_t i = 0; i < json_array_size(ignored->rules); i++)
		if (check_rule(worktree, ignored, json_array_get(ignored->rules, i), fault) < 0)
			return fault->code;
	if (r >= 0 &&
	    json_object_set_new(worktree_entry(worktree), IGNORED_TO_KEY, json_string(ignored->folder)) < 0)
		r = -ENOMEM;
	if (r < 0)
		return fault_set(fault, r, "name a folder for its ignored files");
	struct file_content list = { buffer_front(&ignored->paths), buffer_size(&ignored->paths),
				     .mode = 0666, .is_durable = true };

	r = file_put(worktree->records_fd, IGNORED_LIST ".new", worktree->records_fd, IGNORED_LIST, &list)
		    ?: dir_sync(worktree->records_fd);
	return r < 0 ? fault_set(fault, r, "write the list of its ignored files") : 0;
}

/* -ENOENT unless the context has a real folder there. What else is there is not the worktree, and stays. */
static int open_folder(const struct volume *volume, int dir_fd, const char *name)
{
	int r;

	storage_refresh(volume, dir_fd);
	r = dir_grant_access(dir_fd, name);
	return r == -ENOTDIR ? -ENOENT : open_beneath(dir_fd, name, O_RDONLY | O_DIRECTORY, 0);
}

static int save(struct worktree *worktree, int files_fd, bool force, struct ignored *ignored,
		struct fault *fault)
{
	AUTO(json_decref) json_t *published = NULL, *kept = NULL;
	const char *id = worktree->context->id;
	int r = worktree_attach(worktree, fault);

	if (r >= 0)
		r = publish_run(worktree, &published, fault);
	if (force && r >= 0)
		publish_keep(worktree, &kept, fault);
	if (force)
		return 0;
	if (r < 0)
		fault_wrap(fault, "publish it first");
	else if (unsaved_check(worktree, files_fd, published, &ignored->paths, fault) >= 0)
		return publish_keep(worktree, &kept, fault);
	name_ignored(ignored, fault);
	if (r >= 0 && fault->code == -ENOTSUP)
		return fault_remedy(
			fault,
			"in a job, run: git sparse-checkout disable, git update-index --no-split-index, or "
			"git -c index.skipHash=false update-index --force-write-index; or use --force");
	if (fault->code == -ENOTEMPTY) {
		fault_wrap(fault, "it has uncommitted work");
		return fault_remedy(fault, "commit it, or copy what you need; --force then drops the rest");
	}
	return fault_remedy(fault, "mend it with: workfs worktree sync %s %s; or drop its work with --force",
			    id, worktree->name);
}

static int commit(struct worktree *worktree, int parent_fd, bool has_files, struct fault *fault)
{
	const struct context *context = worktree->context;
	AUTO(close) int fd = storage_open_dir(context->volume, context->state_fd, PRIVATE_DIR);
	char staging[NAME_MAX];
	int r = fd;

	snprintf(staging, sizeof(staging), STAGING_FORMAT, worktree->name);
	if (r >= 0)
		r = errno_result(has_files ? renameat(parent_fd, worktree->name, context->state_fd, staging)
					   : mkdirat(context->state_fd, staging, 0700));
	if (r >= 0)
		r = dir_sync(fd);
	return r < 0 ? fault_set(fault, r, "move it out of the context") : 0;
}

static int drop(struct worktree *worktree, bool force, struct ignored *ignored, struct fault *fault)
{
	const struct context *context = worktree->context;
	AUTO(close) int parent_fd = open_folder(context->volume, context->fd, WORKTREES_DIR);
	AUTO(close)
	int fd = parent_fd < 0 ? parent_fd : open_folder(context->volume, parent_fd, worktree->name);
	struct fault unreported;

	if (fd < 0 && fd != -ENOENT)
		return fault_set(fault, fd, "open its folder");
	if (save(worktree, fd, force, ignored, fault) < 0)
		return fault->code;
	/* Without records, "removing" would count as committed before the files have moved. */
	if ((worktree->records_fd < 0 && worktree_open_state(worktree, fault) < 0) ||
	    plan_ignored(worktree, ignored, fault) < 0 || worktree_set_state(worktree, "removing", fault) < 0)
		return fault->code;
	if (commit(worktree, parent_fd, fd >= 0, fault) >= 0)
		return settle_one(worktree, fault);
	settle_one(worktree, &unreported);
	return fault->code;
}

int worktree_remove(const struct git_call *call, json_t **ret, struct fault *fault)
{
	AUTO(worktree_close) struct worktree *worktree = worktree_lock(call->context, call->name, fault);
	AUTO(ignored_clear) struct ignored ignored = { .rules = json_object_get(call->request, "rules") };
	char path[PATH_MAX + 2 * NAME_MAX];
	bool has_branch;
	git_oid tip;

	if (!worktree || settle_one(worktree, fault) < 0 || worktree_check_ready(worktree, fault) < 0)
		return fault->code;
	if (drop(worktree, call->force, &ignored, fault) < 0)
		return fault_wrap(fault, "remove worktree \"%s\"", call->name);
	has_branch = worktree->base &&
		     git_reference_name_to_id(&tip, worktree->base->repository, worktree->branch) == 0;
	snprintf(path, sizeof(path), "%s/%s/%s", call->volume->path, call->context_id, ignored.folder);
	*ret = json_pack("{s:s, s:s, s:b, s:s+, s:s?}", "context_id", call->context_id, "name", call->name,
			 "removed", true, "branch", "workfs/", call->context_id, "commit",
			 has_branch ? git_oid_tostr_s(&tip) : NULL);
	if (*ignored.folder) {
		json_object_set_new(*ret, "ignored", ignored_list(&ignored, IGNORED_LISTED_MAX));
		json_object_set_new(*ret, "ignored_path", jsonx_string(path));
	}
	return 0;
}
