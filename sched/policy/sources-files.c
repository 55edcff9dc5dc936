/* Reads the files of a workspace that list packages. A job wrote them, so nothing in them is trusted. */
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/jsonfile.h"
#include "base/jsonx.h"
#include "base/path.h"
#include "sched/policy/requirements.h"
#include "sched/policy/sources-inquiry.h"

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

static int content_fetch(struct inquiry *inquiry, const char *path, struct content *ret)
{
	AUTO(close) int fd = -1;
	struct stat status;

	if (path[0] != '/' && !inquiry->folder)
		return -EDESTADDRREQ;
	if (inquiry->depth >= INQUIRY_DEPTH_MAX || inquiry->judgement->files_read >= FILES_MAX)
		return -EMLINK;
	inquiry->judgement->files_read++;
	ret->path = path[0] == '/' ? strdup(path) : path_join(inquiry->folder, path);
	fd = ret->path ? open_in_workspace(inquiry->invocation->subject, ret->path) : -ENOMEM;
	if (fd < 0)
		return fd;
	if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
		return -EINVAL;
	/* A large file counts as many, which bounds the bytes read. */
	inquiry->judgement->files_read +=
		status.st_size > FILES_MAX << 17 ? FILES_MAX : (unsigned)(status.st_size >> 17);
	return io_read_all(fd, REQUIREMENTS_SIZE_MAX, &ret->data, &ret->size);
}

static bool content_read(struct inquiry *inquiry, const char *path, struct content *ret)
{
	int r = content_fetch(inquiry, path, ret);

	if (r < 0)
		inquiry_doubt(inquiry, "\"%.300s\" %s", path, explain(r));
	return r >= 0 && ret->path;
}

static bool may_read_entry(struct inquiry *inquiry)
{
	if (inquiry->judgement->entries_read == ENTRIES_MAX) {
		inquiry_doubt(inquiry, "the files list more than %d entries", ENTRIES_MAX);
		return false;
	}
	inquiry->judgement->entries_read++;
	return true;
}

static void check_line(struct inquiry *inquiry, const struct requirements *file)
{
	AUTO(free) char *name = NULL;

	if (file->has_variable) {
		inquiry_doubt(inquiry, "the line uses a variable");
		name = strndup(file->requirement, strcspn(file->requirement, "$@:"));
		inquiry_check_package(inquiry, name);
		return;
	}
	inquiry_check_package(inquiry, file->requirement);
	installer_judge_options(inquiry, (struct words){ file->options, file->option_count });
}

static void check_lines(struct inquiry *inquiry, const struct content *content)
{
	AUTO(requirements_clear) struct requirements file = { 0 };
	struct fault fault;
	int r;

	if (requirements_open(content->data, content->size, &file, &fault) < 0) {
		inquiry_doubt(inquiry, "%s", fault.text);
		return;
	}
	while ((r = requirements_next(&file, &fault)) != 0 && may_read_entry(inquiry)) {
		inquiry->line = file.line;
		if (r < 0)
			inquiry_doubt(inquiry, "%s", fault.text);
		else
			check_line(inquiry, &file);
	}
}

void inquiry_check_requirements(struct inquiry *inquiry, const char *path)
{
	AUTO(content_clear) struct content content = { 0 };
	struct inquiry inner = *inquiry;

	if (!inquiry->manager)
		return;
	if (!path || strstr(path, "://") || !strncasecmp(path, "file:", 5) || !strcmp(path, "-")) {
		inquiry_check_download(inquiry, path ?: "");
		inquiry_doubt(inquiry, "a requirement file is %s", path ? "not named by a path" : "computed");
		return;
	}
	if (!content_read(inquiry, path, &content))
		return;
	*strrchr(content.path, '/') = 0;
	inner.folder = content.path;
	inner.file = path;
	inner.line = 0;
	inner.depth++;
	check_lines(&inner, &content);
	inquiry->error = inner.error;
}

static void check_dependencies(struct inquiry *inquiry, const struct jsonfile *file, size_t start)
{
	AUTO(jsonfile_member_clear) struct jsonfile_member member = jsonfile_enter(start);
	int r;

	while ((r = jsonfile_next(file, &member)) > 0 && may_read_entry(inquiry)) {
		AUTO(json_decref)
		json_t *spec = json_sprintf("%s@%s", json_string_value(member.key),
					    json_string_value(member.value) ?: "");

		inquiry_check_package(inquiry, json_string_value(spec));
	}
	if (r < 0)
		inquiry->error = r;
}

void inquiry_check_package_json(struct inquiry *inquiry)
{
	AUTO(content_clear) struct content content = { 0 };
	AUTO(jsonfile_free) struct jsonfile *file = NULL;
	AUTO(jsonfile_member_clear) struct jsonfile_member member = { 0 };
	struct fault fault;
	int r;

	if (!inquiry->manager || !content_read(inquiry, "package.json", &content))
		return;
	if (jsonfile_parse("package.json", content.data, content.size, &file, &fault) < 0) {
		inquiry_doubt(inquiry, "%s", fault.text);
		return;
	}
	inquiry->file = "package.json";
	member = jsonfile_enter(file->root);
	while ((r = jsonfile_next(file, &member)) > 0)
		if (json_is_object(member.value) &&
		    word_is_in(json_string_value(member.key),
			       "dependencies devDependencies optionalDependencies peerDependencies"))
			check_dependencies(inquiry, file, member.start);
	inquiry->file = NULL;
	if (r < 0)
		inquiry->error = r;
}
