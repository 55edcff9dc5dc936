#include "fs/view/stage/queue.h"

#include <fcntl.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/path.h"
#include "fs/view/common/meter.h"
#include "fs/view/gate/git-dir.h"
#include "fs/view/stage/send.h"

/* So long a file must have been left alone, so that a temporary one never travels. */
#define QUIET_US 200000
#define HELD_MAX_US 600000
/* The volume makes one name in a folder at a time, and a few threads keep it at that. */
#define MAKING_MAX 4

static int64_t queue_work(void);

struct stage stage = { .pool = IO_POOL_INIT(queue_work),
		       .progressed = PTHREAD_COND_INITIALIZER,
		       .dir_fd = -1,
		       .trees = { &stage.trees, &stage.trees } };

static struct list waiting = { &waiting, &waiting }, ready = { &ready, &ready };
static uint64_t last_serial;
static unsigned pinned_count;

static void backlog_count(struct stage_entry *entry, int64_t bytes)
{
	meter_add(METER_BACKLOG_BYTES, (uint64_t)(bytes - entry->owed_bytes));
	entry->owed_bytes = bytes;
}

static void entry_place(struct stage_entry *entry, enum stage_place place, struct list *before)
{
	list_remove(&entry->queued);
	entry->place = place;
	if (before)
		list_append(before, &entry->queued);
}

/* If a folder has failed, its entries take their turns to fail too. */
static void lane_advance(struct stage_node *dir)
{
	const struct stage_entry *own = stage_node_entry(dir);

	while (dir->making < MAKING_MAX && !list_is_empty(&dir->lane) && (own->is_sent || queue_error(own))) {
		struct stage_entry *entry = LIST_FRONT(&dir->lane, struct stage_entry, queued);

		entry->has_turn = true;
		dir->making++;
		entry_place(entry, STAGE_READY, &ready);
		io_pool_wake(&stage.pool);
	}
	if (dir->pin && dir->making == 0) {
		pin_put(TAKE(dir->pin));
		pinned_count--;
	}
}

/* Folders go first, since each opens another lane. */
static void entry_release(struct stage_entry *entry)
{
	struct list *lane = entry->is_sent ? NULL : &entry->dir->lane;

	if (!lane) {
		entry_place(entry, STAGE_READY, &ready);
		io_pool_wake(&stage.pool);
		return;
	}
	entry_place(entry, STAGE_NOWHERE, NULL);
	entry_place(entry, STAGE_IN_LANE, stage_node_is_dir(entry->node) ? lane->next : lane);
	lane_advance(entry->dir);
}

static void entry_withdraw(struct stage_entry *entry)
{
	entry_place(entry, STAGE_NOWHERE, NULL);
	if (!entry->has_turn)
		return;
	entry->has_turn = false;
	entry->dir->making--;
	lane_advance(entry->dir);
}

static void entry_hold(struct stage_entry *entry)
{
	entry_withdraw(entry);
	if (list_is_empty(&waiting))
		io_pool_wake(&stage.pool);
	entry->due_us = clock_steady_us() + QUIET_US;
	entry_place(entry, STAGE_WAITING, &waiting);
}

/* Someone waits for its tree to get to an entry that is no older. */
static bool entry_is_awaited(const struct stage_entry *entry)
{
	return entry->serial <= entry->node->tree->hurry_serial;
}

static void entry_owe(struct stage_entry *entry)
{
	entry->serial = ++last_serial;
	entry->since_us = clock_steady_us();
	list_append(&entry->node->tree->owed, &entry->owed);
	stage.owed_count++;
	meter_add(METER_BACKLOG_CHANGES, 1);
}

void queue_add(struct stage_entry *entry)
{
	entry_owe(entry);
	entry_hold(entry);
}

void queue_add_folder(struct stage_entry *entry)
{
	entry->node->is_dirty = true;
	if (entry->place != STAGE_NOWHERE || queue_error(entry))
		return;
	entry_owe(entry);
	entry_release(entry);
}

/* Any of its names will do. */
void queue_note_change(struct stage_node *node)
{
	struct stage_entry *chosen = NULL;

	node->is_dirty = true;
	node->changed_us = clock_steady_us();
	LIST_EACH (entry, &node->names, struct stage_entry, of_node)
		if (!queue_error(entry) && (!chosen || entry->place != STAGE_NOWHERE))
			chosen = entry;
	if (chosen && chosen->place == STAGE_NOWHERE)
		queue_add(chosen);
	if (chosen)
		backlog_count(chosen, MAX(0, MIN(node->damage.to - node->damage.from, node->bytes)));
}

