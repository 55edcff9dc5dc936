/*
 * The step of repair.h for refs, reflogs and HEAD. A ref that is lost or damaged gets the newest sound value
 * that is known: from its reflog, or else what was published, or else what the context was given.
 */
#include <fcntl.h>
#include <stdio.h>

#include "base/path.h"
#include "worktree/common/safe-file.h"
#include "worktree/publish/base-refs.h"
#include "worktree/repair/repair.h"

/* name is a ref's, or "HEAD". */
static bool is_sound(struct repair *repair, const char *name, const char *value)
{
	const struct exchange *exchange = repair->exchange;
	bool is_tag = text_after(name, "refs/tags/");
	struct fault ignored;

	if (!ref_is_direct(value))
		return text_after(value, "ref: ");
	git_oid id = ref_oid(value);

	if (!repair->is_thorough || !(is_tag || text_after(name, "refs/heads/") || text_equal(name, "HEAD")))
		return !repair_is_lost(repair, &id);
	return walk_from(exchange->walk, &id, is_tag ? GIT_OBJECT_ANY : GIT_OBJECT_COMMIT, &ignored) !=
	       -EBADMSG;
}

static bool is_regular(const struct repair *repair, const char *path)
{
	return safe_type(repair->wreckage.worktree->private_fd, path) == S_IFREG;
}

static const char *log_path(const struct repair *repair, const char *name, char path[PATH_MAX])
{
	if (text_equal(name, "HEAD"))
		snprintf(path, PATH_MAX, "worktrees/%s/logs/HEAD", repair->wreckage.worktree->admin);
	else
		snprintf(path, PATH_MAX, "logs/%s", name);
	return path;
}

/* "" if the reflog has none. */
static void find_logged(struct repair *repair, const char *name, char value[REF_VALUE_SIZE])
{
	char path[PATH_MAX], old[REF_VALUE_SIZE];
	AUTO(free) char *text = NULL;
	size_t end = 0;

	safe_read(repair->wreckage.worktree->private_fd, log_path(repair, name, path), REFS_TEXT_MAX, &text,
		  &end);
	while (end > 0) {
		const char *newline = memrchr(text, '\n', end - 1);
		size_t start = newline ? (size_t)(newline + 1 - text) : 0;

		if (reflog_parse(text + start, end - start, old, value) && is_sound(repair, name, value))
			return;
		end = start;
	}
	*value = 0;
}

struct pruning {
	struct repair *repair;
	const char *name;
};

static bool is_sound_entry(void *data, const char *previous, char *line, size_t size)
{
	const struct pruning *pruning = data;
	char old[REF_VALUE_SIZE], value[REF_VALUE_SIZE];

	(void)previous;
	if (!reflog_parse(line, size, old, value))
		return true;
	if (*old && !is_sound(pruning->repair, pruning->name, old))
		memset(line, '0', GIT_OID_HEXSZ);
	return !*value || is_sound(pruning->repair, pruning->name, value);
}

/* Git's gc and fsck stop at an entry that leads to a lost object. */
static int prune_log(struct repair *repair, const char *name, struct fault *fault)
{
	char path[PATH_MAX];

	return repair_lines(repair, log_path(repair, name, path), is_sound_entry,
			    &(struct pruning){ repair, name }, fault);
}

static bool is_packed_line(void *data, const char *previous, char *line, size_t size)
{
	AUTO(json_decref) json_t *map = json_object();
	char value[REF_VALUE_SIZE];

	(void)data;
	if (line[size - 1] != '\n')
		return false;
	if (*line == '#')
		return previous && !*previous;
	if (*line == '^') {
		ref_parse(line + 1, size - 1, value);
		return ref_is_direct(value) && previous && !strchr("#^", *previous);
	}
	return refs_parse_packed(line, size, "", map) != -EBADMSG &&
	       !text_equal(json_string_value(json_object_iter_value(json_object_iter(map))) ?: "",
			   REF_BROKEN);
}

