#include "worktree/repo/survey.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/path.h"
#include "worktree/common/refs.h"
#include "worktree/objects/lfs.h"

struct surveyor {
	struct survey *survey;
	struct fault *fault;
	git_odb *odb;
	int git_fd;
	bool is_partial;
	int64_t entry_count;
	json_t *seen;    /* trees, each with its place */
	json_t *queue;   /* of the same keys: the id, whether LFS is in use there, and the path */
	json_t *configs; /* from the ids of .gitmodules files to what read_modules makes of them */
	json_t *links;   /* in this tip: from paths to submodules' commits */
	json_t *lacking; /* in this tip */
};

static void auto_surveyor_clear(struct surveyor *surveyor)
{
	git_odb_free(surveyor->odb);
	fd_close(&surveyor->git_fd);
	json_decref(surveyor->seen);
	json_decref(surveyor->queue);
	json_decref(surveyor->configs);
	json_decref(surveyor->links);
}

void auto_survey_clear(struct survey *survey)
{
	json_decref(TAKE(survey->missing));
	json_decref(TAKE(survey->pointers));
	json_decref(TAKE(survey->lacking));
	json_decref(TAKE(survey->modules));
}

static int note(const struct surveyor *surveyor, json_t *map, const char *key, json_t *value)
{
	return json_object_set_new_nocheck(map, key, value) < 0
		       ? fault_set(surveyor->fault, -ENOMEM, "list files")
		       : 0;
}

/* Returns 1 if the object is there. Otherwise it is noted, and this returns 0. */
static int require(const struct surveyor *surveyor, const git_oid *id)
{
	if (!surveyor->is_partial || git_odb_exists_ext(surveyor->odb, id, GIT_ODB_LOOKUP_NO_REFRESH))
		return 1;
	return note(surveyor, surveyor->survey->missing, OID_TEXT(id), json_null());
}

/* A cone also has the files directly in each folder above its own. */
static bool is_in_cone(const struct buffer *cone, const char *folder)
{
	if (!cone || !*folder)
		return true;
	TEXTS_EACH (chosen, cone)
		if (path_beneath(folder, chosen) || path_beneath(chosen, folder))
			return true;
	return false;
}

static int enqueue(struct surveyor *surveyor, const git_oid *id, bool uses_lfs, const char *path)
{
	char key[GIT_OID_HEXSZ + 2 + PATH_MAX];

	snprintf(key, sizeof(key), "%s%d%s", OID_TEXT(id), uses_lfs, path);
	if (json_object_get(surveyor->seen, key))
		return 0;
	if (json_object_size(surveyor->seen) == SURVEY_TREES_MAX)
		return fault_say(surveyor->fault, -E2BIG, "they have more than %d folders", SURVEY_TREES_MAX);
	return note(surveyor, surveyor->seen, key, json_null())
		       ?: note(surveyor, surveyor->queue, key, json_null());
}

static int visit_file(struct surveyor *surveyor, const git_oid *id, bool uses_lfs, const char *path)
{
	struct lfs_pointer pointer;
	int r = require(surveyor, id);

	if (r <= 0 || !uses_lfs || lfs_read_pointer(surveyor->odb, id, &pointer) <= 0 || pointer.size == 0 ||
	    json_object_get(surveyor->survey->pointers, pointer.hex))
		return r < 0 ? r : 0;
	r = note(surveyor, surveyor->survey->pointers, pointer.hex, json_integer(pointer.size));
	if (r < 0 || lfs_has(surveyor->git_fd, &pointer))
		return r;
	return note(surveyor, surveyor->lacking, path, json_string(OID_TEXT(id)));
}

static bool names_lfs(const struct surveyor *surveyor, const git_tree *tree)
{
	const git_tree_entry *entry = git_tree_entry_byname(tree, ".gitattributes");
	AUTO(git_blob_free) git_blob *blob = NULL;

	return entry && require(surveyor, git_tree_entry_id(entry)) > 0 &&
	       git_blob_lookup(&blob, surveyor->survey->repository, git_tree_entry_id(entry)) == 0 &&
	       memmem(git_blob_rawcontent(blob), git_blob_rawsize(blob), "filter=lfs", strlen("filter=lfs"));
}

/* Outside the cone git still needs the trees, and the attributes. */
static int visit_tree(struct surveyor *surveyor, const git_oid *id, bool uses_lfs, const char *folder)
{
	bool is_wanted = is_in_cone(surveyor->survey->cone, folder);
	AUTO(git_tree_free) git_tree *tree = NULL;
	int r = require(surveyor, id);
	char path[PATH_MAX];

	if (r <= 0)
		return r;
	r = git_tree_lookup(&tree, surveyor->survey->repository, id);
	if (r < 0)
		return git_fault(surveyor->fault, r, "read the folder \"%.300s\"", folder);
	uses_lfs |= names_lfs(surveyor, tree);
	surveyor->survey->uses_lfs |= uses_lfs;
	surveyor->entry_count += (int64_t)git_tree_entrycount(tree);
	if (surveyor->entry_count > SURVEY_ENTRIES_MAX)
		return fault_say(surveyor->fault, -E2BIG, "they have more than %d files", SURVEY_ENTRIES_MAX);
	git_progress("Looking at files", surveyor->entry_count, -1);
	for (size_t i = 0; i < git_tree_entrycount(tree) && r >= 0; i++) {
		const git_tree_entry *entry = git_tree_entry_byindex(tree, i);
		git_object_t type = git_tree_entry_type(entry);

		id = git_tree_entry_id(entry);
		if (snprintf(path, sizeof(path), "%s%s%s", folder, *folder ? "/" : "",
			     git_tree_entry_name(entry)) >= (int)sizeof(path))
			continue;
		if (type == GIT_OBJECT_TREE)
			r = enqueue(surveyor, id, uses_lfs, path);
		else if (is_wanted && type == GIT_OBJECT_COMMIT)
			r = note(surveyor, surveyor->links, path, json_string(OID_TEXT(id)));
		else if (is_wanted)
			r = visit_file(surveyor, id, uses_lfs, path);
	}
	return r;
}

