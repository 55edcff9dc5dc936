#include "api/http/target.h"

#include <string.h>

static int hex_value(char digit)
{
	if (digit >= '0' && digit <= '9')
		return digit - '0';
	digit |= 0x20;
	return digit >= 'a' && digit <= 'f' ? digit - 'a' + 10 : -1;
}

static int escapes_check(const char *text, struct fault *fault)
{
	for (const char *at = text; *at; at++) {
		if ((unsigned char)*at <= ' ' || *at == 0x7f || *at == '#')
			return fault_say(fault, -EINVAL, "the URL has a byte that must be written %%%02X",
					 *at);
		if (*at != '%')
			continue;
		if (hex_value(at[1]) < 0 || hex_value(at[2]) < 0) {
			fault_say(fault, -EINVAL, "the URL has a \"%%\" without two hex digits after it");
			return fault_remedy(fault, "write a percent sign as %%25");
		}
		if (at[1] == '0' && at[2] == '0')
			return fault_say(fault, -EINVAL, "the URL has %%00, which no name can hold");
	}
	return 0;
}

/* The escapes have been checked. Returns the place after the NUL that it writes. */
static char *decode(const char *text, size_t size, char plus, char *out)
{
	for (size_t i = 0; i < size; i++) {
		if (text[i] == '%') {
			*out++ = (char)(hex_value(text[i + 1]) * 16 + hex_value(text[i + 2]));
			i += 2;
		} else {
			*out++ = (char)(text[i] == '+' ? plus : text[i]);
		}
	}
	*out = 0;
	return out + 1;
}

static int query_parse(struct target *target, const char *text, struct fault *fault)
{
	char *out = target->query_text;

	while (*(text += strspn(text, "&"))) {
		size_t size = strcspn(text, "&"), name_size = strcspn(text, "&=");
		size_t value_start = name_size < size ? name_size + 1 : size;
		struct target_pair *pair;

		if (target->query_count == TARGET_QUERY_MAX)
			return fault_say(fault, -EINVAL, "the query has more than %d parameters",
					 TARGET_QUERY_MAX);
		pair = &target->query[target->query_count++];
		pair->name = out;
		out = decode(text, name_size, ' ', out);
		pair->value = out;
		out = decode(text + value_start, size - value_start, ' ', out);
		text += size;
	}
	return 0;
}

int target_parse(struct target *target, const char *text, struct fault *fault)
{
	size_t path_size, pair_count = 1;

	*target = (struct target){ 0 };
	/* The form that is sent to proxies, which servers must accept too. */
	if (!strncasecmp(text, "http://", 7) || !strncasecmp(text, "https://", 8)) {
		text = strchr(text, ':') + 3;
		text += strcspn(text, "/?");
	}
	path_size = strcspn(text, "?");
	target->path = strdup(text);
	target->value_text = malloc(path_size + TARGET_VALUES_MAX + 1);
	for (const char *at = text + path_size; *at && pair_count < TARGET_QUERY_MAX; at++)
		pair_count += *at == '&';
	target->query = calloc(pair_count, sizeof(*target->query));
	target->query_text = malloc(strlen(text + path_size) + 2 * pair_count);
	if (!target->path || !target->value_text || !target->query || !target->query_text)
		return fault_set(fault, -ENOMEM, "read the URL");
	target->path[path_size] = 0;
	target->raw_query = text[path_size] ? target->path + path_size + 1 : NULL;
	if (text[0] != '/')
		return fault_say(fault, -EINVAL, "the URL's path does not begin with \"/\"");
	if (escapes_check(text, fault) < 0)
		return fault->code;
	return text[path_size] ? query_parse(target, text + path_size + 1, fault) : 0;
}

void target_clear(struct target *target)
{
	free(target->path);
	free(target->query);
	free(target->query_text);
	free(target->value_text);
	*target = (struct target){ 0 };
}

bool target_match(struct target *target, const char *pattern)
{
	const char *path = target->path, *part = pattern;
	char *out = target->value_text;
	size_t count = 0;

	target->pattern = NULL;
	while (*part++ == '/') {
		size_t part_size = strcspn(part, "/"), size;
		bool is_value = part[0] == '{';
		bool is_rest = is_value && strncmp(part + strcspn(part, ".}"), "...}", 4) == 0;
		char *next;

		if (*path == '/')
			path++;
		else if (!is_rest)
			return false;
		size = strcspn(path, is_rest ? "" : "/");
		next = decode(path, size, '+', out);
		if (is_value) {
			if ((size == 0 && !is_rest) || count == TARGET_VALUES_MAX)
				return false;
			target->values[count++] = out;
			out = next;
		} else if (strlen(out) != part_size || strncmp(out, part, part_size) != 0) {
			return false;
		}
		path += size;
		part += part_size;
	}
	if (!*path)
		target->pattern = pattern;
	return !*path;
}

const char *target_value(const struct target *target, const char *name)
{
	size_t size = strlen(name), index = 0;

	for (const char *part = target->pattern; part && (part = strstr(part, "/{")); index++) {
		part += 2;
		if (strcspn(part, ".}") == size && !strncmp(part, name, size))
			return target->values[index];
	}
	return NULL;
}