static int repair_packed(struct repair *repair, struct fault *fault)
{
	struct wreckage *wreckage = &repair->wreckage;
	int r = 1;

	if (is_regular(repair, "packed-refs"))
		r = repair_lines(repair, "packed-refs", is_packed_line, NULL, fault);
	else if (wreckage_note(wreckage, "packed-refs", fault,
			       "was missing or not a file, and was made anew") < 0 ||
		 wreckage_take(wreckage, "packed-refs", fault) < 0 ||
		 safe_write(wreckage->worktree->private_fd, "packed-refs", "", 0, fault) < 0)
		return fault->code;
	repair->lacks_others |= r > 0;
	return r;
}

static int repair_ref(struct repair *repair, const char *name, const char *old, struct fault *fault)
{
	struct exchange *exchange = repair->exchange;
	struct wreckage *wreckage = &repair->wreckage;
	const char *known[] = { exchange_get(exchange, TABLE_SENT, name),
				exchange_get(exchange, TABLE_GIVEN, name) };
	char value[REF_VALUE_SIZE], log[PATH_MAX];
	bool is_direct = ref_is_direct(old);

	find_logged(repair, name, value);
	for (size_t i = 0; !*value && i < COUNT_OF(known); i++)
		if (is_sound(repair, name, known[i]))
			snprintf(value, sizeof(value), "%s", known[i]);
	repair->has_bad_objects |= is_direct;
	if (wreckage_note(wreckage, name, fault, "%s%s, and was %s%.60s",
			  is_direct ? "led to a corrupt or missing object from " : "was not a valid ref",
			  is_direct ? old : "", *value ? "set to " : "set aside", value) < 0 ||
	    (is_direct ? wreckage_keep_ref(wreckage, name, old, fault)
		       : wreckage_link(wreckage, name, fault)) < 0 ||
	    (!*value && wreckage_take(wreckage, log_path(repair, name, log), fault) < 0) ||
	    ref_store_swap(&exchange->private, name, old, value, fault) < 0)
		return fault->code;
	return prune_log(repair, name, fault);
}

/* What is neither a ref nor a file may be something that git can read, so it stays unless HEAD needs it. */
static int repair_damaged(struct repair *repair, const char *head_branch, struct fault *fault)
{
	struct exchange *exchange = repair->exchange;
	AUTO(json_decref) json_t *refs = json_object();
	const char *name;
	json_t *entry;

	if (refs_list(&exchange->private.refs, "refs/", refs, fault) < 0)
		return fault->code;
	json_object_foreach (refs, name, entry) {
		const char *value = json_string_value(entry);

		if (!ref_name_is_valid(name) ||
		    text_equal(value, exchange_get(exchange, TABLE_GIVEN, name)) ||
		    is_sound(repair, name, value) ||
		    (!ref_is_direct(value) && !is_regular(repair, name) && !text_equal(name, head_branch)))
			continue;
		if (repair_ref(repair, name, value, fault) < 0)
			return fault->code;
	}
	return 0;
}

static bool may_be_lost(const struct repair *repair, const char *name)
{
	return repair->lacks_others || (repair->lacks_heads && text_after(name, "refs/heads/")) ||
	       (repair->lacks_tags && text_after(name, "refs/tags/"));
}

/* A ref map of the newest sound value in each reflog. Git deletes a reflog with its ref. */
static int list_logged(struct repair *repair, json_t *logged, struct fault *fault)
{
	AUTO(close)
	int fd = open_beneath(repair->wreckage.worktree->private_fd, "logs", O_RDONLY | O_DIRECTORY, 0);
	AUTO(refs_clear) struct refs logs = { .fd = fd };
	AUTO(json_decref) json_t *names = json_object();
	char value[REF_VALUE_SIZE];
	const char *name;
	json_t *unused;

	if (fd >= 0 && refs_list(&logs, "refs/", names, fault) < 0)
		return fault_wrap(fault, "list the reflogs");
	json_object_foreach (names, name, unused) {
		if (!ref_name_is_valid(name) || text_equal(basename(name), "HEAD"))
			continue;
		find_logged(repair, name, value);
		if (ref_map_set(logged, name, value, fault) < 0)
			return fault->code;
	}
	return 0;
}

