#include "worktree/repo/source-copy.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <sys/sendfile.h>

#include "base/buffer.h"
#include "base/path.h"
#include "worktree/common/safe-file.h"

#define TEMP_FILE "tmp_workfs_copy" /* git gc clears away names that start with tmp_ */
#define LIST_SIZE_MAX ((size_t)16 << 20)
#define OBJECT_DIRS_MAX 64
#define REPACKS_MAX 8

struct copy {
	int to_fd; /* the object folder */
	bool is_durable;
	int64_t count;
	struct fault *fault;
};

static int copy_bytes(int from_fd, int to_fd, const struct copy *copy)
{
	struct stat status;
	ssize_t size;

	if (fstat(from_fd, &status) < 0)
		return errno_result(-1);
	if (!S_ISREG(status.st_mode))
		return -EINVAL;
	while ((size = sendfile(to_fd, from_fd, NULL, 16 << 20)) > 0)
		git_progress("Copying objects", copy->count, -1);
	if (size < 0)
		return errno_result(-1);
	return copy->is_durable ? errno_result(fsync(to_fd)) : 0;
}

/* A file's name says what it holds, so one that is there already stays. */
static int copy_file(int from_dir_fd, int to_dir_fd, const char *name, struct copy *copy)
{
	AUTO(close) int from_fd = -1, to_fd = -1;
	int r;

	if (faccessat(to_dir_fd, name, F_OK, AT_EACCESS) == 0)
		return 0;
	from_fd = open_beneath(from_dir_fd, name, O_RDONLY | O_NONBLOCK, 0);
	if (from_fd < 0)
		return from_fd;
	unlinkat(to_dir_fd, TEMP_FILE, 0);
	to_fd = open_beneath(to_dir_fd, TEMP_FILE, O_WRONLY | O_CREAT | O_EXCL, 0444);
	r = to_fd < 0 ? to_fd : copy_bytes(from_fd, to_fd, copy);
	if (r >= 0)
		r = errno_result(renameat(to_dir_fd, TEMP_FILE, to_dir_fd, name));
	if (r < 0)
		unlinkat(to_dir_fd, TEMP_FILE, 0);
	copy->count++;
	return r;
}

/* A pack counts once it has an index, so the index goes last. */
static int copy_entry(int from_dir_fd, int to_dir_fd, const char *name, struct copy *copy)
{
	char pack[NAME_MAX + 2];
	int r;

	if (strlen(name) == GIT_OID_HEXSZ - 2 && !name[strspn(name, HEX_DIGITS)])
		return copy_file(from_dir_fd, to_dir_fd, name, copy);
	if (fnmatch("*.idx", name, FNM_PERIOD) != 0)
		return 0;
	snprintf(pack, sizeof(pack), "%.*spack", (int)strlen(name) - 3, name);
	r = copy_file(from_dir_fd, to_dir_fd, pack, copy);
	return r < 0 ? r : copy_file(from_dir_fd, to_dir_fd, name, copy);
}

/* Returns how many files vanished meanwhile. */
static int copy_folder(int objects_fd, const char *folder, struct copy *copy)
{
	AUTO(close) int from_fd = open_beneath(objects_fd, folder, O_RDONLY | O_DIRECTORY, 0), to_fd = -1;
	AUTO(closedir) DIR *dir = from_fd < 0 ? NULL : dir_open(from_fd);
	struct dirent *entry;
	int r, vanished = 0;

	if (from_fd == -ENOENT)
		return 0;
	if (!dir)
		return fault_set(copy->fault, from_fd < 0 ? from_fd : -errno, "read \"objects/%s\"", folder);
	if (mkdirat(copy->to_fd, folder, 0777) < 0 && errno != EEXIST)
		return fault_set(copy->fault, -errno, "create \"objects/%s\"", folder);
	r = to_fd = open_beneath(copy->to_fd, folder, O_RDONLY | O_DIRECTORY, 0);
	while (r >= 0 && (r = dir_next(dir, &entry)) > 0) {
		int copied = copy_entry(from_fd, to_fd, entry->d_name, copy);

		if (copied < 0 && copied != -ENOENT)
			return fault_set(copy->fault, copied, "copy \"objects/%s/%s\"", folder,
					 entry->d_name);
		vanished += copied == -ENOENT;
	}
	if (r >= 0 && copy->is_durable)
		r = dir_sync(to_fd);
	return r < 0 ? fault_set(copy->fault, r, "copy \"objects/%s\"", folder) : vanished;
}

/* git gc moves loose objects into packs, and packs into newer ones: this order misses none. */
static int copy_objects(int objects_fd, struct copy *copy)
{
	char folder[3];
	int r = 0;

	for (unsigned i = 0; i < 256 && r >= 0; i++) {
		snprintf(folder, sizeof(folder), "%02x", i);
		r = copy_folder(objects_fd, folder, copy);
	}
	for (int tries = 0; r >= 0 && tries < REPACKS_MAX; tries++) {
		r = copy_folder(objects_fd, "pack", copy);
		if (r == 0)
			return 0;
	}
	if (r < 0)
		return r;
	fault_say(copy->fault, -EAGAIN, "its packs keep changing, or one has only an index");
	return fault_remedy(copy->fault, "run git gc there, and try again");
}

