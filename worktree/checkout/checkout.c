#include "worktree/checkout/checkout.h"

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/path.h"
#include "worktree/checkout/attributes.h"

#define THREADS_MAX 8
#define BATCH 64

struct item {
	char *path;
	git_oid id;
	git_filemode_t mode;
	git_index_time ctime, mtime;
	uint32_t dev, ino, uid, gid, size;
};

struct checkout {
	struct base *base; /* borrowed */
	git_tree *tree;
	struct item *items; /* a folder comes before what it holds */
	size_t count, capacity;

	int dir_fd;
	struct attributes *attributes; /* NULL unless an attribute may convert a file */
	pthread_mutex_t attributes_lock;
	atomic_size_t next;
};

struct writer {
	struct checkout *checkout;
	pthread_t thread;
	bool reports;
	struct fault fault;
};

void checkout_free(struct checkout *checkout)
{
	for (size_t i = 0; i < checkout->count; i++)
		free(checkout->items[i].path);
	free(checkout->items);
	git_tree_free(checkout->tree);
	attributes_free(checkout->attributes);
	free(checkout);
}

/* Some filesystems ignore letter case, and dots and spaces at the end. */
static bool name_is_like(const char *name, const char *reserved)
{
	size_t size = strlen(reserved);

	return !strncasecmp(name, reserved, size) && !name[size + strspn(name + size, ". ")];
}

static bool entry_is_safe(const git_tree_entry *entry)
{
	const char *name = git_tree_entry_name(entry);

	if (git_tree_entry_filemode(entry) == GIT_FILEMODE_LINK && name_is_like(name, ".gitmodules"))
		return false;
	return name[0] && strcmp(name, ".") != 0 && strcmp(name, "..") != 0 && !strchr(name, '/') &&
	       !name_is_like(name, ".git") && !name_is_like(name, "git~1") &&
	       !name_is_like(name, NESTED_GIT_NAME);
}

static int plan_entry(struct checkout *checkout, const char *parent, const git_tree_entry *entry,
		      struct fault *fault)
{
	const char *name = git_tree_entry_name(entry);
	AUTO(free) char *path = parent ? path_join(parent, name) : strdup(name);

	if (path && !entry_is_safe(entry))
		return fault_say(fault, -EINVAL, "it holds the path \"%.300s\", which is not safe", path);
	if (path && strlen(path) >= PATH_MAX)
		return fault_set(fault, -ENAMETOOLONG, "check out \"%.300s\"", path);
	if (checkout->count == CHECKOUT_ENTRIES_MAX)
		return fault_say(fault, -E2BIG, "it holds more than %d paths", CHECKOUT_ENTRIES_MAX);
	if (path && checkout->count == checkout->capacity) {
		struct item *items = reallocarray(checkout->items, checkout->count * 2 + 256, sizeof(*items));

		if (items) {
			checkout->items = items;
			checkout->capacity = checkout->count * 2 + 256;
		}
	}
	if (!path || checkout->count == checkout->capacity)
		return fault_set(fault, -ENOMEM, "list its files");
	checkout->items[checkout->count++] = (struct item){ .path = TAKE(path),
							    .id = *git_tree_entry_id(entry),
							    .mode = git_tree_entry_filemode(entry) };
	return 0;
}

// NOLINTNEXTLINE(misc-no-recursion): CHECKOUT_DEPTH_MAX bounds it
static int plan_tree(struct checkout *checkout, const char *path, const git_tree *tree, unsigned depth,
		     struct fault *fault)
{
	if (depth > CHECKOUT_DEPTH_MAX)
		return fault_say(fault, -E2BIG, "its folders are more than %d deep", CHECKOUT_DEPTH_MAX);
	for (size_t i = 0; i < git_tree_entrycount(tree); i++) {
		AUTO(git_tree_free) git_tree *child = NULL;
		struct item item;
		int r;

		if (plan_entry(checkout, path, git_tree_entry_byindex(tree, i), fault) < 0)
			return fault->code;
		item = checkout->items[checkout->count - 1];
		if (item.mode != GIT_FILEMODE_TREE)
			continue;
		r = git_tree_lookup(&child, checkout->base->repository, &item.id);
		if (r < 0)
			return git_fault(fault, r, "read \"%.300s\"", item.path);
		if (plan_tree(checkout, item.path, child, depth + 1, fault) < 0)
			return fault->code;
	}
	return 0;
}