void queue_remove(struct stage_entry *entry)
{
	if (entry->place == STAGE_NOWHERE)
		return;
	entry_withdraw(entry);
	list_remove(&entry->owed);
	backlog_count(entry, 0);
	stage.owed_count--;
	meter_add(METER_BACKLOG_CHANGES, (uint64_t)-1);
	pthread_cond_broadcast(&stage.progressed);
}

void queue_recall(struct stage_entry *entry)
{
	if (entry->place != STAGE_NOWHERE)
		entry_hold(entry);
}

/* What a thread needs to send one entry without the lock. */
struct task {
	struct sending sending;
	struct pin *root, *dir;
	struct backing dir_sent;
	const char *dir_path, *source_path; /* the second is set if it is a further name of a file */
	const char *path;
	char buffer[PATH_MAX], dir_buffer[PATH_MAX], source_buffer[PATH_MAX];
};

static const struct stage_entry *sent_name(const struct stage_node *node)
{
	LIST_EACH (entry, &node->names, struct stage_entry, of_node)
		if (entry->is_sent)
			return entry;
	return NULL;
}

static int local_open(struct task *task, const struct stage_entry *entry)
{
	int flags = S_ISREG(entry->node->identity.type) ? O_RDONLY | O_NOATIME : O_PATH;
	int fd = open_beneath(entry->node->tree->local->fd, task->path, flags | O_NOFOLLOW, 0);

	task->sending.local_fd = fd;
	return fd < 0 ? fd : errno_result(fstat(fd, &task->sending.local));
}

static int task_begin(struct task *task, struct stage_entry *entry)
{
	struct stage_node *node = entry->node, *dir = entry->dir;
	struct stage_tree *tree = node->tree;
	const struct stage_entry *source = entry->is_sent ? NULL : sent_name(node);
	int r = tree->actor->is_aborted ? -ECANCELED : node->error;

	task->sending = (struct sending){ .view = tree->view,
					  .actor = tree->actor,
					  .name = dir ? entry->name : ".",
					  .local_fd = -1,
					  .damage = node->damage,
					  .is_atomic = entry->is_atomic,
					  .is_settling = tree->is_settling,
					  .is_made = node->is_made,
					  .is_sent = entry->is_sent,
					  .sent = node->sent,
					  .sent_mode = node->sent_mode };
	if (r == 0 && dir && !stage_node_entry(dir)->is_sent)
		r = queue_error(stage_node_entry(dir));
	task->path = stage_path(entry, task->buffer);
	r = r ?: local_open(task, entry);
	task->root = tree->volume;
	task->dir = dir && dir != tree->top->node ? dir->pin : tree->volume;
	task->dir_path = NULL;
	if (task->dir) {
		task->dir->refs++;
	} else if (dir) {
		task->dir_sent = dir->sent;
		task->dir_path = stage_path(stage_node_entry(dir), task->dir_buffer);
	}
	task->source_path = source ? stage_path(source, task->source_buffer) : NULL;
	if (!source) {
		node->is_dirty = false;
		node->damage = STAGE_NO_DAMAGE;
	}
	return r;
}

static int task_run(struct task *task)
{
	struct sending *sending = &task->sending;
	bool updates_dir = sending->is_sent && S_ISDIR(sending->local.st_mode);
	int r = updates_dir ? 0 : git_dir_check_staged(sending->view, task->root->fd, task->path);
	AUTO(close) int fd = -1;

	if (r < 0)
		return r;
	if (!task->dir) {
		r = send_reach(sending->view, task->root->fd, task->dir_path, &task->dir_sent, false);
		if (r < 0)
			return r == -ESTALE && updates_dir ? 0 : r;
		task->dir = pin_new(r);
		if (!task->dir)
			return -ENOMEM;
	}
	sending->dir_fd = task->dir->fd;
	if (!task->source_path)
		return send_entry(sending);
	fd = send_reach(sending->view, task->root->fd, task->source_path, &sending->sent, false);
	return fd < 0 ? fd : send_link(sending, fd);
}

