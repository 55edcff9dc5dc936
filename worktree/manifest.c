#include "worktree/manifest.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/jsonfile.h"
#include "base/jsonx.h"
#include "base/log.h"
#include "base/path.h"
#include "fs/context/former-ids.h"
#include "fs/volume/state.h"
#include "fs/volume/storage.h"
#include "worktree/layout.h"

#define MANIFEST_FILE "worktrees.json"
#define MANIFEST_FORMAT 1
#define REBUILT_KEY "rebuilt"   /* only in memory */
#define FORMER_KEY "former_ids" /* likewise */

/* Where a view shows what a base lends. No base's name starts with a dot. */
#define BORROWED_FORMAT REPOS_DIR "/" BORROWED_DIR "/%s/"

static const char *text_at(const json_t *entry, const char *key)
{
	return json_string_value(json_object_get(entry, key)) ?: "";
}

static bool entry_is_sound(const char *name, const json_t *entry)
{
	const char *in_repos = path_beneath(text_at(entry, "git_dir"), REPOS_DIR);
	const char *in_base = in_repos ? path_beneath(in_repos, name) : NULL;
	const char *admin = text_at(entry, "admin"), *state = text_at(entry, "state");
	struct fault fault;

	return context_check_id(name, &fault) == 0 && in_base && (!in_base[0] || !strcmp(in_base, ".git")) &&
	       admin[0] && admin[0] != '.' && !strchr(admin, '/') &&
	       (!strcmp(state, "adding") || !strcmp(state, "ready") || !strcmp(state, "removing"));
}

static int manifest_check(const json_t *manifest, struct fault *fault)
{
	json_int_t format = json_integer_value(json_object_get(manifest, "format"));
	json_t *worktrees = json_object_get(manifest, "worktrees");
	const json_t *entry;
	const char *name;

	if (format > MANIFEST_FORMAT) {
		fault_say(fault, -EPROTONOSUPPORT, "it has format %lld, and this workfs knows %d", format,
			  MANIFEST_FORMAT);
		return fault_remedy(fault, "upgrade workfs");
	}
	if (format < 1 || !json_is_integer(json_object_get(manifest, "generation")) ||
	    !json_is_object(worktrees))
		return fault_say(fault, -EINVAL, "it lacks \"format\", \"generation\" or \"worktrees\"");
	json_object_foreach (worktrees, name, entry) {
		if (!entry_is_sound(name, entry))
			return fault_say(fault, -EINVAL, "the entry \"%.140s\" is damaged", name);
	}
	return 0;
}

static int manifest_load(int fd, json_t **ret, struct fault *fault)
{
	AUTO(jsonfile_free) struct jsonfile *file = NULL;
	AUTO(json_decref) json_t *manifest = NULL;
	json_error_t error;

	if (jsonfile_read(fd, MANIFEST_FILE, &file, fault) < 0)
		return fault->code;
	manifest = json_loadb(file->text + file->root, file->size - file->root, 0, &error);
	if (!manifest)
		return fault_say(fault, -EINVAL, MANIFEST_FILE ":%d: %s", error.line, error.text);
	if (manifest_check(manifest, fault) < 0)
		return fault_wrap(fault, MANIFEST_FILE);
	*ret = TAKE(manifest);
	return 0;
}

/* Only a worktree that was half added or removed has more to its entry than its name tells. */
static int entry_rebuild(const struct volume *volume, int state_fd, const char *id, const char *name,
			 json_t *worktrees, struct fault *fault)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), STAGING_FORMAT, name);
	if (faccessat(state_fd, path, F_OK, AT_SYMLINK_NOFOLLOW) == 0)
		return fault_remedy(
			fault,
			"restore it; or move \"%s\" out of that folder: it has the files of a worktree "
			"that was being added or removed",
			path);
	snprintf(path, sizeof(path), REPOS_DIR "/%s/HEAD", name);
	bool is_bare = faccessat(volume->fd, path, F_OK, AT_SYMLINK_NOFOLLOW) == 0;

	snprintf(path, sizeof(path), REPOS_DIR "/%s/.git", name);
	is_bare &= faccessat(volume->fd, path, F_OK, AT_SYMLINK_NOFOLLOW) < 0;
	if (json_object_set_new(worktrees, name,
				json_pack("{s:s++, s:s+, s:s}", "git_dir", REPOS_DIR "/", name,
					  is_bare ? "" : "/.git", "admin", ADMIN_PREFIX, id, "state",
					  "ready")) < 0)
		return fault_set(fault, -ENOMEM, "rebuild " MANIFEST_FILE);
	return 0;
}