/* Fills wanted from the oldest source to the newest. */
static int list_known(struct repair *repair, json_t *wanted, json_t *logged, struct fault *fault)
{
	struct exchange *exchange = repair->exchange;
	AUTO(json_decref) json_t *published = json_object();
	json_t *const layers[] = { published, exchange->record.tables[TABLE_SENT], logged };
	const char *branch = exchange->worktree->branch, *name;
	char tip[REF_VALUE_SIZE];
	json_t *value;

	if (refs_get(&exchange->base.refs, branch, tip, fault) < 0 ||
	    ref_map_set(wanted, branch, tip, fault) < 0 ||
	    base_refs_published(exchange, published, fault) < 0 || list_logged(repair, logged, fault) < 0)
		return fault->code;
	if (json_object_update(wanted, exchange->record.tables[TABLE_GIVEN]) < 0)
		return fault_set(fault, -ENOMEM, "list refs");
	for (size_t i = 0; i < COUNT_OF(layers); i++)
		json_object_foreach (layers[i], name, value)
			if (ref_map_put(wanted, name, json_string_value(value), fault) < 0)
				return fault->code;
	return 0;
}

/* With its loose file lost, a ref shows the value that it had when it was last packed. */
static bool is_stale(struct repair *repair, const char *name, const char *value, const json_t *logged)
{
	return ref_is_direct(value) && !is_regular(repair, name) &&
	       (json_object_get(logged, name) ||
		text_equal(value, exchange_get(repair->exchange, TABLE_GIVEN, name)));
}

/* The context's own branch always has a reflog, so if that alone is gone too, git has deleted them. */
static bool was_deleted(const struct repair *repair, const char *name, const char *head_branch)
{
	const struct worktree *worktree = repair->wreckage.worktree;

	return text_equal(name, worktree->branch) && !text_equal(name, head_branch) &&
	       !repair->lacks_others && private_admin_has(worktree, "logs") &&
	       !private_has_log(worktree, name);
}

static int restore_lost(struct repair *repair, const char *head_branch, struct fault *fault)
{
	struct exchange *exchange = repair->exchange;
	AUTO(json_decref) json_t *wanted = json_object(), *logged = json_object();
	AUTO(json_decref) json_t *present = json_object(), *packed = json_object();
	const char *name;
	json_t *entry;

	if (list_known(repair, wanted, logged, fault) < 0 ||
	    refs_list(&exchange->private.refs, "refs/", present, fault) < 0)
		return fault->code;
	json_object_foreach (wanted, name, entry) {
		const char *value = json_string_value(entry), *old = ref_map_get(present, name);

		if (!may_be_lost(repair, name) || was_deleted(repair, name, head_branch) ||
		    text_equal(old, value) || (*old && !is_stale(repair, name, old, logged)) ||
		    !is_sound(repair, name, value))
			continue;
		int r = wreckage_note(&repair->wreckage, name, fault, "was lost, and was set to %.60s",
				      value);

		if (r >= 0 && !*old && ref_is_direct(value) && !text_equal(name, exchange->worktree->branch))
			r = ref_map_set(packed, name, value, fault);
		else if (r >= 0)
			r = ref_store_swap(&exchange->private, name, old, value, fault);
		if (r < 0 && !ref_store_refused_name(r))
			return r;
	}
	return json_object_size(packed) > 0 ? ref_store_create_packed(&exchange->private, packed, fault) : 0;
}

/* Where HEAD last was: on a branch if one is there, and the context's own before any other. */
static int find_head(struct repair *repair, char value[REF_VALUE_SIZE], struct fault *fault)
{
	struct exchange *exchange = repair->exchange;
	AUTO(json_decref) json_t *branches = json_object();
	const char *own = exchange->worktree->branch, *found = NULL, *name;
	json_t *tip;

	find_logged(repair, "HEAD", value);
	if (!*value)
		snprintf(value, REF_VALUE_SIZE, "%s", exchange_get(exchange, TABLE_TRUSTED, "HEAD"));
	if (refs_list(&exchange->private.refs, "refs/heads/", branches, fault) < 0)
		return fault->code;
	json_object_foreach (branches, name, tip)
		if (text_equal(json_string_value(tip), value) && (!found || text_equal(name, own)))
			found = name;
	if (found || !is_sound(repair, "HEAD", value))
		snprintf(value, REF_VALUE_SIZE, "ref: %s", found ?: own);
	return 0;
}

