/* Reads and checks the "credentials" of workfs.json. No message quotes a value that could be a secret. */
#include <limits.h>
#include <string.h>

#include "sched/config/credential.h"
#include "sched/net/endpoint.h"

#define WORD_BYTES "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_0123456789"
#define TEXT_SIZE_MAX 255
#define ENDPOINTS_MAX 64
#define CONTEXTS_MAX 4096

struct reader {
	const struct jsonfile *file;
	struct fault *fault;
};

#define REFUSE(reader, member, ...)                                                                          \
	jsonfile_refuse((reader)->file, (member)->key_start, (reader)->fault, __VA_ARGS__)

static int out_of_memory(const struct reader *reader)
{
	return fault_set(reader->fault, -ENOMEM, "read \"%s\"", reader->file->name);
}

/* The member's string, if it has 1 to limit bytes and no control character. Otherwise "". */
static const char *text_of(const struct jsonfile_member *member, size_t limit)
{
	const char *text = json_string_value(member->value);
	size_t size = json_string_length(member->value);

	for (size_t i = 0; i < size; i++) {
		if ((unsigned char)text[i] < ' ' || text[i] == 0x7f)
			return "";
	}
	return text && size <= limit ? text : "";
}

static int check_file(const struct reader *reader, const struct jsonfile_member *member)
{
	const char *text = text_of(member, PATH_MAX - 1);

	if (text[0] != '/' || text[strlen(text) - 1] == '/')
		return REFUSE(reader, member, "\"file\" must be the absolute path of a file");
	return 0;
}

static int check_variable_name(const struct reader *reader, const struct jsonfile_member *member)
{
	static const char *const taken[] = { "PATH",      "HOME",     "HTTP_PROXY",   "HTTPS_PROXY",
					     "ALL_PROXY", "NO_PROXY", "SSL_CERT_FILE" };
	const char *key = json_string_value(member->key), *text = text_of(member, TEXT_SIZE_MAX);

	if (!text[0] || text[strspn(text, WORD_BYTES)] || (text[0] >= '0' && text[0] <= '9'))
		return REFUSE(reader, member, "\"%s\" must be the name of a variable, such as \"API_KEY\"",
			      key);
	for (size_t i = 0; i < COUNT_OF(taken); i++) {
		if (!strcasecmp(text, taken[i]))
			return REFUSE(reader, member, "\"%s\" can't be %s, which workfs needs", key, text);
	}
	return 0;
}

bool credential_header_is_barred(const char *name, size_t size)
{
	static const char *const barred[] = {
		"Accept-Encoding", "Connection",          "Content-Length", "Expect",  "Host",
		"Origin",          "Proxy-Authorization", "Range",          "Referer", "TE",
		"Trailer",         "Transfer-Encoding",   "Upgrade",
	};

	for (size_t i = 0; i < COUNT_OF(barred); i++) {
		if (strlen(barred[i]) == size && !strncasecmp(name, barred[i], size))
			return true;
	}
	return false;
}

static int check_header(const struct reader *reader, const struct jsonfile_member *member)
{
	const char *text = text_of(member, 1024), *mark = strstr(text, CREDENTIAL_SECRET_MARK);
	size_t size = strspn(text, WORD_BYTES "-");

	if (size == 0 || text[size] != ':' || !mark || strstr(mark + 1, CREDENTIAL_SECRET_MARK))
		return REFUSE(reader, member,
			      "\"header\" must be one line that holds " CREDENTIAL_SECRET_MARK
			      " once, such as \"Authorization: Bearer " CREDENTIAL_SECRET_MARK "\"");
	for (const char *at = text; *at; at++) {
		if ((unsigned char)*at > '~')
			return REFUSE(reader, member, "\"header\" must be ASCII, with no no-break space");
	}
	if (credential_header_is_barred(text, size))
		return REFUSE(reader, member, "the header %.*s can't hold a secret", (int)size, text);
	return 0;
}

static int check_user(const struct reader *reader, const struct jsonfile_member *member)
{
	const char *text = text_of(member, TEXT_SIZE_MAX);

	if (!text[0] || strchr(text, ':'))
		return REFUSE(reader, member, "\"basic_user\" must be a name of 1 to %d bytes with no \":\"",
			      TEXT_SIZE_MAX);
	return 0;
}

static int check_endpoint(const struct reader *reader, const struct jsonfile_member *item)
{
	const char *text = text_of(item, JSONFILE_SIZE_MAX);
	struct endpoint endpoint;
	struct fault fault;

	if (!text[0])
		return REFUSE(reader, item,
			      "an endpoint is a string, such as \"https://api.example.com/v1\"");
	if (endpoint_parse(text, &endpoint, &fault) < 0)
		return REFUSE(reader, item, "%s", FAULT_MESSAGE(&fault));
	if (endpoint.host[0] && endpoint.host[strlen(endpoint.host) - 1] == '*')
		return REFUSE(reader, item, "the host of \"%.200s\" ends in \"*\", so anyone could own one",
			      text);
	return 0;
}

