/*
 * credentials_take_environment adds a key to each credential with "env": "secret", or else "flaw", a sentence
 * for the requests that need it.
 */
#include "sched/config/credential.h"

#include <string.h>

#include "base/log.h"
#include "sched/config/credential-secret.h"

static json_t *items_of(const struct credentials *credentials)
{
	return credentials ? credentials->items : NULL;
}

static const char *text_at(const json_t *item, const char *key)
{
	return json_string_value(json_object_get(item, key));
}

static bool list_has(const json_t *list, const char *text)
{
	for (size_t i = 0; i < json_array_size(list); i++) {
		const char *item = json_string_value(json_array_get(list, i));

		if (item && !strcmp(item, text))
			return true;
	}
	return false;
}

/* Takes value. If it can't be added, *list is released and becomes NULL. */
static void list_add(json_t **list, json_t *value)
{
	if (json_array_append_new(*list, value) < 0)
		json_decref(TAKE(*list));
}

void credentials_free(struct credentials *credentials)
{
	if (!credentials)
		return;
	json_decref(credentials->items);
	free(credentials);
}

static int credential_copy_variable(const char *name, json_t *item, const char *variable)
{
	const char *value = getenv(variable);
	AUTO(free) char *secret = NULL;
	struct fault fault;

	if (value && secret_parse(value, strlen(value), &secret, &fault) == 0)
		return json_object_set_new(item, "secret", jsonx_bytes(secret));
	if (value)
		fault_wrap(&fault, "the daemon's variable %s", variable);
	else
		fault_say(&fault, -ENOENT, "the daemon was started without the variable %s", variable);
	log_line("credential \"%s\" can't be used: %s", name, fault.text);
	return json_object_set_new(item, "flaw", jsonx_string(fault.text));
}

/* /proc/PID/environ shows the first environment's bytes even after unsetenv. */
static void variable_erase(const char *variable)
{
	size_t size = strlen(variable);

	for (char **entry = environ; *entry; entry++) {
		if (!strncmp(*entry, variable, size) && (*entry)[size] == '=')
			explicit_bzero(*entry + size + 1, strlen(*entry + size + 1));
	}
	unsetenv(variable);
}

int credentials_take_environment(struct credentials *credentials, struct fault *fault)
{
	const char *name;
	json_t *item;

	json_object_foreach (items_of(credentials), name, item) {
		const char *variable = text_at(item, "env");

		if (variable && credential_copy_variable(name, item, variable) < 0)
			return fault_set(fault, -ENOMEM, "read the credential \"%s\"", name);
	}
	/* Only now, as credentials may share a variable. */
	json_object_foreach (items_of(credentials), name, item) {
		const char *variable = text_at(item, "env");

		if (variable)
			variable_erase(variable);
	}
	return 0;
}

static const json_t *credential_with_variable(const struct credentials *credentials, const char *variable)
{
	const char *name;
	json_t *item;

	json_object_foreach (items_of(credentials), name, item) {
		if (strcmp(text_at(item, "env") ?: "", variable) == 0)
			return item;
	}
	return NULL;
}

int credentials_inherit_environment(struct credentials *credentials, const struct credentials *first,
				    json_t *lacking)
{
	const char *name;
	json_t *item;

	json_object_foreach (items_of(credentials), name, item) {
		const char *variable = text_at(item, "env"), *key;
		const json_t *taken = variable ? credential_with_variable(first, variable) : NULL;
		json_t *value;

		if (!variable)
			continue;
		if (!taken && json_array_append_new(lacking, json_sprintf("credentials.%s.env", name)) < 0)
			return -ENOMEM;
		key = json_object_get(taken, "secret") ? "secret" : "flaw";
		value = taken ? json_deep_copy(json_object_get(taken, key))
			      : json_sprintf("the daemon takes the variable %s only when it starts",
					     variable);
		if (json_object_set_new(item, key, value) < 0)
			return -ENOMEM;
	}
	return 0;
}

bool credentials_has(const struct credentials *credentials, const char *name)
{
	return credentials && json_object_get(credentials->items, name);
}

const char *credentials_find_secret(const struct credentials *credentials, const char *text)
{
	const char *name;
	json_t *item;

	json_object_foreach (items_of(credentials), name, item) {
		const char *file = text_at(item, "file");
		AUTO(free) char *secret = NULL;
		struct fault fault;
		int r = file ? secret_load(file, &secret, &fault)
			     : jsonx_bytes_get(json_object_get(item, "secret"), &secret);

		if (r == 0 && strstr(text, secret))
			return name;
	}
	return NULL;
}

json_t *credentials_names(const struct credentials *credentials)
{
	json_t *names = json_array(), *item;
	const char *name;

	json_object_foreach (items_of(credentials), name, item) {
		list_add(&names, json_string(name));
	}
	return names;
}

json_t *credentials_standing(const struct credentials *credentials, const char *context)
{
	json_t *names = json_array(), *item;
	const char *name;

	json_object_foreach (items_of(credentials), name, item) {
		const json_t *contexts = json_object_get(item, "contexts");

		if (list_has(contexts, context) || list_has(contexts, "*"))
			list_add(&names, json_string(name));
	}
	return names;
}

json_t *credentials_endpoints(const struct credentials *credentials, const json_t *held)
{
	json_t *endpoints = json_array(), *item;
	const char *name;

	json_object_foreach (items_of(credentials), name, item) {
		const json_t *own = list_has(held, name) ? json_object_get(item, "endpoints") : NULL;

		for (size_t i = 0; i < json_array_size(own); i++)
			list_add(&endpoints, json_copy(json_array_get(own, i)));
	}
	return endpoints;
}

json_t *credentials_variables(const struct credentials *credentials, const json_t *held)
{
	AUTO(json_decref) json_t *seen = json_array();
	json_t *variables = json_array(), *item;
	const char *name;

	json_object_foreach (items_of(credentials), name, item) {
		const char *variable = text_at(item, "variable");

		if (!variable || !list_has(held, name) || list_has(seen, variable))
			continue;
		list_add(&seen, json_string(variable));
		list_add(&variables, json_sprintf("%s=" CREDENTIAL_PLACEHOLDER_FORMAT, variable, name));
	}
	return variables;
}

json_t *credentials_plan(const struct credentials *credentials, const json_t *held)
{
	AUTO(json_decref) json_t *plan = json_object();
	const char *name;
	json_t *item;

	json_object_foreach (items_of(credentials), name, item) {
		json_t *copy;

		if (!list_has(held, name))
			continue;
		copy = json_deep_copy(item);
		json_object_del(copy, "contexts");
		if (json_object_set_new(plan, name, copy) < 0)
			return NULL;
	}
	return TAKE(plan);
}

json_t *credentials_hidden_paths(const struct credentials *credentials)
{
	json_t *paths = json_array(), *item;
	const char *name;

	json_object_foreach (items_of(credentials), name, item) {
		const char *file = text_at(item, "file");
		AUTO(free) char *place = file ? secret_hiding_place(file) : NULL;

		if (place && !list_has(paths, place))
			list_add(&paths, json_string_nocheck(place));
	}
	return paths;
}
