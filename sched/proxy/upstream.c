#include "sched/proxy/upstream.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>

#include "base/clock.h"

#define CONNECT_TIMEOUT_SECONDS 30L
#define RECEIVE_SIZE (64L << 10)
#define AUTHORITY_SIZE (HOST_SIZE + 16)

struct upstream {
	char *http, *https, *no_proxy, *trusted;
	pthread_mutex_t lock;
	X509_STORE *store; /* lock. Made at first use, since reading the system's CAs is slow. */
};

static int read_url(const json_t *settings, const char *key, char **ret, struct fault *fault)
{
	const char *text = json_string_value(json_object_get(settings, key));
	CURLU *url;
	bool is_valid;

	if (!text || !text[0])
		return 0;
	url = curl_url();
	is_valid = (!strstr(text, "://") || !strncasecmp(text, "http://", 7)) && url &&
		   curl_url_set(url, CURLUPART_URL, text, CURLU_GUESS_SCHEME) == CURLUE_OK;
	curl_url_cleanup(url);
	/* The text may hold a password, so it is not quoted. */
	if (!is_valid)
		return fault_say(fault, -EINVAL,
				 "the upstream proxy for %s is not http://[USER:PASSWORD@]HOST:PORT", key);
	/* libcurl would guess another scheme from a name like ftp.example, and quote it all in its error. */
	if (asprintf(ret, "%s%s", strstr(text, "://") ? "" : "http://", text) < 0)
		*ret = NULL;
	return *ret ? 0 : fault_set(fault, -ENOMEM, "copy the upstream proxy's address");
}

int upstream_new(const json_t *settings, const char *trusted, struct upstream **ret, struct fault *fault)
{
	struct upstream *upstream = calloc(1, sizeof(*upstream));
	int r;

	if (!upstream)
		return fault_set(fault, -ENOMEM, "read the upstream settings");
	pthread_mutex_init(&upstream->lock, NULL);
	upstream->no_proxy = strdup(json_string_value(json_object_get(settings, "no_proxy")) ?: "");
	upstream->trusted = strdup(trusted ?: "");
	r = upstream->no_proxy && upstream->trusted ? 0 : fault_set(fault, -ENOMEM, "copy the settings");
	r = r ?: read_url(settings, "http", &upstream->http, fault);
	r = r ?: read_url(settings, "https", &upstream->https, fault);
	if (r < 0)
		upstream_free(upstream);
	else
		*ret = upstream;
	return r;
}

void upstream_free(struct upstream *upstream)
{
	X509_STORE_free(upstream->store);
	free(upstream->http);
	free(upstream->https);
	free(upstream->no_proxy);
	free(upstream->trusted);
	free(upstream);
}

/* As most programs read no_proxy: a name covers those beneath it, and an entry that is none is ignored. */
static bool entry_covers(const char *entry, size_t size, const struct route *route)
{
	char text[AUTHORITY_SIZE];
	struct endpoint pattern;
	struct fault fault;

	snprintf(text, sizeof(text), "%.*s", (int)size, entry);
	if (!strcmp(text, "*"))
		return true;
	if (endpoint_parse_domain(text + strspn(text, "*."), ENDPOINT_ANY_PORT, &pattern, &fault) < 0)
		return false;
	if (endpoint_covers(&pattern, route->host, route->port))
		return true;
	for (const char *dot = route->host; !pattern.is_address && (dot = strchr(dot, '.'));)
		if (endpoint_covers(&pattern, ++dot, route->port))
			return true;
	return false;
}

const char *upstream_choose(const struct upstream *upstream, const struct route *route)
{
	const char *url = route->is_tls ? upstream->https : upstream->http;
	struct address address;

	/* There, these would mean the upstream proxy's own machine. */
	if (!url || entry_covers("localhost", strlen("localhost"), route) ||
	    (address_parse(route->host, &address) && address_classify(&address) == ADDRESS_LOOPBACK))
		return NULL;
	for (const char *entry = upstream->no_proxy; *entry; entry += strspn(entry, ", \t")) {
		size_t size = strcspn(entry, ", \t");

		if (entry_covers(entry, size, route))
			return NULL;
		entry += size;
	}
	return url;
}

static X509_STORE *store_new(const char *trusted)
{
	const curl_version_info_data *built = curl_version_info(CURLVERSION_NOW);
	X509_STORE *store = X509_STORE_new();
	BIO *text = store ? BIO_new_mem_buf(trusted, -1) : NULL;
	X509 *certificate;

	if (!text) {
		X509_STORE_free(store);
		return NULL;
	}
	/* A machine may have no CAs at all. Verifying then says so. */
	if (built->cainfo)
		X509_STORE_load_file(store, built->cainfo);
	if (built->capath)
		X509_STORE_load_path(store, built->capath);
	while ((certificate = PEM_read_bio_X509(text, NULL, NULL, NULL))) {
		X509_STORE_add_cert(store, certificate);
		X509_free(certificate);
	}
	X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN);
	BIO_free(text);
	ERR_clear_error();
	return store;
}

