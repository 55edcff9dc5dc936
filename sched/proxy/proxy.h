/* What all of one job's connections share. Once proxy_load returns, any thread may call the rest. */
#pragma once

#include <openssl/types.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>

#include "base/jsonx.h"

struct proxy {
	struct net_rules *rules;
	struct injector *injector;
	struct ca *ca; /* NULL: TLS can't be terminated */
	struct upstream *upstream;
	unsigned connection_limit, idle_seconds;
	int control_fd;
	int stop_fd; /* readable once the proxy is ending */
	atomic_int
		sending; /* direct connections on which the job may have sent more than has been passed on */
	sem_t git_turns; /* bounds the bodies that forward-git.c holds at once */
	pthread_mutex_t event_lock; /* writes to control_fd */
};

/* Call proxy_clear afterwards, even if this fails. */
int proxy_load(struct proxy *proxy, int control_fd, const json_t *plan, struct fault *fault);
void proxy_clear(struct proxy *proxy);

/* Call before any thread starts. */
int proxy_confine(const struct proxy *proxy, struct fault *fault);

/* Serves until the control socket ends. */
int proxy_serve(struct proxy *proxy, int connections_fd, struct fault *fault);

void proxy_send_event(struct proxy *proxy, const json_t *event);

/* Whether the daemon is ending it for a reload. */
bool proxy_is_replaced(const struct proxy *proxy);

/* Polls one or two descriptors. -ETIMEDOUT after the idle time; -ECANCELED once the proxy is ending. */
int proxy_wait(const struct proxy *proxy, struct pollfd *wishes, size_t count);
