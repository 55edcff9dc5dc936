#include "sched/loopback/loopback.h"

#include <arpa/inet.h>
#include <assert.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>

#include "sched/loopback/dns.h"
#include "sched/loopback/handshake.h"
#include "sched/loopback/redirect.h"
#include "sched/sandbox/remedy.h"
#include "sched/sandbox/sandbox.h"

#define BATCH_MAX 64
#define PAUSE_MS 100 /* after running out of descriptors */

/* What has come in one turn. While a worker looks for its owners, the rest waits in the kernel. */
struct batch {
	struct task task;
	struct loopback *loopback;
	size_t count;
	struct owner_query queries[BATCH_MAX];
	struct arrival {
		enum {
			ARRIVAL_LOOKUP,
			ARRIVAL_HANDSHAKE,
			ARRIVAL_CONNECTION
		} kind;
		struct dns_message lookup;
		struct handshake handshake;
		int fd;
		bool is_redirected;
	} arrivals[BATCH_MAX];
	bool is_drained; /* no connection that is older than the handshakes still waits */

	size_t job_count;
	int *job_fds;
	uint64_t *serials;
};

struct loopback {
	struct loop *loop;
	struct workers *workers;
	struct netns netns;
	int listener_fd, resolver_fd, handshake_fd;
	struct loop_watch listener_watch, resolver_watch, handshake_watch;
	struct claims claims;
	struct dns_names names;
	int redirect_status; /* 1 once it works, or a negative errno */
	struct loop_timer pause_timer;
	struct list members;
	uint64_t last_serial;
	bool has_had_others; /* what waits may be from a job other than the one that is left */
	bool was_flooded;    /* so a dead job's connection may still be on its way into the queue */
	unsigned searches;
	bool is_freed;
};

static struct sockaddr_in own_address(const char *host, uint16_t port)
{
	return (struct sockaddr_in){ AF_INET, htons(port), { inet_addr(host) }, { 0 } };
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
	bool is_paused = loopback->searches > 0 || loop_timer_is_running(&loopback->pause_timer);

	loop_watch_change(&loopback->listener_watch, is_paused ? 0 : POLLIN);
	loop_watch_change(&loopback->resolver_watch, is_paused ? 0 : POLLIN);
	if (loopback->handshake_fd >= 0)
		loop_watch_change(&loopback->handshake_watch, is_paused ? 0 : POLLIN);
}

/* An address that stands for no name is judged as what it is. */
static void connection_deliver(const struct loopback *loopback, const struct arrival *arrival,
			       const struct sockaddr_in *server, struct loopback_member *member)
{
	char text[INET_ADDRSTRLEN];
	const char *host = "";
	int port = 0;

	if (arrival->is_redirected) {
		host = dns_names_find(&loopback->names, server->sin_addr)
			       ?: inet_ntop(AF_INET, &server->sin_addr, text, sizeof(text));
		port = ntohs(server->sin_port);
	}
	if (member && member->events->connection(member, arrival->fd, host, port))
		close(arrival->fd);
	else
		connection_reset(arrival->fd);
}

/* *address is set if that is what it asks for, and there is no error. */
static ns_rcode lookup_judge(struct loopback *loopback, const struct dns_question *question,
			     struct loopback_member *member, struct in_addr *address)
{
	const char *last_label = strrchr(question->host, '.');
	bool wants_address = question->type == ns_t_a;
	int r;

	if (!question->host[0])
		return ns_r_nxdomain;
	/* RFC 6761, for resolvers that don't read /etc/hosts. */
	if (strcmp(last_label ? last_label + 1 : question->host, "localhost") == 0) {
		address->s_addr = htonl(INADDR_LOOPBACK);
		return ns_r_noerror;
	}
	if (!member)
		return ns_r_refused;
	r = member->events->lookup(member, question->host, wants_address);
	if (r == 0 && wants_address)
		r = dns_names_assign(&loopback->names, question->host, address);
	if (r == -EACCES)
		return ns_r_nxdomain;
	return r < 0 ? ns_r_servfail : ns_r_noerror;
}

static void lookup_answer(struct loopback *loopback, struct dns_message *message,
			  const struct sockaddr_in *client, struct loopback_member *member)
{
	struct dns_question question;
	struct in_addr address;
	ns_rcode code;

	if (!dns_read_query(message, &question))
		return;
	code = lookup_judge(loopback, &question, member, &address);
	dns_make_reply(message, code, code == ns_r_noerror && question.type == ns_t_a ? &address : NULL);
	sendto(loopback->resolver_fd, message->data, message->size, 0, (const struct sockaddr *)client,
	       sizeof(*client));
}

