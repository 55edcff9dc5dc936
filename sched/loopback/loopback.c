#include "sched/loopback/loopback.h"

#include <assert.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <stdio.h>

#include "base/log.h"
#include "sched/loopback/owner.h"
#include "sched/sandbox/sandbox.h"

#define BATCH_MAX 64
#define PAUSE_MS 100 /* after running out of descriptors */

/* What has come in one turn. While a worker looks for its owners, the rest waits in the kernel. */
struct batch {
	struct task task;
	struct loopback *loopback;
	size_t count;
	struct owner_query queries[BATCH_MAX];
	int fds[BATCH_MAX];

	size_t job_count;
	int *job_fds;
	uint64_t *serials;
	int status;
};

struct loopback {
	struct loop *loop;
	struct workers *workers;
	struct netns netns;
	int listener_fd;
	struct loop_watch listener_watch;
	struct loop_timer pause_timer;
	struct list members;
	uint64_t last_serial;
	bool has_had_others; /* what waits may be from a job other than the one that is left */
	bool was_flooded;    /* so a dead job's connection may still be on its way into the queue */
	bool is_searching, is_freed;
};

static struct sockaddr_in own_address(uint16_t port)
{
	return (struct sockaddr_in){ AF_INET, htons(port), { htonl(INADDR_LOOPBACK) }, { 0 } };
}

static void connection_reset(int fd)
{
	setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 }, sizeof(struct linger));
	close(fd);
}

/* Returns a connection, or a negative errno. */
static int loopback_accept(struct loopback *loopback, struct sockaddr_in *ret_client)
{
	struct tcp_info info = { 0 };
	socklen_t size = sizeof(info);

	/* For a listener, these two are the length of its queue and the limit. */
	getsockopt(loopback->listener_fd, IPPROTO_TCP, TCP_INFO, &info, &size);
	loopback->was_flooded |= info.tcpi_unacked > info.tcpi_sacked / 2;
	size = sizeof(*ret_client);
	return errno_result(accept4(loopback->listener_fd, (struct sockaddr *)ret_client, &size,
				    SOCK_NONBLOCK | SOCK_CLOEXEC));
}

/* The member that has made whatever comes now, if that needs no search. */
static struct loopback_member *loopback_sole_member(const struct loopback *loopback)
{
	if (loopback->has_had_others || loopback->was_flooded)
		return NULL;
	return LIST_FRONT(&loopback->members, struct loopback_member, link);
}

static struct loopback_member *loopback_find(const struct loopback *loopback, uint64_t serial)
{
	LIST_EACH (member, &loopback->members, struct loopback_member, link)
		if (member->serial == serial)
			return member;
	return NULL;
}

static void loopback_listen(void *data)
{
	struct loopback *loopback = data;
	bool is_paused = loopback->is_searching || loop_timer_is_running(&loopback->pause_timer);

	loop_watch_change(&loopback->listener_watch, is_paused ? 0 : POLLIN);
}

static void batch_deliver(const struct batch *batch, size_t index, struct loopback_member *member)
{
	int fd = batch->fds[index];

	if (member && member->events->connection(member, fd))
		close(fd);
	else
		connection_reset(fd);
}

static void batch_free(struct batch *batch)
{
	for (size_t i = 0; i < batch->job_count; i++)
		fd_close(&batch->job_fds[i]);
	free(batch->job_fds);
	free(batch->serials);
	free(batch);
}

static void search_work(struct task *task)
{
	struct batch *batch = CONTAINER_OF(task, struct batch, task);

	batch->status = owners_find(&batch->loopback->netns, batch->job_fds, batch->job_count, batch->queries,
				    batch->count);
}

static void search_done(struct task *task)
{
	struct batch *batch = CONTAINER_OF(task, struct batch, task);
	struct loopback *loopback = batch->loopback;
	struct fault fault;

	if (batch->status < 0) {
		fault_set(&fault, batch->status, "ask sock_diag which job has made a connection");
		log_fault(&fault);
	}
	for (size_t i = 0; i < batch->count; i++) {
		int owner = batch->queries[i].owner;

		batch_deliver(batch, i,
			      owner == OWNER_UNKNOWN ? NULL : loopback_find(loopback, batch->serials[owner]));
	}
	batch_free(batch);
	loopback->is_searching = false;
	if (loopback->is_freed)
		loopback_free(loopback);
	else
		loopback_listen(loopback);
}

/* A job that can't be searched might share a socket with one that can, so it is all or none. */
static bool batch_list_jobs(struct batch *batch)
{
	const struct list *members = &batch->loopback->members;
	size_t count = 0;
	char path[32];

	LIST_EACH (member, members, struct loopback_member, link)
		count++;
	if (count == 0)
		return false;
	batch->job_fds = calloc(count, sizeof(*batch->job_fds));
	batch->serials = calloc(count, sizeof(*batch->serials));
	if (!batch->job_fds || !batch->serials)
		return false;
	LIST_EACH (member, members, struct loopback_member, link) {
		snprintf(path, sizeof(path), "/proc/%d", member->pid);
		batch->serials[batch->job_count] = member->serial;
		batch->job_fds[batch->job_count] = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
		if (batch->job_fds[batch->job_count++] < 0)
			return false;
	}
	return true;
}

