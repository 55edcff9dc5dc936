/* Reads the files of a workspace that list packages. A job wrote them, so nothing in them is trusted. */
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/jsonfile.h"
#include "base/jsonx.h"
#include "base/path.h"
#include "sched/sources/check.h"
#include "sched/sources/requirements.h"

/* For a whole script, which may name a file many times. */
#define FILES_MAX 256
#define ENTRIES_MAX 50000

/* path is absolute, as the job sees it. */
static int open_in_workspace(const struct subject *subject, const char *path)
{
	const char *inside = subject->workspace ? path_beneath(path, subject->workspace) : NULL;
	AUTO(close) int scratch = -1;

	if (subject->workspace_fd < 0)
		return -ENOENT;
	if (inside)
		return open_beneath(subject->workspace_fd, inside, O_RDONLY | O_NONBLOCK, 0);
	inside = path_beneath(path, "/tmp");
	if (!inside)
		return -EXDEV;
	scratch = open_beneath(subject->workspace_fd, ".scratch", O_PATH | O_DIRECTORY, 0);
	return scratch < 0 ? scratch : open_beneath(scratch, inside, O_RDONLY | O_NONBLOCK, 0);
}

static const char *explain(int error)
{
	switch (error) {
	case -ENOENT:
		return "does not exist yet";
	case -EXDEV:
		return "is outside the workspace";
	case -ELOOP:
		return "is behind a symbolic link";
	case -EINVAL:
		return "is not a regular file";
	case -EFBIG:
		return "is over the limit of 4 MiB";
	case -EDESTADDRREQ:
		return "is in a folder that is not known";
	case -EMLINK:
		return "is nested more than 16 deep, or is one of more than 256 files";
	default:
		return "can't be read";
	}
}

struct content {
	char *path, *data;
	size_t size;
};

static void auto_content_clear(struct content *content)
{
	free(content->path);
	free(content->data);
}

static int content_fetch(struct source_check *check, const char *path, struct content *ret)
{
	AUTO(close) int fd = -1;
	struct stat status;

	if (path[0] != '/' && !check->folder)
		return -EDESTADDRREQ;
	if (check->depth >= SOURCE_CHECK_DEPTH_MAX || check->judgement->files_read >= FILES_MAX)
		return -EMLINK;
	check->judgement->files_read++;
	ret->path = path[0] == '/' ? strdup(path) : path_join(check->folder, path);
	fd = ret->path ? open_in_workspace(check->invocation->subject, ret->path) : -ENOMEM;
	if (fd < 0)
		return fd;
	if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
		return -EINVAL;
	/* A large file counts as many, which bounds the bytes read. */
	check->judgement->files_read +=
		status.st_size > FILES_MAX << 17 ? FILES_MAX : (unsigned)(status.st_size >> 17);
	return io_read_all(fd, REQUIREMENTS_SIZE_MAX, &ret->data, &ret->size);
}

static bool content_read(struct source_check *check, const char *path, struct content *ret)
{
	int r = content_fetch(check, path, ret);

	if (r < 0)
		source_check_ask(check, "\"%.300s\" %s", path, explain(r));
	return r >= 0 && ret->path;
}

static bool may_read_entry(struct source_check *check)
{
	if (check->judgement->entries_read == ENTRIES_MAX) {
		source_check_ask(check, "the files list more than %d entries", ENTRIES_MAX);
		return false;
	}
	check->judgement->entries_read++;
	return true;
}

static void check_line(struct source_check *check, const struct requirements *file)
{
	AUTO(free) char *name = NULL;

	if (file->has_variable) {
		source_check_ask(check, "the line uses a variable");
		name = strndup(file->requirement, strcspn(file->requirement, "$@:"));
		source_check_package(check, name);
		return;
	}
	source_check_package(check, file->requirement);
	installer_judge_options(check, (struct words){ file->options, file->option_count });
}

static void check_lines(struct source_check *check, const struct content *content)
{
	AUTO(requirements_clear) struct requirements file = { 0 };
	struct fault fault;
	int r;

	if (requirements_open(content->data, content->size, &file, &fault) < 0) {
		source_check_ask(check, "%s", fault.text);
		return;
	}
	while ((r = requirements_next(&file, &fault)) != 0 && may_read_entry(check)) {
		check->line = file.line;
		if (r < 0)
			source_check_ask(check, "%s", fault.text);
		else
			check_line(check, &file);
	}
}

void source_check_requirements(struct source_check *check, const char *path)
{
	AUTO(content_clear) struct content content = { 0 };
	struct source_check inner = *check;

	if (!check->manager)
		return;
	if (!path || strstr(path, "://") || !strncasecmp(path, "file:", 5) || !strcmp(path, "-")) {
		source_check_download(check, path ?: "");
		source_check_ask(check, "a requirement file is %s",
				 path ? "not named by a path" : "computed");
		return;
	}
	if (!content_read(check, path, &content))
		return;
	*strrchr(content.path, '/') = 0;
	inner.folder = content.path;
	inner.file = path;
	inner.line = 0;
	inner.depth++;
	check_lines(&inner, &content);
	check->error = inner.error;
}

static void check_dependencies(struct source_check *check, const struct jsonfile *file, size_t start)
{
	AUTO(jsonfile_member_clear) struct jsonfile_member member = jsonfile_enter(start);
	int r;

	while ((r = jsonfile_next(file, &member)) > 0 && may_read_entry(check)) {
		AUTO(json_decref)
		json_t *spec = json_sprintf("%s@%s", json_string_value(member.key),
					    json_string_value(member.value) ?: "");

		source_check_package(check, json_string_value(spec));
	}
	if (r < 0)
		check->error = r;
}

void source_check_package_json(struct source_check *check)
{
	AUTO(content_clear) struct content content = { 0 };
	AUTO(jsonfile_free) struct jsonfile *file = NULL;
	AUTO(jsonfile_member_clear) struct jsonfile_member member = { 0 };
	struct fault fault;
	int r;

	if (!check->manager || !content_read(check, "package.json", &content))
		return;
	if (jsonfile_parse("package.json", content.data, content.size, &file, &fault) < 0) {
		source_check_ask(check, "%s", fault.text);
		return;
	}
	check->file = "package.json";
	member = jsonfile_enter(file->root);
	while ((r = jsonfile_next(file, &member)) > 0)
		if (json_is_object(member.value) &&
		    word_is_in(json_string_value(member.key),
			       "dependencies devDependencies optionalDependencies peerDependencies"))
			check_dependencies(check, file, member.start);
	check->file = NULL;
	if (r < 0)
		check->error = r;
}
