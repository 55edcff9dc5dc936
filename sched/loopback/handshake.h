/*
 * Holds back the first segment (SYN) of each connection to the proxy's listener, until the caller releases
 * it. Meanwhile the client can't finish connecting, and so still has its socket open, by which its job is
 * found. Otherwise a program that writes and closes at once would be gone before the search.
 *
 * A socket filter makes the listener ignore a SYN without a mark, which no job can set. A raw socket gets a
 * copy, and sends it again with the mark. If a copy is lost, TCP repeats it.
 */
#pragma once

#include <netinet/in.h>

#include "sched/loopback/owner.h"

struct handshake {
	size_t size;
	_Alignas(uint32_t) unsigned char headers[120]; /* IP's and TCP's, at their longest */
};

/* From now on. Returns the raw socket, or a negative errno, and then nothing is held. */
int handshake_hold(const struct netns *netns, int listener_fd, uint16_t port);

/* Sets the two ends as the listener will see them. -EAGAIN once nothing waits. */
int handshake_receive(int fd, struct handshake *ret, struct sockaddr_in *ret_client,
		      struct sockaddr_in *ret_server);

void handshake_release(int fd, struct handshake *handshake);

/* Whose each connection is, from its release until it is accepted. The oldest give way. A zeroed one is
 * empty. */
#define CLAIMS_MAX 256
struct claims {
	size_t count; /* all private */
	struct claim {
		struct sockaddr_in client, server;
		uint64_t serial;
	} entries[CLAIMS_MAX];
};

/* serial names a job, or is 0 for none. It replaces any claim for the same two ends. */
void claims_add(struct claims *claims, const struct owner_query *query, uint64_t serial);
uint64_t claims_take(struct claims *claims, const struct owner_query *query);