static void batch_settle(struct batch *batch)
{
	struct loopback *loopback = batch->loopback;
	struct loopback_member *sole = loopback_sole_member(loopback);

	if (batch->count > 0 && !sole && batch_list_jobs(batch)) {
		loopback->is_searching = true;
		batch->task = (struct task){ .work = search_work, .done = search_done };
		task_submit(loopback->workers, NULL, &batch->task);
		return;
	}
	for (size_t i = 0; i < batch->count; i++)
		batch_deliver(batch, i, sole);
	batch_free(batch);
}

/* Returns -EAGAIN once nothing waits, or 0 if the batch is full. */
static int batch_accept(struct batch *batch)
{
	while (batch->count < BATCH_MAX) {
		struct owner_query *query = &batch->queries[batch->count];
		int fd = loopback_accept(batch->loopback, &query->client);

		if (fd < 0)
			return fd;
		query->protocol = IPPROTO_TCP;
		query->server = own_address(SANDBOX_PROXY_PORT);
		batch->fds[batch->count++] = fd;
	}
	return 0;
}

static void loopback_on_ready(void *data, unsigned ready)
{
	struct loopback *loopback = data;
	struct batch *batch = calloc(1, sizeof(*batch));
	int r = -ENOMEM;

	(void)ready;
	if (batch) {
		batch->loopback = loopback;
		r = batch_accept(batch);
		batch_settle(batch);
	}
	/* Whatever comes from now on is from the members of now. */
	if (r == -EAGAIN && loopback->members.next == loopback->members.prev)
		loopback->has_had_others = false;
	if (r < 0 && r != -EAGAIN)
		loop_timer_start(&loopback->pause_timer, loopback->loop, PAUSE_MS, loopback_listen, loopback);
	loopback_listen(loopback);
}

/* With neither SO_REUSEADDR nor SO_REUSEPORT, no job can bind the port too. */
static int loopback_open_ports(struct loopback *loopback)
{
	struct sockaddr_in address = own_address(SANDBOX_PROXY_PORT);
	int fd = loopback->listener_fd = netns_socket(&loopback->netns, AF_INET, SOCK_STREAM, 0);

	if (fd < 0)
		return fd;
	if (bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 || listen(fd, SOMAXCONN) < 0)
		return -errno;
	return loop_watch_start(&loopback->listener_watch, loopback->loop, fd, POLLIN, loopback_on_ready,
				loopback);
}

int loopback_new(struct loop *loop, struct workers *workers, struct loopback **ret, struct fault *fault)
{
	struct loopback *loopback = malloc(sizeof(*loopback));
	int r;

	if (!loopback)
		return fault_set(fault, -ENOMEM, "make the context's network");
	*loopback = (struct loopback){
		.loop = loop, .workers = workers, .netns = { .user_fd = -1, .net_fd = -1 }, .listener_fd = -1
	};
	list_init(&loopback->members);
	r = netns_open(&loopback->netns, fault);
	if (r == 0 && (r = loopback_open_ports(loopback)) < 0)
		fault_set(fault, r, "listen for the proxy");
	if (r < 0)
		loopback_free(loopback);
	else
		*ret = loopback;
	return r;
}

void loopback_free(struct loopback *loopback)
{
	if (!loopback)
		return;
	assert(list_is_empty(&loopback->members));
	loopback->is_freed = true;
	loop_timer_stop(&loopback->pause_timer);
	loop_watch_stop(&loopback->listener_watch);
	if (loopback->is_searching)
		return;
	fd_close(&loopback->listener_fd);
	netns_close(&loopback->netns);
	free(loopback);
}

struct netns *loopback_netns(struct loopback *loopback)
{
	return &loopback->netns;
}

void loopback_join(struct loopback *loopback, struct loopback_member *member, pid_t pid,
		   const struct loopback_events *events)
{
	loopback->has_had_others |= !list_is_empty(&loopback->members);
	*member = (struct loopback_member){
		.loopback = loopback, .events = events, .serial = ++loopback->last_serial, .pid = pid
	};
	list_append(&loopback->members, &member->link);
}

/* What a job leaves waiting must not pass for the next one's. */
void loopback_leave(struct loopback_member *member)
{
	struct loopback *loopback = TAKE(member->loopback);
	struct pollfd waiting = { .events = POLLIN };

	if (!loopback)
		return;
	list_remove(&member->link);
	waiting.fd = loopback->listener_fd;
	loopback->has_had_others =
		loopback->members.next != loopback->members.prev || poll(&waiting, 1, 0) != 0;
}

bool loopback_is_used(const struct loopback *loopback)
{
	return loopback && !list_is_empty(&loopback->members);
}
