#include "worktree/repo/folder.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/vfs.h>

#include "base/path.h"
#include "worktree/common/modules.h"
#include "worktree/common/refs.h"
#include "worktree/common/shallow.h"

static int open_repository(struct source *source, struct fault *fault)
{
	AUTO(free) char *inner = path_join(source->folder, ".git");
	int r;

	if (!inner || access(source->folder, R_OK) < 0)
		return fault_set(fault, -errno, "open the source");
	const char *path = access(inner, F_OK) == 0 ? inner : source->folder;

	if (path == inner && !(source->work_tree = strdup(source->folder)))
		return fault_set(fault, -ENOMEM, "open the source");
	/* Before libgit2 sees it, whose own refusals name no remedy. */
	if (base_check_format(path, fault) < 0)
		return fault->code;
	/* As if bare, so that its config has no say in where its files are. */
	r = git_repository_open_ext(&source->repository, path,
				    GIT_REPOSITORY_OPEN_NO_SEARCH | GIT_REPOSITORY_OPEN_BARE, NULL);
	if (r == GIT_ENOTFOUND) {
		fault_say(fault, -EINVAL, "the source is not a git repository");
		return fault_remedy(fault, "give the top folder of one, or a URL");
	}
	if (r < 0)
		return git_fault(fault, r, "open the source");
	if (base_check_format(git_repository_commondir(source->repository), fault) < 0)
		return fault->code;
	if (!repository_is_partial(source->repository))
		return 0;
	fault_say(fault, -ENOTSUP, "the source is a partial clone, so it can't give all of its objects");
	return fault_remedy(fault, "give its remote's URL, or clone it again without --filter");
}

/* Git would refuse to serve anything if one ref were broken. */
static int copy_refs(git_repository *from, int from_fd, int to_fd, struct fault *fault)
{
	AUTO(refs_clear) struct refs refs = { .fd = from_fd };
	AUTO(json_decref) json_t *all = json_object();
	AUTO(buffer_clear) struct buffer text = { 0 };
	AUTO(git_odb_free) git_odb *odb = NULL;
	char line[2 * REF_VALUE_SIZE];
	int r = git_repository_odb(&odb, from);
	const char *name;
	json_t *entry;

	if (r < 0)
		return git_fault(fault, r, "open its objects");
	if (refs_list(&refs, "refs/", all, fault) < 0)
		return fault->code;
	json_object_foreach (all, name, entry) {
		git_oid id = ref_oid(json_string_value(entry));

		if (!ref_is_direct(json_string_value(entry)) && git_reference_name_to_id(&id, from, name) < 0)
			continue;
		if (!git_odb_exists(odb, &id) && ref_is_branch_or_tag(name))
			return fault_say(fault, -EBADMSG, "it lacks the object that \"%.300s\" names", name);
		if (text_after(name, "refs/workfs/") || !git_odb_exists(odb, &id))
			continue;
		snprintf(line, sizeof(line), "%s %s", OID_TEXT(&id), name);
		if (lines_add(&text, line, fault) < 0)
			return fault->code;
	}
	return safe_write(to_fd, "packed-refs", buffer_front(&text), buffer_size(&text), fault);
}

static int copy_head(git_repository *from, int to_fd, struct fault *fault)
{
	AUTO(git_reference_free) git_reference *head = NULL;
	int r = git_repository_head(&head, from);

	if (r == GIT_EUNBORNBRANCH)
		return safe_printf(to_fd, "HEAD", fault, "ref: refs/heads/workfs/unborn\n");
	if (r < 0)
		return git_fault(fault, r, "read its HEAD");
	if (git_reference_is_branch(head))
		return safe_printf(to_fd, "HEAD", fault, "ref: %s\n", git_reference_name(head));
	return safe_printf(to_fd, "HEAD", fault, "%s\n", OID_TEXT(git_reference_target(head)));
}

static int make_stand_in(const struct source *source, struct fault *fault)
{
	const char *common = git_repository_commondir(source->repository);
	AUTO(close) int from_fd = open(common, O_RDONLY | O_DIRECTORY | O_CLOEXEC), fd = -1;
	AUTO(json_decref) json_t *shallow = json_object();

	if (from_fd < 0)
		return fault_set(fault, -errno, "open its git folder");
	if (mkdir(source->address, 0700) < 0 ||
	    (fd = open(source->address, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0 ||
	    mkdirat(fd, "refs", 0700) < 0)
		return fault_set(fault, -errno, "make a stand-in for it");
	if (strchr(common, '\n'))
		return fault_say(fault, -EINVAL, "the path of its git folder has a line end in it");
	if (safe_printf(fd, "objects/info/alternates", fault, "%sobjects\n", common) < 0 ||
	    safe_printf(fd, "config", fault, "[uploadpack]\nallowFilter\nallowAnySHA1InWant\n") < 0 ||
	    shallow_read(from_fd, shallow, fault) < 0 || shallow_write(fd, shallow, fault) < 0 ||
	    copy_head(source->repository, fd, fault) < 0)
		return fault->code;
	return copy_refs(source->repository, from_fd, fd, fault);
}

int folder_open(struct source *source, struct fault *fault)
{
	AUTO(free) char *real = realpath(source->folder, NULL);
	char path[PATH_MAX];
	struct statfs storage;

	/* Any FUSE mount may be a context's. */
	source->is_job_writable = !real || path_beneath(real, source->runner->call->volume->path) ||
				  statfs(real, &storage) < 0 || storage.f_type == FUSE_SUPER_MAGIC;
	if (open_repository(source, fault) < 0)
		return fault->code;
	source->address = strdup(runner_name(source->runner, path));
	if (!source->address)
		return fault_set(fault, -ENOMEM, "open the source");
	return make_stand_in(source, fault) < 0 ? fault_wrap(fault, "read the source") : 0;
}

/* A link that a job made must not lead to what the job can't read. */
static char *find_within(const struct source *source, const char *top, const char *path, const char *mark)
{
	AUTO(free) char *whole = path_join(top, path), *real_top = realpath(top, NULL);
	AUTO(free)
	char *real = whole ? realpath(whole, NULL) : NULL, *marked = real ? path_join(real, mark) : NULL;
	struct stat status;

	if (!marked || !real_top || lstat(marked, &status) < 0)
		return NULL;
	if (source->is_job_writable && (!path_beneath(real, real_top) || !S_ISDIR(status.st_mode)))
		return NULL;
	return TAKE(real);
}

char *folder_find_module(const struct source *source, const char *name, const char *path)
{
	AUTO(free) char *inside = path_join(MODULES_NAME, name);

	if (!source->folder || !inside)
		return NULL;
	return find_within(source, git_repository_path(source->repository), inside, "objects")
		       ?: (source->work_tree ? find_within(source, source->work_tree, path, ".git") : NULL);
}

void folder_find_files(const struct source *parent, const char *path, struct source *module)
{
	AUTO(free) char *top = parent->work_tree ? realpath(parent->work_tree, NULL) : NULL;
	AUTO(free) char *whole = top ? path_join(top, path) : NULL;
	AUTO(free) char *real = whole ? realpath(whole, NULL) : NULL;
	AUTO(free) char *mark = real ? path_join(real, ".git") : NULL;

	free(TAKE(module->work_tree));
	if (module->folder && mark && text_equal(whole, real) && access(mark, F_OK) == 0)
		module->work_tree = TAKE(real);
}
