#include "sched/loopback/loopback.h"

#include <arpa/inet.h>
#include <assert.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>

#include "sched/loopback/dns.h"
#include "sched/loopback/owner.h"
#include "sched/loopback/redirect.h"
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
		int fd; /* a connection, or -1 for */
		struct dns_message lookup;
		bool is_redirected;
	} arrivals[BATCH_MAX];

	size_t job_count;
	int *job_fds;
	uint64_t *serials;
	int status;
};

struct loopback {
	struct loop *loop;
	struct workers *workers;
	struct netns netns;
	int listener_fd, resolver_fd;
	struct loop_watch listener_watch, resolver_watch;
	struct dns_names names;
	int redirect_status; /* 1 once it works, or a negative errno */
	struct loop_timer pause_timer;
	struct list members;
	uint64_t last_serial;
	bool has_had_others; /* what waits may be from a job other than the one that is left */
	bool was_flooded;    /* so a dead job's connection may still be on its way into the queue */
	bool is_searching, is_freed;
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
	bool is_paused = loopback->is_searching || loop_timer_is_running(&loopback->pause_timer);

	loop_watch_change(&loopback->listener_watch, is_paused ? 0 : POLLIN);
	loop_watch_change(&loopback->resolver_watch, is_paused ? 0 : POLLIN);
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

static void batch_deliver(struct batch *batch, size_t index, struct loopback_member *member)
{
	const struct owner_query *query = &batch->queries[index];
	struct arrival *arrival = &batch->arrivals[index];

	if (arrival->fd >= 0)
		connection_deliver(batch->loopback, arrival, &query->server, member);
	else
		lookup_answer(batch->loopback, &arrival->lookup, &query->client, member);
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
		fault_remedy(
			&fault,
			"to run jobs side by side, load the kernel modules inet_diag, tcp_diag and udp_diag");
		LIST_EACH (member, &loopback->members, struct loopback_member, link)
			member->events->failed(member, &fault);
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

/* Both return -EAGAIN once nothing waits, or 0 if they have no more room. This one leaves the next half of
 * it. */
static int batch_receive(struct batch *batch)
{
	while (batch->count < BATCH_MAX / 2) {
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
		batch->arrivals[batch->count++].fd = -1;
	}
	return 0;
}

static int batch_accept(struct batch *batch)
{
	while (batch->count < BATCH_MAX) {
		struct owner_query *query = &batch->queries[batch->count];
		int fd = loopback_accept(batch->loopback, &query->client);

		if (fd < 0)
			return fd;
		query->protocol = IPPROTO_TCP;
		batch->arrivals[batch->count].is_redirected = redirect_read_destination(fd, &query->server);
		batch->arrivals[batch->count++].fd = fd;
	}
	return 0;
}

static void loopback_on_ready(void *data, unsigned ready)
{
	struct loopback *loopback = data;
	struct batch *batch = calloc(1, sizeof(*batch));
	int received = -ENOMEM, r = -ENOMEM;

	(void)ready;
	if (batch) {
		batch->loopback = loopback;
		received = batch_receive(batch);
		r = batch_accept(batch);
		batch_settle(batch);
	}
	/* Whatever comes from now on is from the members of now. */
	if (received == -EAGAIN && r == -EAGAIN && loopback->members.next == loopback->members.prev)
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
	*loopback = (struct loopback){
		.loop = loop, .workers = workers, .netns = NETNS_CLOSED, .listener_fd = -1, .resolver_fd = -1
	};
	list_init(&loopback->members);
	r = netns_open(&loopback->netns, fault);
	if (r == 0 && (r = loopback_open_ports(loopback)) < 0)
		fault_set(fault, r, "set up the proxy's and the resolver's ports");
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
	if (loopback->is_searching)
		return;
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

void loopback_join(struct loopback *loopback, struct loopback_member *member, pid_t pid,
		   const struct loopback_events *events)
{
	loopback->has_had_others |= !list_is_empty(&loopback->members);
	*member = (struct loopback_member){
		.loopback = loopback, .events = events, .serial = ++loopback->last_serial, .pid = pid
	};
	list_append(&loopback->members, &member->link);
}

static bool loopback_has_waiting(const struct loopback *loopback)
{
	struct pollfd ports[] = { { .fd = loopback->listener_fd, .events = POLLIN },
				  { .fd = loopback->resolver_fd, .events = POLLIN } };

	return poll(ports, COUNT_OF(ports), 0) != 0;
}

void loopback_flush(struct loopback *loopback)
{
	if (loopback_sole_member(loopback) && !loopback->is_searching && loopback_has_waiting(loopback))
		loopback_on_ready(loopback, POLLIN);
}

/* What a job leaves waiting must not pass for the next one's. */
void loopback_leave(struct loopback_member *member)
{
	struct loopback *loopback = TAKE(member->loopback);

	if (!loopback)
		return;
	list_remove(&member->link);
	loopback->has_had_others =
		loopback->members.next != loopback->members.prev || loopback_has_waiting(loopback);
}

int loopback_redirect(struct loopback *loopback, struct fault *fault)
{
	struct in_addr base = { htonl(DNS_RANGE_BASE) };

	if (loopback->redirect_status == 0)
		loopback->redirect_status = redirect_install(&loopback->netns, SANDBOX_PROXY_PORT) ?: redirect_add_range(&loopback->netns, base, DNS_RANGE_BITS) ?: 1;
	if (loopback->redirect_status > 0)
		return 0;
	fault_set(fault, loopback->redirect_status, "lead direct connections to the proxy with nftables");
	return fault_remedy(fault,
			    "load the kernel modules nf_tables, nft_ct, nft_nat and nft_chain_nat, or have "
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

bool loopback_is_used(const struct loopback *loopback)
{
	return loopback && !list_is_empty(&loopback->members);
}
