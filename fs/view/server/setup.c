#include "fs/view/server/setup.h"

#include <linux/magic.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "fs/view/cache/ahead.h"
#include "fs/view/cache/cache-policy.h"
#include "fs/view/common/io-pool.h"
#include "fs/view/common/rules.h"
#include "fs/view/gate/gate.h"
#include "fs/view/gate/quota.h"
#include "fs/view/inodes/fd-cache.h"
#include "fs/view/inodes/handle.h"
#include "fs/view/server/daemon-link.h"
#include "fs/view/stage/stage.h"

#define FD_CACHE_SIZE 128
#define POOL_FDS_MAX 4096
/* Besides the cache and open files: what requests hold for a moment, listings in progress, and our own. */
#define FD_RESERVE (VIEW_THREADS_MAX * 5 + 16 + 32)

/* Raises the limit on descriptors, and returns how many of them open files may have. */
static long open_file_budget(void)
{
	struct rlimit limit = { 0 };

	getrlimit(RLIMIT_NOFILE, &limit);
	if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit.rlim_max, limit.rlim_max }) == 0)
		limit.rlim_cur = limit.rlim_max;
	return (long)(limit.rlim_cur < (1 << 20) ? limit.rlim_cur : (1 << 20)) - FD_CACHE_SIZE - FD_RESERVE;
}