static int replace_head(struct repair *repair, const char *path, const char *value, struct fault *fault)
{
	if (wreckage_note(&repair->wreckage, path, fault, "was missing or damaged, and was set to %.120s",
			  text_after(value, "ref: ") ?: value) < 0 ||
	    wreckage_take(&repair->wreckage, path, fault) < 0)
		return fault->code;
	return safe_printf(repair->wreckage.worktree->private_fd, path, fault, "%s\n", value);
}

/* The reflog of a branch that nothing could restore would keep it from counting as unborn. */
static int settle_head(struct repair *repair, const char *path, struct fault *fault)
{
	struct exchange *exchange = repair->exchange;
	char branch[REF_VALUE_SIZE], value[REF_VALUE_SIZE], log[PATH_MAX];

	if (refs_resolve(&exchange->private.refs, path, branch, value, fault) < 0)
		return fault->code;
	if (*branch && !*value) {
		if (!private_has_log(exchange->worktree, branch))
			return 0;
		if (wreckage_note(&repair->wreckage, branch, fault, "was lost, and has no sound commit") < 0)
			return fault->code;
		return wreckage_take(&repair->wreckage, log_path(repair, branch, log), fault);
	}
	if (ref_is_direct(value) && (*branch || is_sound(repair, "HEAD", value)))
		return 0;
	repair->has_bad_objects |= ref_is_direct(value);
	return find_head(repair, value, fault) < 0 ? fault->code : replace_head(repair, path, value, fault);
}

/* That of the main worktree, which does not exist. Git only needs it to be well-formed. */
static int repair_main_head(struct repair *repair, struct fault *fault)
{
	const char *commit = exchange_get(repair->exchange, TABLE_TRUSTED, "commit");
	char value[REF_VALUE_SIZE];

	if (refs_get(&repair->exchange->private.refs, "HEAD", value, fault) < 0)
		return fault->code;
	if (*value && !text_equal(value, REF_BROKEN))
		return 0;
	return replace_head(repair, "HEAD", *commit ? commit : "ref: refs/heads/workfs/none", fault);
}

/* Then the damage is the base's. Setting refs aside would mend nothing, and they are sound once it is back.
 */
static int check_base_has_history(struct repair *repair, const char *head, struct fault *fault)
{
	const struct exchange *exchange = repair->exchange;
	const struct worktree *worktree = exchange->worktree;
	const char *published[] = { exchange_get(exchange, TABLE_TRUSTED, "commit"),
				    exchange_get(exchange, TABLE_GIVEN, worktree->branch) };

	for (size_t i = 0; i < COUNT_OF(published); i++) {
		git_oid id = ref_oid(published[i]);

		if (!ref_is_direct(published[i]) || walk_type(exchange->walk, &id) >= 0 ||
		    !ref_is_direct(head) || is_sound(repair, "HEAD", head))
			continue;
		fault_say(fault, -ESTALE,
			  "repository \"%s\" no longer has commit %s, which the worktree needs",
			  worktree->name, published[i]);
		return fault_remedy(fault,
				    "fetch that commit into it, or put the old repository back; or copy "
				    "the files, and use: workfs worktree remove %s %s --force",
				    worktree->context->id, worktree->name);
	}
	return 0;
}

int repair_refs(struct repair *repair, struct fault *fault)
{
	struct exchange *exchange = repair->exchange;
	const char *path = ADMIN_PATH(exchange->worktree, "HEAD");
	char branch[REF_VALUE_SIZE], value[REF_VALUE_SIZE];

	if (repair_packed(repair, fault) < 0 ||
	    refs_resolve(&exchange->private.refs, path, branch, value, fault) < 0 ||
	    check_base_has_history(repair, value, fault) < 0)
		return fault->code;
	repair->lacks_heads |= *branch && !*value && private_has_log(exchange->worktree, branch);
	if (repair_damaged(repair, branch, fault) < 0 ||
	    ((repair->lacks_heads || repair->lacks_tags || repair->lacks_others) &&
	     restore_lost(repair, branch, fault) < 0) ||
	    repair_main_head(repair, fault) < 0 || settle_head(repair, path, fault) < 0)
		return fault->code;
	return repair->has_bad_objects ? prune_log(repair, "HEAD", fault) : 0;
}