/* Sets in configs a map from names to {"path", "url", "update"}. Git refuses a damaged file too. */
static int read_modules(const struct surveyor *surveyor, const char *hex)
{
	AUTO(buffer_clear) struct buffer output = { 0 };
	struct command command = { .git_dir = git_repository_path(surveyor->survey->repository),
				   .output = &output };
	json_t *names = json_object();
	struct fault fault;
	int r = note(surveyor, surveyor->configs, hex, names);

	if (r == 0 && RUN_GIT(surveyor->survey->runner, &command, &fault, "config", "--no-includes", "-z",
			      "--blob", hex, "--list") < 0) {
		fault_wrap(&fault, "the submodules of a branch were not fetched: read its .gitmodules");
		runner_warn(surveyor->survey->runner, &fault);
	}
	TEXTS_EACH (entry, &output) {
		const char *name = text_after(entry, "submodule."), *value = strchr(entry, '\n');
		const char *dot = name && value ? memrchr(name, '.', value - name) : NULL;
		AUTO(free) char *key = dot ? strndup(name, value - name) : NULL;

		if (!key || r < 0)
			continue;
		key[dot - name] = 0;
		if (!json_object_get(names, key))
			r = note(surveyor, names, key, json_object());
		r = r
			    ?: note(surveyor, json_object_get(names, key), key + (dot - name) + 1,
				    json_string_nocheck(value + 1));
	}
	return r;
}

static int note_modules(const struct surveyor *surveyor, const git_oid *root)
{
	json_t *modules = surveyor->survey->modules, *settings;
	AUTO(git_tree_free) git_tree *tree = NULL;
	const git_tree_entry *entry = NULL;
	char hex[GIT_OID_HEXSZ + 1];
	const char *name;

	if (json_object_size(surveyor->links) > 0 &&
	    git_tree_lookup(&tree, surveyor->survey->repository, root) == 0)
		entry = git_tree_entry_byname(tree, ".gitmodules");
	if (!entry || require(surveyor, git_tree_entry_id(entry)) <= 0)
		return 0;
	git_oid_tostr(hex, sizeof(hex), git_tree_entry_id(entry));
	if (!json_object_get(surveyor->configs, hex) && read_modules(surveyor, hex) < 0)
		return surveyor->fault->code;
	json_object_foreach (json_object_get(surveyor->configs, hex), name, settings) {
		const char *commit = ref_map_get(surveyor->links, ref_map_get(settings, "path"));

		if (!*commit || text_equal(ref_map_get(settings, "update"), "none"))
			continue;
		if (!json_object_get(modules, name) &&
		    (note(surveyor, settings, "commits", json_object()) < 0 ||
		     note(surveyor, settings, "is_of_side_branch",
			  json_boolean(json_array_size(surveyor->survey->lacking) > 1)) < 0 ||
		     note(surveyor, modules, name, json_incref(settings)) < 0))
			return surveyor->fault->code;
		if (note(surveyor, json_object_get(json_object_get(modules, name), "commits"), commit,
			 json_null()) < 0)
			return surveyor->fault->code;
	}
	return 0;
}

static int visit_tip(struct surveyor *surveyor, git_oid id)
{
	AUTO(git_commit_free) git_commit *commit = NULL;
	int r = git_commit_lookup(&commit, surveyor->survey->repository, &id);

	if (r < 0)
		return git_fault(surveyor->fault, r, "read commit %s", OID_TEXT(&id));
	surveyor->lacking = json_object();
	if (json_array_append_new(surveyor->survey->lacking, surveyor->lacking) < 0)
		return fault_set(surveyor->fault, -ENOMEM, "list files");
	json_object_clear(surveyor->links);
	r = enqueue(surveyor, git_commit_tree_id(commit), false, "");
	while (r >= 0 && json_object_size(surveyor->queue) > 0) {
		const char *key = json_object_iter_key(json_object_iter(surveyor->queue));

		git_oid_fromstrn(&id, key, GIT_OID_HEXSZ);
		r = visit_tree(surveyor, &id, key[GIT_OID_HEXSZ] == '1', key + GIT_OID_HEXSZ + 1);
		json_object_del(surveyor->queue, key);
	}
	return r < 0 ? r : note_modules(surveyor, git_commit_tree_id(commit));
}

int survey_take(struct survey *survey, json_t *tips, struct fault *fault)
{
	AUTO(surveyor_clear)
	struct surveyor surveyor = { .survey = survey,
				     .fault = fault,
				     .git_fd = open(git_repository_path(survey->repository),
						    O_RDONLY | O_CLOEXEC),
				     .is_partial = repository_is_partial(survey->repository),
				     .seen = json_object(),
				     .queue = json_object(),
				     .configs = json_object(),
				     .links = json_object() };
	int r = git_repository_odb(&surveyor.odb, survey->repository);
	const char *hex;
	json_t *unused;

	if (r >= 0)
		r = git_odb_refresh(surveyor.odb);
	if (r < 0)
		return git_fault(fault, r, "read its objects");
	auto_survey_clear(survey);
	survey->missing = json_object();
	survey->pointers = json_object();
	survey->lacking = json_array();
	survey->modules = json_object();
	json_object_foreach (tips, hex, unused)
		if (visit_tip(&surveyor, ref_oid(hex)) < 0)
			return fault->code;
	return 0;
}
