/*
 * Leads TCP connections to addresses outside 127/8, on any port, to the proxy's listener.
 *
 * A route makes such addresses local, and an nftables rule changes the destination. So no port is bound for
 * them, and a job's own server can have any. Errors are negative errnos.
 */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>

#include "sched/sandbox/netns.h"

#define REDIRECT_MODULES "nf_tables, nft_ct, nft_nat and nft_chain_nat"

/* Gives loopback an address of each family that is not a loopback one, for want of which AI_ADDRCONFIG finds
 * no host. */
int redirect_add_addresses(const struct netns *netns, struct in_addr own);

/* Once. The listener must be bound to this port of 0.0.0.0. */
int redirect_install(const struct netns *netns, uint16_t port);

/* Makes a range lead there. It may be repeated. */
int redirect_add_range(const struct netns *netns, struct in_addr base, unsigned bits);

/*
 * Before a connection is accepted: turns the listener's end into what the client has connected to. That holds
 * if the client has not chosen its own address.
 */
void redirect_guess_destination(const struct sockaddr_in *client, struct sockaddr_in *server);

/* For an accepted connection: sets what the client has connected to, and returns whether it was redirected.
 */
bool redirect_read_destination(int fd, struct sockaddr_in *ret);
