#include "sched/config/config-reader.h"

#include <string.h>

#include "base/size.h"
#include "sched/config/config-text.h"

int out_of_memory(const struct reader *reader)
{
	return fault_set(reader->fault, -ENOMEM, "read \"%s\"", reader->file->name);
}

void *field_of(const struct reader *reader, const struct key *key)
{
	return (char *)reader->config + key->field;
}

int get_count(struct reader *reader, const struct key *key, const struct jsonfile_member *member,
	      int64_t *ret)
{
	double value = json_number_value(member->value);

	if (!json_is_number(member->value) || value < (double)key->min || value > (double)key->max ||
	    value != (double)(int64_t)value)
		return REFUSE(reader, member, "\"%s\" must be a whole number from %lld to %lld", key->name,
			      (long long)key->min, (long long)key->max);
	*ret = (int64_t)value;
	return 0;
}

int read_count(struct reader *reader, const struct key *key, const struct jsonfile_member *member)
{
	return get_count(reader, key, member, field_of(reader, key));
}

int read_size(struct reader *reader, const struct key *key, const struct jsonfile_member *member)
{
	const char *text = json_string_value(member->value);
	int64_t bytes = text ? size_parse(text) : -EINVAL;

	if (json_is_number(member->value))
		return read_count(reader, key, member);
	if (bytes < 0)
		return REFUSE(reader, member, "\"%s\" must be " SIZE_FORM, key->name);
	if (bytes < key->min)
		return REFUSE(reader, member, "\"%s\" must be at least %lld bytes", key->name,
			      (long long)key->min);
	if (bytes > key->max)
		return REFUSE(reader, member, "\"%s\" must be at most %lld bytes", key->name,
			      (long long)key->max);
	*(int64_t *)field_of(reader, key) = bytes;
	return 0;
}

int read_seconds(struct reader *reader, const struct key *key, const struct jsonfile_member *member)
{
	double ms = json_number_value(member->value) * 1000;

	if (!json_is_number(member->value) || ms < (double)key->min || ms > (double)key->max)
		return REFUSE(reader, member, "\"%s\" must be a number of seconds from %g to %lld", key->name,
			      (double)key->min / 1000, (long long)key->max / 1000);
	*(int64_t *)field_of(reader, key) = ((int64_t)(ms * 2) + 1) / 2;
	if (key->field == offsetof(struct config, default_timeout_ms)) {
		reader->default_timeout_at = member->key_start;
		reader->config->has_default_timeout = true;
	}
	reader->config->has_max_timeout |= key->field == offsetof(struct config, max_timeout_ms);
	return 0;
}

int read_name(struct reader *reader, const struct key *key, const struct jsonfile_member *member)
{
	const char *text = json_string_value(member->value);
	char **field = field_of(reader, key);

	if (json_is_null(member->value))
		return 0;
	if (!text || !text[0] || strlen(text) > NAME_SIZE_MAX || text_has_control(text))
		return REFUSE(reader, member,
			      "\"%s\" must be a string of 1 to %d bytes with no control character", key->name,
			      NAME_SIZE_MAX);
	*field = strdup(text);
	return *field ? 0 : out_of_memory(reader);
}

int read_flag(struct reader *reader, const struct key *key, const struct jsonfile_member *member)
{
	if (!json_is_boolean(member->value))
		return REFUSE(reader, member, "\"%s\" must be true or false", key->name);
	*(bool *)field_of(reader, key) = json_is_true(member->value);
	return 0;
}

int read_object(struct reader *reader, const struct key *keys, size_t offset)
{
	AUTO(jsonfile_member_clear) struct jsonfile_member member = jsonfile_enter(offset);
	int r;

	while ((r = jsonfile_next(reader->file, &member)) > 0) {
		const char *name = json_string_value(member.key);
		const struct key *key;

		if (name[0] == '_')
			continue;
		key = jsonfile_find_key(reader->file, &member, keys, sizeof(*keys), reader->fault);
		if (!key)
			return reader->fault->code;
		if (key->read && key->read(reader, key, &member) < 0)
			return reader->fault->code;
	}
	return r < 0 ? out_of_memory(reader) : 0;
}
