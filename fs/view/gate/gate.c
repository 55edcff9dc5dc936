#include "fs/view/gate/gate.h"

#include "base/guard.h"
#include "base/path.h"
#include "fs/view/cache/cache-policy.h"
#include "fs/view/common/meter.h"
#include "fs/view/gate/access.h"
#include "fs/view/gate/changes.h"
#include "fs/view/gate/git-dir.h"
#include "fs/view/gate/path-watch.h"
#include "fs/view/gate/quota.h"

#define GATE_JOBS_MAX 4096

struct job_log {
	struct list link;
	json_t *job;
	struct changes *changes;
	json_t *watches, *touched;
	uint64_t outside_writes; /* when the job began */
	int64_t growth;          /* the view's, likewise */
	int64_t max_added_bytes; /* 0: no cap */
	bool incomplete, cap_refused;
};

struct gate {
	pthread_mutex_t lock;
	struct list logs;
	atomic_size_t cap_count;
	atomic_uint_fast64_t epoch; /* rises with each new log, which knows of no earlier write */
};

struct gate *gate_new(void)
{
	struct gate *gate = calloc(1, sizeof(*gate));

	if (!gate)
		return NULL;
	pthread_mutex_init(&gate->lock, NULL);
	list_init(&gate->logs);
	return gate;
}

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

/* A request does not say which job it is from, so every job's cap holds for all that the view adds. */
static int check_caps(struct view *view)
{
	int64_t growth = quota_growth(view->quota);
	GUARD(&view->gate->lock);
	int r = 0;

	LIST_EACH (log, &view->gate->logs, struct job_log, link) {
		if (log->max_added_bytes && growth - log->growth > log->max_added_bytes) {
			log->cap_refused = true;
			r = -EDQUOT;
		}
	}
	return r;
}

int gate_enter(struct view *view, struct change *change)
{
	int r = view->read_only ? -EROFS : check_routes(view, change);

	if (r == 0)
		r = access_check_change(view, change);
	if (r == 0 && !change->dir)
		r = git_dir_before_change(view, change->inode);
	if (r == 0 && (r = quota_enter(view->quota, change)) == -EDQUOT)
		meter_note(METER_QUOTA_REFUSALS);
	if (r < 0 || !view->gate->cap_count || change->charge.need.bytes == 0)
		return r;
	r = check_caps(view);
	if (r < 0) {
		meter_note(METER_CAP_REFUSALS);
		quota_leave(view->quota, change, -ECANCELED);
	}
	return r;
}

/* The path of a name within the context, kept in *storage. NULL for one that is elsewhere or removed. */
static const char *logged_path(struct view *view, const struct inode *dir, const char *name, char **storage)
{
	int r = inodes_path(view->inodes, dir, name, storage);
	const char *path = *storage ? path_beneath(*storage, view->context->id) : NULL;

	LIST_EACH (log, &view->gate->logs, struct job_log, link) {
		if (r == -ENOMEM)
			log->incomplete = true;
		else if (*storage && !path)
			path_watch_note(log->watches, *storage, log->touched);
	}
	return path;
}

static void log_name(struct view *view, const struct change *change, const struct inode *dir,
		     const char *name)
{
	GUARD(&view->gate->lock);
	AUTO(free) char *storage = NULL;
	AUTO(free) char *to_storage = NULL;
	const char *path = logged_path(view, dir, name, &storage);
	const char *to =
		change->to_dir ? logged_path(view, change->to_dir, change->to_name, &to_storage) : NULL;

	if (!path || (change->to_dir && !to))
		return;
	LIST_EACH (log, &view->gate->logs, struct job_log, link) {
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
}

/* A file is logged once for each job, however often it is written. A folder's attributes are not. */
static void log_inode(struct view *view, const struct change *change)
{
	uint_fast64_t epoch = view->gate->epoch;
	struct inode_name name;

	if (S_ISDIR(change->inode->identity.type) || atomic_exchange(&change->inode->logged, epoch) == epoch)
		return;
	for (size_t i = 0; inodes_name(view->inodes, change->inode, i, &name); i++) {
		log_name(view, change, name.dir, name.text);
		inodes_put(view->inodes, name.dir);
	}
}

int gate_leave(struct view *view, struct change *change, int result)
{
	quota_leave(view->quota, change, result);
	if (result < 0 || view->job_count == 0)
		return result;
	if (change->dir)
		log_name(view, change, change->dir, change->name);
	else
		log_inode(view, change);
	return result;
}

static struct job_log *log_find(struct gate *gate, const json_t *job)
{
	LIST_EACH (log, &gate->logs, struct job_log, link)
		if (json_equal(log->job, job))
			return log;
	return NULL;
}

static void log_free(struct job_log *log)
{
	list_remove(&log->link);
	json_decref(log->job);
	json_decref(log->watches);
	json_decref(log->touched);
	if (log->changes)
		changes_free(log->changes);
	free(log);
}
DEFINE_AUTO(job_log, log_free)

int gate_begin_job(struct view *view, const json_t *job, const json_t *watches, int64_t max_added_bytes,
		   struct fault *fault)
{
	uint64_t outside_writes = cache_outside_writes(view);
	int64_t growth = quota_growth(view->quota);
	struct gate *gate = view->gate;
	GUARD(&gate->lock);
	AUTO(log_free) struct job_log *new = calloc(1, sizeof(*new));

	if (log_find(gate, job))
		return fault_say(fault, -EEXIST, "the job has already begun");
	if (view->job_count >= GATE_JOBS_MAX)
		return fault_say(fault, -EBUSY, "%d jobs are already running in this view", GATE_JOBS_MAX);
	if (new) {
		new->job = json_deep_copy(job);
		new->changes = changes_new();
		new->watches = watches ? json_deep_copy(watches) : json_object();
		new->touched = json_object();
		new->outside_writes = outside_writes;
		new->growth = growth;
		new->max_added_bytes = max_added_bytes;
	}
	if (!new || !new->job || !new->changes || !new->watches || !new->touched)
		return fault_set(fault, -ENOMEM, "start the change log");
	list_append(&gate->logs, &TAKE(new)->link);
	gate->epoch++;
	gate->cap_count += max_added_bytes != 0;
	if (++view->job_count > 1)
		LIST_EACH (log, &gate->logs, struct job_log, link)
			changes_overlapped(log->changes);
	return 0;
}

int gate_end_job(struct view *view, const json_t *job, json_t *reply, struct fault *fault)
{
	uint64_t outside_writes = cache_outside_writes(view);
	int64_t growth = quota_growth(view->quota);
	struct gate *gate = view->gate;
	GUARD(&gate->lock);
	AUTO(log_free) struct job_log *log = log_find(gate, job);

	if (!log)
		return fault_say(fault, -ENOENT, "the job has not begun");
	view->job_count--;
	if (log->max_added_bytes) {
		gate->cap_count--;
		json_object_set_new(reply, "added_bytes", json_integer(growth - log->growth));
	}
	if (log->cap_refused)
		json_object_set(reply, "cap_refused", json_true());
	if (outside_writes != log->outside_writes)
		changes_overlapped(log->changes);
	if (json_object_set_new(reply, "changes", changes_to_json(log->changes)) < 0)
		return fault_set(fault, -ENOMEM, "list the job's changes");
	if (log->incomplete)
		json_object_set(json_object_get(reply, "changes"), "exact", json_false());
	else
		json_object_set(reply, "touched", log->touched);
	return 0;
}
