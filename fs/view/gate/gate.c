#include "fs/view/gate/gate.h"

#include "base/guard.h"
#include "base/path.h"
#include "fs/view/cache/ahead.h"
#include "fs/view/cache/cache-policy.h"
#include "fs/view/common/meter.h"
#include "fs/view/gate/access.h"
#include "fs/view/gate/changes.h"
#include "fs/view/gate/edit.h"
#include "fs/view/gate/git-dir.h"
#include "fs/view/gate/path-watch.h"
#include "fs/view/gate/quota.h"
#include "fs/view/gate/recorder.h"
#include "fs/view/inodes/alias.h"

#define FOLDER_DEPTH_MAX 10000 /* beneath the context's own */

struct change_log {
	struct changes *changes;
	json_t *watches, *touched;
	uint64_t outside_writes, all_changes; /* when it began */
	bool incomplete;
};

static _Atomic uint64_t all_changes;

int gate_may_write(const struct view *view, const struct inode *inode)
{
	return view->read_only || inode->place.read_only ? -EROFS : 0;
}

/* A routed path and the folders above it stay where they are. Only a missing folder may be made. */
static int check_name(const struct inode *dir, const char *name, bool makes_folder)
{
	struct place place = place_child(&dir->place, name);

	if (dir->place.read_only || place.read_only)
		return -EROFS;
	if (place.hidden)
		return -EPERM;
	if (place.route && !(makes_folder && place.route->kind == ROUTE_PARENT))
		return -EBUSY;
	return 0;
}

static int check_move(const struct change *change)
{
	const struct place *from = &change->dir->place, *to = &change->to_dir->place;
	int r = check_name(change->dir, change->name, false);

	if (r == 0)
		r = check_name(change->to_dir, change->to_name, false);
	if (r < 0)
		return r;
	if (from->zone != to->zone)
		return -EXDEV;
	/* The names inside a folder would change their meaning. */
	return from->map != to->map && (S_ISDIR(change->mode) || S_ISDIR(change->to_mode)) ? -EXDEV : 0;
}

/* Every request costs time in proportion to its depth: for Landlock, the rules and the log of changes. */
static int check_depth(struct view *view, const struct change *change)
{
	bool places_folder =
		(change->kind == CHANGE_CREATE || change->kind == CHANGE_RENAME) && S_ISDIR(change->mode);

	if (places_folder && inodes_depth(view->inodes, change->to_dir ?: change->dir) > FOLDER_DEPTH_MAX)
		return -ENAMETOOLONG;
	return 0;
}

static int check_routes(const struct view *view, const struct change *change)
{
	const struct inode *inode = change->inode;
	int r;

	switch (change->kind) {
	case CHANGE_CREATE:
	case CHANGE_REMOVE:
		return check_name(change->dir, change->name,
				  change->kind == CHANGE_CREATE && S_ISDIR(change->mode));
	case CHANGE_LINK:
		r = check_name(change->dir, change->name, false);
		return r == 0 && (inode->place.route || inode->place.zone != change->dir->place.zone) ? -EXDEV
												      : r;
	case CHANGE_RENAME:
	case CHANGE_EXCHANGE:
		return check_move(change);
	case CHANGE_MODE:
		r = gate_may_write(view, inode);
		/* The next job must be able to use the context's folder, and to reach each route. */
		if (r == 0 && inode->place.route && S_ISDIR(inode->identity.type) &&
		    (change->mode & S_IRWXU) != S_IRWXU)
			return -EPERM;
		return r;
	default:
		return gate_may_write(view, inode);
	}
}

static int check_cap(struct actor *actor, const struct change *change)
{
	int64_t need = change->charge.need.bytes, added = atomic_fetch_add(&actor->added_bytes, need) + need;

	if (!actor->max_added_bytes || need == 0 || added <= actor->max_added_bytes)
		return 0;
	actor->added_bytes -= need;
	actor->cap_refused = true;
	meter_note(METER_CAP_REFUSALS);
	return -EDQUOT;
}

int gate_enter(struct view *view, struct change *change)
{
	struct actor *actor = actor_current();
	int r = view->read_only ? -EROFS : check_routes(view, change);

	/* A mapped page may hold what others have stored. */
	if (r == 0 && actor && actor->is_aborted && !change->is_of_page)
		r = -EIO;
	if (r == 0)
		r = check_depth(view, change) ?: access_check_change(view, change);
	if (r == 0 && change->kind == CHANGE_RENAME)
		r = edit_check_rename(view, change);
	if (r == 0 && !change->dir)
		r = git_dir_before_change(view, change->inode);
	if (r == 0 && (r = quota_enter(view->quota, change)) == -EDQUOT) {
		meter_note(METER_QUOTA_REFUSALS);
		if (actor)
			actor->room_error = r;
	}
	if (r < 0)
		return r;
	r = actor ? check_cap(actor, change) : 0;
	if (r == 0 && (r = recorder_before(view, change)) < 0 && actor)
		actor->added_bytes -= change->charge.need.bytes;
	if (r < 0)
		quota_leave(view->quota, change, -ECANCELED);
	return r;
}

bool gate_make_way(struct view *view, const struct change *change, int code)
{
	return !change_is_staged(change) && steps_give_way(view, code, change->charge.need.bytes);
}

/* The path of a name within the context, kept in *storage. NULL for one that is elsewhere or removed. */
static const char *logged_path(struct view *view, struct change_log *log, const struct inode *dir,
			       const char *name, char **storage)
{
	int r = inodes_path(view->inodes, dir, name, storage);
	const char *path = *storage ? path_beneath(*storage, view->context->id) : NULL;

	if (r == -ENOMEM)
		log->incomplete = true;
	else if (*storage && !path)
		path_watch_note(log->watches, *storage, log->touched);
	return path;
}

