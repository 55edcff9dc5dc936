#include "sched/loopback/handshake.h"

#include <linux/filter.h>
#include <netinet/ip.h>
#include <netinet/tcp.h>

#include "base/cleanup.h"

#define FLAGS_OFFSET 13 /* in TCP's header */
#define LOAD_MARK BPF_STMT(BPF_LD | BPF_W | BPF_ABS, SKF_AD_OFF + SKF_AD_MARK)
#define KEEP BPF_STMT(BPF_RET | BPF_K, UINT32_MAX)
#define DROP BPF_STMT(BPF_RET | BPF_K, 0)

static int filter_attach(int fd, struct sock_filter *steps, size_t count)
{
	struct sock_fprog program = { count, steps };

	return errno_result(setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof(program)));
}

int handshake_hold(const struct netns *netns, int listener_fd, uint16_t port)
{
	/* A raw socket's filter begins at IP's header, and a listener's at TCP's. */
	struct sock_filter only_unmarked_syn[] = {
		BPF_STMT(BPF_LDX | BPF_B | BPF_MSH, 0),
		BPF_STMT(BPF_LD | BPF_H | BPF_IND, offsetof(struct tcphdr, dest)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, port, 0, 6),
		BPF_STMT(BPF_LD | BPF_B | BPF_IND, FLAGS_OFFSET),
		BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, TH_ACK, 4, 0),
		BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, TH_SYN, 0, 3),
		LOAD_MARK,
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0, 0, 1),
		KEEP,
		DROP,
	};
	struct sock_filter no_unmarked_syn[] = {
		BPF_STMT(BPF_LD | BPF_B | BPF_ABS, FLAGS_OFFSET),
		BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, TH_SYN, 0, 2),
		LOAD_MARK,
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0, 1, 0),
		KEEP,
		DROP,
	};
	AUTO(close) int fd = netns_socket(netns, AF_INET, SOCK_RAW, IPPROTO_TCP);
	int r = fd < 0 ? fd : filter_attach(fd, &(struct sock_filter)DROP, 1);

	if (r < 0)
		return r;
	if (setsockopt(fd, SOL_IP, IP_HDRINCL, &(int){ 1 }, sizeof(int)) < 0 ||
	    setsockopt(fd, SOL_SOCKET, SO_MARK, &(int){ 1 }, sizeof(int)) < 0)
		return -errno;
	/* Room for a burst of connections during a search. */
	setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &(int){ 1 << 20 }, sizeof(int));
	/* What came before the filter is not held. */
	while (recv(fd, NULL, 0, 0) >= 0)
		continue;
	r = filter_attach(fd, only_unmarked_syn, COUNT_OF(only_unmarked_syn));
	return r ?: filter_attach(listener_fd, no_unmarked_syn, COUNT_OF(no_unmarked_syn)) ?: fd_take(&fd);
}

static struct tcphdr *tcp_header(struct handshake *handshake)
{
	return (struct tcphdr *)(handshake->headers + (size_t)((struct iphdr *)handshake->headers)->ihl * 4);
}

/* Linux wrote the headers, as jobs have no raw sockets. Data, as of TCP Fast Open, is left for TCP to repeat.
 */
int handshake_receive(int fd, struct handshake *ret, struct sockaddr_in *ret_client,
		      struct sockaddr_in *ret_server)
{
	const struct iphdr *ip = (const struct iphdr *)ret->headers;
	const struct tcphdr *tcp;

	if (recv(fd, ret->headers, sizeof(ret->headers), 0) < 0)
		return -errno;
	tcp = tcp_header(ret);
	ret->size = (size_t)(ip->ihl + tcp->doff) * 4;
	*ret_client = (struct sockaddr_in){ AF_INET, tcp->source, { ip->saddr }, { 0 } };
	*ret_server = (struct sockaddr_in){ AF_INET, tcp->dest, { ip->daddr }, { 0 } };
	return 0;
}

static uint32_t words_add(const void *data, size_t size)
{
	const unsigned char *bytes = data;
	uint32_t sum = 0;

	for (size_t i = 0; i < size; i += 2)
		sum += bytes[i] << 8 | bytes[i + 1];
	return sum;
}

/* Loopback leaves TCP's checksum unfinished. Linux fills in IP's, and the length. */
void handshake_release(int fd, struct handshake *handshake)
{
	const struct iphdr *ip = (const struct iphdr *)handshake->headers;
	struct sockaddr_in to = { .sin_family = AF_INET, .sin_addr.s_addr = ip->daddr };
	struct tcphdr *tcp = tcp_header(handshake);
	size_t size = (size_t)tcp->doff * 4;
	uint32_t sum;

	tcp->check = 0;
	sum = words_add(&ip->saddr, 4) + words_add(&ip->daddr, 4) + IPPROTO_TCP + size + words_add(tcp, size);
	while (sum > UINT16_MAX)
		sum = (sum & UINT16_MAX) + (sum >> 16);
	tcp->check = htons(~sum);
	sendto(fd, handshake->headers, handshake->size, 0, (struct sockaddr *)&to, sizeof(to));
}

void claims_add(struct claims *claims, const struct owner_query *query, uint64_t serial)
{
	claims_take(claims, query);
	claims->entries[claims->count++ % CLAIMS_MAX] =
		(struct claim){ query->client, query->server, serial };
}

uint64_t claims_take(struct claims *claims, const struct owner_query *query)
{
	for (struct claim *claim = claims->entries; claim < claims->entries + CLAIMS_MAX; claim++) {
		uint64_t serial = claim->serial;

		if (serial && ends_equal(&claim->client, &query->client) &&
		    ends_equal(&claim->server, &query->server)) {
			claim->serial = 0;
			return serial;
		}
	}
	return 0;
}
