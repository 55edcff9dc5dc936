#include "sched/config/reader.h"

#include <stdio.h>
#include <string.h>

#include "base/size.h"

int reader_check_memory(const struct reader *reader, bool is_enough)
{
	return is_enough ? 0 : fault_set(reader->fault, -ENOMEM, "read \"%s\"", reader->file->name);
}

const char *reader_text(const struct reader *reader, size_t limit)
{
	const char *text = json_string_value(reader->value);
	size_t size = json_string_length(reader->value);

	if (!text || size > limit)
		return "";
	for (size_t i = 0; i < size; i++) {
		if ((unsigned char)text[i] < ' ' || text[i] == 0x7f)
			return "";
	}
	return text;
}

int reader_keep(const struct reader *reader, const char *text)
{
	char **field = reader->target;

	*field = strdup(text);
	return reader_check_memory(reader, *field);
}

void string_list_free(char **list)
{
	for (char **item = list; item && *item; item++)
		free(*item);
	free(list);
}

int read_flag(const struct reader *reader)
{
	if (!json_is_boolean(reader->value))
		return REFUSE(reader, "\"%s\" must be true or false", reader->name);
	*(bool *)reader->target = json_is_true(reader->value);
	return 0;
}

int read_count(const struct reader *reader)
{
	const struct key *key = reader->key;
	double value = json_number_value(reader->value);

	if (!json_is_number(reader->value) || value < (double)key->min || value > (double)key->max ||
	    value != (double)(int64_t)value)
		return REFUSE(reader, "\"%s\" must be a whole number from %lld to %lld", key->name,
			      (long long)key->min, (long long)key->max);
	*(int64_t *)reader->target = (int64_t)value;
	return 0;
}

int read_size(const struct reader *reader)
{
	const struct key *key = reader->key;
	const char *text = json_string_value(reader->value);
	int64_t bytes = text ? size_parse(text) : -EINVAL;

	if (json_is_number(reader->value))
		return read_count(reader);
	if (bytes < 0)
		return REFUSE(reader, "\"%s\" must be " SIZE_FORM, key->name);
	if (bytes < key->min)
		return REFUSE(reader, "\"%s\" must be at least %lld bytes", key->name, (long long)key->min);
	if (bytes > key->max)
		return REFUSE(reader, "\"%s\" must be at most %lld bytes", key->name, (long long)key->max);
	*(int64_t *)reader->target = bytes;
	return 0;
}

int read_seconds(const struct reader *reader)
{
	const struct key *key = reader->key;
	double ms = json_number_value(reader->value) * 1000;

	if (!json_is_number(reader->value) || ms < (double)key->min || ms > (double)key->max)
		return REFUSE(reader, "\"%s\" must be a number of seconds from %g to %lld", key->name,
			      (double)key->min / 1000, (long long)key->max / 1000);
	*(int64_t *)reader->target = ((int64_t)(ms * 2) + 1) / 2;
	return 0;
}

int read_string(const struct reader *reader)
{
	const char *text = reader_text(reader, (size_t)reader->key->max);

	if (!text[0])
		return REFUSE(reader, "\"%s\" must be a string of 1 to %lld bytes with no control character",
			      reader->name, (long long)reader->key->max);
	return reader_keep(reader, text);
}

static int choice_find(const struct reader *reader)
{
	const struct key *key = reader->key;
	char all[256] = "";

	for (int i = 0; i < key->max; i++) {
		const char *separator = i + 1 < key->max ? ", " : " or ";
		size_t used = strlen(all);

		if (!strcmp(reader_text(reader, SIZE_MAX), key->choices[i]))
			return i;
		snprintf(all + used, sizeof(all) - used, "%s\"%s\"", used ? separator : "", key->choices[i]);
	}
	return REFUSE(reader, "\"%s\" must be %s", key->name, all);
}

int read_enum(const struct reader *reader)
{
	int choice = choice_find(reader);

	if (choice < 0)
		return choice;
	*(unsigned *)reader->target = (unsigned)choice;
	return 0;
}

int read_either(const struct reader *reader)
{
	int choice = choice_find(reader);

	if (choice < 0)
		return choice;
	*(bool *)reader->target = choice == 1;
	return 0;
}

int reader_each(const struct reader *reader, read_fn *visit)
{
	AUTO(jsonfile_member_clear) struct jsonfile_member member = jsonfile_enter(reader->start);
	bool is_array = json_is_array(reader->value);
	struct reader item = *reader;
	int r;

	while ((r = (is_array ? jsonfile_next_element : jsonfile_next)(reader->file, &member)) > 0) {
		item.name = is_array ? reader->name : json_string_value(member.key);
		item.value = member.value;
		item.offset = member.key_start;
		item.start = member.start;
		if (visit(&item) < 0)
			return reader->fault->code;
	}
	return reader_check_memory(reader, r == 0);
}

#define KEYS_ARE "the keys here are "

static int refuse_key(const struct reader *reader)
{
	char known[sizeof(reader->fault->remedy)] = "";

	for (const struct key *key = reader->key->keys; key->name; key++) {
		size_t used = strlen(known);

		snprintf(known + used, sizeof(known) - used, "%s%s", used ? ", " : "", key->name);
	}
	REFUSE(reader, "unknown key \"%.200s\"", reader->name);
	if (strlen(KEYS_ARE) + strlen(known) >= sizeof(known))
		return fault_remedy(reader->fault, "the manual lists the keys");
	return fault_remedy(reader->fault, KEYS_ARE "%s", known);
}

static int read_member(const struct reader *reader)
{
	const struct key *key = reader->key->keys;
	struct reader member = *reader;

	if (reader->name[0] == '_')
		return 0;
	while (key->name && strcmp(key->name, reader->name) != 0)
		key++;
	if (!key->name && !key->read)
		return refuse_key(reader);
	if (!key->read || (key->takes_null && json_is_null(reader->value)))
		return 0;
	member.key = key;
	member.target = (char *)reader->target + key->field;
	return key->read(&member);
}

int read_object(const struct reader *reader)
{
	if (!json_is_object(reader->value))
		return REFUSE(reader, "\"%s\" must be an object", reader->name);
	return reader_each(reader, read_member);
}

int reader_fill(const struct reader *reader, const struct key *keys, void *target)
{
	const struct key table = { .keys = keys };
	struct reader object = *reader;

	object.key = &table;
	object.target = target;
	return read_object(&object);
}

int reader_read_file(const struct jsonfile *file, const struct key *keys, void *target, void *state,
		     struct fault *fault)
{
	const struct key table = { .keys = keys };
	const struct reader reader = { file, fault, state, &table, .start = file->root, .target = target };

	return reader_each(&reader, read_member);
}

static int read_items(const struct reader *reader, size_t count, read_fn *visit)
{
	const struct key *key = reader->key;

	if (key->max > 0 && count > (size_t)key->max)
		return REFUSE(reader, "\"%s\" has more than %lld entries", key->name, (long long)key->max);
	return reader_each(reader, visit);
}

int read_array(const struct reader *reader)
{
	if (!json_is_array(reader->value))
		return REFUSE(reader, "\"%s\" must be an array of %s", reader->name, reader->key->what);
	return read_items(reader, json_array_size(reader->value), reader->key->item);
}

static int read_named(const struct reader *reader)
{
	return reader->name[0] == '_' ? 0 : reader->key->item(reader);
}

int read_map(const struct reader *reader)
{
	if (!json_is_object(reader->value))
		return REFUSE(reader, "\"%s\" must be an object of %s", reader->name, reader->key->what);
	return read_items(reader, json_object_size(reader->value), read_named);
}
