#include "sched/jobs/grant.h"

#include <string.h>

#include "base/buffer.h"
#include "fs/context/state-table.h"
#include "sched/config/credential.h"

#define REFERENCE "${credential:"
#define NAME_MAX_BYTES 128
#define WORD_MAX_BYTES 2048
#define LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_"
#define DIGITS "0123456789"

const char *grant_id(const json_t *grant)
{
	return json_string_value(json_object_get(grant, "id"));
}

bool grant_is_revoked(const json_t *grant)
{
	return json_object_get(grant, "revoked_at");
}

json_t *grants_find(const json_t *grants, const char *id, size_t *ret_index)
{
	json_t *grant;
	size_t index;

	json_array_foreach (grants, index, grant) {
		if (strcmp(grant_id(grant), id) != 0)
			continue;
		if (ret_index)
			*ret_index = index;
		return grant;
	}
	return NULL;
}

static bool is_text(const json_t *value, size_t limit)
{
	return json_is_string(value) && json_string_length(value) <= limit &&
	       strlen(json_string_value(value)) == json_string_length(value);
}

static bool holds_private_key(const char *text)
{
	/* The last three are the first in base64, at each alignment, as a kubeconfig has it. */
	static const char *const signs[] = {
		"PRIVATE KEY-----",     "PRIVATE KEY BLOCK-----", "PuTTY-User-Key-File-",
		"UFJJVkFURSBLRVktLS0t", "BSSVZBVEUgS0VZLS0tLS",   "QUklWQVRFIEtFWS0tLS0t",
	};

	for (size_t i = 0; i < COUNT_OF(signs); i++) {
		if (strstr(text, signs[i]))
			return true;
	}
	return false;
}

int grant_expand(const char *text, const json_t *placeholders, json_t **ret, struct fault *fault)
{
	AUTO(buffer_clear) struct buffer out = { 0 };
	const char *start;
	int r = 0;

	while (r >= 0 && (start = strstr(text, REFERENCE))) {
		const char *name = start + strlen(REFERENCE);
		size_t size = strcspn(name, "}\n");
		const json_t *placeholder = json_object_getn(placeholders, name, size);

		if (name[size] != '}')
			return fault_say(fault, -EINVAL, "\"" REFERENCE "\" lacks its \"}\"");
		if (!placeholder)
			return fault_say(fault, -EINVAL,
					 "it refers to credential \"%.*s\", which this grant does not give",
					 size > NAME_MAX_BYTES ? NAME_MAX_BYTES : (int)size, name);
		r = buffer_append(&out, text, start - text);
		if (r >= 0)
			r = buffer_append(&out, json_string_value(placeholder),
					  json_string_length(placeholder));
		text = name + size + 1;
	}
	if (r < 0 || buffer_append(&out, text, strlen(text) + 1) < 0 ||
	    !(*ret = json_string_nocheck(buffer_front(&out))))
		return fault_set(fault, -ENOMEM, "put in the placeholders");
	return 0;
}

static int words_check(const json_t *grant, const char *key, struct fault *fault)
{
	const json_t *words = json_object_get(grant, key), *word;
	size_t index;

	if (!json_is_array(words) || json_array_size(words) > GRANT_ITEMS_MAX)
		return fault_say(fault, -EINVAL, "%s must be a list of at most %d", key, GRANT_ITEMS_MAX);
	json_array_foreach (words, index, word) {
		if (!is_text(word, WORD_MAX_BYTES) || json_string_length(word) == 0)
			return fault_say(fault, -EINVAL, "each of %s must be 1 to %d bytes of UTF-8 text",
					 key, WORD_MAX_BYTES);
	}
	return 0;
}

struct text_kind {
	const char *key, *noun;
	const char *first, *others, *form; /* of a name */
	size_t limit;
};

static const struct text_kind text_kinds[] = {
	{ "files", "file", LETTERS DIGITS, LETTERS DIGITS ".-",
	  "letters, digits, \"_\", and after the first also \".\" and \"-\"", GRANT_FILE_MAX },
	{ "env", "variable", LETTERS, LETTERS DIGITS, "letters, \"_\", and after the first also digits",
	  GRANT_VALUE_MAX },
};