static void loopback_report_unowned(const struct loopback *loopback)
{
	struct fault fault;

	fault_say(
		&fault, -ECONNRESET,
		"a connection by one of the context's jobs was refused: several jobs had its socket open, or "
		"none did any longer");
	LIST_EACH (member, &loopback->members, struct loopback_member, link)
		member->events->failed(member, &fault);
}

static void batch_deliver(struct batch *batch, size_t index, struct loopback_member *member)
{
	const struct owner_query *query = &batch->queries[index];
	struct arrival *arrival = &batch->arrivals[index];

	if (arrival->kind == ARRIVAL_LOOKUP) {
		lookup_answer(batch->loopback, &arrival->lookup, &query->client, member);
	} else if (arrival->kind == ARRIVAL_HANDSHAKE) {
		/* Without a claim, the search is made again once the connection is accepted. */
		claims_add(&batch->loopback->claims, query, member && batch->is_drained ? member->serial : 0);
		handshake_release(batch->loopback->handshake_fd, &arrival->handshake);
	} else {
		if (!member)
			loopback_report_unowned(batch->loopback);
		connection_deliver(batch->loopback, arrival, &query->server, member);
	}
}

static void batch_free(struct batch *batch)
{
	for (size_t i = 0; i < batch->job_count; i++)
		fd_close(&batch->job_fds[i]);
	free(batch->job_fds);
	free(batch->serials);
	free(batch);
}

/* Its two ends may have gone to another job's socket, and what it has sent can still be read. */
static bool arrival_is_reset(const struct arrival *arrival)
{
	struct sockaddr_in peer;

	return arrival->kind == ARRIVAL_CONNECTION &&
	       getpeername(arrival->fd, (struct sockaddr *)&peer, &(socklen_t){ sizeof(peer) }) < 0;
}

static void search_work(struct task *task)
{
	struct batch *batch = CONTAINER_OF(task, struct batch, task);

	owners_find(&batch->loopback->netns, batch->job_fds, batch->job_count, batch->queries, batch->count);
}

static void search_done(struct task *task)
{
	struct batch *batch = CONTAINER_OF(task, struct batch, task);
	struct loopback *loopback = batch->loopback;

	for (size_t i = 0; i < batch->count; i++) {
		int owner = arrival_is_reset(&batch->arrivals[i]) ? OWNER_UNKNOWN : batch->queries[i].owner;

		batch_deliver(batch, i,
			      owner == OWNER_UNKNOWN ? NULL : loopback_find(loopback, batch->serials[owner]));
	}
	batch_free(batch);
	loopback->searches--;
	if (loopback->is_freed)
		loopback_free(loopback);
	else
		loopback_listen(loopback);
}

static int member_open(const struct loopback_member *member)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d", member->pid);
	return open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

/* A job that can't be searched might share a socket with one that can, so it is all or none. */
static bool batch_list_jobs(struct batch *batch)
{
	const struct list *members = &batch->loopback->members;
	size_t count = 0;

	LIST_EACH (member, members, struct loopback_member, link)
		count++;
	if (count == 0)
		return false;
	batch->job_fds = calloc(count, sizeof(*batch->job_fds));
	batch->serials = calloc(count, sizeof(*batch->serials));
	if (!batch->job_fds || !batch->serials)
		return false;
	LIST_EACH (member, members, struct loopback_member, link) {
		batch->serials[batch->job_count] = member->serial;
		batch->job_fds[batch->job_count] = member_open(member);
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
		loopback->searches++;
		batch->task = (struct task){ .work = search_work, .done = search_done };
		task_submit(loopback->workers, NULL, &batch->task);
		return;
	}
	for (size_t i = 0; i < batch->count; i++)
		batch_deliver(batch, i, sole);
	batch_free(batch);
}

/* These three return -EAGAIN once nothing waits, or 0 if they have filled their share of the batch. */
static int batch_receive(struct batch *batch)
{
	while (batch->count < BATCH_MAX / 4) {
		struct owner_query *query = &batch->queries[batch->count];
		struct dns_message *lookup = &batch->arrivals[batch->count].lookup;
		ssize_t size =
			recvfrom(batch->loopback->resolver_fd, lookup->data, sizeof(lookup->data), 0,
				 (struct sockaddr *)&query->client, &(socklen_t){ sizeof(query->client) });

		if (size < 0)
			return -errno;
		lookup->size = size;
		query->protocol = IPPROTO_UDP;
		query->server = own_address(SANDBOX_RESOLVER, NS_DEFAULTPORT);
		batch->arrivals[batch->count++].kind = ARRIVAL_LOOKUP;
	}
	return 0;
}

