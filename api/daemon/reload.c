#include "api/daemon/reload.h"

#include <string.h>

#include "api/http/advertise.h"
#include "base/log.h"

struct kept {
	struct list link;
	struct config *config;       /* or NULL */
	struct node_address address; /* with the pin of a new certificate */
};

struct request {
	struct look_wait wait;
	struct reload *reload;
	struct caller *caller; /* or NULL */
};

/* A port can't gain or lose TLS while it has connections. */
static int reload_read_certificate(struct reload *reload, struct fault *fault)
{
	struct http_options chosen = http_options_choose(reload->options, &reload->config->http);
	json_t *restart = json_object_get(reload->report, "needs_restart");
	bool wants_tls = chosen.certificate_path || chosen.key_path;

	if (!reload->http)
		return 0;
	if (wants_tls &&
	    certificate_load(chosen.certificate_path, chosen.key_path, &reload->certificate, fault) < 0)
		return fault->code;
	if (wants_tls == http_server_has_tls(reload->http))
		return 0;
	certificate_unref(TAKE(reload->certificate));
	json_array_append_new(restart, json_string("http.tls_cert"));
	json_array_append_new(restart, json_string("http.tls_key"));
	return 0;
}

static int reload_read(struct reload *reload, struct fault *fault)
{
	const struct node *node = &reload->service->scheduler->node;
	const char *ca_file;

	if (config_load(node->config_path, &reload->config, fault) < 0)
		return fault->code;
	if (reload->is_guest)
		reload->config->gc_interval_ms = 0;
	reload->report = config_succeed(reload->config, node->config, reload->first);
	if (!reload->report)
		return fault_set(fault, -ENOMEM, "compare the settings");
	ca_file = reload->config->network.ca_file;
	if (ca_file && trust_read_extra(ca_file, &reload->extra_trust, fault) < 0)
		return fault->code;
	return reload_read_certificate(reload, fault);
}

static void reload_work(struct look *look)
{
	struct reload *reload = CONTAINER_OF(look, struct reload, look);

	json_decref(TAKE(reload->report));
	reload->status = reload_read(reload, &reload->fault);
}

static int reload_apply(struct reload *reload, struct fault *fault)
{
	struct scheduler *scheduler = reload->service->scheduler;
	struct node *node = &scheduler->node;
	const struct config *old = node->config;
	const struct node_address *address = node->address;
	AUTO(free) struct kept *kept = calloc(1, sizeof(*kept));
	bool has_new_key = false;

	if (!kept)
		return fault_set(fault, -ENOMEM, "keep the settings");
	if (reload->certificate && address) {
		kept->address = *address;
		if (advertise_pin(buffer_front(&reload->certificate->chain), &kept->address, fault) < 0)
			return fault->code;
		has_new_key = strcmp(kept->address.pin, address->pin) != 0;
	}
	if (trust_renew(&scheduler->jobs.trust, &reload->extra_trust, fault) < 0)
		return fault->code;
	if (!json_equal(reload->config->source, old->source))
		node->config = kept->config = TAKE(reload->config);
	if (has_new_key)
		node->address = &kept->address;
	if (kept->config || has_new_key)
		list_append(&reload->kept, &TAKE(kept)->link);
	http_server_reconfigure(reload->http, &node->config->http, reload->certificate);
	jobs_follow_config(&scheduler->jobs, old);
	reload->applied(reload, old);
	return 0;
}

/* Whoever has been told that it failed must not find it applied later. */
static void reload_done(struct look *look)
{
	struct reload *reload = CONTAINER_OF(look, struct reload, look);

	if (reload->status >= 0 && !list_is_empty(&look->served))
		reload->status = reload_apply(reload, &reload->fault);
	config_free(TAKE(reload->config));
	certificate_unref(TAKE(reload->certificate));
	free(TAKE(reload->extra_trust));
}

void reload_init(struct reload *reload)
{
	const struct node *node = &reload->service->scheduler->node;

	reload->first = node->config;
	reload->look = (struct look){
		.loop = node->loop, .workers = node->config_workers, .work = reload_work, .done = reload_done
	};
	look_init(&reload->look);
	list_init(&reload->kept);
}

static void request_fail(struct caller *caller, struct fault fault)
{
	fault_wrap(&fault, "nothing was reloaded");
	log_fault(&fault);
	if (caller)
		caller_fail(caller, &fault);
}

static void request_end(struct look_wait *wait, const struct fault *fault)
{
	AUTO(free) struct request *request = CONTAINER_OF(wait, struct request, wait);
	const struct reload *reload = request->reload;
	json_t *restart;

	if (fault || reload->status < 0) {
		request_fail(request->caller, fault ? *fault : reload->fault);
		return;
	}
	restart = json_object_get(reload->report, "needs_restart");
	for (size_t i = 0; i < json_array_size(restart); i++)
		log_line("\"%s\" needs a restart", json_string_value(json_array_get(restart, i)));
	log_line("reloaded workfs.json");
	if (request->caller)
		caller_reply(request->caller,
			     json_pack("{s:b, s:o, s:o}", "reloaded", true, "changed",
				       json_deep_copy(json_object_get(reload->report, "changed")),
				       "needs_restart", json_deep_copy(restart)));
}

void reload_start(struct reload *reload, struct caller *caller)
{
	AUTO(free) struct request *request = calloc(1, sizeof(*request));
	struct fault fault;

	if (!request) {
		fault_set(&fault, -ENOMEM, "take the request");
		request_fail(caller, fault);
	} else if (reload->service->scheduler->node.stopping) {
		fault_say(&fault, -ESHUTDOWN, "the daemon is stopping");
		request_fail(caller, fault);
	} else {
		*request = (struct request){ .reload = reload, .caller = caller };
		look_await(&reload->look, &TAKE(request)->wait, LOOK_WAIT_MS, request_end);
	}
}

void reload_stop(struct reload *reload)
{
	struct fault fault;

	fault_say(&fault, -ESHUTDOWN, "the daemon is stopping");
	look_fail_waits(&reload->look, &fault);
}

void reload_clear(struct reload *reload)
{
	if (!reload->first)
		return;
	LIST_EACH (kept, &reload->kept, struct kept, link) {
		config_free(kept->config);
		free(kept);
	}
	json_decref(reload->report);
}