static CURLcode on_tls_context(CURL *curl, void *context, void *data)
{
	struct upstream *upstream = data;
	bool is_set;

	(void)curl;
	pthread_mutex_lock(&upstream->lock);
	upstream->store = upstream->store ?: store_new(upstream->trusted);
	is_set = upstream->store && SSL_CTX_set1_verify_cert_store(context, upstream->store);
	pthread_mutex_unlock(&upstream->lock);
	return is_set ? CURLE_OK : CURLE_OUT_OF_MEMORY;
}

int upstream_link_open(struct upstream_link *link, const struct proxy *proxy, int job_fd)
{
	struct epoll_event stop = { .events = EPOLLIN }, hangup = { .events = EPOLLRDHUP };

	link->multi = curl_multi_init();
	link->wake_fd = epoll_create1(EPOLL_CLOEXEC);
	if (!link->multi || link->wake_fd < 0 ||
	    epoll_ctl(link->wake_fd, EPOLL_CTL_ADD, proxy->stop_fd, &stop) < 0 ||
	    (job_fd >= 0 && epoll_ctl(link->wake_fd, EPOLL_CTL_ADD, job_fd, &hangup) < 0))
		return errno_result(-1);
	curl_multi_setopt(link->multi, CURLMOPT_MAXCONNECTS, 1L);
	return 0;
}

void upstream_link_close(struct upstream_link *link)
{
	if (link->multi)
		curl_multi_cleanup(TAKE(link->multi));
	fd_close(&link->wake_fd);
}

/* Whatever libcurl makes of the name, it gets a socket only for an address that was checked. */
static curl_socket_t on_socket(void *data, curlsocktype purpose, struct curl_sockaddr *peer)
{
	const struct route *route = data;
	bool is_checked = route->upstream;
	struct address address;

	(void)purpose;
	for (size_t i = 0; i < route->address_count && address_from_socket(&peer->addr, &address); i++)
		is_checked |= !memcmp(&address, &route->addresses[i], sizeof(address));
	return is_checked ? socket(peer->family, peer->socktype, peer->protocol) : CURL_SOCKET_BAD;
}

static struct curl_slist *list_resolved(const struct route *route)
{
	char entry[AUTHORITY_SIZE + ROUTE_ADDRESSES_MAX * (ADDRESS_TEXT_SIZE + 3)], text[ADDRESS_TEXT_SIZE];
	int size = snprintf(entry, sizeof(entry), "%s:%d", route->host, route->port);

	for (size_t i = 0; i < route->address_count; i++)
		size += snprintf(entry + size, sizeof(entry) - size,
				 address_is_v4(&route->addresses[i]) ? "%c%s" : "%c[%s]", i ? ',' : ':',
				 address_format(&route->addresses[i], text));
	return curl_slist_append(NULL, entry);
}

static CURLcode set_url(CURL *curl, const struct route *route, bool is_tls)
{
	char url[AUTHORITY_SIZE + 16];

	snprintf(url, sizeof(url), strchr(route->host, ':') ? "%s://[%s]:%d/" : "%s://%s:%d/",
		 is_tls ? "https" : "http", route->host, route->port);
	return curl_easy_setopt(curl, CURLOPT_URL, url);
}

static CURLcode set_options(struct transfer *transfer)
{
	struct route *route = transfer->route;
	CURL *curl = transfer->curl;
	CURLcode r = set_url(curl, route, route->is_tls);

	r = r ?: curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, transfer->error);
	r = r ?: curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
	r = r ?: curl_easy_setopt(curl, CURLOPT_PROXY, route->upstream ?: "");
	r = r ?: curl_easy_setopt(curl, CURLOPT_NOPROXY, "");
	r = r ?: curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
	r = r ?: curl_easy_setopt(curl, CURLOPT_RESOLVE, transfer->resolved);
	r = r ?: curl_easy_setopt(curl, CURLOPT_OPENSOCKETFUNCTION, on_socket);
	r = r ?: curl_easy_setopt(curl, CURLOPT_OPENSOCKETDATA, route);
	r = r ?: curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, CONNECT_TIMEOUT_SECONDS);
	r = r ?: curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
	r = r ?: curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, RECEIVE_SIZE);
	r = r ?: curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
	r = r ?: curl_easy_setopt(curl, CURLOPT_SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2);
	r = r ?: curl_easy_setopt(curl, CURLOPT_CAINFO, NULL);
	r = r ?: curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
	r = r ?: curl_easy_setopt(curl, CURLOPT_SSL_CTX_FUNCTION, on_tls_context);
	return r ?: curl_easy_setopt(curl, CURLOPT_SSL_CTX_DATA, route->proxy->upstream);
}

