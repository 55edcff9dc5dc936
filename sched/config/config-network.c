#include "sched/config/config-network.h"

#include <stdio.h>
#include <string.h>

#include "sched/net/endpoint.h"
#include "sched/net/remote.h"

#define NO_PROXY_SIZE_MAX 32768
#define PATH_SIZE_MAX 4095
#define SEPARATORS ", "

struct reader {
	const struct jsonfile *file;
	const struct jsonfile_member *member;
	struct network_config *network;
	struct fault *fault;
};

#define REFUSE(reader, ...)                                                                                  \
	jsonfile_refuse((reader)->file, (reader)->member->key_start, (reader)->fault, __VA_ARGS__)

static int keep(const struct reader *reader, char **field, const char *text)
{
	*field = strdup(text);
	return *field ? 0 : fault_set(reader->fault, -ENOMEM, "read \"%s\"", reader->file->name);
}

static int read_public(const struct reader *reader, const json_t *value)
{
	if (!json_is_boolean(value))
		return REFUSE(reader, "\"allow_public\" must be true or false");
	reader->network->allows_public = json_is_true(value);
	return 0;
}

/* The message leaves the value out, for it may hold a password. */
static int read_upstream(const struct reader *reader, const json_t *value)
{
	const char *text = json_string_value(value) ?: "";
	struct remote remote;

	if (remote_parse(text, &remote) != REMOTE_NETWORK || strcmp(remote.scheme, "http") != 0 ||
	    remote.path[0] || strpbrk(text, " ?#"))
		return REFUSE(reader,
			      "\"upstream_proxy\" must be written http://[USER:PASSWORD@]HOST[:PORT]");
	return keep(reader, &reader->network->upstream_proxy, text);
}

static int read_ca_file(const struct reader *reader, const json_t *value)
{
	const char *text = json_string_value(value) ?: "";

	if (text[0] != '/' || strlen(text) > PATH_SIZE_MAX)
		return REFUSE(reader, "\"ca_file\" must be an absolute path of at most %d bytes",
			      PATH_SIZE_MAX);
	return keep(reader, &reader->network->ca_file, text);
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

static int read_no_proxy(const struct reader *reader, const json_t *value)
{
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
	return keep(reader, &reader->network->no_proxy, joined);
}

static int read_member(const struct reader *reader)
{
	static const struct key {
		const char *name;
		int (*read)(const struct reader *reader, const json_t *value);
	} keys[] = {
		{ "allow_public", read_public },
		{ "upstream_proxy", read_upstream },
		{ "no_proxy", read_no_proxy },
		{ "ca_file", read_ca_file },
		{ 0 },
	};
	const struct jsonfile_member *member = reader->member;
	const struct key *key;

	if (json_string_value(member->key)[0] == '_')
		return 0;
	key = jsonfile_find_key(reader->file, member, keys, sizeof(*keys), reader->fault);
	if (!key)
		return reader->fault->code;
	return json_is_null(member->value) ? 0 : key->read(reader, member->value);
}

int network_config_read(const struct jsonfile *file, const struct jsonfile_member *member,
			struct network_config *network, struct fault *fault)
{
	AUTO(jsonfile_member_clear) struct jsonfile_member item = jsonfile_enter(member->start);
	struct reader reader = { file, &item, network, fault };
	int r;

	if (!json_is_object(member->value))
		return jsonfile_refuse(file, member->key_start, fault, "\"network\" must be an object");
	while ((r = jsonfile_next(file, &item)) > 0)
		if (read_member(&reader) < 0)
			return fault->code;
	return r < 0 ? fault_set(fault, r, "read \"%s\"", file->name) : 0;
}

void network_config_clear(struct network_config *network)
{
	free(network->upstream_proxy);
	free(network->no_proxy);
	free(network->ca_file);
	*network = (struct network_config){ 0 };
}
