/* The "network" object of workfs.json. */
#include <stdio.h>
#include <string.h>

#include "sched/config/config.h"
#include "sched/config/sections.h"
#include "sched/config/text.h"
#include "sched/net/endpoint.h"
#include "sched/net/remote.h"

#define NO_PROXY_SIZE_MAX 32768
#define SEPARATORS ", "

/* The message leaves the value out, for it may hold a password. */
static int read_upstream(const struct reader *reader)
{
	const char *text = json_string_value(reader->value) ?: "";
	struct remote remote;

	if (remote_parse(text, &remote) != REMOTE_NETWORK || strcmp(remote.scheme, "http") != 0 ||
	    remote.path[0] || strpbrk(text, " ?#"))
		return REFUSE(reader,
			      "\"upstream_proxy\" must be written http://[USER:PASSWORD@]HOST[:PORT]");
	return reader_keep(reader, text);
}

static int read_ca_file(const struct reader *reader)
{
	const char *text = json_string_value(reader->value) ?: "";

	if (text[0] != '/' || strlen(text) > PATH_SIZE_MAX)
		return REFUSE(reader, "\"ca_file\" must be an absolute path of at most %d bytes",
			      PATH_SIZE_MAX);
	return reader_keep(reader, text);
}

/* "*.name" and ".name" mean "name". */
static int check_no_proxy(const char *entry, struct fault *fault)
{
	while (*(entry += strspn(entry, SEPARATORS))) {
		size_t size = strcspn(entry, SEPARATORS), skipped = entry[0] == '.';
		char text[ENDPOINT_SIZE_MAX + 2];
		struct endpoint endpoint;

		snprintf(text, sizeof(text), "%.*s", (int)(size - skipped), entry + skipped);
		if (endpoint_parse_domain(text, ENDPOINT_ANY_PORT, &endpoint, fault) < 0)
			return fault->code;
		entry += size;
	}
	return 0;
}

static int read_no_proxy(const struct reader *reader)
{
	const json_t *value = reader->value;
	size_t count = json_is_array(value) ? json_array_size(value) : 1;
	char joined[NO_PROXY_SIZE_MAX + 1] = "", *end = joined;
	struct fault cause;

	for (size_t i = 0; i < count; i++) {
		const char *text = json_string_value(json_is_array(value) ? json_array_get(value, i) : value);

		if (!text || (size_t)(end - joined) + 1 + strlen(text) > NO_PROXY_SIZE_MAX)
			return REFUSE(
				reader,
				"\"no_proxy\" must be a string or an array of strings, of at most %d bytes",
				NO_PROXY_SIZE_MAX);
		end = stpcpy(stpcpy(end, i ? "," : ""), text);
	}
	if (check_no_proxy(joined, &cause) < 0)
		return REFUSE(reader, "\"no_proxy\": %s", cause.text);
	return reader_keep(reader, joined);
}

const struct key network_keys[] = {
	{ "allow_public", read_flag, AT(network_config, allows_public), OR_NULL },
	{ "upstream_proxy", read_upstream, AT(network_config, upstream_proxy), OR_NULL },
	{ "no_proxy", read_no_proxy, AT(network_config, no_proxy), OR_NULL },
	{ "ca_file", read_ca_file, AT(network_config, ca_file), OR_NULL },
	{ 0 },
};
