/* What a folder has not committed. Git works on the stand-in, with the folder as its work tree. */
#include <fcntl.h>
#include <stdio.h>

#include "base/path.h"
#include "worktree/common/refs.h"
#include "worktree/layout.h"
#include "worktree/repo/folder.h"

#define LISTED_MAX 100 /* of each kind */
#define SAVED_FILES_MAX 100000
#define SAVED_BYTES_MAX ((int64_t)256 << 20)
#define COPIED_SIZE_MAX ((size_t)1 << 30)

struct work {
	const struct source *source;
	struct variables variables;
	struct command command;
	git_oid head;
	struct buffer changed, staged, untracked; /* paths */
};

static void auto_work_clear(struct work *work)
{
	auto_variables_clear(&work->variables);
	buffer_clear(&work->changed);
	buffer_clear(&work->staged);
	buffer_clear(&work->untracked);
}

/* With its time, by which git knows whether to trust the times in an index. It may be missing. */
static int copy_file(const char *from, const char *to, const char *name, struct fault *fault)
{
	AUTO(close) int from_fd = open(from, O_PATH | O_CLOEXEC), to_fd = open(to, O_RDONLY | O_CLOEXEC);
	AUTO(free) char *data = NULL;
	struct stat status;
	size_t size;
	int r = safe_read_stat(from_fd, name, COPIED_SIZE_MAX, &data, &size, &status);

	if (r < 0)
		return safe_is_no_file(r) ? 0 : fault_set(fault, r, "read its \"%s\"", name);
	if (safe_write(to_fd, name, data, size, fault) < 0)
		return fault->code;
	r = errno_result(utimensat(to_fd, name, (struct timespec[]){ status.st_mtim, status.st_mtim }, 0));
	return r < 0 ? fault_set(fault, r, "copy its \"%s\"", name) : 0;
}

static int copy_state(const struct source *source, struct fault *fault)
{
	const char *own = git_repository_path(source->repository);
	const char *common = git_repository_commondir(source->repository);
	AUTO(closedir) DIR *dir = opendir(own);
	struct dirent *entry;

	while (dir && dir_next(dir, &entry) > 0)
		if ((text_equal(entry->d_name, "index") || text_after(entry->d_name, "sharedindex.")) &&
		    copy_file(own, source->address, entry->d_name, fault) < 0)
			return fault->code;
	return copy_file(common, source->address, "info/exclude", fault)
		       ?: copy_file(common, source->address, "info/attributes", fault);
}

/* The user's config is otherwise out of sight, since the folder's attributes could choose a filter there. */
static void copy_settings(struct work *work)
{
	static const char *const names[] = { "core.autocrlf",   "core.eol",      "core.filemode",
					     "core.ignorecase", "core.symlinks", "core.excludesfile" };
	AUTO(git_config_free) git_config *config = NULL;
	AUTO(buffer_clear) struct buffer users = { 0 };
	struct fault ignored;
	const char *value;

	RUN_GIT(work->source->runner, (&(struct command){ .reads_user_config = true, .output = &users }),
		&ignored, "config", "-z", "--list");
	git_repository_config_snapshot(&config, work->source->repository);
	for (size_t i = 0; i < COUNT_OF(names); i++) {
		TEXTS_EACH (entry, &users)
			if ((value = text_after(entry, names[i])) && *value == '\n')
				variables_set(&work->variables, value + 1, "%s", names[i]);
		if (config && git_config_get_string(&value, config, names[i]) == 0)
			variables_set(&work->variables, value, "%s", names[i]);
	}
	variables_set(&work->variables, "workfs", "user.name");
	variables_set(&work->variables, "workfs@localhost", "user.email");
}

/* Neither git status nor git add will do: they run git in each submodule, with that one's config. */
static int list(struct work *work, struct fault *fault)
{
	struct runner *runner = work->source->runner;
	struct command command = work->command;

	command.output = &work->changed;
	if (RUN_GIT(runner, &command, fault, "ls-files", "-z", "--modified", "--deduplicate") < 0)
		return fault->code;
	command.output = &work->untracked;
	if (RUN_GIT(runner, &command, fault, "ls-files", "-z", "--others", "--exclude-standard",
		    ("--exclude=*" NESTED_GIT_NAME)) < 0)
		return fault->code;
	command.output = &work->staged;
	return RUN_GIT(runner, &command, fault, "diff-index", "-z", "--cached", "--name-only",
		       "--ignore-submodules=dirty", "HEAD", "--");
}