static int batch_receive_handshakes(struct batch *batch)
{
	int fd = batch->loopback->handshake_fd;

	while (batch->count < BATCH_MAX * 3 / 4) {
		struct owner_query *query = &batch->queries[batch->count];
		struct handshake *handshake = &batch->arrivals[batch->count].handshake;
		int r = fd < 0 ? -EAGAIN : handshake_receive(fd, handshake, &query->client, &query->server);

		if (r < 0)
			return r;
		query->protocol = IPPROTO_TCP;
		query->is_connecting = true;
		redirect_guess_destination(&query->client, &query->server);
		batch->arrivals[batch->count++].kind = ARRIVAL_HANDSHAKE;
	}
	return 0;
}

/* One that has a claim is handed over at once, and takes no room. */
static int batch_accept(struct batch *batch)
{
	struct loopback *loopback = batch->loopback;

	while (batch->count < BATCH_MAX) {
		struct owner_query *query = &batch->queries[batch->count];
		struct arrival *arrival = &batch->arrivals[batch->count];
		uint64_t serial;

		arrival->fd = loopback_accept(loopback, &query->client);
		if (arrival->fd < 0)
			return arrival->fd;
		arrival->kind = ARRIVAL_CONNECTION;
		arrival->is_redirected = redirect_read_destination(arrival->fd, &query->server);
		query->protocol = IPPROTO_TCP;
		serial = claims_take(&loopback->claims, query);
		if (serial)
			connection_deliver(loopback, arrival, &query->server,
					   loopback_find(loopback, serial));
		else
			batch->count++;
	}
	return 0;
}

static void loopback_on_ready(void *data, unsigned ready)
{
	struct loopback *loopback = data;
	struct batch *batch = calloc(1, sizeof(*batch));
	int lookups = -ENOMEM, handshakes = -ENOMEM, r = -ENOMEM;

	(void)ready;
	if (batch) {
		batch->loopback = loopback;
		/* Only a flush comes during a search. Handshakes must be released in their order. */
		lookups = loopback->searches > 0 ? 0 : batch_receive(batch);
		handshakes = loopback->searches > 0 ? 0 : batch_receive_handshakes(batch);
		r = batch_accept(batch);
		batch->is_drained = r == -EAGAIN;
		batch_settle(batch);
	}
	/* Whatever comes from now on is from the members of now. */
	if (lookups == -EAGAIN && handshakes == -EAGAIN && r == -EAGAIN && loopback->searches == 0 &&
	    loopback->members.next == loopback->members.prev)
		loopback->has_had_others = false;
	if (r < 0 && r != -EAGAIN)
		loop_timer_start(&loopback->pause_timer, loopback->loop, PAUSE_MS, loopback_listen, loopback);
	loopback_listen(loopback);
}

/* With neither SO_REUSEADDR nor SO_REUSEPORT, no job can bind the port too. */
static int port_open(struct loopback *loopback, int type, struct sockaddr_in address,
		     struct loop_watch *watch)
{
	AUTO(close) int fd = netns_socket(&loopback->netns, AF_INET, type, 0);

	if (fd < 0)
		return fd;
	if (bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
	    (type == SOCK_STREAM && listen(fd, SOMAXCONN) < 0))
		return -errno;
	return loop_watch_start(watch, loopback->loop, fd, POLLIN, loopback_on_ready, loopback)
		       ?: fd_take(&fd);
}

static int loopback_open_ports(struct loopback *loopback)
{
	int r = port_open(loopback, SOCK_STREAM, own_address("0.0.0.0", SANDBOX_PROXY_PORT),
			  &loopback->listener_watch);

	if (r < 0)
		return r;
	loopback->listener_fd = r;
	r = port_open(loopback, SOCK_DGRAM, own_address(SANDBOX_RESOLVER, NS_DEFAULTPORT),
		      &loopback->resolver_watch);
	if (r < 0)
		return r;
	loopback->resolver_fd = r;
	return redirect_add_addresses(&loopback->netns, (struct in_addr){ htonl(DNS_RANGE_BASE) });
}

