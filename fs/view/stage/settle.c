#include "fs/view/stage/settle.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/guard.h"
#include "base/jsonx.h"
#include "base/log.h"
#include "base/path.h"
#include "base/tree.h"
#include "fs/view/cache/ahead.h"
#include "fs/view/cache/cache-policy.h"
#include "fs/view/gate/quota.h"
#include "fs/view/gate/recorder.h"
#include "fs/view/inodes/alias.h"
#include "fs/view/inodes/open-files.h"
#include "fs/view/stage/queue.h"
#include "fs/view/stage/removals.h"
#include "fs/view/stage/room.h"
#include "fs/view/stage/send.h"
#include "fs/view/stage/stage.h"

#define UNSENT_LISTED_MAX 100
/* File times lag by a tick of the kernel's clock, or where they have no fraction, by up to two seconds. */
#define TICK_US 10000
#define COARSE_TICK_US 2000000

atomic_uint settle_bans;

/* Held while settling, and before tree_lock. */
static pthread_mutex_t settle_lock = PTHREAD_MUTEX_INITIALIZER;

bool settle_may_put_off(const struct view *view, const struct inode *dir)
{
	const struct actor *actor = stage.dir_fd < 0 || view->is_mounted ? NULL : actor_current();

	return actor && actor->kind == ACTOR_JOB && !actor->send_error && !actor->is_aborted &&
	       !settle_bans && !dir->is_staged && !dir->has_twin && dir->identity.dev == view->home_dev;
}

void settle_note_unsent(const struct view *view, struct actor *actor, const char *top, const char *path,
			int error)
{
	AUTO(free) char *joined = strcmp(path, ".") == 0 ? strdup(top) : path_join(top, path);
	GUARD(&actor->log_lock);

	atomic_compare_exchange_strong(&actor->send_error, &(int){ 0 }, error);
	actor->unsent = actor->unsent ?: json_array();
	if (joined && actor->unsent_count++ < UNSENT_LISTED_MAX)
		json_array_append_new(actor->unsent,
				      jsonx_string(path_beneath(joined, view->context->id) ?: joined));
}

/* The volume's time for the mkdir shows whether the node's clock agrees, as far as can be told. */
static int64_t clock_shift_of(const struct backing *made, int64_t began_us)
{
	int64_t made_us = made->st.st_mtim.tv_sec * INT64_C(1000000) + made->st.st_mtim.tv_nsec / 1000;
	int64_t tick_us = made->st.st_mtim.tv_nsec ? TICK_US : COARSE_TICK_US, now_us = clock_node_us();

	return made_us >= began_us - tick_us && made_us <= now_us ? 0 : made_us - now_us;
}

static struct pin *local_make(const char *name, const struct backing *made)
{
	const struct timespec times[] = { made->st.st_atim, made->st.st_mtim };
	int fd = mkdirat(stage.dir_fd, name, made->st.st_mode & (ACCESSPERMS | S_ISVTX))
			 ?: utimensat(stage.dir_fd, name, times, 0);

	if (fd == 0)
		fd = open_beneath(stage.dir_fd, name, O_PATH | O_DIRECTORY, 0);
	return fd < 0 ? NULL : pin_new(fd);
}

static void tree_free(struct stage_tree *tree)
{
	pin_put(tree->local);
	pin_put(tree->volume);
	actor_put(tree->actor);
	free(tree);
}
DEFINE_AUTO(stage_tree, tree_free)

static bool tree_list(struct stage_tree *tree, const char *name, const struct backing *made)
{
	GUARD(&stage.pool.lock);
	struct stage_node *node = stage_node_new(tree, &made->identity);

	tree->top = node ? stage_entry_new(NULL, name, node) : NULL;
	if (!tree->top) {
		if (node)
			stage_node_release(node);
		return false;
	}
	node->is_made = tree->top->is_sent = true;
	node->sent = *made;
	node->sent_mode = made->st.st_mode & (ACCESSPERMS | S_ISVTX);
	list_init(&tree->owed);
	list_append(&stage.trees, &tree->link);
	stage.tree_count++;
	return true;
}

/* The gate works inside a nested ".git" by the folder's name. If anything fails, the folder is a plain one.
 */
