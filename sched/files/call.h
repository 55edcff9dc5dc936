/*
 * One call of a file tool, between the loop and the call's thread. The thread runs plain blocking code. What
 * it needs of the loop it asks for, and it sleeps until that is answered, so the two never run at once on the
 * shared fields.
 */
#pragma once

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>

#include "fs/history/history.h"
#include "fs/view/common/rules.h"
#include "sched/context/handover.h"
#include "sched/context/publishing.h"
#include "sched/files/files.h"
#include "sched/files/view.h"

#define FILE_CHUNK ((size_t)256 * 1024)
#define FILE_TEXTS 10

struct files {
	struct node *node;
	struct active_contexts *contexts;
	struct list ops, bars;
	size_t op_count;
	int wake_fd;
	struct loop_watch watch;
	struct task probe; /* asks whether the volume answers */
	bool is_probing;
	pthread_mutex_t lock; /* for asking */
	struct list asking;
};

enum file_ask {
	ASK_NOTHING,
	ASK_VIEW,
	ASK_ATTACH,
	ASK_ANNOUNCE,
	ASK_OUTPUT,
	ASK_INPUT,
	ASK_END,
};

struct file_op {
	/* Fixed while the thread runs. */
	struct files *files;
	struct file_request request;
	char *texts[FILE_TEXTS]; /* that request points to */
	const char *volume_path;
	char *const *sandbox_paths;
	struct context *context; /* its descriptors mean nothing to the thread */
	struct principal principal;
	uid_t uid;
	char step_id[STEP_ID_SIZE];
	bool finds_unfinished; /* an undo or an edit in place, so even a reader must wait, or roll it back */

	/* The loop's. */
	struct list link;
	struct caller *caller;         /* NULL once answered */
	struct active_context *active; /* for a change in exclusive sharing */
	struct lease_user lease;
	struct lease_wait wait;
	bool is_opening, wants_input, input_ended;
	struct task task;
	struct view_key view_key;
	struct publish_intent intent;
	struct file_user user;
	pthread_t thread;
	enum file_ask serving;
	int view_fd; /* the view's root, which mount_path leads to; or -1 */
	struct buffer input;
	struct loop_timer watchdog;
	uint64_t sending_seen;
	unsigned steps_seen;
	struct fault cause; /* of its being stopped */

	/* Shared. */
	atomic_bool is_stopped;
	bool must_sweep, keeps_history;
	bool is_direct; /* fixed: there is no FUSE, so root_fd is the volume's own root */
	atomic_uint steps;
	struct list ask_link;
	sem_t answered;
	enum file_ask ask;
	pid_t thread_id, attached_pid;
	const json_t *announcement;
	const char *output;
	size_t output_size;
	struct buffer received;
	json_t *manifest, *rule_list;
	json_t *undo_label; /* or NULL: in place of the call's own */
	char *mount_path;

	/* The thread's, and after its end the loop's. */
	int root_fd, state_fd, lock_fd, route_lock_fd;
	struct rules *rules;
	bool left_torn; /* a file, for another call to mend */
	int status;
	json_t *result;
	struct fault fault;
};

static inline bool file_op_changes(const struct file_op *op)
{
	return op->request.verb >= FILE_WRITE || op->finds_unfinished;
}

/* Copies the request. NULL if memory runs out. */
struct file_op *file_op_new(struct files *files, const struct file_request *request);
void file_op_free(struct file_op *op);

/* The thread's main. */
void *file_thread_run(void *data);

/* The rest is for the thread. A function that fails has set op->fault. */

/* Does not wait for the answer. */
void file_ask(struct file_op *op, enum file_ask ask);

/* Sets state_fd, and for a change lock_fd. */
int file_open_state(struct file_op *op);

/* For a worker, while it has room on loan. */
void file_make_locks(const struct context *context);

/* Shows that the call is not stuck. Fails once it has been stopped. */
int file_step(struct file_op *op);

/* Afterwards root_fd shows every change closed before now, under the newest routes and rules. */
int file_sync(struct file_op *op);

/* Has the view catch up, and take the call's label. */
int file_ask_view(struct file_op *op);

/* From now on the view takes this process for the call, in place of the call's thread. */
int file_attach(struct file_op *op, pid_t pid);

/* Keeps other calls, on every node, from changing the context until this one ends. Then file_sync, and the
 * next. */
int file_lock(struct file_op *op);

/* The same, but it lets other calls go on afterwards, since this one's caller may be slow to send or take
 * bytes. */
int file_await_unfinished(struct file_op *op);

/* Takes back an undo or an edit in place that has not finished, if there is one. */
int file_roll_back(struct file_op *op);

/* The context's state, by this thread's descriptor. Its volume's descriptors mean nothing to the thread. */
struct context file_op_state(const struct file_op *op);

/* Fails if another node has a live job, and otherwise keeps it from starting one until this call ends. */
int file_hold_off_jobs(struct file_op *op);

/* Marks a number above 0 as this call's until it ends, and tells whether another call has one. */
int file_claim(struct file_op *op, int64_t number);
bool file_is_claimed(const struct file_op *op, int64_t number);

int file_announce(struct file_op *op, const json_t *announcement);
int file_send(struct file_op *op, const char *data, size_t size);

/* Puts the caller's next bytes in op->received. At their end it is empty. */
int file_receive(struct file_op *op);

/* The verbs. Each sets op->result. */
int file_stat(struct file_op *op);
int file_list(struct file_op *op);
int file_read(struct file_op *op);
int file_search(struct file_op *op);
int file_write(struct file_op *op);
int file_edit(struct file_op *op);
int file_move(struct file_op *op);
int file_delete(struct file_op *op);
int file_mkdir(struct file_op *op);
int file_chmod(struct file_op *op);
int file_undo(struct file_op *op);
int file_settle(struct file_op *op);
