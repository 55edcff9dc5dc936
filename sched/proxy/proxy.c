#include "sched/proxy/proxy.h"

#include <ifaddrs.h>
#include <string.h>
#include <sys/eventfd.h>

#include "base/frame.h"
#include "sched/egress/ca.h"
#include "sched/egress/inject.h"
#include "sched/egress/protocol.h"
#include "sched/egress/rules.h"
#include "sched/proxy/upstream.h"

#define DEFAULT_CONNECTIONS 256
#define DEFAULT_IDLE_SECONDS 900
#define LIMIT_MAX 86400
#define GIT_TURNS 4

/* NULL also for a null. */
static const json_t *member(const json_t *object, const char *key)
{
	const json_t *value = json_object_get(object, key);

	return json_is_null(value) ? NULL : value;
}

static int load_limit(const json_t *plan, const char *key, unsigned *limit, struct fault *fault)
{
	const json_t *value = member(member(plan, "limits"), key);

	if (!value)
		return 0;
	if (json_integer_value(value) < 1 || json_integer_value(value) > LIMIT_MAX)
		return fault_say(fault, -EINVAL, "limits.%s is not a number from 1 to %d", key, LIMIT_MAX);
	*limit = json_integer_value(value);
	return 0;
}

static int load_listeners(struct net_rules *rules, const json_t *listeners, struct fault *fault)
{
	for (size_t i = 0; i < json_array_size(listeners); i++) {
		struct address address;
		const char *text;
		int port;

		if (json_unpack(json_array_get(listeners, i), "{s:s,s:i}", "address", &text, "port", &port) ||
		    !address_parse(text, &address))
			return fault_say(fault, -EINVAL, "listeners[%zu] is not an address and a port", i);
		if (net_rules_add_listener(rules, &address, port) < 0)
			return fault_set(fault, -ENOMEM, "note a listener");
	}
	return 0;
}

static int load_local_addresses(struct net_rules *rules, struct fault *fault)
{
	struct address address;
	struct ifaddrs *all;
	int r = errno_result(getifaddrs(&all));

	if (r == 0) {
		for (struct ifaddrs *one = all; one && r == 0; one = one->ifa_next)
			if (one->ifa_addr && address_from_socket(one->ifa_addr, &address))
				r = net_rules_add_local(rules, &address);
		freeifaddrs(all);
	}
	return r < 0 ? fault_set(fault, r, "list this machine's addresses") : 0;
}

int proxy_load(struct proxy *proxy, int control_fd, const json_t *plan, struct fault *fault)
{
	const char *trusted = json_string_value(member(plan, "trusted"));
	int r;

	*proxy = (struct proxy){
		.connection_limit = DEFAULT_CONNECTIONS,
		.idle_seconds = DEFAULT_IDLE_SECONDS,
		.control_fd = control_fd,
		.stop_fd = errno_result(eventfd(0, EFD_CLOEXEC)),
		.event_lock = PTHREAD_MUTEX_INITIALIZER,
	};
	sem_init(&proxy->git_turns, 0, GIT_TURNS);
	if (proxy->stop_fd < 0)
		return fault_set(fault, proxy->stop_fd, "make an eventfd");
	if (!member(plan, "rules"))
		return fault_say(fault, -EINVAL, "the plan has no rules");
	r = net_rules_load(member(plan, "rules"), &proxy->rules, fault);
	r = r ?: load_listeners(proxy->rules, member(plan, "listeners"), fault);
	r = r ?: load_local_addresses(proxy->rules, fault);
	r = r ?: load_limit(plan, "connections", &proxy->connection_limit, fault);
	r = r ?: load_limit(plan, "idle_seconds", &proxy->idle_seconds, fault);
	r = r ?: injector_new(member(plan, "credentials"), &proxy->injector, fault);
	r = r ?: upstream_new(member(plan, "upstream"), trusted, &proxy->upstream, fault);
	if (r == 0 && member(plan, "ca"))
		r = ca_from_json(member(plan, "ca"), &proxy->ca, fault);
	return r;
}

void proxy_clear(struct proxy *proxy)
{
	if (proxy->rules)
		net_rules_free(TAKE(proxy->rules));
	if (proxy->injector)
		injector_free(TAKE(proxy->injector));
	if (proxy->ca)
		ca_free(TAKE(proxy->ca));
	if (proxy->upstream)
		upstream_free(TAKE(proxy->upstream));
	fd_close(&proxy->stop_fd);
}

void proxy_send_event(struct proxy *proxy, const json_t *event)
{
	pthread_mutex_lock(&proxy->event_lock);
	/* Nothing may go out unrecorded. */
	if (!event || frame_send_json(proxy->control_fd, PROXY_FRAME_EVENT, event) < 0)
		eventfd_write(proxy->stop_fd, 1);
	pthread_mutex_unlock(&proxy->event_lock);
}

bool proxy_is_replaced(const struct proxy *proxy)
{
	char mark;

	return recv(proxy->control_fd, &mark, 1, MSG_PEEK | MSG_DONTWAIT) == 1 && mark == PROXY_MARK_REPLACED;
}

int proxy_wait(const struct proxy *proxy, struct pollfd *wishes, size_t count)
{
	struct pollfd all[3] = { { .fd = proxy->stop_fd, .events = POLLIN } };
	int r;

	memcpy(all + 1, wishes, count * sizeof(*wishes));
	do
		r = errno_result(poll(all, count + 1, (int)proxy->idle_seconds * 1000));
	while (r == -EINTR);
	if (r <= 0)
		return r ?: -ETIMEDOUT;
	memcpy(wishes, all + 1, count * sizeof(*wishes));
	return all[0].revents ? -ECANCELED : 0;
}
