#include "sched/loopback/redirect.h"

#include <arpa/inet.h>
#include <assert.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter_ipv4.h>
#include <linux/rtnetlink.h>
#include <netinet/ip.h>
#include <stdint.h>
#include <string.h>

#define TABLE "workfs"
#define LOOPBACK_INDEX 1
#define OWN_ADDRESS_V6 "2001:2::1" /* for benchmarks, as 198.18/15 is */
/*
 * A connection to port P is sent to this address plus P. Were all sent to one, two that differ only in P
 * would collide, and Linux would change the client's port, by which its job is found.
 */
#define TARGET_BASE 0x7ffe0000

/* Netlink messages, to be sent together. Their sizes are fixed, and fit. */
struct request {
	_Alignas(struct nlmsghdr) char data[2048];
	size_t size;
	struct nlmsghdr *last;
	unsigned answers;
};

static void *request_add(struct request *request, const void *data, size_t size)
{
	char *start = request->data + request->size;

	assert(request->size + NLMSG_ALIGN(size) <= sizeof(request->data));
	memcpy(start, data, size);
	request->size += NLMSG_ALIGN(size);
	if (request->last)
		request->last->nlmsg_len = request->data + request->size - (char *)request->last;
	return start;
}

static void message_start(struct request *request, unsigned type, unsigned flags, const void *head,
			  size_t size)
{
	struct nlmsghdr header = { .nlmsg_type = type, .nlmsg_flags = NLM_F_REQUEST | flags };

	request->last = NULL;
	request->last = request_add(request, &header, sizeof(header));
	request_add(request, head, size);
	request->answers += (flags & NLM_F_ACK) != 0;
}

static void put(struct request *request, unsigned type, const void *data, size_t size)
{
	request_add(request, &(struct nlattr){ NLA_HDRLEN + size, type }, NLA_HDRLEN);
	request_add(request, data, size);
}

static void put_text(struct request *request, unsigned type, const char *text)
{
	put(request, type, text, strlen(text) + 1);
}

/* nftables takes numbers in network order. */
static void put_number(struct request *request, unsigned type, uint32_t number)
{
	put(request, type, &(uint32_t){ htonl(number) }, sizeof(number));
}

static struct nlattr *nest_open(struct request *request, unsigned type)
{
	return request_add(request, &(struct nlattr){ 0, NLA_F_NESTED | type }, NLA_HDRLEN);
}

static void nest_close(struct request *request, struct nlattr *nest)
{
	nest->nla_len = request->data + request->size - (char *)nest;
}

/* The kernel has answered by the time that send returns. */
static int request_send(const struct request *request, int fd)
{
	struct {
		struct nlmsghdr header;
		struct nlmsgerr answer;
	} reply;

	if (send(fd, request->data, request->size, 0) < 0)
		return -errno;
	for (unsigned i = 0; i < request->answers; i++) {
		if (recv(fd, &reply, sizeof(reply), 0) != sizeof(reply) ||
		    reply.header.nlmsg_type != NLMSG_ERROR)
			return -EPROTO;
		if (reply.answer.error)
			return reply.answer.error;
	}
	return 0;
}

static int address_add(const struct netns *netns, int family, const void *address, size_t size)
{
	struct ifaddrmsg head = { family, size * 8, IFA_F_NODAD, RT_SCOPE_UNIVERSE, LOOPBACK_INDEX };
	struct request request = { 0 };

	message_start(&request, RTM_NEWADDR, NLM_F_CREATE | NLM_F_ACK, &head, sizeof(head));
	put(&request, IFA_LOCAL, address, size);
	return request_send(&request, netns->route_fd);
}

int redirect_add_addresses(const struct netns *netns, struct in_addr own)
{
	struct in6_addr own_v6;

	/* This one fails where there is no IPv6, and is then not needed. */
	inet_pton(AF_INET6, OWN_ADDRESS_V6, &own_v6);
	address_add(netns, AF_INET6, &own_v6, sizeof(own_v6));
	return address_add(netns, AF_INET, &own, sizeof(own));
}