int transfer_open(struct transfer *transfer, struct route *route, struct upstream_link *link)
{
	struct address address;
	bool has_name = !route->upstream && !address_parse(route->host, &address);
	CURLcode r = CURLE_OUT_OF_MEMORY;

	*transfer = (struct transfer){ .route = route, .link = link, .curl = curl_easy_init() };
	if (has_name)
		transfer->resolved = list_resolved(route);
	if (transfer->curl && (transfer->resolved || !has_name))
		r = set_options(transfer);
	if (r || curl_multi_add_handle(link->multi, transfer->curl))
		return route_fail(route, 502, "can't set up libcurl: %s", curl_easy_strerror(r));
	return 0;
}

void transfer_close(struct transfer *transfer)
{
	if (transfer->curl) {
		curl_multi_remove_handle(transfer->link->multi, transfer->curl);
		curl_easy_cleanup(TAKE(transfer->curl));
	}
	curl_slist_free_all(TAKE(transfer->resolved));
}

static void note_address(struct transfer *transfer)
{
	struct route *route = transfer->route;
	char *text = NULL;

	if (!route->upstream && !curl_easy_getinfo(transfer->curl, CURLINFO_PRIMARY_IP, &text) && text &&
	    *text)
		snprintf(route->address, sizeof(route->address), "%s", text);
}

static int end_transfer(struct transfer *transfer, unsigned status, const char *cause)
{
	struct route *route = transfer->route;

	transfer->is_done = true;
	note_address(transfer);
	if (!cause || route->verdict)
		return route->verdict ? -EIO : 0;
	return route_fail(route, route->status ?: status, "%s port %d%s: %s", route->host, route->port,
			  route->upstream ? ", through the upstream proxy" : "", cause);
}

static int take_result(struct transfer *transfer, CURLcode code)
{
	const char *cause = transfer->error[0] ? transfer->error : curl_easy_strerror(code);

	return end_transfer(transfer, code == CURLE_OPERATION_TIMEDOUT ? 504 : 502, code ? cause : NULL);
}

/* A reply that the job leaves unread is no failure. */
static int take_hangup(struct transfer *transfer)
{
	transfer->route->is_hung_up = true;
	if (!transfer->route->status)
		return end_transfer(transfer, 502, "the job ended or hung up before the server answered");
	end_transfer(transfer, 0, NULL);
	route_note(transfer->route, "the job ended or hung up before the reply did");
	return -ECANCELED;
}

int transfer_run(struct transfer *transfer, bool (*is_enough)(void *data), void *data)
{
	int64_t idle_us = transfer->route->proxy->idle_seconds * INT64_C(1000000);
	int64_t deadline_us = clock_steady_us() + idle_us;
	CURLM *multi = transfer->link->multi;

	while (!transfer->is_done && !(is_enough && is_enough(data))) {
		struct curl_waitfd wake = { .fd = transfer->link->wake_fd, .events = CURL_WAIT_POLLIN };
		const CURLMsg *message;
		int count;

		if (curl_multi_perform(multi, &count))
			return end_transfer(transfer, 502, "libcurl failed");
		message = curl_multi_info_read(multi, &count);
		if (message)
			return take_result(transfer, message->data.result);
		if (is_enough && is_enough(data))
			break;
		if (curl_multi_poll(multi, &wake, 1, 1000, &count))
			return end_transfer(transfer, 502, "libcurl failed");
		if (wake.revents)
			return take_hangup(transfer);
		if (count > 0)
			deadline_us = clock_steady_us() + idle_us;
		else if (clock_steady_us() > deadline_us)
			return end_transfer(transfer, 504, "the server was silent for too long");
	}
	note_address(transfer);
	return transfer->route->verdict ? -EIO : 0;
}

int transfer_connect(struct transfer *transfer)
{
	curl_socket_t fd = CURL_SOCKET_BAD;

	if (set_url(transfer->curl, transfer->route, false) ||
	    curl_easy_setopt(transfer->curl, CURLOPT_CONNECT_ONLY, 1L) ||
	    curl_easy_setopt(transfer->curl, CURLOPT_HTTPPROXYTUNNEL, 1L))
		return end_transfer(transfer, 502, "libcurl failed");
	if (transfer_run(transfer, NULL, NULL) < 0)
		return -EIO;
	curl_easy_getinfo(transfer->curl, CURLINFO_ACTIVESOCKET, &fd);
	return fd == CURL_SOCKET_BAD ? end_transfer(transfer, 502, "the connection was closed at once") : fd;
}