int checkout_plan(struct base *base, const git_oid *commit_id, struct checkout **ret, struct fault *fault)
{
	AUTO(checkout_free) struct checkout *checkout = calloc(1, sizeof(*checkout));
	int r;

	if (!checkout)
		return fault_set(fault, -ENOMEM, "list the files");
	*checkout = (struct checkout){ .base = base, .attributes_lock = PTHREAD_MUTEX_INITIALIZER };
	r = commit_read_tree(base->repository, *commit_id, &checkout->tree);
	if (r < 0)
		return git_fault(fault, r, "read commit %s", git_oid_tostr_s(commit_id));
	if (plan_tree(checkout, NULL, checkout->tree, 0, fault) < 0)
		return fault_wrap(fault, "check out commit %s", git_oid_tostr_s(commit_id));
	*ret = TAKE(checkout);
	return 0;
}

static int write_fault(const struct item *item, int r, struct fault *fault)
{
	if (r == -EEXIST)
		return fault_say(fault, -EINVAL,
				 "the commit holds \"%.300s\" twice, as this volume tells names apart",
				 item->path);
	return fault_set(fault, r, "write \"%.300s\"", item->path);
}

static int item_write(struct item *item, int dir_fd, const char *data, size_t size)
{
	AUTO(close) int fd = -1;
	struct stat st;
	int r;

	if (item->mode == GIT_FILEMODE_LINK) {
		/* libgit2 ends what it reads with a NUL. */
		r = errno_result(symlinkat(data, dir_fd, item->path));
		r = r < 0 ? r : errno_result(fstatat(dir_fd, item->path, &st, AT_SYMLINK_NOFOLLOW));
	} else {
		r = fd = open_beneath(dir_fd, item->path, O_WRONLY | O_CREAT | O_EXCL,
				      item->mode == GIT_FILEMODE_BLOB_EXECUTABLE ? 0777 : 0666);
		r = r < 0 ? r : io_write_all(fd, data, size);
		r = r < 0 ? r : errno_result(fstat(fd, &st));
		r = r < 0 ? r : errno_result(close(fd_take(&fd)));
	}
	if (r < 0)
		return r;
	item->ctime = (git_index_time){ st.st_ctim.tv_sec, st.st_ctim.tv_nsec };
	item->mtime = (git_index_time){ st.st_mtim.tv_sec, st.st_mtim.tv_nsec };
	item->dev = st.st_dev;
	item->ino = st.st_ino;
	item->uid = st.st_uid;
	item->gid = st.st_gid;
	item->size = st.st_size;
	return 0;
}

static int blob_read(git_odb *odb, const struct item *item, git_odb_object **ret, struct fault *fault)
{
	int r = git_odb_read(ret, odb, &item->id);

	if (r < 0)
		return git_fault(fault, r, "read \"%.300s\"", item->path);
	if (git_odb_object_type(*ret) != GIT_OBJECT_BLOB)
		return fault_say(fault, -EINVAL, "the commit's \"%.300s\" is not a blob", item->path);
	return 0;
}

static int write_file(struct checkout *checkout, git_odb *odb, struct item *item, struct fault *fault)
{
	AUTO(git_odb_object_free) git_odb_object *blob = NULL;
	git_buf converted = GIT_BUF_INIT;
	int r = 0;

	if (blob_read(odb, item, &blob, fault) < 0)
		return fault->code;
	if (checkout->attributes && item->mode != GIT_FILEMODE_LINK) {
		pthread_mutex_lock(&checkout->attributes_lock);
		r = attributes_to_worktree(checkout->attributes, item->path, &item->id, &converted, fault);
		pthread_mutex_unlock(&checkout->attributes_lock);
	}
	if (r < 0)
		return r;
	r = r > 0 ? item_write(item, checkout->dir_fd, converted.ptr, converted.size)
		  : item_write(item, checkout->dir_fd, git_odb_object_data(blob), git_odb_object_size(blob));
	git_buf_dispose(&converted);
	return r < 0 ? write_fault(item, r, fault) : 0;
}

static bool item_is_folder(const struct item *item)
{
	return item->mode == GIT_FILEMODE_TREE || item->mode == GIT_FILEMODE_COMMIT;
}

/* libgit2 reads one object at a time from each database, so every thread opens its own. */
static void *writer_run(void *data)
{
	struct writer *writer = data;
	struct checkout *checkout = writer->checkout;
	AUTO(free) char *objects = path_join(git_repository_commondir(checkout->base->repository), "objects");
	AUTO(git_odb_free) git_odb *odb = NULL;
	int r = objects ? git_odb_open(&odb, objects) : GIT_ERROR;
	size_t start;

	if (r < 0)
		git_fault(&writer->fault, r, "open the repository's objects");
	while (r >= 0 && (start = atomic_fetch_add(&checkout->next, BATCH)) < checkout->count) {
		if (writer->reports)
			git_progress("Writing files", (int64_t)start, (int64_t)checkout->count);
		for (size_t i = start; r >= 0 && i < start + BATCH && i < checkout->count; i++)
			if (!item_is_folder(&checkout->items[i]))
				r = write_file(checkout, odb, &checkout->items[i], &writer->fault);
	}
	if (r < 0)
		checkout->next = checkout->count;
	return NULL;
}