/* A missing file leaves *ret as it is. */
static int read_list(int dir_fd, const char *name, char **ret, struct fault *fault)
{
	size_t size;
	int r = safe_read(dir_fd, name, LIST_SIZE_MAX, ret, &size);

	return r < 0 && r != -ENOENT ? fault_set(fault, r, "read \"%s\"", name) : 0;
}

/* Appends the object folders that the one at dir_fd borrows from. */
static int open_alternates(int dir_fd, int *fds, size_t *count, struct fault *fault)
{
	AUTO(free) char *text = NULL;
	char *rest = NULL;

	if (read_list(dir_fd, "info/alternates", &text, fault) < 0)
		return fault->code;
	for (char *line = text ? strtok_r(text, "\r\n", &rest) : NULL; line;
	     line = strtok_r(NULL, "\r\n", &rest)) {
		if (line[0] == '#')
			continue;
		if (*count == OBJECT_DIRS_MAX)
			return fault_say(fault, -ELOOP, "it borrows from more than %d object folders",
					 OBJECT_DIRS_MAX - 1);
		fds[*count] = openat(dir_fd, line, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
		if (fds[*count] < 0)
			return fault_set(fault, -errno, "open \"%s\", from which it borrows objects", line);
		++*count;
	}
	return 0;
}

static int copy_all_objects(int git_fd, struct copy *copy)
{
	int fds[OBJECT_DIRS_MAX] = { openat(git_fd, "objects", O_RDONLY | O_DIRECTORY | O_CLOEXEC) };
	int r = fds[0] < 0 ? fault_set(copy->fault, -errno, "open \"objects\"") : 0;
	size_t count = 1;

	for (size_t i = 0; i < count; i++) {
		if (r >= 0)
			r = open_alternates(fds[i], fds, &count, copy->fault);
		if (r >= 0)
			r = copy_objects(fds[i], copy);
		fd_close(&fds[i]);
	}
	return r;
}

/* A commit that is here already keeps its history: to list it would have git gc drop its ancestors. */
static int extend_shallow_list(int from_fd, int to_fd, git_odb *odb, struct fault *fault)
{
	AUTO(free) char *theirs = NULL, *ours = NULL;
	AUTO(buffer_clear) struct buffer added = { 0 };
	char *rest = NULL;
	int r = 0;

	if (read_list(from_fd, "shallow", &theirs, fault) < 0 ||
	    read_list(to_fd, "shallow", &ours, fault) < 0)
		return fault->code;
	for (char *line = theirs ? strtok_r(theirs, "\r\n", &rest) : NULL; line && r >= 0;
	     line = strtok_r(NULL, "\r\n", &rest)) {
		git_oid id;

		if (strlen(line) != GIT_OID_HEXSZ || git_oid_fromstr(&id, line) < 0)
			return fault_say(fault, -EINVAL,
					 "its file \"shallow\" has a line that is not a commit");
		if (git_odb_exists(odb, &id) || (ours && strstr(ours, line)))
			continue;
		line[GIT_OID_HEXSZ] = '\n';
		r = buffer_append(&added, line, GIT_OID_HEXSZ + 1);
	}
	if (r >= 0 && buffer_size(&added) == 0)
		return 0;
	if (r >= 0)
		r = buffer_append(&added, ours ?: "", strlen(ours ?: "") + 1);
	if (r >= 0)
		r = file_replace(to_fd, to_fd, "shallow", buffer_front(&added), NULL);
	return r < 0 ? fault_set(fault, r, "write \"shallow\"") : 0;
}

int source_copy_objects(git_repository *from, git_repository *to, bool is_durable, struct fault *fault)
{
	AUTO(close) int from_fd = open(git_repository_commondir(from), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	AUTO(close) int to_fd = open(git_repository_commondir(to), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	AUTO(close) int objects_fd = -1;
	AUTO(git_odb_free) git_odb *odb = NULL;
	struct copy copy = { .is_durable = is_durable, .fault = fault };
	int r;

	if (from_fd < 0 || to_fd < 0)
		return fault_set(fault, -errno, "open the git folder");
	copy.to_fd = objects_fd = open_beneath(to_fd, "objects", O_RDONLY | O_DIRECTORY, 0);
	if (objects_fd < 0)
		return fault_set(fault, objects_fd, "open \"objects\"");
	r = git_repository_odb(&odb, to);
	if (r < 0)
		return git_fault(fault, r, "open the objects");
	/* The list goes first: after a crash it may name a commit that is absent, which git allows. */
	if (extend_shallow_list(from_fd, to_fd, odb, fault) < 0 || copy_all_objects(from_fd, &copy) < 0)
		return fault->code;
	r = is_durable ? dir_sync(objects_fd) : 0;
	if (r < 0)
		return fault_set(fault, r, "flush \"objects\"");
	r = git_odb_refresh(odb);
	return r < 0 ? git_fault(fault, r, "read the copied objects") : 0;
}