static void log_name(struct view *view, struct change_log *log, const struct change *change,
		     const struct inode *dir, const char *name)
{
	AUTO(free) char *storage = NULL;
	AUTO(free) char *to_storage = NULL;
	const char *path = logged_path(view, log, dir, name, &storage);
	const char *to =
		change->to_dir ? logged_path(view, log, change->to_dir, change->to_name, &to_storage) : NULL;

	if (!path || (change->to_dir && !to))
		return;
	if (change->kind == CHANGE_CREATE || change->kind == CHANGE_LINK)
		changes_created(log->changes, path);
	else if (change->kind == CHANGE_REMOVE)
		changes_deleted(log->changes, path);
	else if (change->kind == CHANGE_RENAME)
		changes_renamed(log->changes, path, to, change->lost != NULL);
	else if (change->kind == CHANGE_EXCHANGE)
		changes_exchanged(log->changes, path, to);
	else
		changes_modified(log->changes, path);
}

/* A file is logged once, however often one actor writes it. A folder's attributes are not logged. */
static void log_change(struct view *view, struct actor *actor, const struct change *change)
{
	GUARD(&actor->log_lock);
	struct inode *inode = change->inode;
	struct inode_name name;

	if (!actor->log)
		return;
	actor->change_count++;
	if (change->dir) {
		log_name(view, actor->log, change, change->dir, change->name);
		return;
	}
	if (S_ISDIR(inode->identity.type) || atomic_exchange(&inode->logged, actor->serial) == actor->serial)
		return;
	for (size_t i = 0; inodes_name(view->inodes, inode, i, &name); i++) {
		log_name(view, actor->log, change, name.dir, name.text);
		inodes_put(view->inodes, name.dir);
	}
}

static void file_tell(const struct identity *file)
{
	alias_note_change(file);
	ahead_note_change(file);
}

/* Also after a failure, which may have been made in part, or show that someone else was first. */
static void caches_tell(const struct change *change, int result)
{
	bool is_gone = result >= 0 && (change->kind == CHANGE_REMOVE || change->kind == CHANGE_RENAME);

	/* In this order, or an open could take the old data under the new count. */
	if (change->inode) {
		file_tell(&change->inode->identity);
		change->inode->change_count++;
	}
	if (change->file)
		file_tell(&change->file->identity);
	if (change->other)
		file_tell(&change->other->identity);
	if (change->dir)
		ahead_note_name(change->dir, place_stored_name(&change->dir->place, change->name),
				is_gone && !change->other);
	if (change->to_dir)
		ahead_note_name(change->to_dir, place_stored_name(&change->to_dir->place, change->to_name),
				false);
}

int gate_leave(struct view *view, struct change *change, int result)
{
	struct actor *actor = actor_current();
	struct amount growth =
		change->is_put_off ? (struct amount){ 0 } : recorder_after(view, change, result);

	if (!change_is_staged(change))
		caches_tell(change, result);
	quota_leave(view->quota, change, result);
	growth = amount_add(growth, result < 0 ? (struct amount){ 0 } : change->charge.need);
	if (!amount_is_zero(growth))
		steps_note_growth(view, growth);
	if (actor)
		actor->added_bytes += change->charge.growth - change->charge.need.bytes;
	if (actor && result == -ENOSPC && !change_is_staged(change))
		actor->room_error = result;
	if (result < 0)
		return result;
	all_changes++;
	edit_note_change(change);
	if (actor)
		log_change(view, actor, change);
	return result;
}

static void log_free(struct change_log *log)
{
	json_decref(log->watches);
	json_decref(log->touched);
	changes_free(log->changes);
	free(log);
}
DEFINE_AUTO(change_log, log_free)

int gate_begin_log(struct view *view, struct actor *actor, const json_t *watches, struct fault *fault)
{
	uint64_t outside_writes = cache_outside_writes(view);
	GUARD(&actor->log_lock);
	AUTO(log_free) struct change_log *log = TAKE(actor->log);

	if (!log && (log = malloc(sizeof(*log))))
		*log = (struct change_log){ .changes = changes_new(),
					    .touched = json_object(),
					    .outside_writes = outside_writes,
					    .all_changes = all_changes };
	if (log) {
		json_decref(log->watches);
		log->watches = watches ? json_deep_copy(watches) : json_object();
	}
	if (!log || !log->changes || !log->watches || !log->touched)
		return fault_set(fault, -ENOMEM, "start the change log");
	actor->log = TAKE(log);
	return 0;
}

int gate_end_log(struct view *view, struct actor *actor, json_t *reply, struct fault *fault)
{
	uint64_t outside_writes = cache_outside_writes(view);
	GUARD(&actor->log_lock);
	AUTO(log_free) struct change_log *log = TAKE(actor->log);

	if (!log)
		return 0;
	if (actor->max_added_bytes)
		json_object_set_new(reply, "added_bytes", json_integer(actor->added_bytes));
	if (actor->cap_refused)
		json_object_set(reply, "cap_refused", json_true());
	if (actor->room_error)
		json_object_set_new(reply, "room_errno", json_integer(-actor->room_error));
	if (actor->met_job || outside_writes != log->outside_writes ||
	    all_changes - log->all_changes > actor->change_count)
		changes_overlapped(log->changes);
	if (json_object_set_new(reply, "changes", changes_to_json(log->changes)) < 0)
		return fault_set(fault, -ENOMEM, "list the job's changes");
	if (log->incomplete || actor->may_have_strays)
		json_object_set(json_object_get(reply, "changes"), "exact", json_false());
	else
		json_object_set(reply, "touched", log->touched);
	return 0;
}