/* On network storage a thread mostly waits. */
static size_t writers_wanted(const struct checkout *checkout)
{
	size_t count = THREADS_MAX, batches = checkout->count / BATCH + 1;
	cpu_set_t cpus;

	if (checkout->base->volume->is_local && sched_getaffinity(0, sizeof(cpus), &cpus) == 0 &&
	    CPU_COUNT(&cpus) < THREADS_MAX)
		count = CPU_COUNT(&cpus);
	return count < batches ? count : batches;
}

static int write_files(struct checkout *checkout, struct fault *fault)
{
	struct writer writers[THREADS_MAX] = { { .checkout = checkout, .reports = true } };
	size_t count = 1;

	/* As in git, whose checkout trusts what the repository holds. */
	git_libgit2_opts(GIT_OPT_ENABLE_STRICT_HASH_VERIFICATION, 0);
	for (size_t wanted = writers_wanted(checkout); count < wanted; count++) {
		writers[count].checkout = checkout;
		if (pthread_create(&writers[count].thread, NULL, writer_run, &writers[count]) != 0)
			break;
	}
	writer_run(&writers[0]);
	for (size_t i = 1; i < count; i++)
		pthread_join(writers[i].thread, NULL);
	git_libgit2_opts(GIT_OPT_ENABLE_STRICT_HASH_VERIFICATION, 1);
	for (size_t i = 0; i < count; i++)
		if (writers[i].fault.code < 0) {
			*fault = writers[i].fault;
			return fault->code;
		}
	return 0;
}

/* With only_if_needed, returns 1 at the first file that may ask for a conversion, and loads nothing. */
static int load_attributes(struct checkout *checkout, bool only_if_needed, struct fault *fault)
{
	for (const struct item *item = checkout->items; item < checkout->items + checkout->count; item++) {
		AUTO(git_odb_object_free) git_odb_object *blob = NULL;
		const char *text;
		size_t size;

		if (!S_ISREG(item->mode) || strcmp(basename(item->path), ".gitattributes") != 0)
			continue;
		if (blob_read(checkout->base->odb, item, &blob, fault) < 0)
			return fault->code;
		text = git_odb_object_data(blob);
		size = git_odb_object_size(blob);
		if (only_if_needed && (strstr(text, "crlf") || strstr(text, "ident")))
			return 1;
		if (!only_if_needed &&
		    attributes_add(checkout->attributes, item->path, text, size, fault) < 0)
			return fault->code;
	}
	return 0;
}

int checkout_write(struct checkout *checkout, int dir_fd, const char *scratch, struct fault *fault)
{
	int r = load_attributes(checkout, true, fault);

	if (r < 0 || (r > 0 && (attributes_new(checkout->base, scratch, &checkout->attributes, fault) < 0 ||
				load_attributes(checkout, false, fault) < 0)))
		return fault->code;
	/* All folders come before any link, so no path can lead through one. */
	for (const struct item *item = checkout->items; item < checkout->items + checkout->count; item++)
		if (item_is_folder(item) && mkdirat(dir_fd, item->path, 0777) < 0)
			return write_fault(item, -errno, fault);
	checkout->dir_fd = dir_fd;
	return write_files(checkout, fault);
}

int checkout_save_index(struct checkout *checkout, const char *path, struct fault *fault)
{
	AUTO(git_index_free) git_index *index = NULL;
	int r = git_index_open(&index, path);

	if (r >= 0)
		r = git_index_read_tree(index, checkout->tree);
	for (size_t i = 0; r >= 0 && i < checkout->count; i++) {
		const struct item *item = &checkout->items[i];
		/* Changed in place, because git_index_add would drop the cache of trees. */
		git_index_entry *entry = (git_index_entry *)git_index_get_bypath(index, item->path, 0);

		if (!entry)
			continue;
		entry->ctime = item->ctime;
		entry->mtime = item->mtime;
		entry->dev = item->dev;
		entry->ino = item->ino;
		entry->uid = item->uid;
		entry->gid = item->gid;
		entry->file_size = item->size;
	}
	if (r >= 0)
		r = git_index_write(index);
	return r < 0 ? git_fault(fault, r, "write the index") : 0;
}
