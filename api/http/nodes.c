#include "api/http/nodes.h"

#include <string.h>

#include "api/http/advertise.h"
#include "api/http/routes.h"
#include "base/log.h"
#include "sched/peers/peer-auth.h"
#include "sched/peers/peer-serve.h"

/* To forget a sender would let its requests be replayed, so those past this many must use the volume. */
#define SENDERS_MAX 16384

struct sender {
	struct list link;
	char inbox[MAIL_NAME_SIZE];
	struct serials serials;
};

struct nodes {
	struct node_address address;
	char key[MAIL_KEY_SIZE];
	struct list senders; /* the newest first */
	size_t sender_count;
};

struct incoming {
	struct peer_call call;
	struct exchange *exchange;
	char signature[SIGNATURE_SIZE];
};

static struct sender *nodes_find_sender(struct nodes *nodes, const char *inbox)
{
	struct sender *added;

	LIST_EACH (sender, &nodes->senders, struct sender, link) {
		if (strcmp(sender->inbox, inbox) == 0)
			return sender;
	}
	added = nodes->sender_count < SENDERS_MAX ? calloc(1, sizeof(*added)) : NULL;
	if (!added)
		return NULL;
	memcpy(added->inbox, inbox, sizeof(added->inbox));
	list_append(nodes->senders.next, &added->link);
	nodes->sender_count++;
	return added;
}

static bool incoming_is_genuine(struct incoming *incoming, const char *body, size_t size)
{
	struct service *service = exchange_service(incoming->exchange);
	struct envelope envelope = { service->scheduler->node.inbox,
				     exchange_header(incoming->exchange, PEER_AUTH_SENDER_HEADER),
				     exchange_header(incoming->exchange, PEER_AUTH_SERIAL_HEADER) };
	struct sender *sender;

	if (!service->nodes || !envelope.sender || strlen(envelope.sender) != MAIL_NAME_SIZE - 1 ||
	    !envelope.serial || size > PEER_AUTH_BODY_MAX ||
	    !peer_auth_sign_request(service->nodes->key, &envelope, body, size, incoming->signature) ||
	    !peer_auth_matches(exchange_header(incoming->exchange, PEER_AUTH_HEADER), incoming->signature))
		return false;
	sender = nodes_find_sender(service->nodes, envelope.sender);
	return sender && serials_take(&sender->serials, strtoull(envelope.serial, NULL, 10));
}

static void incoming_reply(struct peer_call *call, bool is_whole)
{
	struct incoming *incoming = CONTAINER_OF(call, struct incoming, call);
	struct exchange *exchange = incoming->exchange;
	char signature[SIGNATURE_SIZE];

	if (is_whole && peer_auth_sign_answer(exchange_service(exchange)->nodes->key, incoming->signature,
					      &call->answer, signature)) {
		exchange_set_header(exchange, PEER_AUTH_HEADER, "%s", signature);
		exchange_reply(exchange, 200, "application/octet-stream", buffer_front(&call->answer),
			       buffer_size(&call->answer));
	} else {
		exchange_refuse(exchange, 500, "there is no memory for the answer");
	}
	buffer_clear(&call->answer);
}

static void forward_handle(struct exchange *exchange)
{
	struct incoming *incoming = exchange_alloc(exchange, sizeof(*incoming), NULL);
	AUTO(json_decref) json_t *request = NULL;
	size_t size = 0;
	const char *body = exchange_body(exchange, &size);

	if (!incoming)
		return;
	incoming->exchange = exchange;
	incoming->call.reply = incoming_reply;
	if (!incoming_is_genuine(incoming, body, size)) {
		exchange_refuse(exchange, 403, "only the nodes of this volume may use this route");
		return;
	}
	request = json_loadb(body, size, 0, NULL);
	peer_call_start(&incoming->call, &exchange_service(exchange)->scheduler->peers, request);
}

static const struct http_route routes[] = {
	{ .method = "POST",
	  .pattern = PEER_AUTH_PATH,
	  .body = HTTP_BODY_BYTES,
	  .handle = forward_handle,
	  .is_open = true },
	{ 0 },
};

const struct http_adapter nodes_adapter = { .routes = routes };

int nodes_start(struct service *service, const char *bound_url, const char *certificate, struct fault *fault)
{
	struct scheduler *scheduler = service->scheduler;
	AUTO(free) struct nodes *nodes = calloc(1, sizeof(*nodes));

	if (!nodes)
		return fault_set(fault, -ENOMEM, "listen for other nodes");
	if (advertise_url(bound_url, scheduler->node.config->advertise_address, &nodes->address, fault) < 0 ||
	    (certificate && advertise_pin(certificate, &nodes->address, fault) < 0))
		return fault->code;
	/* A full volume must not stop the daemon that can make room. */
	if (mail_key(scheduler->node.volume, nodes->key, fault) < 0) {
		fault_wrap(fault, "other nodes must ask through the volume");
		log_fault(fault);
		return 0;
	}
	list_init(&nodes->senders);
	scheduler->node.address = &nodes->address;
	service->nodes = TAKE(nodes);
	return 0;
}

void nodes_free(struct nodes *nodes)
{
	if (!nodes)
		return;
	LIST_EACH (sender, &nodes->senders, struct sender, link)
		free(sender);
	free(nodes);
}