int redirect_add_range(const struct netns *netns, struct in_addr base, unsigned bits)
{
	struct rtmsg head = { .rtm_family = AF_INET,
			      .rtm_dst_len = bits,
			      .rtm_table = RT_TABLE_LOCAL,
			      .rtm_protocol = RTPROT_STATIC,
			      .rtm_scope = RT_SCOPE_HOST,
			      .rtm_type = RTN_LOCAL };
	struct request request = { 0 };

	base.s_addr &= bits ? htonl(UINT32_MAX << (32 - bits)) : 0;
	message_start(&request, RTM_NEWROUTE, NLM_F_CREATE | NLM_F_REPLACE | NLM_F_ACK, &head, sizeof(head));
	put(&request, RTA_DST, &base, sizeof(base));
	put(&request, RTA_OIF, &(int){ LOOPBACK_INDEX }, sizeof(int));
	return request_send(&request, netns->route_fd);
}

/* One step of a rule. A field is a number, or with a size, that many of the number's first bytes as data. */
#define VERDICT SIZE_MAX /* in place of a size */
struct expression {
	const char *name;
	struct field {
		unsigned type;
		uint32_t number;
		size_t size;
	} fields[5];
};

/* clang-format off */
#define LOAD(base, offset, size) { "payload", { { NFTA_PAYLOAD_DREG, NFT_REG_1, 0 }, { NFTA_PAYLOAD_BASE, base, 0 }, \
	{ NFTA_PAYLOAD_OFFSET, offset, 0 }, { NFTA_PAYLOAD_LEN, size, 0 } } }
#define IF_IS(number, size) { "cmp", { { NFTA_CMP_SREG, NFT_REG_1, 0 }, { NFTA_CMP_OP, NFT_CMP_EQ, 0 }, \
	{ NFTA_CMP_DATA, number, size } } }
#define IF_BYTE_IS(byte) IF_IS((byte) << 24, 1)
/* clang-format on */

static void put_field(struct request *request, const struct field *field)
{
	struct nlattr *nest;

	if (!field->size) {
		put_number(request, field->type, field->number);
		return;
	}
	nest = nest_open(request, field->type);
	if (field->size == VERDICT) {
		struct nlattr *verdict = nest_open(request, NFTA_DATA_VERDICT);

		put_number(request, NFTA_VERDICT_CODE, field->number);
		nest_close(request, verdict);
	} else {
		put(request, NFTA_DATA_VALUE, &(uint32_t){ htonl(field->number) }, field->size);
	}
	nest_close(request, nest);
}

static void put_expression(struct request *request, const struct expression *expression)
{
	struct nlattr *element = nest_open(request, NFTA_LIST_ELEM), *data;

	put_text(request, NFTA_EXPR_NAME, expression->name);
	data = nest_open(request, NFTA_EXPR_DATA);
	for (size_t i = 0; i < COUNT_OF(expression->fields) && expression->fields[i].type; i++)
		put_field(request, &expression->fields[i]);
	nest_close(request, data);
	nest_close(request, element);
}

static void object_start(struct request *request, unsigned type)
{
	message_start(request, NFNL_SUBSYS_NFTABLES << 8 | type, NLM_F_CREATE | NLM_F_ACK,
		      &(struct nfgenmsg){ .nfgen_family = NFPROTO_IPV4 }, sizeof(struct nfgenmsg));
}

/* A chain on the output hook, named after its type. */
static void chain_add(struct request *request, const char *type, int priority)
{
	struct nlattr *nest;

	object_start(request, NFT_MSG_NEWCHAIN);
	put_text(request, NFTA_CHAIN_TABLE, TABLE);
	put_text(request, NFTA_CHAIN_NAME, type);
	put_text(request, NFTA_CHAIN_TYPE, type);
	nest = nest_open(request, NFTA_CHAIN_HOOK);
	put_number(request, NFTA_HOOK_HOOKNUM, NF_INET_LOCAL_OUT);
	put_number(request, NFTA_HOOK_PRIORITY, priority);
	nest_close(request, nest);
}

static void rule_add(struct request *request, const char *chain, const struct expression *rule)
{
	struct nlattr *nest;

	object_start(request, NFT_MSG_NEWRULE);
	request->last->nlmsg_flags |= NLM_F_APPEND;
	put_text(request, NFTA_RULE_TABLE, TABLE);
	put_text(request, NFTA_RULE_CHAIN, chain);
	nest = nest_open(request, NFTA_RULE_EXPRESSIONS);
	for (; rule->name; rule++)
		put_expression(request, rule);
	nest_close(request, nest);
}

/*
 * A job that connected to a target address itself would not be tracked, and could be taken for another job's
 * connection that is. Only the daemon's own packets have a mark (handshake.h).
 */