void stage_plant(struct view *view, const struct change *change, struct inode *inode,
		 const struct backing *made, int64_t began_us)
{
	static _Atomic uint64_t last_number;
	int64_t clock_shift_us = clock_shift_of(made, began_us);
	AUTO(tree_free) struct stage_tree *tree = NULL;
	struct backing local;
	char name[24];

	if (!settle_may_put_off(view, change->dir) || inode->place.route || inode->has_twin ||
	    place_stored_name(&change->dir->place, change->name) != change->name ||
	    (made->st.st_mode & S_IRWXU) != S_IRWXU || stage.tree_count >= io_pool_folders_max() ||
	    !room_take(view, STAGE_NODE_BYTES) || !(tree = malloc(sizeof(*tree))))
		return;
	snprintf(name, sizeof(name), "%" PRIu64, ++last_number);
	*tree = (struct stage_tree){ .view = view,
				     .actor = actor_hold(actor_current()),
				     .root = inode,
				     .local = local_make(name, made),
				     .clock_shift_us = clock_shift_us,
				     .changed_us = clock_steady_us() };
	if (tree->local && backing_stat(view, tree->local->fd, "", &local) == 0 &&
	    alias_add(&local.identity, made->number) == 0) {
		inode->is_checked = true;
		tree->local_identity = local.identity;
		if (resolve_dir(view, inode, &tree->volume) == 0 && tree_list(tree, name, made)) {
			inodes_hold(view->inodes, inode);
			fd_cache_drop(view->fds, inode);
			inode->link_count = 1;
			inode->stage_pin = tree->local;
			inode->is_staged = tree->actor->has_put_off = true;
			TAKE(tree);
			return;
		}
		alias_remove(&local.identity);
	}
	unlinkat(stage.dir_fd, name, AT_REMOVEDIR);
}

/* Sends what is left, and then the folders' own attributes. Moves the trees to the list, from the stage's. */
static void trees_finish(const struct stage_tree *only, const struct actor *whose, struct list *ret)
{
	GUARD(&stage.pool.lock);

	queue_flush(only, whose);
	LIST_EACH (tree, &stage.trees, struct stage_tree, link) {
		tree->is_settling = stage_tree_matches(tree, only, whose);
		for (struct stage_entry *entry = tree->top; entry && tree->is_settling;
		     entry = stage_entry_next(entry))
			if (stage_node_is_dir(entry->node))
				queue_add_folder(entry);
	}
	queue_flush(only, whose);
	LIST_EACH (tree, &stage.trees, struct stage_tree, link) {
		if (tree->is_settling) {
			list_remove(&tree->link);
			list_append(ret, &tree->link);
		}
	}
}

/* The descriptors keep their numbers, since a read uses one without any lock. */
static int handles_reopen(struct view *view, struct inode *inode, const struct stage_entry *entry,
			  const char *path)
{
	AUTO(close) int path_fd = -1;

	LIST_EACH (handle, &inode->handles, struct handle, of_inode) {
		AUTO(close) int fd = -1;

		if (path_fd < 0)
			path_fd = send_reach(view, entry->node->tree->volume->fd, path, &entry->node->sent,
					     false);
		fd = path_fd < 0 ? path_fd
				 : send_reopen(path_fd, fcntl(handle->pin->fd, F_GETFL) & O_ACCMODE);
		handle->spare = handle->spare ?: calloc(1, sizeof(struct open_file));
		if (fd < 0 || !handle->spare)
			return fd < 0 ? fd : -ENOMEM;
		if (dup3(fd, handle->pin->fd, O_CLOEXEC) < 0)
			return errno_result(-1);
	}
	return 0;
}

/* The quota knows open files by their identities. */
static void inode_move(struct view *view, struct inode *inode, const struct identity *identity)
{
	LIST_EACH (handle, &inode->handles, struct handle, of_inode)
		quota_closed(view->quota, handle);
	pthread_mutex_lock(&stage.pool.lock);
	handles_reidentify(view->handles, view->inodes, inode, identity);
	pthread_mutex_unlock(&stage.pool.lock);
	LIST_EACH (handle, &inode->handles, struct handle, of_inode)
		quota_opened(view->quota, handle);
	inode->is_staged = false;
}

/* Its open files can still be read. The next job sees what the volume has, if anything. */
static void inode_abandon(struct view *view, struct inode *inode)
{
	struct inode_name name;

	inode->is_unsent = true;
	inodes_retire(view->inodes, inode);
	cache_distrust(view, inode);
	for (size_t i = 0; inodes_name(view->inodes, inode, i, &name); i++) {
		inodes_mark(view->inodes, name.dir);
		inodes_put(view->inodes, name.dir);
	}
}

static struct timespec local_ctime(const struct stage_tree *tree, const char *path)
{
	struct stat st = { 0 };

	fstatat(tree->local->fd, path, &st, AT_SYMLINK_NOFOLLOW);
	return st.st_ctim;
}

/* For a node's first name. A file that someone has removed or replaced meanwhile is lost to its writer. */
static void node_hand_over(struct view *view, const struct stage_entry *entry, const char *path)
{
	const struct stage_node *node = entry->node;
	struct inode *inode = inodes_find_file(view->inodes, &node->identity);
	bool is_there = entry->is_sent && (!node->error || stage_node_is_dir(node));

	if (is_there)
		alias_move(&node->identity, local_ctime(node->tree, path), &node->sent);
	else
		alias_remove(&node->identity);
	if (!inode)
		return;
	fd_cache_drop(view->fds, inode);
	if (is_there && handles_reopen(view, inode, entry, path) == 0)
		inode_move(view, inode, &node->sent.identity);
	else
		inode_abandon(view, inode);
	inodes_put(view->inodes, inode);
}

