#include "sched/proxy/route.h"

#include <netdb.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "sched/egress/inject.h"
#include "sched/proxy/upstream.h"

#define EVENT_PATH_MAX 1024
#define EVENT_METHOD_MAX 32
#define CUT_BY_RELOAD "a reload changed the job's credentials or network settings, and cut the connection"

bool route_parse_authority(const char *text, size_t size, int default_port, char host[HOST_SIZE], int *port)
{
	char copy[HOST_SIZE + 16], name[HOST_SIZE], *colon;
	long number = default_port;

	if (size >= sizeof(copy))
		return false;
	*(char *)mempcpy(copy, text, size) = 0;
	colon = strchr(copy[0] == '[' ? strchrnul(copy, ']') : copy, ':');
	if (colon) {
		*colon++ = 0;
		number = colon[strspn(colon, "0123456789")] ? 0 : strtol(colon, NULL, 10);
	}
	if (number < 1 || number > UINT16_MAX || !host_normalize(copy, name))
		return false;
	snprintf(host, HOST_SIZE, "%s", name);
	*port = (int)number;
	return true;
}

__attribute__((format(printf, 2, 0))) static void set_reason(struct route *route, const char *format,
							     va_list values)
{
	vsnprintf(route->reason, sizeof(route->reason), format, values);
	for (char *c = route->reason; *c; c++)
		if (*c < ' ' || *c > '~')
			*c = '?';
}

void route_note(struct route *route, const char *format, ...)
{
	va_list values;

	va_start(values, format);
	set_reason(route, format, values);
	va_end(values);
}

int route_refuse(struct route *route, unsigned status, const char *format, ...)
{
	va_list values;

	va_start(values, format);
	set_reason(route, format, values);
	va_end(values);
	route->verdict = "refused";
	route->status = status;
	return -EACCES;
}

int route_fail(struct route *route, unsigned status, const char *format, ...)
{
	va_list values;

	va_start(values, format);
	set_reason(route, format, values);
	va_end(values);
	route->verdict = "failed";
	route->status = status;
	return -EIO;
}

static int take_verdict(struct route *route, const struct net_verdict *verdict)
{
	struct address address;

	if (!verdict->is_allowed && address_parse(route->host, &address))
		address_format(&address, route->address);
	snprintf(route->rule, sizeof(route->rule), "%s", verdict->rule);
	return verdict->is_allowed ? 0 : route_refuse(route, 403, "%s", verdict->message);
}

int route_check_host(struct route *route)
{
	const struct proxy *proxy = route->proxy;
	struct net_verdict verdict;

	net_rules_check_host(proxy->rules, route->host, route->port, &verdict);
	route->needs_inspection = verdict.needs_inspection ||
				  injector_covers(proxy->injector, true, route->host, route->port) ||
				  injector_covers(proxy->injector, false, route->host, route->port);
	return take_verdict(route, &verdict);
}

int route_check_request(struct route *route)
{
	struct endpoint_request request = { route->is_tls, route->host, route->port, route->method,
					    route->target };
	char repository[ENDPOINT_TARGET_SIZE_MAX + 1];
	struct net_verdict verdict;

	net_rules_check_request(route->proxy->rules, &request, &verdict);
	route->git = verdict.has_git_limit ? git_request_read(&request, repository) : GIT_OTHER;
	return take_verdict(route, &verdict);
}

int route_check_push(struct route *route, const char *ref)
{
	struct endpoint_request request = { route->is_tls, route->host, route->port, route->method,
					    route->target };
	struct inject_target target = { route->is_tls, route->host, route->port, route->method,
					route->target };
	const char *name = injector_find_barred(route->proxy->injector, &target, ref);
	struct net_verdict verdict;

	if (!net_rules_check_push(route->proxy->rules, &request, ref, &verdict) || !name)
		return take_verdict(route, &verdict);
	snprintf(route->rule, sizeof(route->rule), "credentials.%s.endpoints", name);
	return route_refuse(route, 403, "%s in workfs.json does not allow this push", route->rule);
}

int route_check_other_method(struct route *route, const char *method)
{
	struct endpoint_request request = { route->is_tls, route->host, route->port, method, route->target };
	struct inject_target target = { route->is_tls, route->host, route->port, route->method,
					route->target };
	const char *name = injector_find_limited(route->proxy->injector, &target, method);
	struct net_verdict verdict;

	if (!net_rules_check_request(route->proxy->rules, &request, &verdict))
		return take_verdict(route, &verdict);
	if (verdict.has_git_limit)
		return route_refuse(route, 403,
				    "no header may override the method of a write to a limited remote");
	if (!name)
		return 0;
	snprintf(route->rule, sizeof(route->rule), "credentials.%s.endpoints", name);
	return route_refuse(route, 403,
			    "a header overrides the method with %.16s: add that to %s in workfs.json", method,
			    route->rule);
}

int route_check_server_name(struct route *route, const char *name)
{
	struct net_verdict verdict;
	char host[HOST_SIZE];

	if (host_normalize(name, host) &&
	    (!strcmp(host, route->host) ||
	     (net_rules_check_host(route->proxy->rules, host, route->port, &verdict) &&
	      !verdict.needs_inspection)))
		return 0;
	route->rule[0] = 0;
	return route_refuse(route, 403,
			    "the TLS ClientHello sent to %s names %s, which has no tunnel allowed",
			    route->host, name);
}