static const struct expression guard_targets[] = {
	LOAD(NFT_PAYLOAD_NETWORK_HEADER, offsetof(struct iphdr, daddr), 2),
	IF_IS(TARGET_BASE, 2),
	{ "meta", { { NFTA_META_DREG, NFT_REG_1, 0 }, { NFTA_META_KEY, NFT_META_MARK, 0 } } },
	IF_IS(0, 4),
	{ "immediate",
	  { { NFTA_IMMEDIATE_DREG, NFT_REG_VERDICT, 0 }, { NFTA_IMMEDIATE_DATA, NF_DROP, VERDICT } } },
	{ 0 },
};

/* What jobs say to each other is not tracked, and so not redirected either. */
static const struct expression spare_loopback[] = {
	LOAD(NFT_PAYLOAD_NETWORK_HEADER, offsetof(struct iphdr, daddr), 1),
	IF_BYTE_IS(IN_LOOPBACKNET),
	{ .name = "notrack" },
	{ 0 },
};

int redirect_install(const struct netns *netns, uint16_t port)
{
	const struct expression redirect_tcp[] = {
		LOAD(NFT_PAYLOAD_NETWORK_HEADER, offsetof(struct iphdr, protocol), 1),
		IF_BYTE_IS(IPPROTO_TCP),
		LOAD(NFT_PAYLOAD_TRANSPORT_HEADER, 0, 4), /* the two ports */
		{ "bitwise",
		  { { NFTA_BITWISE_SREG, NFT_REG_1, 0 },
		    { NFTA_BITWISE_DREG, NFT_REG_1, 0 },
		    { NFTA_BITWISE_LEN, 4, 0 },
		    { NFTA_BITWISE_MASK, UINT16_MAX, 4 },
		    { NFTA_BITWISE_XOR, TARGET_BASE, 4 } } },
		{ "immediate",
		  { { NFTA_IMMEDIATE_DREG, NFT_REG_2, 0 },
		    { NFTA_IMMEDIATE_DATA, (uint32_t)port << 16, 2 } } },
		{ "nat",
		  { { NFTA_NAT_TYPE, NFT_NAT_DNAT, 0 },
		    { NFTA_NAT_FAMILY, NFPROTO_IPV4, 0 },
		    { NFTA_NAT_REG_ADDR_MIN, NFT_REG_1, 0 },
		    { NFTA_NAT_REG_PROTO_MIN, NFT_REG_2, 0 } } },
		{ 0 },
	};
	AUTO(close) int fd = netns_socket(netns, AF_NETLINK, SOCK_RAW, NETLINK_NETFILTER);
	struct nfgenmsg batch = { .res_id = htons(NFNL_SUBSYS_NFTABLES) };
	struct request request = { 0 };

	message_start(&request, NFNL_MSG_BATCH_BEGIN, 0, &batch, sizeof(batch));
	object_start(&request, NFT_MSG_NEWTABLE);
	put_text(&request, NFTA_TABLE_NAME, TABLE);
	chain_add(&request, "filter", NF_IP_PRI_RAW);
	rule_add(&request, "filter", guard_targets);
	rule_add(&request, "filter", spare_loopback);
	chain_add(&request, "nat", NF_IP_PRI_NAT_DST);
	rule_add(&request, "nat", redirect_tcp);
	message_start(&request, NFNL_MSG_BATCH_END, 0, &batch, sizeof(batch));
	return fd < 0 ? fd : request_send(&request, fd);
}

static bool is_target(const struct sockaddr_in *address)
{
	return (ntohl(address->sin_addr.s_addr) & ~UINT16_MAX) == TARGET_BASE;
}

/* On a local route, Linux takes the destination's address for the source too. */
void redirect_guess_destination(const struct sockaddr_in *client, struct sockaddr_in *server)
{
	if (!is_target(server))
		return;
	server->sin_port = htons(ntohl(server->sin_addr.s_addr) & UINT16_MAX);
	server->sin_addr = client->sin_addr;
}

bool redirect_read_destination(int fd, struct sockaddr_in *ret)
{
	socklen_t size = sizeof(*ret);

	getsockname(fd, (struct sockaddr *)ret, &size);
	return is_target(ret) && getsockopt(fd, SOL_IP, SO_ORIGINAL_DST, ret, &size) == 0;
}
