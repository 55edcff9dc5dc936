#include "sched/helpers/sandbox-cleanup.h"

/* Only a request that a hung view has read keeps a process from dying. */
#define DEATH_WAIT_MS 2000

struct sandbox_cleanup {
	struct task task;
	struct sandbox *sandbox;
	struct limit_group *limit_group;
	int mounts_fd;
};

static void sandbox_cleanup_work(struct task *task)
{
	struct sandbox_cleanup *cleanup = CONTAINER_OF(task, struct sandbox_cleanup, task);

	if (cleanup->sandbox)
		poll(&(struct pollfd){ .fd = cleanup->sandbox->pid_fd, .events = POLLIN }, 1, DEATH_WAIT_MS);
	fd_close(&cleanup->mounts_fd);
	limit_group_free(cleanup->limit_group);
}

static void sandbox_cleanup_done(struct task *task)
{
	struct sandbox_cleanup *cleanup = CONTAINER_OF(task, struct sandbox_cleanup, task);

	sandbox_free(cleanup->sandbox);
	free(cleanup);
}

void sandbox_cleanup_start(struct node *node, struct sandbox *sandbox, struct limit_group *limit_group,
			   int mounts_fd)
{
	struct sandbox_cleanup *cleanup;

	if (!sandbox && !limit_group && mounts_fd < 0)
		return;
	cleanup = malloc(sizeof(*cleanup));
	if (!cleanup) {
		sandbox_free(sandbox);
		limit_group_free(limit_group);
		fd_close(&mounts_fd);
		return;
	}
	if (sandbox)
		sandbox_kill(sandbox);
	*cleanup = (struct sandbox_cleanup){
		.task = { .work = sandbox_cleanup_work, .done = sandbox_cleanup_done },
		.sandbox = sandbox,
		.limit_group = limit_group,
		.mounts_fd = mounts_fd,
	};
	task_submit(node->workers, NULL, &cleanup->task);
}