static int check_context(const struct reader *reader, const struct jsonfile_member *item)
{
	const char *text = text_of(item, TEXT_SIZE_MAX);

	if (!text[0] || (strcmp(text, "*") != 0 && strpbrk(text, "*/")))
		return REFUSE(reader, item, "\"contexts\" holds whole ids of contexts, or \"*\" for all");
	return 0;
}

static int check_list(const struct reader *reader, const struct jsonfile_member *member)
{
	bool is_endpoints = !strcmp(json_string_value(member->key), "endpoints");
	AUTO(jsonfile_member_clear) struct jsonfile_member item = jsonfile_enter(member->start);
	size_t limit = is_endpoints ? ENDPOINTS_MAX : CONTEXTS_MAX;
	int r;

	if (!json_is_array(member->value) || json_array_size(member->value) > limit)
		return REFUSE(reader, member, "\"%s\" must be an array of at most %zu strings",
			      json_string_value(member->key), limit);
	while ((r = jsonfile_next_element(reader->file, &item)) > 0) {
		if ((is_endpoints ? check_endpoint : check_context)(reader, &item) < 0)
			return reader->fault->code;
	}
	return r < 0 ? out_of_memory(reader) : 0;
}

static int check_key(const struct reader *reader, const struct jsonfile_member *member)
{
	static const struct key {
		const char *name;
		int (*check)(const struct reader *reader, const struct jsonfile_member *member);
	} keys[] = {
		{ "file", check_file },      { "env", check_variable_name },
		{ "endpoints", check_list }, { "variable", check_variable_name },
		{ "header", check_header },  { "basic_user", check_user },
		{ "contexts", check_list },  { 0 },
	};
	const struct key *key = jsonfile_find_key(reader->file, member, keys, sizeof(*keys), reader->fault);

	return key ? key->check(reader, member) : reader->fault->code;
}

static int read_credential(const struct reader *reader, const struct jsonfile_member *member, json_t *items)
{
	AUTO(jsonfile_member_clear) struct jsonfile_member key = jsonfile_enter(member->start);
	const char *name = json_string_value(member->key);
	json_t *item = json_object();
	int r;

	if (json_object_set_new(items, name, item) < 0)
		return out_of_memory(reader);
	if (!name[0] || name[0] == '-' || name[strspn(name, WORD_BYTES "-")] ||
	    strlen(name) > CREDENTIAL_NAME_MAX)
		return REFUSE(
			reader, member,
			"a credential's name is 1 to %d letters, digits, \"-\" and \"_\", and starts with "
			"a letter or digit",
			CREDENTIAL_NAME_MAX);
	if (!json_is_object(member->value))
		return REFUSE(reader, member, "the credential \"%s\" must be an object", name);
	while ((r = jsonfile_next(reader->file, &key)) > 0) {
		if (json_string_value(key.key)[0] == '_')
			continue;
		if (check_key(reader, &key) < 0)
			return reader->fault->code;
		if (json_object_set(item, json_string_value(key.key), key.value) < 0)
			return out_of_memory(reader);
	}
	if (r < 0)
		return out_of_memory(reader);
	if (!json_object_get(item, "file") == !json_object_get(item, "env"))
		return REFUSE(reader, member, "the credential \"%s\" needs either \"file\" or \"env\"", name);
	if (json_array_size(json_object_get(item, "endpoints")) == 0)
		return REFUSE(reader, member, "the credential \"%s\" needs \"endpoints\"", name);
	if (json_object_get(item, "header") && json_object_get(item, "basic_user"))
		return REFUSE(reader, member, "the credential \"%s\" has both \"header\" and \"basic_user\"",
			      name);
	return 0;
}

int credentials_read(const struct jsonfile *file, const struct jsonfile_member *member,
		     struct credentials **ret, struct fault *fault)
{
	AUTO(jsonfile_member_clear) struct jsonfile_member item = jsonfile_enter(member->start);
	AUTO(credentials_free) struct credentials *credentials = calloc(1, sizeof(*credentials));
	const struct reader reader = { file, fault };
	int r;

	if (!json_is_object(member->value))
		return REFUSE(&reader, member, "\"credentials\" must be an object, with a key for each name");
	if (credentials)
		credentials->items = json_object();
	if (!credentials || !credentials->items)
		return out_of_memory(&reader);
	while ((r = jsonfile_next(file, &item)) > 0) {
		if (json_string_value(item.key)[0] == '_')
			continue;
		if (json_object_size(credentials->items) == CREDENTIALS_MAX)
			return REFUSE(&reader, &item, "there are more than %d credentials", CREDENTIALS_MAX);
		if (read_credential(&reader, &item, credentials->items) < 0)
			return fault->code;
	}
	if (r < 0)
		return out_of_memory(&reader);
	*ret = TAKE(credentials);
	return 0;
}
