#include "worktree/repo/contents.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/path.h"
#include "worktree/common/refs.h"
#include "worktree/objects/lfs.h"
#include "worktree/repo/folder.h"
#include "worktree/repo/survey.h"

#define ROUNDS_MAX 4 /* trees, then the files in them; one more than that takes */

struct tip {
	git_oid id;
	git_time_t time;
};

static int fetch_missing(const struct holder *holder, json_t *missing, struct fault *fault)
{
	AUTO(buffer_clear) struct buffer lines = { 0 };
	struct command command = source_command(holder->source);
	const char *hex;
	json_t *unused;

	json_object_foreach (missing, hex, unused)
		if (lines_add(&lines, hex, fault) < 0)
			return fault->code;
	command.input = &lines;
	/* Without negotiation, or the remote would leave out whatever our commits lead to. */
	return RUN_GIT(holder->source->runner, &command, fault, "-c", "fetch.negotiationAlgorithm=noop",
		       "fetch", "--progress", "--no-tags", "--no-prune", "--no-write-fetch-head",
		       "--no-recurse-submodules", "--filter=blob:none", "--stdin", "--",
		       holder->source->remote);
}

static int survey_fully(const struct holder *holder, struct survey *survey, struct fault *fault)
{
	for (int round = 0; round < ROUNDS_MAX; round++) {
		int r = survey_take(survey, holder->tips, fault);

		if (r < 0 && r != -E2BIG)
			return r;
		if (json_object_size(survey->missing) == 0) {
			if (r < 0 && fault_wrap(fault, "not all branches have what a checkout needs"))
				runner_warn(survey->runner, fault);
			return 0;
		}
		if (fetch_missing(holder, survey->missing, fault) < 0)
			return fault_wrap(fault, "fetch the files that the filter left out");
	}
	return fault_say(fault, -ENODATA, "the source does not send the files that the filter left out");
}

/* A tree of just these pointers. Given a commit, git-lfs would read every file, which a partial clone lacks.
 */
static int write_tree(git_repository *repository, json_t *blobs, git_oid *ret, struct fault *fault)
{
	AUTO(git_index_free) git_index *index = NULL;
	int r = git_index_new(&index);
	const char *path;
	json_t *hex;

	json_object_foreach (blobs, path, hex) {
		git_index_entry entry = { .mode = GIT_FILEMODE_BLOB,
					  .id = ref_oid(json_string_value(hex)),
					  .path = path };

		if (r >= 0)
			r = git_index_add(index, &entry);
	}
	if (r >= 0)
		r = git_index_write_tree_to(ret, index, repository);
	return r < 0 ? git_fault(fault, r, "list them") : 0;
}

static void download_lfs(const struct holder *holder, const struct survey *survey, struct fault *cause)
{
	json_t *blobs;
	git_oid tree;
	size_t i;

	json_array_foreach (survey->lacking, i, blobs) {
		if (json_object_size(blobs) == 0)
			continue;
		/* If one branch's objects are lost, another's may not be. */
		if ((write_tree(holder->repository, blobs, &tree, cause) < 0 ||
		     source_fetch_lfs(holder->source, OID_TEXT(&tree), cause) < 0) &&
		    !strstr(cause->text, "[404]"))
			return;
	}
}

/* Not by git-lfs, which would link to the source's files. The stand-in has those of what was left out. */
static void copy_lfs(const struct source *source, int git_fd, const struct lfs_pointer *pointer,
		     struct fault *cause)
{
	const char *const stores[] = { git_repository_commondir(source->repository), source->address };

	for (size_t i = 0; i < COUNT_OF(stores) && !lfs_has(git_fd, pointer); i++) {
		AUTO(close) int from_fd = open(stores[i], O_RDONLY | O_DIRECTORY | O_CLOEXEC);
		int r = lfs_copy(from_fd, git_fd, pointer);

		if (r < 0 && r != -ENOENT)
			fault_set(cause, r, "copy %s", pointer->hex);
	}
}