int loopback_new(struct loop *loop, struct workers *workers, struct loopback **ret, struct fault *fault)
{
	struct loopback *loopback = malloc(sizeof(*loopback));
	int r;

	if (!loopback)
		return fault_set(fault, -ENOMEM, "make the context's network");
	*loopback = (struct loopback){ .loop = loop,
				       .workers = workers,
				       .netns = NETNS_CLOSED,
				       .listener_fd = -1,
				       .resolver_fd = -1,
				       .handshake_fd = -1 };
	list_init(&loopback->members);
	r = netns_open(&loopback->netns, fault);
	if (r == 0 && (r = loopback_open_ports(loopback)) < 0) {
		fault_set(fault, r, "set up the proxy's and the resolver's ports");
		remedy_add(fault);
	}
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
	loop_watch_stop(&loopback->resolver_watch);
	loop_watch_stop(&loopback->handshake_watch);
	if (loopback->searches > 0)
		return;
	fd_close(&loopback->handshake_fd);
	dns_names_clear(&loopback->names);
	fd_close(&loopback->resolver_fd);
	fd_close(&loopback->listener_fd);
	netns_close(&loopback->netns);
	free(loopback);
}

struct netns *loopback_netns(struct loopback *loopback)
{
	return &loopback->netns;
}

/* If this fails, the search follows the connection, which is soon enough for all that wait for an answer. */
static void loopback_hold_handshakes(struct loopback *loopback)
{
	AUTO(close) int fd = handshake_hold(&loopback->netns, loopback->listener_fd, SANDBOX_PROXY_PORT);

	if (fd < 0)
		return;
	if (loop_watch_start(&loopback->handshake_watch, loopback->loop, fd, POLLIN, loopback_on_ready,
			     loopback) == 0)
		loopback->handshake_fd = fd_take(&fd);
	else
		setsockopt(loopback->listener_fd, SOL_SOCKET, SO_DETACH_FILTER, &(int){ 0 }, sizeof(int));
	loopback_listen(loopback);
}

void loopback_join(struct loopback *loopback, struct loopback_member *member, pid_t pid,
		   const struct loopback_events *events)
{
	if (!list_is_empty(&loopback->members)) {
		if (loopback->handshake_fd < 0)
			loopback_hold_handshakes(loopback);
		loopback_flush(loopback);
		loopback->has_had_others = true;
	}
	*member = (struct loopback_member){
		.loopback = loopback, .events = events, .serial = ++loopback->last_serial, .pid = pid
	};
	list_append(&loopback->members, &member->link);
}

static bool loopback_has_waiting(const struct loopback *loopback)
{
	struct pollfd ports[] = { { .fd = loopback->listener_fd, .events = POLLIN },
				  { .fd = loopback->resolver_fd, .events = POLLIN },
				  { .fd = loopback->handshake_fd, .events = POLLIN } };

	return poll(ports, COUNT_OF(ports), 0) != 0;
}

void loopback_flush(struct loopback *loopback)
{
	for (int round = 0; round < SOMAXCONN / BATCH_MAX && loopback_has_waiting(loopback); round++) {
		loopback_on_ready(loopback, POLLIN);
		if (loopback->searches > 0)
			return;
	}
}

/* What a job leaves waiting must not pass for the next one's. */
void loopback_leave(struct loopback_member *member)
{
	struct loopback *loopback = TAKE(member->loopback);

	if (!loopback)
		return;
	list_remove(&member->link);
	loopback->has_had_others = loopback->members.next != loopback->members.prev ||
				   loopback->searches > 0 || loopback_has_waiting(loopback);
}

int loopback_redirect(struct loopback *loopback, struct fault *fault)
{
	struct in_addr base = { htonl(DNS_RANGE_BASE) };

	if (loopback->redirect_status == 0)
		loopback->redirect_status = redirect_install(&loopback->netns, SANDBOX_PROXY_PORT) ?: redirect_add_range(&loopback->netns, base, DNS_RANGE_BITS) ?: 1;
	if (loopback->redirect_status > 0)
		return 0;
	fault_set(fault, loopback->redirect_status, "lead direct connections to the proxy with nftables");
	return fault_remedy(fault, "load the kernel modules " REDIRECT_MODULES ", or have "
				   "the program use https_proxy");
}

int loopback_redirect_range(struct loopback *loopback, struct in_addr base, unsigned bits,
			    struct fault *fault)
{
	int r = loopback_redirect(loopback, fault);

	if (r == 0 && (r = redirect_add_range(&loopback->netns, base, bits)) < 0)
		fault_set(fault, r, "add a route for a declared address");
	return r;
}

/* A job that has just ended has no network any more. */
int loopback_find_listeners(const struct loopback *loopback, uint8_t ports[PORT_SET_SIZE])
{
	LIST_EACH (member, &loopback->members, struct loopback_member, link) {
		AUTO(close) int fd = member_open(member);
		int r = listeners_find(&loopback->netns, fd, ports);

		if (r != -ENOENT && r != -ESRCH)
			return r;
	}
	return 0;
}

bool loopback_is_used(const struct loopback *loopback)
{
	return loopback && !list_is_empty(&loopback->members);
}