/*
 * Each worktree has a folder of records. For a generation it takes the damaged file's time, which is above
 * any count, and the same for every reader. If it fails, the fault still tells of the damage.
 */
static int manifest_rebuild(const struct volume *volume, int state_fd, int damaged_fd, const char *id,
			    json_t **ret, struct fault *fault)
{
	AUTO(closedir) DIR *records = dir_open_beneath(state_fd, RECORDS_DIR);
	AUTO(json_decref) json_t *worktrees = json_object();
	struct dirent *entry;
	struct stat status;
	int r;

	if (!records && errno == ENOENT)
		return fault_remedy(fault, "remove it: no worktree has records there");
	if (!records || fstat(damaged_fd, &status) < 0)
		return fault_set(fault, -errno, "rebuild " MANIFEST_FILE);
	while ((r = dir_next(records, &entry)) > 0) {
		if (!context_id_flaw(entry->d_name) &&
		    entry_rebuild(volume, state_fd, id, entry->d_name, worktrees, fault) < 0)
			return fault->code;
	}
	*ret = r < 0 ? NULL
		     : json_pack("{s:i, s:I, s:O, s:b}", "format", MANIFEST_FORMAT, "generation",
				 (json_int_t)status.st_ctime, "worktrees", worktrees, REBUILT_KEY, true);
	return *ret ? 0 : fault_set(fault, r < 0 ? r : -ENOMEM, "rebuild " MANIFEST_FILE);
}

static int manifest_read_at(const struct volume *volume, int state_fd, const char *id, const char *place,
			    json_t **ret, struct fault *fault)
{
	AUTO(close) int fd = state_fd;

	if (state_fd >= 0) {
		storage_refresh(volume, state_fd);
		fd = open_beneath(state_fd, MANIFEST_FILE, O_RDONLY | O_NONBLOCK, 0);
	}
	if (fd == -ENOENT || fd == -ENOTDIR) {
		*ret = json_pack("{s:i, s:i, s:{}}", "format", MANIFEST_FORMAT, "generation", 0, "worktrees");
		return *ret ? 0 : fault_set(fault, -ENOMEM, "list the worktrees");
	}
	if (fd < 0)
		fault_set(fault, fd, "open \"" MANIFEST_FILE "\"");
	else if (manifest_load(fd, ret, fault) >= 0)
		return 0;
	if (fd >= 0 && (fault->code == -EINVAL || fault->code == -EFBIG) &&
	    manifest_rebuild(volume, state_fd, fd, id, ret, fault) >= 0)
		return 0;
	return fault_wrap(fault, "list the worktrees in \"%s\"", place);
}

int manifest_read(const struct context *context, json_t **ret, struct fault *fault)
{
	AUTO(json_decref) json_t *manifest = NULL, *ids = NULL;

	if (manifest_read_at(context->volume, context->state_fd, context->id, context->state_path, &manifest,
			     fault) < 0 ||
	    former_ids_read(context->volume, context->state_fd, context->id, &ids, fault) < 0)
		return fault->code;
	json_object_del(manifest, FORMER_KEY);
	if (ids && json_object_set(manifest, FORMER_KEY, ids) < 0)
		return fault_set(fault, -ENOMEM, "list the worktrees");
	*ret = TAKE(manifest);
	return 0;
}

const json_t *manifest_former_ids(const json_t *manifest)
{
	return json_object_get(manifest, FORMER_KEY);
}

int manifest_peek(struct volume *volume, const char *id, json_t **ret, struct fault *fault)
{
	storage_refresh(volume, volume->contexts_fd);
	AUTO(close) int fd = open_beneath(volume->contexts_fd, id, O_RDONLY | O_DIRECTORY, 0);
	char place[PATH_MAX + 2 * NAME_MAX];

	snprintf(place, sizeof(place), "%s/" STATE_DIR "/" STATE_CONTEXTS "/%s", volume->path, id);
	bool is_deleted = fd >= 0 && storage_has(volume, fd, STATE_DELETED) > 0;

	return manifest_read_at(volume, is_deleted ? -ENOENT : fd, id, place, ret, fault);
}

int manifest_write(const struct context *context, json_t *manifest, struct fault *fault)
{
	json_int_t generation = json_integer_value(json_object_get(manifest, "generation"));
	/* Others replace files in this folder too, through the same temporary name. */
	AUTO(storage_unlock) int lock_fd = state_lock_edit(context->volume, context->state_fd, fault);
	AUTO(json_decref) json_t *stored = NULL;
	AUTO(free) char *text = NULL;
	int r = -ENOMEM;

	if (lock_fd < 0)
		return lock_fd;
	if (json_object_del(manifest, REBUILT_KEY) == 0)
		linkat(context->state_fd, MANIFEST_FILE, context->state_fd, MANIFEST_FILE ".damaged", 0);
	if (json_object_set_new(manifest, "generation", json_integer(generation + 1)) == 0)
		stored = json_copy(manifest);
	json_object_del(stored, FORMER_KEY);
	text = json_dumps(stored, JSON_INDENT(2) | JSON_SORT_KEYS);
	if (text)
		r = file_replace(context->state_fd, context->state_fd, MANIFEST_FILE, text, NULL);
	return r < 0 ? fault_set(fault, r, "write \"%s/" MANIFEST_FILE "\"", context->state_path) : 0;
}