static void bring_lfs(const struct holder *holder, const struct survey *survey)
{
	AUTO(close) int git_fd = open(holder->source->git_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	struct fault cause;
	size_t lacking = 0, done = 0;
	const char *hex;
	json_t *size;

	if (holder->source->folder) {
		fault_say(&cause, -ENOENT, "the source lacks them");
		fault_remedy(&cause, "run git lfs fetch --all there, and then: workfs repo fetch");
	} else {
		fault_say(&cause, -ENOENT, "lfs.fetchinclude or lfs.fetchexclude leaves them out");
	}
	if (!holder->source->folder && survey->runner->has_lfs)
		download_lfs(holder, survey, &cause);
	json_object_foreach (survey->pointers, hex, size) {
		struct lfs_pointer pointer = { .size = json_integer_value(size) };

		snprintf(pointer.hex, sizeof(pointer.hex), "%s", hex);
		git_progress("Checking LFS objects", (int64_t)done++,
			     (int64_t)json_object_size(survey->pointers));
		if (holder->source->folder)
			copy_lfs(holder->source, git_fd, &pointer, &cause);
		lacking += !lfs_has(git_fd, &pointer);
	}
	if (!survey->runner->has_lfs) {
		fault_say(&cause, -ENOEXEC,
			  "\"%s%s\" uses LFS, and git-lfs is not installed, so those files stay pointers",
			  survey->runner->call->name, holder->path);
		fault_remedy(&cause, "install git-lfs, and run: workfs repo fetch %s",
			     survey->runner->call->name);
	} else if (lacking > 0) {
		fault_wrap(&cause, "%zu LFS objects of \"%s%s\" were not fetched", lacking,
			   survey->runner->call->name, holder->path);
	} else {
		return;
	}
	runner_warn(survey->runner, &cause);
}

/* So that trusted git compares LFS files rightly, and uploads their content when it pushes. */
static int install_lfs(const struct holder *holder, struct fault *fault)
{
	static const char *const settings[][2] = { { "filter.lfs.clean", "git-lfs clean -- %f" },
						   { "filter.lfs.smudge", "git-lfs smudge -- %f" },
						   { "filter.lfs.required", "true" },
						   { "filter.lfs.process", "git-lfs filter-process" } };
	static const char hook[] = "#!/bin/sh\ngit lfs pre-push \"$@\"\n";
	AUTO(close) int fd = open(holder->source->git_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC), hooks_fd = -1;
	AUTO(git_config_free) git_config *config = NULL;
	git_config_entry *entry = NULL;
	int r = git_repository_config(&config, holder->repository);

	if (r >= 0 && git_config_get_entry(&entry, config, "filter.lfs.process") == 0) {
		git_config_entry_free(entry);
		return 0;
	}
	mode_t mask = repo_guard_config(holder->repository);

	for (size_t i = 0; i < COUNT_OF(settings) && r >= 0; i++)
		r = git_config_set_string(config, settings[i][0], settings[i][1]);
	umask(mask);
	if (r < 0)
		return git_fault(fault, r, "set up LFS");
	hooks_fd = safe_make_dir(fd, "hooks", fault);
	if (hooks_fd < 0)
		return hooks_fd;
	r = file_create(hooks_fd, "pre-push",
			&(struct file_content){ .data = hook, .size = strlen(hook), .mode = 0755 });
	return r < 0 && r != -EEXIST ? fault_set(fault, r, "write the hook pre-push") : 0;
}

static int bring(const struct holder *holder, struct fault *fault)
{
	AUTO(survey_clear)
	struct survey survey = { .runner = holder->source->runner,
				 .repository = holder->repository,
				 .cone = holder->cone };
	const char *name;
	json_t *module;

	if (survey_fully(holder, &survey, fault) < 0 ||
	    (survey.uses_lfs && survey.runner->has_lfs && install_lfs(holder, fault) < 0))
		return fault->code;
	if (survey.uses_lfs)
		bring_lfs(holder, &survey);
	json_object_foreach (survey.modules, name, module) {
		if (submodule_bring(holder, name, module, fault) >= 0)
			continue;
		fault_wrap(fault, "submodule \"%s%s/%.300s\" is not complete", survey.runner->call->name,
			   holder->path, ref_map_get(module, "path"));
		runner_warn(survey.runner, fault);
	}
	return 0;
}

static int compare_tips(const void *left, const void *right)
{
	git_time_t first = ((const struct tip *)left)->time, second = ((const struct tip *)right)->time;

	return (first < second) - (first > second);
}

static int add_tip(git_repository *base, const char *name, bool is_first, struct buffer *tips)
{
	AUTO(git_commit_free) git_commit *commit = NULL;
	struct tip tip;

	if (git_reference_name_to_id(&tip.id, base, name) < 0 ||
	    git_commit_lookup(&commit, base, &tip.id) < 0)
		return 0;
	tip.time = is_first ? INT64_MAX - (int64_t)buffer_size(tips) : git_commit_time(commit);
	return buffer_append(tips, &tip, sizeof(tip));
}

/* The newest first. A context's branch is not among them: its job would choose what we fetch. */
static int list_tips(const struct source *source, git_repository *base, json_t *set, struct fault *fault)
{
	AUTO(buffer_clear) struct buffer tips = { 0 };
	git_strarray names = { 0 };
	int r = git_reference_list(&names, base);

	if (r < 0)
		return git_fault(fault, r, "list its branches");
	r = add_tip(base, "HEAD", true, &tips);
	for (size_t i = 0; i < names.count && r == 0; i++) {
		const char *name = names.strings[i];

		if (text_after(name, "refs/remotes/")
			    ? path_beneath(name + strlen("refs/remotes/"), source->remote) != NULL
			    : text_after(name, "refs/heads/") && !repo_is_context_branch(name))
			r = add_tip(base, name, false, &tips);
	}
	git_strarray_dispose(&names);
	struct tip *all = (struct tip *)(void *)tips.data;
	size_t count = buffer_size(&tips) / sizeof(*all), i = 0;

	if (count > 0)
		qsort(all, count, sizeof(*all), compare_tips);
	for (; i < count && r == 0 && json_object_size(set) < TIPS_MAX; i++)
		r = json_object_set_new(set, OID_TEXT(&all[i].id), json_null());
	if (r < 0)
		return fault_set(fault, -ENOMEM, "list its branches");
	if (i < count) {
		fault_say(fault, -E2BIG,
			  "only the newest %d branches have their LFS objects, submodules and filtered files",
			  TIPS_MAX);
		runner_warn(source->runner, fault);
	}
	return 0;
}

/* False unless the base has a cone whose folders git prints as they are. Then all files are taken as needed.
 */
static bool read_cone(const struct source *source, const char *work_tree, struct buffer *cone)
{
	AUTO(free) char *patterns = path_join(source->git_dir, "info/sparse-checkout");
	AUTO(buffer_clear) struct buffer mode = { 0 };
	struct command command = { .git_dir = source->git_dir, .work_tree = work_tree, .output = &mode };
	struct fault ignored;

	if (!work_tree || !patterns || access(patterns, F_OK) < 0 ||
	    RUN_GIT(source->runner, &command, &ignored, "config", "--bool", "core.sparseCheckoutCone") < 0 ||
	    !text_equal(buffer_front(&mode), "true\n"))
		return false;
	command.output = cone;
	if (RUN_GIT(source->runner, &command, &ignored, "sparse-checkout", "list") < 0 ||
	    strpbrk(buffer_front(cone), "\"*"))
		return false;
	for (size_t i = cone->start; i < cone->end; i++)
		if (cone->data[i] == '\n')
			cone->data[i] = 0;
	return true;
}

int contents_bring(const struct source *source, git_repository *base, const char *work_tree,
		   const git_oid *first, struct fault *fault)
{
	AUTO(json_decref) json_t *tips = json_object();
	AUTO(buffer_clear) struct buffer cone = { 0 };
	struct holder holder = { .source = source,
				 .repository = base,
				 .tips = tips,
				 .cone = read_cone(source, work_tree, &cone) ? &cone : NULL,
				 .path = "",
				 .module_count = &(int){ 0 },
				 .bring = bring };

	if (first && json_object_set_new(tips, OID_TEXT(first), json_null()) < 0)
		return fault_set(fault, -ENOMEM, "list its branches");
	return list_tips(source, base, tips, fault) ?: bring(&holder, fault);
}
