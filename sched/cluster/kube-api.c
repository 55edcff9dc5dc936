#include "sched/cluster/kube-api.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "base/io.h"
#include "base/jsonx.h"
#include "base/path.h"
#include "sched/config/text.h"
#include "sched/core/libcurl.h"

#define CONNECT_WAIT_MS 3000L
#define ANSWER_WAIT_MS 10000L
#define ANSWER_MAX (4 << 20) /* etcd stores no object above 1.5 MiB */
#define ACCOUNT_FILE_MAX 16384
#define ALPHANUMERIC "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"

struct kube_api {
	const char *account_dir;
	char server[288]; /* "": the environment names none */
	atomic_bool is_canceled;
	pthread_mutex_t lock; /* for loading curl */
	struct libcurl curl;
};

struct exchange {
	struct kube_api *api;
	CURL *easy;
	struct curl_slist *headers;
	char *url, *ca_path, *body;
	struct buffer answer;
};

static bool is_made_of(const char *text, const char *alphabet, size_t length_max)
{
	return text[0] && strlen(text) <= length_max && !text[strspn(text, alphabet)];
}

struct kube_api *kube_api_new(const char *account_dir)
{
	const char *host = getenv("KUBERNETES_SERVICE_HOST") ?: "";
	const char *port = getenv("KUBERNETES_SERVICE_PORT") ?: "443";
	struct kube_api *api = calloc(1, sizeof(*api));
	bool is_ipv6 = strchr(host, ':');

	if (!api)
		return NULL;
	api->account_dir = account_dir;
	pthread_mutex_init(&api->lock, NULL);
	if (is_made_of(host, ALPHANUMERIC ".-:", NAME_SIZE_MAX) && is_made_of(port, "0123456789", 5))
		snprintf(api->server, sizeof(api->server), "https://%s%.253s%s:%.5s", is_ipv6 ? "[" : "",
			 host, is_ipv6 ? "]" : "", port);
	return api;
}

void kube_api_free(struct kube_api *api)
{
	if (api)
		pthread_mutex_destroy(&api->lock);
	free(api);
}

void kube_api_cancel(struct kube_api *api)
{
	api->is_canceled = true;
}

static int kube_api_load(struct kube_api *api, struct fault *fault)
{
	int r;

	if (!api->server[0]) {
		fault_say(fault, -EINVAL,
			  "KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT name no server");
		return fault_remedy(fault, "run the daemon in a pod");
	}
	pthread_mutex_lock(&api->lock);
	r = api->curl.easy_init ? 0 : libcurl_load(&api->curl, fault);
	pthread_mutex_unlock(&api->lock);
	return r;
}

/* Without the white space at its end. Links are followed: a projected volume is made of them. */
static int account_read(const struct kube_api *api, const char *name, char **ret, struct fault *fault)
{
	AUTO(free) char *path = path_join(api->account_dir, name);
	AUTO(close) int fd = path ? errno_result(open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC)) : -ENOMEM;
	size_t size = 0;
	int r = fd < 0 ? fd : io_read_all(fd, ACCOUNT_FILE_MAX, ret, &size);

	if (r < 0) {
		fault_set(fault, r, "read \"%s/%s\"", api->account_dir, name);
		fault_remedy(fault,
			     "mount the service account's token, or set kubernetes.service_account_dir");
		return r;
	}
	while (size > 0 && strchr(" \t\r\n", (*ret)[size - 1]))
		(*ret)[--size] = 0;
	return 0;
}

static int exchange_aim(struct exchange *exchange, const struct kube_object *object, struct fault *fault)
{
	const char *namespace_name = object->namespace_name;
	AUTO(free) char *own = NULL;
	char *url;

	if (!namespace_name && account_read(exchange->api, "namespace", &own, fault) < 0)
		return fault->code;
	namespace_name = namespace_name ?: own ?: "";
	if (!text_is_object_name(namespace_name) || !text_is_object_name(object->name))
		return fault_say(fault, -EINVAL, "its name or namespace is not valid in Kubernetes");
	if (asprintf(&url, "%s/api/v1/namespaces/%s/%s/%s", exchange->api->server, namespace_name,
		     object->kind, object->name) < 0)
		return fault_set(fault, -ENOMEM, "make the request");
	exchange->url = url;
	return 0;
}

static int exchange_authorize(struct exchange *exchange, struct fault *fault)
{
	const struct kube_api *api = exchange->api;
	char line[ACCOUNT_FILE_MAX + 32];
	AUTO(free) char *token = NULL;

	if (account_read(api, "token", &token, fault) < 0)
		return fault->code;
	if (!token || !is_made_of(token, ALPHANUMERIC "-._~+/=", ACCOUNT_FILE_MAX))
		return fault_say(fault, -EINVAL, "\"%s/token\" does not hold a token", api->account_dir);
	snprintf(line, sizeof(line), "Authorization: Bearer %s", token);
	exchange->headers = api->curl.slist_append(NULL, line);
	exchange->ca_path = path_join(api->account_dir, "ca.crt");
	if (!exchange->headers || !exchange->ca_path ||
	    !api->curl.slist_append(exchange->headers, "Accept: application/json") ||
	    (exchange->body &&
	     !api->curl.slist_append(exchange->headers, "Content-Type: application/merge-patch+json")))
		return fault_set(fault, -ENOMEM, "make the request");
	return 0;
}