int manifest_mend(const struct context *context, json_t *manifest, struct fault *fault)
{
	if (!json_object_get(manifest, REBUILT_KEY))
		return 0;
	log_line("\"%s/" MANIFEST_FILE "\" is damaged, and is rebuilt from the worktrees' records",
		 context->state_path);
	return manifest_write(context, manifest, fault);
}

/* NULL without memory, which json_pack passes on. */
PRINTF_LIKE(1) static json_t *bytes(const char *format, ...)
{
	json_t *value;
	va_list arguments;
	char *text;
	int size;

	va_start(arguments, format);
	size = vasprintf(&text, format, arguments);
	va_end(arguments);
	if (size < 0)
		return NULL;
	value = jsonx_bytes(text);
	free(text);
	return value;
}

static json_t *folder_route(json_t *path, json_t *source, bool read_only)
{
	return json_pack("{s:s, s:o, s:o, s:b}", "kind", "folder", "path", path, "source", source,
			 "read_only", read_only);
}

static json_t *content_route(json_t *path, json_t *content)
{
	return json_pack("{s:s, s:o, s:o}", "kind", "content", "path", path, "content", content);
}

/*
 * Only git clone heeds a "shallow" in an admin folder. It then fetches rather than copy the objects folder,
 * so the clone has no alternate, and needs nothing of the view afterwards. git count-objects would warn of
 * the file.
 */
static json_t *clone_sign_route(const char *git_dir, const char *admin)
{
	return json_pack("{s:s, s:o, s:s, s:s}", "kind", "content", "path",
			 bytes("%s/worktrees/%s/shallow", git_dir, admin), "content", "", "hidden_from",
			 "count-objects");
}

static json_t *entry_routes(const char *id, const char *name, const json_t *entry, const char *seen_at)
{
	const char *git_dir = text_at(entry, "git_dir"), *admin = text_at(entry, "admin");
	const char *objects_to_root = strchr(git_dir + sizeof(REPOS_DIR), '/') ? "../../../.." : "../../..";
	AUTO(free) char *for_lfs = alternates_for_lfs(seen_at, name, "objects");

	if (!for_lfs)
		return NULL;
	return json_pack(
		"[o, o, o, o, o, o, o, o, o, o, {s:s, s:o, s:s, s:s}]",
		folder_route(bytes("%s", git_dir),
			     bytes(STATE_DIR "/" STATE_CONTEXTS "/%s/" PRIVATE_DIR "/%s", id, name), false),
		folder_route(bytes(BORROWED_FORMAT "objects", name), bytes("%s/objects", git_dir), true),
		folder_route(bytes(BORROWED_FORMAT POOL_DIR, name), bytes("%s/" POOL_DIR, git_dir), true),
		folder_route(bytes(BORROWED_FORMAT LENT_DIR, name),
			     bytes("%s/worktrees/%s/" LENT_DIR, git_dir, admin), true),
		content_route(bytes("%s/objects/info/alternates", git_dir),
			      bytes("%s/" BORROWED_FORMAT "objects\n%s", objects_to_root, name, for_lfs)),
		content_route(bytes("%s/worktrees/%s/gitdir", git_dir, admin),
			      bytes(BACK_LINK_FORMAT, seen_at, id, name)),
		content_route(bytes("%s/worktrees/%s/commondir", git_dir, admin), bytes(COMMON_DIR_TEXT)),
		clone_sign_route(git_dir, admin),
		content_route(bytes("%s/worktrees/%s/locked", git_dir, admin),
			      bytes(LOCKED_FORMAT, id, name)),
		content_route(bytes("%s/" WORKTREES_DIR "/%s/.git", id, name),
			      bytes(GIT_FILE_FORMAT, git_dir, admin)),
		"kind", "map_name", "path", bytes("%s/" WORKTREES_DIR "/%s", id, name), "name", ".git",
		"stored", NESTED_GIT_NAME);
}

