#include "sched/jobs/remains.h"

/* Only a request that a hung view has read keeps a process from dying. */
#define DEATH_WAIT_MS 2000

struct remains {
	struct task task;
	struct sandbox *sandbox;
	struct enclosure *enclosure;
	int mounts_fd;
};

static void remains_work(struct task *task)
{
	struct remains *remains = CONTAINER_OF(task, struct remains, task);

	if (remains->sandbox)
		poll(&(struct pollfd){ .fd = remains->sandbox->pid_fd, .events = POLLIN }, 1, DEATH_WAIT_MS);
	fd_close(&remains->mounts_fd);
	enclosure_free(remains->enclosure);
}

static void remains_done(struct task *task)
{
	struct remains *remains = CONTAINER_OF(task, struct remains, task);

	sandbox_free(remains->sandbox);
	free(remains);
}

void remains_clear(struct scheduler *scheduler, struct sandbox *sandbox, struct enclosure *enclosure,
		   int mounts_fd)
{
	struct remains *remains;

	if (!sandbox && !enclosure && mounts_fd < 0)
		return;
	remains = malloc(sizeof(*remains));
	if (!remains) {
		sandbox_free(sandbox);
		enclosure_free(enclosure);
		fd_close(&mounts_fd);
		return;
	}
	if (sandbox)
		sandbox_kill(sandbox);
	*remains = (struct remains){
		.task = { .work = remains_work, .done = remains_done },
		.sandbox = sandbox,
		.enclosure = enclosure,
		.mounts_fd = mounts_fd,
	};
	task_submit(scheduler->workers, NULL, &remains->task);
}
