#include "worktree/repair/repair.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/buffer.h"
#include "base/path.h"
#include "fs/view/common/git-names.h"
#include "worktree/checkout/private-copy.h"
#include "worktree/common/safe-file.h"
#include "worktree/publish/base-refs.h"

void auto_repair_clear(struct repair *repair)
{
	auto_exchange_close(&repair->exchange);
	auto_wreckage_clear(&repair->wreckage);
}

bool repair_is_lost(struct repair *repair, const git_oid *id)
{
	AUTO(object_clear) struct object object = { 0 };
	struct walk *walk = repair->exchange->walk;
	struct fault ignored;
	int r = walk_type(walk, id) >= 0 ? 0 : walk_read(walk, id, &object, &ignored);

	return r == -ENOENT || r == -EBADMSG;
}

/* Returns 1 if kept differs from the file, or 0. */
static int filter_lines(int dir_fd, const char *path, line_filter *keeps, void *data, struct buffer *kept)
{
	AUTO(free) char *text = NULL;
	const char *previous = "";
	size_t size = 0;
	int r = safe_read(dir_fd, path, REFS_TEXT_MAX, &text, &size);

	if (r < 0)
		return safe_is_no_file(r) || r == -EFBIG ? 0 : r;
	for (size_t at = 0, length; at < size; at += length) {
		const char *end = memchr(text + at, '\n', size - at);

		length = end ? (size_t)(end + 1 - text) - at : size - at;
		previous = keeps(data, previous, text + at, length) ? text + at : NULL;
		if (previous && buffer_append(kept, previous, length) < 0)
			return -ENOMEM;
	}
	return buffer_size(kept) < size;
}

int repair_lines(struct repair *repair, const char *path, line_filter *keeps, void *data, struct fault *fault)
{
	const struct worktree *worktree = repair->wreckage.worktree;
	AUTO(lockfile_drop) struct lockfile lock = { 0 };
	AUTO(buffer_clear) struct buffer kept = { 0 };
	int r = filter_lines(worktree->private_fd, path, keeps, data, &kept);

	/* A sound file needs no lock, which a running git may hold. */
	if (r > 0) {
		if (wreckage_note(&repair->wreckage, path, fault,
				  "had unusable lines, which were taken out") < 0 ||
		    lockfile_take(&lock, worktree, SIDE_PRIVATE, path, fault) < 0)
			return fault->code;
		buffer_clear(&kept);
		r = filter_lines(worktree->private_fd, path, keeps, data, &kept);
	}
	if (r <= 0)
		return r < 0 ? fault_set(fault, r, "read \"%s\"", path) : 0;
	if (wreckage_link(&repair->wreckage, path, fault) < 0 ||
	    lockfile_commit(&lock, buffer_front(&kept), buffer_size(&kept), NULL, fault) < 0)
		return fault->code;
	return 1;
}

/* Returns 1 if there was no such folder, or 0. Git makes those that it does not need for itself. */
static int restore_folder(struct repair *repair, const char *path, bool is_needed, struct fault *fault)
{
	struct wreckage *wreckage = &repair->wreckage;
	AUTO(close) int fd = open_beneath(wreckage->worktree->private_fd, path, O_RDONLY | O_DIRECTORY, 0);

	if (fd >= 0 || (fd == -ENOENT && !is_needed))
		return fd < 0;
	if (fd != -ENOENT && fd != -ENOTDIR && fd != -ELOOP)
		return fault_set(fault, fd, "open \"%s\"", path);
	if (wreckage_note(wreckage, path, fault, "was %s, and was made anew",
			  fd == -ENOENT ? "missing" : "not a folder") < 0 ||
	    wreckage_take(wreckage, path, fault) < 0)
		return fault->code;
	fd = safe_make_dir(wreckage->worktree->private_fd, path, fault);
	return fd < 0 ? fd : 1;
}

static int restore_folders(struct repair *repair, struct fault *fault)
{
	char admin[NAME_MAX + 16], admin_logs[PATH_MAX];
	const struct {
		const char *path;
		bool is_needed, *lacks;
	} folders[] = {
		{ "objects", true, &repair->has_bad_objects },
		{ "objects/info", false, NULL },
		{ "objects/pack", false, &repair->lacks_packs },
		{ "refs", true, &repair->lacks_others },
		{ "refs/heads", false, &repair->lacks_heads },
		{ "refs/tags", false, &repair->lacks_tags },
		{ "logs", false, NULL },
		{ "logs/refs", false, NULL },
		{ "logs/refs/heads", false, NULL },
		{ "worktrees", true, NULL },
		{ admin, true, NULL },
		{ admin_logs, false, NULL },
	};

	snprintf(admin, sizeof(admin), "worktrees/%s", repair->wreckage.worktree->admin);
	snprintf(admin_logs, sizeof(admin_logs), "%s/logs", admin);
	for (size_t i = 0; i < COUNT_OF(folders); i++) {
		int r = restore_folder(repair, folders[i].path, folders[i].is_needed, fault);

		if (r < 0)
			return r;
		if (r > 0 && folders[i].lacks)
			*folders[i].lacks = true;
	}
	return 0;
}

