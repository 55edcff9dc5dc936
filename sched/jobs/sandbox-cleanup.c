#include "sched/jobs/sandbox-cleanup.h"

/* Only a request that a hung view has read keeps a process from dying. */
#define DEATH_WAIT_MS 2000

struct sandbox_cleanup {
	struct task task;
	struct sandbox *sandbox;
	struct enclosure *enclosure;
	int mounts_fd;
};

static void sandbox_cleanup_work(struct task *task)
{
	struct sandbox_cleanup *cleanup = CONTAINER_OF(task, struct sandbox_cleanup, task);

	if (cleanup->sandbox)
		poll(&(struct pollfd){ .fd = cleanup->sandbox->pid_fd, .events = POLLIN }, 1, DEATH_WAIT_MS);
	fd_close(&cleanup->mounts_fd);
	enclosure_free(cleanup->enclosure);
}

static void sandbox_cleanup_done(struct task *task)
{
	struct sandbox_cleanup *cleanup = CONTAINER_OF(task, struct sandbox_cleanup, task);

	sandbox_free(cleanup->sandbox);
	free(cleanup);
}

void sandbox_cleanup_start(struct scheduler *scheduler, struct sandbox *sandbox, struct enclosure *enclosure,
			   int mounts_fd)
{
	struct sandbox_cleanup *cleanup;

	if (!sandbox && !enclosure && mounts_fd < 0)
		return;
	cleanup = malloc(sizeof(*cleanup));
	if (!cleanup) {
		sandbox_free(sandbox);
		enclosure_free(enclosure);
		fd_close(&mounts_fd);
		return;
	}
	if (sandbox)
		sandbox_kill(sandbox);
	*cleanup = (struct sandbox_cleanup){
		.task = { .work = sandbox_cleanup_work, .done = sandbox_cleanup_done },
		.sandbox = sandbox,
		.enclosure = enclosure,
		.mounts_fd = mounts_fd,
	};
	task_submit(scheduler->workers, NULL, &cleanup->task);
}