static int text_check(const struct text_kind *kind, const char *name, const json_t *text,
		      const json_t *placeholders, struct fault *fault)
{
	AUTO(json_decref) json_t *expanded = NULL;

	if (strspn(name, kind->first) == 0 || name[strspn(name, kind->others)] ||
	    strlen(name) > NAME_MAX_BYTES)
		return fault_say(fault, -EINVAL, "its name must be 1 to %d %s", NAME_MAX_BYTES, kind->form);
	if (!is_text(text, kind->limit))
		return fault_say(fault, -EINVAL, "it must be UTF-8 text of at most %zu bytes, without a NUL",
				 kind->limit);
	if (holds_private_key(json_string_value(text))) {
		fault_say(fault, -EINVAL, "it holds a private key, which jobs must not see");
		return fault_remedy(fault, "use a token, as a credential in workfs.json");
	}
	return grant_expand(json_string_value(text), placeholders, &expanded, fault);
}

static int texts_check(const json_t *grant, const struct text_kind *kind, struct fault *fault)
{
	AUTO(json_decref) json_t *placeholders = json_object();
	json_t *texts = json_object_get(grant, kind->key), *value;
	const char *name;
	size_t index;

	if (!json_is_object(texts) || json_object_size(texts) > GRANT_ITEMS_MAX)
		return fault_say(fault, -EINVAL, "%s must be an object of at most %d names and their texts",
				 kind->key, GRANT_ITEMS_MAX);
	json_array_foreach (json_object_get(grant, "credentials"), index, value) {
		if (json_object_set(placeholders, json_string_value(value), value) < 0)
			return fault_set(fault, -ENOMEM, "check the grant");
	}
	json_object_foreach (texts, name, value) {
		if (text_check(kind, name, value, placeholders, fault) < 0)
			return fault_wrap(fault, "%s \"%.*s\"", kind->noun, NAME_MAX_BYTES, name);
	}
	return 0;
}

int grant_check(const json_t *grant, struct fault *fault)
{
	const char *id = grant_id(grant);

	if (!id || strspn(id, DIGITS "abcdef") != GRANT_ID_SIZE - 1 || id[GRANT_ID_SIZE - 1])
		return fault_say(fault, -EINVAL, "a grant has no id");
	if (words_check(grant, "credentials", fault) < 0 || words_check(grant, "endpoints", fault) < 0)
		return fault->code;
	for (size_t i = 0; i < COUNT_OF(text_kinds); i++) {
		if (texts_check(grant, &text_kinds[i], fault) < 0)
			return fault->code;
	}
	return 0;
}

static json_t *names_list(json_t *object, const char *prefix)
{
	AUTO(json_decref) json_t *names = json_array();

	for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
		if (json_array_append_new(names, json_sprintf("%s%s", prefix, json_object_iter_key(at))) < 0)
			return NULL;
	}
	return TAKE(names);
}

json_t *grant_summarize(const json_t *grant)
{
	return json_pack("{s:s, s:o, s:o, s:o, s:o}", "id", grant_id(grant), "credentials",
			 json_deep_copy(json_object_get(grant, "credentials")), "endpoints",
			 json_deep_copy(json_object_get(grant, "endpoints")), "files",
			 names_list(json_object_get(grant, "files"), GRANT_FOLDER "/"), "env",
			 names_list(json_object_get(grant, "env"), ""));
}

int grants_check(const struct context *context, const json_t *grants, struct fault *fault)
{
	const json_t *grant;
	size_t index;

	json_array_foreach (grants, index, grant) {
		if (grant_check(grant, fault) < 0)
			return fault->code == -ENOMEM ? -ENOMEM
						      : state_table_blame(&grant_table, context, fault);
	}
	return 0;
}

int grants_read(const struct context *context, json_t **ret, struct fault *fault)
{
	AUTO(json_decref) json_t *grants = NULL;

	if (state_table_read(&grant_table, context, &grants, fault) < 0 ||
	    grants_check(context, grants, fault) < 0)
		return fault->code;
	*ret = TAKE(grants);
	return 0;
}

int grant_standing(const struct config *config, const char *context, json_t **ret, struct fault *fault)
{
	AUTO(json_decref) json_t *names = credentials_standing(config->credentials, context);

	*ret = NULL;
	if (names && json_array_size(names) == 0)
		return 0;
	*ret = json_pack("{s:s, s:o, s:[], s:{}, s:{}}", "id", GRANT_STANDING, "credentials",
			 json_deep_copy(names), "endpoints", "files", "env");
	return *ret ? 0 : fault_set(fault, -ENOMEM, "list the standing grants");
}