/* getaddrinfo can't be interrupted, so it has a thread that the proxy may leave behind when it ends. */
struct lookup {
	char host[HOST_SIZE];
	int answer_fd;
};

struct answer {
	int error;
	size_t count;
	struct address addresses[ROUTE_ADDRESSES_MAX];
};

static void *look_up(void *data)
{
	AUTO(free) struct lookup *lookup = data;
	struct addrinfo hints = { .ai_socktype = SOCK_STREAM }, *all = NULL;
	struct answer answer = { .error = getaddrinfo(lookup->host, NULL, &hints, &all) };

	for (struct addrinfo *one = all; one && answer.count < ROUTE_ADDRESSES_MAX; one = one->ai_next)
		answer.count += address_from_socket(one->ai_addr, &answer.addresses[answer.count]);
	if (all)
		freeaddrinfo(all);
	send(lookup->answer_fd, &answer, sizeof(answer), MSG_NOSIGNAL);
	close(lookup->answer_fd);
	return NULL;
}

static int ask_resolver(const struct route *route, struct answer *answer)
{
	AUTO(free) struct lookup *lookup = malloc(sizeof(*lookup));
	AUTO(close) int fd = -1;
	pthread_t thread;
	int pair[2], r;

	if (!lookup || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
		return errno_result(-1);
	fd = pair[0];
	lookup->answer_fd = pair[1];
	memcpy(lookup->host, route->host, HOST_SIZE);
	r = pthread_create(&thread, NULL, look_up, lookup);
	if (r) {
		close(pair[1]);
		return -r;
	}
	lookup = NULL;
	pthread_detach(thread);
	r = proxy_wait(route->proxy, &(struct pollfd){ .fd = fd, .events = POLLIN }, 1);
	return r ?: read(fd, answer, sizeof(*answer)) == sizeof(*answer) ? 0 : -EIO;
}

/* Keeps those that are allowed, and refuses if that leaves none. */
static int check_addresses(struct route *route, const struct answer *answer)
{
	struct net_verdict verdict = { 0 };

	for (size_t i = 0; i < answer->count; i++)
		if (net_rules_check_address(route->proxy->rules, route->host, route->port,
					    &answer->addresses[i], &verdict))
			route->addresses[route->address_count++] = answer->addresses[i];
	if (route->address_count)
		return 0;
	address_format(&answer->addresses[answer->count - 1], route->address);
	return take_verdict(route, &verdict);
}

int route_resolve(struct route *route)
{
	const char *upstream = upstream_choose(route->proxy->upstream, route);
	struct answer answer = { .count = 1 };
	int r = 0;

	if (address_parse(route->host, &answer.addresses[0])) {
		r = check_addresses(route, &answer);
	} else if (!upstream) {
		r = ask_resolver(route, &answer);
		if (r < 0 || answer.error || !answer.count)
			return route_fail(route, 502, "can't resolve %s: %s", route->host,
					  r < 0 ? strerrordesc_np(-r) : gai_strerror(answer.error));
		r = check_addresses(route, &answer);
	}
	if (r == 0)
		route->upstream = upstream;
	return r;
}

void route_end_sending(struct route *route)
{
	route->proxy->sending -= route->is_sending;
	route->is_sending = false;
}

static void add_text(json_t *event, const char *key, const char *text, size_t limit)
{
	if (text && text[0])
		json_object_set_new(event, key, jsonx_text(text, strnlen(text, limit)));
}

static void add_credentials(json_t *event, const struct injection *injection)
{
	const char *name;

	for (size_t i = 0; injection && (name = injection_used(injection, i)); i++) {
		if (i == 0)
			json_object_set_new(event, "credentials", json_array());
		json_array_append_new(json_object_get(event, "credentials"), json_string(name));
	}
}

void route_report(const struct route *route)
{
	json_int_t duration_ms = (clock_steady_us() - route->started_us) / 1000;
	AUTO(json_decref)
	json_t *event = json_pack("{s:s,s:s,s:i,s:I,s:I,s:I}", "verdict", route->verdict ?: "reached", "host",
				  route->host, "port", route->port, "sent", (json_int_t)route->sent,
				  "received", (json_int_t)route->received, "duration_ms", duration_ms);

	if (!route->host[0])
		return;
	add_text(event, "address", route->address, sizeof(route->address));
	add_text(event, "rule", route->rule, sizeof(route->rule));
	add_text(event, "reason",
		 route->is_hung_up && proxy_is_replaced(route->proxy) ? CUT_BY_RELOAD : route->reason,
		 sizeof(route->reason));
	add_credentials(event, route->injection);
	if (route->upstream)
		json_object_set_new(event, "upstream", json_true());
	if (route->target) {
		size_t size = strcspn(route->target, "?#");

		add_text(event, "method", route->method, EVENT_METHOD_MAX);
		add_text(event, "path", route->target, size < EVENT_PATH_MAX ? size : EVENT_PATH_MAX);
		if (route->status)
			json_object_set_new(event, "status", json_integer(route->status));
	}
	proxy_send_event(route->proxy, event);
}