static void locks_init(struct view *view)
{
	static pthread_mutex_t name_locks[VIEW_NAME_LOCKS];
	static pthread_rwlock_t tree_lock;
	pthread_rwlockattr_t attributes;

	view->tree_lock = &tree_lock;
	view->name_locks = name_locks;
	/* Otherwise a steady stream of lookups would starve a rename. */
	pthread_rwlockattr_init(&attributes);
	pthread_rwlockattr_setkind_np(&attributes, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
	pthread_rwlock_init(&tree_lock, &attributes);
	pthread_rwlockattr_destroy(&attributes);
	for (size_t i = 0; i < VIEW_NAME_LOCKS; i++)
		pthread_mutex_init(&view->name_locks[i], NULL);
}

int view_open_base(struct view *view, const char *volume_path, const char *context_id, struct fault *fault)
{
	struct statfs fs;
	struct stat st;

	if (open_file_budget() < 16) {
		fault_say(fault, -EMFILE, "the limit on open files is too low");
		return fault_remedy(fault, "raise it to 1024 or more with ulimit -n");
	}
	if (volume_open(volume_path, &view->volume, fault) < 0 ||
	    context_open(view->volume, context_id, &view->context, fault) < 0)
		return fault->code;
	if (fstat(view->context->fd, &st) < 0)
		return fault_set(fault, -errno, "examine the context's folder");
	view->home_dev = st.st_dev;
	/* On network storage a request takes far longer than waking a thread. */
	view->may_poll &= view->volume->is_local;
	if (fstatfs(view->context->fd, &fs) == 0) {
		view->births_change = fs.f_type == OVERLAYFS_SUPER_MAGIC;
		view->is_nfs = fs.f_type == NFS_SUPER_MAGIC;
		view->is_fuse = fs.f_type == FUSE_SUPER_MAGIC;
	}
	return 0;
}

int view_start_base(struct view *view, struct fault *fault)
{
	long budget = open_file_budget(),
	     for_pools = view->volume->is_local ? 0 : MIN(budget / 4, POOL_FDS_MAX);

	io_pools_set_up(for_pools);
	clock_gettime(CLOCK_REALTIME, &view->started);
	locks_init(view);
	view->base = view;
	view->fds = fd_cache_new(FD_CACHE_SIZE);
	view->backlog = (struct backlog_methods){ stage_has_backlog, stage_flush };
	view->list_ahead = ahead_list;
	view->forget_ahead = ahead_forget;
	view->quota = quota_new(view);
	view->quota_methods = (struct quota_methods){ quota_opened, quota_closed, quota_doubt };
	view->handles = handles_new(budget - for_pools, view);
	return view->fds && view->quota && view->handles ? 0 : fault_set(fault, -ENOMEM, "set up the view");
}

static void name_was_cut(void *view, struct inode *dir, const char *name)
{
	cache_name_changed(view, dir, name);
}

static int view_set_routes(struct view *view, const json_t *routes, struct fault *fault)
{
	struct route *old = view->routes, *new = NULL;

	if (routes_parse(routes, view->context->id, &new, fault) < 0)
		return fault->code;
	if (quota_set_routes(view->quota, new) < 0) {
		route_free(new);
		return fault_set(fault, -ENOMEM, "list the folders that count towards the quota");
	}
	/* A route may lead into a staged tree. */
	if (old && view->for_jobs)
		stage_forbid(view);
	view_lock_exclusive(view);
	view->routes = new;
	inodes_reroute(view->inodes, old, new, name_was_cut, view);
	fd_cache_clear(view->fds);
	view_unlock(view);
	if (old && view->for_jobs)
		stage_allow();
	route_free(old);
	return old ? cache_sync(view, false, 0, fault) : 0;
}

bool view_has_rules(const struct view *view, const json_t *rules)
{
	return view->rules ? json_equal(rules, view->rules->source)
			   : json_is_array(rules) && json_array_size(rules) == 0;
}

int view_set_rules(struct view *view, const json_t *rules, struct fault *fault)
{
	AUTO(rules_free) struct rules *new = NULL;
	AUTO(rules_free) struct rules *old = NULL;

	if (view_has_rules(view, rules))
		return 0;
	if (rules_parse(rules, &new, fault) < 0)
		return fault->code;
	/* First, so that what was written to a mapping is stored under the rules that allowed it. */
	if (view->pool && cache_invalidate_all(view, fault) < 0)
		return fault->code;
	view_lock_exclusive(view);
	old = view->rules; // NOLINT(clang-analyzer-deadcode.DeadStores): freed on return
	view->had_rules = true;
	if (rules_deny_reading(new))
		view->had_read_rules = true;
	view->rules_generation = new ? new->generation : 0;
	view->rules = TAKE(new);
	view_unlock(view);
	return view->pool ? cache_invalidate_all(view, fault) : 0;
}

int view_answer(struct view *view, const char *op, const json_t *request, struct fault *fault)
{
	if (strcmp(op, "routes") == 0)
		return view_set_routes(view, json_object_get(request, "routes") ?: json_null(), fault);
	if (strcmp(op, "rules") == 0)
		return view_set_rules(view, json_object_get(request, "rules"), fault);
	return fault_say(fault, -EINVAL, "unknown op \"%s\"", op);
}

int view_new(struct view *base, bool for_jobs, const json_t *request, struct view **ret, struct fault *fault)
{
	const json_t *rules = json_object_get(request, "rules");
	AUTO(view_free) struct view *view = malloc(sizeof(*view));

	if (view) {
		*view = *base;
		view->for_jobs = for_jobs;
		view->is_mounted = !for_jobs;
		view->inodes = inodes_new(view->fds);
		view->cache_policy = cache_policy_new();
	}
	if (!view || !view->inodes || !view->cache_policy)
		return fault_set(fault, -ENOMEM, "set up the view");
	if (request_id(request, "uid", &view->uid, fault) < 0 ||
	    request_id(request, "gid", &view->gid, fault) < 0 ||
	    request_flag(request, "read_only", &view->read_only, fault) < 0 ||
	    view_set_routes(view, json_object_get(request, "routes"), fault) < 0 ||
	    (rules && view_set_rules(view, rules, fault) < 0))
		return fault->code;
	view->mount_uid = view->uid;
	view->mount_gid = view->gid;
	*ret = TAKE(view);
	return 0;
}

void view_free(struct view *view)
{
	if (view->cache_policy)
		cache_policy_free(view);
	if (view->inodes)
		inodes_free(view->inodes);
	if (view->routes)
		route_free(view->routes);
	if (view->rules)
		rules_free(view->rules);
	free(view);
}