static bool has_sent_name(const struct stage_node *node)
{
	LIST_EACH (entry, &node->names, struct stage_entry, of_node)
		if (entry->is_sent)
			return true;
	return false;
}

static void entry_report(struct stage_entry *entry, const char *top, const char *path)
{
	struct stage_node *node = entry->node;
	struct stage_tree *tree = node->tree;
	AUTO(free) char *joined = top && entry->dir ? path_join(top, path) : NULL;
	enum staged_kind kind = node->is_settled ? STAGED_FURTHER_NAME : STAGED_NEW;

	if (!stage_node_is_dir(node)) {
		node->sent.st.st_nlink = 0;
		LIST_EACH (name, &node->names, struct stage_entry, of_node)
			node->sent.st.st_nlink += name->is_sent;
	}
	recorder_add_staged(tree->view, tree->actor, entry->dir ? kind : STAGED_ROOT, &node->sent,
			    entry->dir ? joined : top);
}

static void entry_hand_over(struct stage_entry *entry, const char *top)
{
	struct stage_node *node = entry->node;
	struct stage_tree *tree = node->tree;
	char buffer[PATH_MAX];
	const char *path = stage_path(entry, buffer);

	if (queue_error(entry))
		settle_note_unsent(tree->view, tree->actor, top ?: "", path, queue_error(entry));
	if (entry->is_sent)
		entry_report(entry, top, path);
	if (node->is_settled || (!entry->is_sent && has_sent_name(node)))
		return;
	node->is_settled = true;
	if (entry->dir)
		node_hand_over(tree->view, entry, path);
}

/* No thread has any more to do with the tree, so it is read without the stage's lock. */
static void tree_hand_over(struct stage_tree *tree)
{
	struct view *view = tree->view;
	const struct stage_node *root = tree->top->node;
	AUTO(free) char *top = NULL;
	struct inode_name name;

	if (inodes_name(view->inodes, tree->root, 0, &name)) {
		inodes_path(view->inodes, name.dir, name.text, &top);
		inodes_put(view->inodes, name.dir);
	}
	for (struct stage_entry *entry = tree->top; entry; entry = stage_entry_next(entry))
		entry_hand_over(entry, top);
	/* Its alias is its real number, and only says that its listing must be read again when they end. */
	alias_move(&tree->local_identity, local_ctime(tree, "."), &root->sent);
	tree->root->stage_pin = NULL;
	tree->root->is_staged = false;
	if (tree->actor->send_error)
		quota_doubt(view->quota);
}

static void entries_free(struct stage_tree *tree)
{
	GUARD(&stage.pool.lock);

	for (struct stage_entry *entry = tree->top; entry;) {
		struct stage_entry *next = LIST_FRONT(&entry->node->children, struct stage_entry, of_dir);

		if (!next) {
			next = entry->dir ? stage_node_entry(entry->dir) : NULL;
			stage_entry_free(entry);
		}
		entry = next;
	}
	stage.tree_count--;
}

static void tree_discard(struct stage_tree *tree)
{
	struct fault fault;

	if (tree_remove(stage.dir_fd, tree->top->name, &fault) < 0) {
		fault_wrap(&fault, "clear the stage");
		log_fault(&fault);
	}
	entries_free(tree);
	inodes_put(tree->view->inodes, tree->root);
	tree_free(tree);
}

/* Returns whether there is any such tree. */
static bool trees_flush(const struct stage_tree *only, const struct actor *whose)
{
	GUARD(&stage.pool.lock);

	queue_flush(only, whose);
	LIST_EACH (tree, &stage.trees, struct stage_tree, link)
		if (stage_tree_matches(tree, only, whose))
			return true;
	return false;
}

/* Most of the waiting comes before the view is stopped. The history takes removals first, as they came first.
 */
void settle_trees(struct view *view, const struct stage_tree *only, const struct actor *whose)
{
	struct list trees;

	if (stage.tree_count == 0)
		return;
	trees_flush(only, whose);
	removals_flush();

	GUARD(&settle_lock);
	if (!trees_flush(only, whose))
		return;
	list_init(&trees);
	view_lock_exclusive(view);
	removals_flush();
	trees_finish(only, whose, &trees);
	LIST_EACH (tree, &trees, struct stage_tree, link)
		tree_hand_over(tree);
	ahead_forget();
	view_unlock(view);
	LIST_EACH (tree, &trees, struct stage_tree, link)
		tree_discard(tree);
	room_trim();
}