static size_t exchange_receive(const char *bytes, size_t one, size_t size, void *data)
{
	struct buffer *answer = data;

	(void)one;
	return buffer_size(answer) + size > ANSWER_MAX || buffer_append(answer, bytes, size) < 0 ? 0 : size;
}

static int exchange_is_canceled(void *data, curl_off_t down_total, curl_off_t down, curl_off_t up_total,
				curl_off_t up)
{
	const struct kube_api *api = data;

	(void)down_total, (void)down, (void)up_total, (void)up;
	return api->is_canceled;
}

/* Only the account's CA is trusted. libcurl follows no redirect unless told to. */
static bool exchange_configure(struct exchange *exchange)
{
	__typeof__(curl_easy_setopt) *set = exchange->api->curl.easy_setopt;
	CURL *easy = exchange->easy;

	if (exchange->body &&
	    (set(easy, CURLOPT_CUSTOMREQUEST, "PATCH") || set(easy, CURLOPT_POSTFIELDS, exchange->body)))
		return false;
	return !(set(easy, CURLOPT_URL, exchange->url) || set(easy, CURLOPT_PROTOCOLS_STR, "https") ||
		 set(easy, CURLOPT_PROXY, "") || set(easy, CURLOPT_NOSIGNAL, 1L) ||
		 set(easy, CURLOPT_CAINFO, exchange->ca_path) || set(easy, CURLOPT_CAPATH, (char *)NULL) ||
		 set(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1) ||
		 set(easy, CURLOPT_CONNECTTIMEOUT_MS, CONNECT_WAIT_MS) ||
		 set(easy, CURLOPT_TIMEOUT_MS, ANSWER_WAIT_MS) || set(easy, CURLOPT_USERAGENT, "workfs") ||
		 set(easy, CURLOPT_OPENSOCKETFUNCTION, libcurl_open_socket) ||
		 set(easy, CURLOPT_HTTPHEADER, exchange->headers) ||
		 set(easy, CURLOPT_WRITEFUNCTION, exchange_receive) ||
		 set(easy, CURLOPT_WRITEDATA, &exchange->answer) ||
		 set(easy, CURLOPT_XFERINFOFUNCTION, exchange_is_canceled) ||
		 set(easy, CURLOPT_XFERINFODATA, exchange->api) || set(easy, CURLOPT_NOPROGRESS, 0L));
}

static int exchange_conclude(struct exchange *exchange, json_t **ret, struct fault *fault)
{
	const struct buffer *text = &exchange->answer;
	AUTO(json_decref) json_t *answer = json_loadb(buffer_front(text), buffer_size(text), 0, NULL);
	long status = 0;

	exchange->api->curl.easy_getinfo(exchange->easy, CURLINFO_RESPONSE_CODE, &status);
	if (status == 200 && KUBE_AT(answer, "metadata", "uid")) {
		*ret = TAKE(answer);
		return 0;
	}
	/* A 404 from something in between says nothing about the object. */
	if (status < 400 || status >= 500 || status == 429 ||
	    strcmp(KUBE_TEXT(answer, "kind"), "Status") != 0)
		return fault_say(fault, -EHOSTUNREACH, "%s gave no usable answer (status %ld)",
				 exchange->api->server, status);
	return fault_say(fault,
			 status == 404   ? -ENOENT
			 : status == 409 ? -EAGAIN
					 : -EACCES,
			 "%.600s", KUBE_TEXT(answer, "message"));
}

static int exchange_run(struct exchange *exchange, json_t **ret, struct fault *fault)
{
	const struct kube_api *api = exchange->api;
	CURLcode code;

	exchange->easy = api->curl.easy_init();
	if (!exchange->easy || !exchange_configure(exchange))
		return fault_say(fault, -EHOSTUNREACH, "libcurl did not take the request");
	code = api->is_canceled ? CURLE_ABORTED_BY_CALLBACK : api->curl.easy_perform(exchange->easy);
	if (code == CURLE_WRITE_ERROR)
		return fault_say(fault, -EHOSTUNREACH, "%s answered with more than %d bytes", api->server,
				 ANSWER_MAX);
	if (code != CURLE_OK)
		return fault_say(fault, -EHOSTUNREACH, "ask %s: %s", api->server,
				 api->curl.easy_strerror(code));
	return exchange_conclude(exchange, ret, fault);
}

static void auto_exchange_clear(struct exchange *exchange)
{
	if (exchange->easy)
		exchange->api->curl.easy_cleanup(exchange->easy);
	if (exchange->headers)
		exchange->api->curl.slist_free_all(exchange->headers);
	free(exchange->url);
	free(exchange->ca_path);
	free(exchange->body);
	buffer_clear(&exchange->answer);
}

int kube_api_call(struct kube_api *api, const struct kube_object *object, const json_t *patch, json_t **ret,
		  struct fault *fault)
{
	AUTO(exchange_clear) struct exchange exchange = { .api = api };

	if (patch && !(exchange.body = json_dumps(patch, JSON_COMPACT)))
		fault_set(fault, -ENOMEM, "make the request");
	else if (kube_api_load(api, fault) >= 0 && exchange_aim(&exchange, object, fault) >= 0 &&
		 exchange_authorize(&exchange, fault) >= 0)
		return exchange_run(&exchange, ret, fault);
	/* A missing token must not pass for a missing object. */
	return fault->code = -EHOSTUNREACH;
}

json_t *kube_at(const json_t *value, const char *const *keys)
{
	for (; *keys; keys++)
		value = json_object_get(value, *keys);
	return (json_t *)value;
}