/* The old file is kept as NAME.old: jobs can see that name, and no git takes settings from it. */
static int repair_config(struct repair *repair, const char *folder, const char *name, bool is_needed,
			 struct fault *fault)
{
	struct wreckage *wreckage = &repair->wreckage;
	AUTO(git_config_free) git_config *config = NULL;
	char path[2 * NAME_MAX], stored[PATH_MAX], kept[NAME_MAX];

	snprintf(path, sizeof(path), "%s%s", folder, name);
	snprintf(stored, sizeof(stored), "%s%s", path,
		 private_is_split(wreckage->worktree, *folder ? folder : ".") ? GIT_NAME_SUFFIX : "");
	snprintf(kept, sizeof(kept), "%s.old", name);
	int r = private_read_config(wreckage->worktree, stored, &config, fault);

	if (r >= 0 || r == -ENOTSUP || (r == -ENOENT && !is_needed))
		return 0;
	if (r != -ENOENT && r != -EBADMSG)
		return r;
	if (wreckage_note(wreckage, path, fault, "was %s, and was %s", r == -ENOENT ? "missing" : "damaged",
			  is_needed ? "made anew" : "set aside") < 0 ||
	    wreckage_take_as(wreckage, stored, kept, fault) < 0)
		return fault->code;
	return is_needed ? private_write_config(wreckage->worktree, stored, fault) : 0;
}

static bool is_commit_line(void *data, const char *previous, char *line, size_t size)
{
	char value[REF_VALUE_SIZE];

	(void)data;
	(void)previous;
	ref_parse(line, size, value);
	return ref_is_direct(value);
}

/* What the seed gave besides refs: folders, the base's shallow commits, and copies of annotated tags. */
static int restore_seeded(struct repair *repair, struct worktree *worktree, struct fault *fault)
{
	AUTO(exchange_close) struct exchange *exchange = NULL;
	const char *name;
	json_t *value;
	int r = private_make_folders(worktree, fault);

	if (r < 0 || (r = exchange_open(worktree, &exchange, fault)) < 0 ||
	    (r = base_refs_copy_shallow(exchange, fault)) < 0 || !repair->lacks_packs)
		return r;
	json_object_foreach (exchange->record.tables[TABLE_GIVEN], name, value)
		if (text_after(name, "refs/tags/") &&
		    exchange_want(exchange, json_string_value(value), fault) < 0)
			return fault->code;
	return exchange_pin(exchange, fault);
}

int repair_before_publish(struct repair *repair, struct worktree *worktree, struct fault *fault)
{

	/* A repair that was cut short has removed the signs of what was lost. */
	repair->lacks_others = worktree_has_open_repair(worktree);
	worktree->is_in_repair = true;
	lockfiles_recover(worktree);
	if (restore_folders(repair, fault) < 0 || repair_config(repair, "", "config", true, fault) < 0 ||
	    repair_config(repair, ADMIN_PATH(worktree, ""), "config.worktree", false, fault) < 0 ||
	    repair_lines(repair, "shallow", is_commit_line, NULL, fault) < 0 ||
	    exchange_open(worktree, &repair->exchange, fault) < 0 || repair_refs(repair, fault) < 0)
		return fault->code;
	auto_exchange_close(&repair->exchange);
	repair->exchange = NULL;
	return worktree_has_open_repair(worktree) ? restore_seeded(repair, worktree, fault) : 0;
}

/* While the file is there, git takes the object for written, and adding the same content can't mend it. */
static int take_corrupt_objects(struct repair *repair, unsigned folder, struct fault *fault)
{
	struct wreckage *wreckage = &repair->wreckage;
	char path[32 + NAME_MAX], hex[16 + NAME_MAX];
	struct dirent *entry;
	git_oid id;

	snprintf(path, sizeof(path), "objects/%02x", folder);
	AUTO(closedir) DIR *dir = dir_open_beneath(wreckage->worktree->private_fd, path);

	while (dir && dir_next(dir, &entry) > 0) {
		snprintf(hex, sizeof(hex), "%02x%s", folder, entry->d_name);
		snprintf(path, sizeof(path), "objects/%02x/%s", folder, entry->d_name);
		if (strlen(hex) != GIT_OID_HEXSZ || git_oid_fromstr(&id, hex) < 0 ||
		    !repair_is_lost(repair, &id))
			continue;
		if (wreckage_note(wreckage, path, fault, "was corrupt, and was set aside") < 0 ||
		    wreckage_take(wreckage, path, fault) < 0)
			return fault->code;
	}
	return 0;
}

int repair_after_publish(struct repair *repair, struct worktree *worktree, struct fault *fault)
{
	int r = exchange_open(worktree, &repair->exchange, fault);

	if (r >= 0)
		r = private_read(worktree, &repair->exchange->job, fault);
	if (r >= 0)
		r = repair_index(repair, fault);
	for (unsigned folder = 0; r >= 0 && repair->has_bad_objects && folder < 256; folder++)
		r = take_corrupt_objects(repair, folder, fault);
	auto_exchange_close(&repair->exchange);
	repair->exchange = NULL;
	/* Also after a failure: the refs are whole, and later publishes need nothing else. */
	wreckage_finish(worktree);
	return r;
}
