/* Where one tunnel or request is going, whether it may, and what became of it. It ends as one event. */
#pragma once

#include "sched/egress/rules.h"
#include "sched/net/git-request.h"
#include "sched/proxy/proxy.h"

#define ROUTE_ADDRESSES_MAX 16

struct injection;

struct route {
	struct proxy *proxy;
	char host[HOST_SIZE];
	int port;
	bool is_tls;
	bool is_direct;  /* the job has connected to the host's address, and knows of no proxy */
	bool is_sending; /* it counts in the proxy's sending */
	bool needs_inspection;
	bool is_hung_up;      /* its reason says that the job left, which is also how a reload looks */
	enum git_request git; /* GIT_OTHER, unless the request writes under a git limit */

	/* Once resolved: the upstream proxy's URL, or else the addresses that the rules allow. */
	const char *upstream;
	struct address addresses[ROUTE_ADDRESSES_MAX];
	size_t address_count;

	const char *method, *target;       /* borrowed; NULL for a tunnel */
	const char *verdict;               /* NULL until it is refused or fails */
	const struct injection *injection; /* borrowed; knows which credentials were put in */
	unsigned status;
	char address[ADDRESS_TEXT_SIZE], rule[384], reason[1024];
	uint64_t sent, received;
	int64_t started_us;
};

/* Reads HOST[:PORT]. A default_port of 0 makes the port required. */
bool route_parse_authority(const char *text, size_t size, int default_port, char host[HOST_SIZE], int *port);

/* Each of these returns 0, or a negative errno once it has set verdict, status and reason. */

int route_check_host(struct route *route);
int route_check_request(struct route *route);

/* For a second method that the request names: the rules, and each credential that it gets, must allow it. */
int route_check_other_method(struct route *route, const char *method);

/* For a ref that the request pushes, or "" for an LFS upload: likewise. */
int route_check_push(struct route *route, const char *ref);

/* For the name in a tunnelled ClientHello. */
int route_check_server_name(struct route *route, const char *name);

/* Only for a route that has passed a check, since a query to DNS carries the name out. */
int route_resolve(struct route *route);

PRINTF_LIKE(3) int route_refuse(struct route *route, unsigned status, const char *format, ...);
PRINTF_LIKE(3) int route_fail(struct route *route, unsigned status, const char *format, ...);

/* Sets only the reason. Reasons are made printable ASCII, so they fit in a header. */
PRINTF_LIKE(2) void route_note(struct route *route, const char *format, ...);

/* All that the job sends has been passed on, or never will be. */
void route_end_sending(struct route *route);

/* Sends the event, unless no host was ever named. */
void route_report(const struct route *route);
