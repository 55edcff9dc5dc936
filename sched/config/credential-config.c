/* Reads and checks the "credentials" of workfs.json. No message quotes a value that could be a secret. */
#include <limits.h>
#include <string.h>

#include "sched/config/credential.h"
#include "sched/config/sections.h"
#include "sched/net/endpoint.h"

#define WORD_BYTES "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_0123456789"
#define TEXT_SIZE_MAX 255
#define ENDPOINTS_MAX 64
#define CONTEXTS_MAX 4096

static int check_file(const struct reader *reader)
{
	const char *text = reader_text(reader, PATH_MAX - 1);

	if (text[0] != '/' || text[strlen(text) - 1] == '/')
		return REFUSE(reader, "\"file\" must be the absolute path of a file");
	return 0;
}

static int check_variable_name(const struct reader *reader)
{
	static const char *const taken[] = { "PATH",      "HOME",     "HTTP_PROXY",   "HTTPS_PROXY",
					     "ALL_PROXY", "NO_PROXY", "SSL_CERT_FILE" };
	const char *key = reader->name, *text = reader_text(reader, TEXT_SIZE_MAX);

	if (!text[0] || text[strspn(text, WORD_BYTES)] || (text[0] >= '0' && text[0] <= '9'))
		return REFUSE(reader, "\"%s\" must be the name of a variable, such as \"API_KEY\"", key);
	for (size_t i = 0; i < COUNT_OF(taken); i++) {
		if (!strcasecmp(text, taken[i]))
			return REFUSE(reader, "\"%s\" can't be %s, which workfs needs", key, text);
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

static int check_header(const struct reader *reader)
{
	const char *text = reader_text(reader, 1024), *mark = strstr(text, CREDENTIAL_SECRET_MARK);
	size_t size = strspn(text, WORD_BYTES "-");

	if (size == 0 || text[size] != ':' || !mark || strstr(mark + 1, CREDENTIAL_SECRET_MARK))
		return REFUSE(reader, "\"header\" must be one line that holds " CREDENTIAL_SECRET_MARK
				      " once, such as \"Authorization: Bearer " CREDENTIAL_SECRET_MARK "\"");
	for (const char *at = text; *at; at++) {
		if ((unsigned char)*at > '~')
			return REFUSE(reader, "\"header\" must be ASCII, with no no-break space");
	}
	if (credential_header_is_barred(text, size))
		return REFUSE(reader, "the header %.*s can't hold a secret", (int)size, text);
	return 0;
}

static int check_user(const struct reader *reader)
{
	const char *text = reader_text(reader, TEXT_SIZE_MAX);

	if (!text[0] || strchr(text, ':'))
		return REFUSE(reader, "\"basic_user\" must be a name of 1 to %d bytes with no \":\"",
			      TEXT_SIZE_MAX);
	return 0;
}

static int check_endpoint(const struct reader *reader)
{
	const char *text = reader_text(reader, JSONFILE_SIZE_MAX);
	struct endpoint endpoint;
	struct fault fault;

	if (!text[0])
		return REFUSE(reader, "an endpoint is a string, such as \"https://api.example.com/v1\"");
	if (endpoint_parse(text, &endpoint, &fault) < 0)
		return REFUSE(reader, "%s", FAULT_MESSAGE(&fault));
	if (endpoint.host[0] && endpoint.host[strlen(endpoint.host) - 1] == '*')
		return REFUSE(reader, "the host of \"%.200s\" ends in \"*\", so anyone could own one", text);
	return 0;
}

static int check_context(const struct reader *reader)
{
	const char *text = reader_text(reader, TEXT_SIZE_MAX);

	if (!text[0] || (strcmp(text, "*") != 0 && strpbrk(text, "*/")))
		return REFUSE(reader, "\"contexts\" holds whole ids of contexts, or \"*\" for all");
	return 0;
}

static const struct key credential_keys[] = {
	{ "file", .read = check_file },
	{ "env", .read = check_variable_name },
	{ "endpoints", read_array, ITEMS(check_endpoint, "strings", ENDPOINTS_MAX) },
	{ "variable", .read = check_variable_name },
	{ "header", .read = check_header },
	{ "basic_user", .read = check_user },
	{ "contexts", read_array, ITEMS(check_context, "strings", CONTEXTS_MAX) },
	{ 0 },
};

static int read_credential(const struct reader *reader)
{
	json_t *items = (*(struct credentials **)reader->target)->items, *item = reader->value, *value;
	const char *name = reader->name, *key;
	void *next;

	if (name[0] == '_')
		return 0;
	if (json_object_size(items) == CREDENTIALS_MAX)
		return REFUSE(reader, "there are more than %d credentials", CREDENTIALS_MAX);
	if (!name[0] || name[0] == '-' || name[strspn(name, WORD_BYTES "-")] ||
	    strlen(name) > CREDENTIAL_NAME_MAX)
		return REFUSE(
			reader,
			"a credential's name is 1 to %d letters, digits, \"-\" and \"_\", and starts with "
			"a letter or digit",
			CREDENTIAL_NAME_MAX);
	if (reader_fill(reader, credential_keys, item) < 0)
		return reader->fault->code;
	if (!json_object_get(item, "file") == !json_object_get(item, "env"))
		return REFUSE(reader, "the credential \"%s\" needs either \"file\" or \"env\"", name);
	if (json_array_size(json_object_get(item, "endpoints")) == 0)
		return REFUSE(reader, "the credential \"%s\" needs \"endpoints\"", name);
	if (json_object_get(item, "header") && json_object_get(item, "basic_user"))
		return REFUSE(reader, "the credential \"%s\" has both \"header\" and \"basic_user\"", name);
	json_object_foreach_safe (item, next, key, value) {
		if (key[0] == '_')
			json_object_del(item, key);
	}
	return reader_check_memory(reader, json_object_set(items, name, item) == 0);
}

int read_credentials(const struct reader *reader)
{
	struct credentials **credentials = reader->target;

	if (!json_is_object(reader->value))
		return REFUSE(reader, "\"credentials\" must be an object, with a key for each name");
	*credentials = calloc(1, sizeof(**credentials));
	if (!*credentials || !((*credentials)->items = json_object()))
		return reader_check_memory(reader, false);
	return reader_each(reader, read_credential);
}