static void write_clone_settings(FILE *stream, const char *name, const json_t *entry, const char *seen_at)
{
	static const char *const endings[] = { "", "/", "/.", "/.git" };
	static const char plain[] = "/-._";

	for (size_t i = 0; i < 2 * COUNT_OF(endings); i++) {
		fprintf(stream, IF_CLONE_OF "%s", i % 2 ? "file://" : "");
		for (const char *at = seen_at; *at; at++)
			fputc(isalnum((unsigned char)*at) || strchr(plain, *at) ? *at : '?', stream);
		fprintf(stream,
			"/**/" WORKTREES_DIR "/%s%s\"]\n\tpath = %s/" LENT_DIR "/" TOP_CLONE_CONFIG "\n",
			name, endings[i / 2], name);
	}
	fprintf(stream, "[include]\n\tpath = %s/" LENT_DIR "/" CLONES_CONFIG "\n[url \"file://", name);
	for (const char *at = seen_at; *at; at++)
		fprintf(stream, isalnum((unsigned char)*at) || strchr(plain, *at) ? "%c" : "%%%02x",
			(unsigned char)*at);
	fprintf(stream, "/%s/worktrees/%s/\"]\n\tinsteadOf = " MODULE_URL "%s/\n", text_at(entry, "git_dir"),
		text_at(entry, "admin"), name);
}

/*
 * The system config of jobs' git. Worktrees get the LFS filter, for when they start to use it, and so does
 * any clone from a local path. A clone of a worktree takes its submodules from the context's, by URLs that
 * outlast a fork or an export.
 */
static json_t *system_config_routes(json_t *worktrees, const char *seen_at)
{
	AUTO(free) char *text = NULL;
	const json_t *entry;
	const char *name;
	size_t size;
	FILE *stream = open_memstream(&text, &size);

	if (!stream)
		return NULL;
	fputs("[includeIf \"gitdir:" REPOS_DIR "/\"]\n\tpath = .lfs\n", stream);
	fputs(IF_CLONE_OF "/**\"]\n\tpath = .lfs\n" IF_CLONE_OF "file://**\"]\n\tpath = .lfs\n", stream);
	json_object_foreach (worktrees, name, entry)
		write_clone_settings(stream, name, entry, seen_at);
	if (fclose(stream) != 0)
		return NULL;
	return json_pack(
		"[o, o]", content_route(bytes(JOBS_GIT_CONFIG), bytes("%s", text)),
		content_route(bytes(REPOS_DIR "/" BORROWED_DIR "/.lfs"), bytes("%s", LFS_FILTER_TOLERANT)));
}

int manifest_add_routes(const json_t *manifest, const char *context_id, const char *seen_at, json_t *routes)
{
	const json_t *entry;
	const char *name;

	for (size_t i = 0; (name = json_string_value(json_array_get(manifest_former_ids(manifest), i)));
	     i++) {
		if (json_array_append_new(routes, json_pack("{s:s, s:s, s:s}", "kind", "link", "path", name,
							    "target", context_id)) < 0)
			return -ENOMEM;
	}
	json_object_foreach (json_object_get(manifest, "worktrees"), name, entry) {
		AUTO(json_decref) json_t *more = entry_routes(context_id, name, entry, seen_at);

		if (json_array_extend(routes, more) < 0)
			return -ENOMEM;
	}
	if (json_object_size(json_object_get(manifest, "worktrees")) == 0)
		return 0;
	AUTO(json_decref)
	json_t *configs = system_config_routes(json_object_get(manifest, "worktrees"), seen_at);

	return json_array_extend(routes, configs) < 0 ? -ENOMEM : 0;
}

static int entry_add_watches(const char *name, const json_t *entry, json_t *watches)
{
	/* A job can't change alternates, but it can take away a folder above it. */
	static const char *const common[] = { "refs", "packed-refs", "HEAD", "objects/info/alternates" };
	const char *git_dir = text_at(entry, "git_dir");
	char path[PATH_MAX];

	for (size_t i = 0; i < COUNT_OF(common); i++) {
		snprintf(path, sizeof(path), "%s/%s", git_dir, common[i]);
		if (json_object_set_new(watches, path, json_string(name)) < 0)
			return -ENOMEM;
	}
	snprintf(path, sizeof(path), "%s/worktrees/%s/HEAD", git_dir, text_at(entry, "admin"));
	return json_object_set_new(watches, path, json_string(name)) < 0 ? -ENOMEM : 0;
}

json_t *manifest_watches(const json_t *manifest)
{
	AUTO(json_decref) json_t *watches = json_object();
	const json_t *entry;
	const char *name;

	json_object_foreach (json_object_get(manifest, "worktrees"), name, entry) {
		if (entry_add_watches(name, entry, watches) < 0)
			return NULL;
	}
	return TAKE(watches);
}