static int check_size(const struct work *work, const struct buffer *paths, struct fault *fault)
{
	AUTO(close) int fd = open(work->source->work_tree, O_PATH | O_CLOEXEC);
	int64_t count = 0, bytes = 0;
	struct stat status;

	TEXTS_EACH (path, paths) {
		if (fstatat(fd, path, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(status.st_mode))
			bytes += status.st_size;
		if (++count > SAVED_FILES_MAX || bytes > SAVED_BYTES_MAX)
			return fault_say(fault, -E2BIG, "they are more than %d files, or %d MiB",
					 SAVED_FILES_MAX, (int)(SAVED_BYTES_MAX >> 20));
	}
	return 0;
}

/* With the content of LFS files and not their pointers, so that the patch needs nothing else. */
static int patch_make(struct work *work, const char *path, struct fault *fault)
{
	const struct buffer *lists[] = { &work->changed, &work->staged, &work->untracked };
	AUTO(buffer_clear) struct buffer paths = { 0 };
	struct runner *runner = work->source->runner;
	struct command command = work->command;
	char output[PATH_MAX + 16];

	for (size_t i = 0; i < COUNT_OF(lists); i++)
		if (buffer_append(&paths, buffer_front(lists[i]), buffer_size(lists[i])) < 0)
			return fault_set(fault, -ENOMEM, "list them");
	/* This form outranks the runner's own settings. */
	variables_put(&work->variables,
		      "GIT_CONFIG_PARAMETERS='filter.lfs.process=' 'filter.lfs.required=false'");
	command.input = &paths;
	snprintf(output, sizeof(output), "--output=%s", path);
	if (check_size(work, &paths, fault) < 0 ||
	    RUN_GIT(runner, &work->command, fault, "read-tree", "HEAD") < 0 ||
	    RUN_GIT(runner, &command, fault, "update-index", "--add", "--remove", "--replace", "-z",
		    "--stdin") < 0)
		return fault->code;
	return RUN_GIT(runner, &work->command, fault, "diff-index", "--cached", "-p", "--binary",
		       "--ignore-submodules", output, "HEAD", "--");
}

static int save(struct work *work, const char *target, struct fault *fault)
{
	char path[PATH_MAX];
	AUTO(close)
	int fd = open(runner_name(work->source->runner, path), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

	if (fd >= 0 && patch_make(work, path, fault) < 0)
		return fault->code;
	return fd < 0 || fsync(fd) < 0 || rename(path, target) < 0 ? fault_set(fault, -errno, "save them")
								   : 0;
}

static void note_paths(const struct buffer *paths, json_t *seen, json_t *listed)
{
	TEXTS_EACH (path, paths) {
		if (!json_object_get(seen, path) && json_array_size(listed) < LISTED_MAX)
			json_array_append_new(listed, jsonx_string(path));
		json_object_set_new_nocheck(seen, path, json_null());
	}
}

/* Says what was left out. unsaved is why it can't be carried, or NULL. */
static json_t *report(const struct work *work, const struct fault *unsaved)
{
	AUTO(json_decref)
	json_t *seen = json_object(), *uncommitted = json_array(), *untracked = json_array();
	struct fault notice;
	size_t changed_count;

	note_paths(&work->changed, seen, uncommitted);
	note_paths(&work->staged, seen, uncommitted);
	changed_count = json_object_size(seen);
	note_paths(&work->untracked, seen, untracked);
	fault_say(&notice, -ENODATA,
		  "%zu uncommitted and %zu untracked files of the source were left out, such as \"%.200s\"",
		  changed_count, json_object_size(seen) - changed_count,
		  json_string_value(json_array_get(changed_count > 0 ? uncommitted : untracked, 0)) ?: "");
	if (unsaved)
		fault_remedy(&notice, "they can't be carried over: %.300s", unsaved->text);
	else
		fault_remedy(&notice, "to have them in a worktree, use: workfs worktree add ID %s --carry",
			     work->source->runner->call->name);
	runner_warn(work->source->runner, &notice);
	return json_pack("{s:O, s:O, s:I, s:b}", "uncommitted", uncommitted, "untracked", untracked, "count",
			 (json_int_t)json_object_size(seen), "saved", !unsaved);
}

/* Whether anything is not committed. */
static bool examine(struct work *work)
{
	const struct source *source = work->source;
	struct fault fault;

	if (!source->work_tree || git_reference_name_to_id(&work->head, source->repository, "HEAD") < 0)
		return false;
	work->command = (struct command){ .git_dir = source->address,
					  .work_tree = source->work_tree,
					  .variables = &work->variables };
	copy_settings(work);
	if (copy_state(source, &fault) >= 0 && list(work, &fault) >= 0)
		return buffer_size(&work->changed) + buffer_size(&work->staged) +
			       buffer_size(&work->untracked) >
		       0;
	fault_wrap(&fault, "it is not known whether \"%.300s\" has uncommitted files", source->work_tree);
	runner_warn(source->runner, &fault);
	return false;
}

void folder_warn_left_out(const struct source *module, const char *path)
{
	AUTO(work_clear) struct work work = { .source = module };
	struct fault notice;

	if (!examine(&work))
		return;
	const struct buffer *tracked = buffer_size(&work.changed) > 0 ? &work.changed : &work.staged;

	fault_say(&notice, -ENODATA,
		  "submodule \"%s%s\" has uncommitted files that were left out, such as \"%.200s\"",
		  module->runner->call->name, path,
		  buffer_front(buffer_size(tracked) > 0 ? tracked : &work.untracked));
	fault_remedy(&notice, "they can't be carried over, so commit them");
	runner_warn(module->runner, &notice);
}

json_t *folder_save_left_out(const struct source *source, git_repository *base)
{
	AUTO(work_clear) struct work work = { .source = source };
	struct fault fault;
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/" LEFT_OUT_FILE, git_repository_commondir(base));
	if (unlink(path) < 0 && errno != ENOENT) {
		fault_set(&fault, -errno, "delete " LEFT_OUT_FILE);
		runner_warn(source->runner, &fault);
	}
	if (!examine(&work))
		return NULL;
	return report(&work, save(&work, path, &fault) < 0 ? &fault : NULL);
}