static void task_end(struct task *task, struct stage_entry *entry, int result)
{
	struct stage_node *node = entry->node, *dir = entry->dir;

	entry->is_sent = task->sending.is_sent;
	node->is_made = task->sending.is_made;
	node->sent = task->sending.sent;
	node->sent_mode = task->sending.sent_mode;
	if (result < 0) {
		*(task->source_path ? &entry->error : &node->error) = result;
		atomic_compare_exchange_strong(&node->tree->actor->send_error, &(int){ 0 }, result);
	}
	if (dir && task->dir_path && task->dir && entry->has_turn && !dir->pin &&
	    pinned_count < io_pool_folders_max()) {
		dir->pin = TAKE(task->dir);
		pinned_count++;
	}
	pin_put(task->dir);
	fd_close(&task->sending.local_fd);
}

/* The entry is owed, its node is not busy, and its folder is on the volume or has failed. */
static void entry_send(struct stage_entry *entry)
{
	struct stage_node *node = entry->node;
	struct task task;
	int r = task_begin(&task, entry);

	entry_place(entry, STAGE_SENDING, NULL);
	node->is_busy = true;
	pthread_mutex_unlock(&stage.pool.lock);
	r = r ?: task_run(&task);
	meter_note(METER_SENT);
	pthread_mutex_lock(&stage.pool.lock);
	node->is_busy = false;
	task_end(&task, entry, r);
	queue_remove(entry);
	if (stage_node_is_dir(node))
		lane_advance(node);
	else if (node->is_dirty)
		queue_note_change(node);
	LIST_EACH (other, &node->names, struct stage_entry, of_node)
		if (other->place == STAGE_WAITING && entry_is_awaited(other))
			entry_release(other);
}

static int64_t queue_work(void)
{
	int64_t now_us = clock_steady_us();
	struct stage_entry *entry;

	while ((entry = LIST_FRONT(&waiting, struct stage_entry, queued)) && entry->due_us <= now_us) {
		if (now_us - entry->node->changed_us < QUIET_US && now_us - entry->since_us < HELD_MAX_US &&
		    !entry_is_awaited(entry))
			entry_hold(entry);
		else
			entry_release(entry);
	}
	if (list_is_empty(&ready))
		return entry ? entry->due_us : IO_POOL_NEVER;
	entry = LIST_FRONT(&ready, struct stage_entry, queued);
	if (entry->queued.next != &ready || (!list_is_empty(&waiting) && !stage.pool.due_us))
		io_pool_wake(&stage.pool);
	if (entry->node->is_busy)
		entry_hold(entry);
	else
		entry_send(entry);
	return 0;
}

bool queue_send_step(struct stage_entry *entry)
{
	struct stage_entry *first = entry->place == STAGE_NOWHERE ? NULL : entry;

	/* Another of its names may carry the change. */
	LIST_EACH (other, &entry->node->names, struct stage_entry, of_node)
		if (!first && other->place != STAGE_NOWHERE)
			first = other;
	if (!first && !entry->node->is_busy)
		return false;
	while (first && first->dir && !stage_node_entry(first->dir)->is_sent &&
	       stage_node_entry(first->dir)->place != STAGE_NOWHERE)
		first = stage_node_entry(first->dir);
	if (!first || first->node->is_busy)
		pthread_cond_wait(&stage.progressed, &stage.pool.lock);
	else
		entry_send(first);
	return true;
}

/* Lets nothing up to that serial wait for quiet. Returns whether any of it is still owed. */
static bool trees_hurry(const struct stage_tree *only, const struct actor *whose, uint64_t serial)
{
	bool is_owed = false;

	LIST_EACH (tree, &stage.trees, struct stage_tree, link) {
		const struct stage_entry *oldest = LIST_FRONT(&tree->owed, struct stage_entry, owed);

		if (!oldest || oldest->serial > serial || !stage_tree_matches(tree, only, whose))
			continue;
		is_owed = true;
		if (tree->hurry_serial >= serial)
			continue;
		tree->hurry_serial = serial;
		LIST_EACH (entry, &tree->owed, struct stage_entry, owed)
			if (entry->place == STAGE_WAITING)
				entry_release(entry);
	}
	return is_owed;
}

/* Twice, because a change to a file that is being sent is owed only afterwards. */
void queue_flush(const struct stage_tree *only, const struct actor *whose)
{
	for (int round = 0; round < 2; round++)
		for (uint64_t serial = ++last_serial; trees_hurry(only, whose, serial);)
			io_pool_await(&stage.pool, &stage.progressed);
}
