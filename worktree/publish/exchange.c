#include "worktree/publish/exchange.h"

#include <stdio.h>

#include "base/buffer.h"
#include "fs/volume/storage.h"
#include "worktree/common/refresh.h"

#define RECORD_FILE "exchanged"
#define INTENDED_FILE "intended"

static const char *const table_names[TABLE_COUNT] = { "given\t", "sent\t", "trusted\t" };

int record_init(struct record *record)
{
	for (int table = 0; table < TABLE_COUNT; table++)
		if (!(record->tables[table] = json_object()))
			return -ENOMEM;
	return 0;
}

void auto_record_clear(struct record *record)
{
	for (int table = 0; table < TABLE_COUNT; table++)
		json_decref(TAKE(record->tables[table]));
}

static int parse_line(const char *line, const char *end, struct record *record)
{
	for (int table = 0; table < TABLE_COUNT; table++) {
		size_t length = strlen(table_names[table]);
		char value[REF_VALUE_SIZE];

		if ((size_t)(end - line) < length || memcmp(line, table_names[table], length) != 0)
			continue;
		const char *name = line + length, *tab = memchr(name, '\t', end - name);

		if (!tab || tab - name >= REF_NAME_MAX)
			return -EBADMSG;
		ref_parse(tab + 1, end - tab - 1, value);
		if (text_equal(value, REF_BROKEN))
			return -EBADMSG;
		return json_object_setn_new_nocheck(record->tables[table], name, tab - name,
						    json_string_nocheck(value)) < 0
			       ? -ENOMEM
			       : 0;
	}
	return -EBADMSG;
}

int record_parse(const char *text, size_t size, struct record *record)
{
	for (size_t at = 0; at < size;) {
		const char *end = memchr(text + at, '\n', size - at);
		int result = end ? parse_line(text + at, end, record) : -EBADMSG;

		if (result < 0)
			return result;
		at = end - text + 1;
	}
	return 0;
}

static int record_read(int dir_fd, const char *file, struct record *record)
{
	AUTO(free) char *text = NULL;
	size_t size = 0;
	int result = record_init(record);

	if (result >= 0)
		result = safe_read_stat(dir_fd, file, 4 * REFS_TEXT_MAX, &text, &size, NULL);
	if (result < 0)
		return result == -ENOENT ? 0 : result;
	return record_parse(text, size, record);
}

static int record_format(const struct record *record, struct buffer *text)
{
	for (int table = 0; table < TABLE_COUNT; table++) {
		const char *name;
		json_t *value;

		json_object_foreach (record->tables[table], name, value) {
			char line[2 * REF_VALUE_SIZE + 16];
			int length = snprintf(line, sizeof(line), "%s%s\t%s\n", table_names[table], name,
					      json_string_value(value));

			if (buffer_append(text, line, length) < 0)
				return -ENOMEM;
		}
	}
	return 0;
}

/* With nothing to write it leaves the file alone. */
static int record_write(int dir_fd, const char *file, const struct record *record, bool is_durable)
{
	AUTO(buffer_clear) struct buffer text = { 0 };
	int result = record_format(record, &text);

	if (result < 0 || buffer_size(&text) == 0)
		return result;
	result = file_put(dir_fd, "record.new", dir_fd, file,
			  &(struct file_content){ buffer_front(&text), buffer_size(&text), .mode = 0644,
						  .is_durable = is_durable });
	return result < 0 || !is_durable ? result : dir_sync(dir_fd);
}

const char *exchange_published_name(const struct exchange *exchange, const char *name,
				    char buffer[PUBLISHED_NAME_SIZE])
{
	snprintf(buffer, PUBLISHED_NAME_SIZE, NAMESPACE_FORMAT "/%s", exchange->worktree->context->id,
		 name + strlen("refs/"));
	return buffer;
}

/* Enters in the record each move that a crashed call did make. */
static int recall(struct exchange *exchange, enum table table, json_t *intended, struct fault *fault)
{
	const char *name;
	json_t *value;

	json_object_foreach (intended, name, value) {
		char published[PUBLISHED_NAME_SIZE], actual[REF_VALUE_SIZE];
		bool is_in_base = table == TABLE_SENT || text_equal(name, exchange->worktree->branch);

		if (!ref_name_is_valid(name) ||
		    refs_get(is_in_base ? &exchange->base.refs : &exchange->private.refs,
			     table == TABLE_SENT ? exchange_published_name(exchange, name, published) : name,
			     actual, fault) < 0)
			continue;
		if (text_equal(actual, json_string_value(value)) &&
		    exchange_set(exchange, table, name, actual, fault) < 0)
			return fault->code;
	}
	return 0;
}

/* Another node may have had the context since this one last looked. */
static void refresh_sides(const struct worktree *worktree)
{
	const struct volume *volume = worktree->context->volume;
	char folder[REF_NAME_MAX];

	if (volume->is_local)
		return;
	snprintf(folder, sizeof(folder), NAMESPACE_FORMAT, worktree->context->id);
	refresh_refs(volume, worktree->base->git_fd, folder);
	refresh_git_dir(volume, worktree->private_fd);
	storage_refresh(volume, worktree->records_fd);
}

int exchange_open(struct worktree *worktree, struct exchange **ret, struct fault *fault)
{
	AUTO(exchange_close) struct exchange *exchange = calloc(1, sizeof(*exchange));
	AUTO(record_clear) struct record crashed = { 0 };

	if (!exchange || !(exchange->pins = json_object()) || !(exchange->displaced = json_object()) ||
	    record_init(&exchange->intended) < 0)
		return fault_set(fault, -ENOMEM, "read the worktree's record");
	exchange->worktree = worktree;
	refresh_sides(worktree);
	exchange->base = ref_store_of(worktree, SIDE_BASE);
	exchange->private = ref_store_of(worktree, SIDE_PRIVATE);
	int result = record_read(worktree->records_fd, RECORD_FILE, &exchange->record);

	if (result < 0)
		return fault_set(fault, result, "read the worktree's record \"" RECORD_FILE "\"");
	/* It is not flushed, so it may be cut short. */
	result = record_read(worktree->records_fd, INTENDED_FILE, &crashed);
	if (result < 0 && result != -EBADMSG)
		return fault_set(fault, result, "read the worktree's record \"" INTENDED_FILE "\"");
	if (recall(exchange, TABLE_GIVEN, crashed.tables[TABLE_GIVEN], fault) < 0 ||
	    recall(exchange, TABLE_SENT, crashed.tables[TABLE_SENT], fault) < 0 ||
	    intake_new(worktree, &exchange->intake, fault) < 0 ||
	    walk_new(worktree, exchange->intake, &exchange->walk, fault) < 0)
		return fault->code;
	*ret = TAKE(exchange);
	return 0;
}

void exchange_close(struct exchange *exchange)
{
	auto_lockfile_drop(&exchange->head_lock);
	auto_lockfile_drop(&exchange->index_lock);
	auto_walk_free(&exchange->walk);
	auto_intake_free(&exchange->intake);
	auto_ref_store_clear(&exchange->base);
	auto_ref_store_clear(&exchange->private);
	auto_private_state_clear(&exchange->job);
	auto_record_clear(&exchange->record);
	auto_record_clear(&exchange->intended);
	json_decref(exchange->pins);
	json_decref(exchange->displaced);
	free(exchange);
}

int exchange_set(struct exchange *exchange, enum table table, const char *name, const char *value,
		 struct fault *fault)
{
	if (text_equal(exchange_get(exchange, table, name), value))
		return 0;
	exchange->is_changed = true;
	return ref_map_set(exchange->record.tables[table], name, value, fault);
}

int exchange_save(struct exchange *exchange, struct fault *fault)
{
	if (!exchange->is_changed)
		return 0;
	int result = record_write(exchange->worktree->records_fd, RECORD_FILE, &exchange->record, true);

	if (result < 0)
		return fault_set(fault, result, "write the worktree's record");
	unlinkat(exchange->worktree->records_fd, INTENDED_FILE, 0);
	exchange->is_changed = false;
	return 0;
}

int exchange_want(struct exchange *exchange, const char *value, struct fault *fault)
{
	return ref_is_direct(value) ? ref_map_set(exchange->pins, value, value, fault) : 0;
}

int exchange_want_record(struct exchange *exchange, struct fault *fault)
{
	const char *name;
	json_t *value;

	for (int table = 0; table < TABLE_COUNT; table++)
		json_object_foreach (exchange->record.tables[table], name, value)
			if (exchange_want(exchange, json_string_value(value), fault) < 0)
				return fault->code;
	return 0;
}

int exchange_pin(struct exchange *exchange, struct fault *fault)
{
	char pins[REF_NAME_MAX], current[REF_VALUE_SIZE];

	/* If someone has deleted the pins, all that the record names is pinned afresh. */
	snprintf(pins, sizeof(pins), PINS_FORMAT, exchange->worktree->context->id);
	if (refs_get(&exchange->base.refs, pins, current, fault) < 0 ||
	    (!*current && exchange_want_record(exchange, fault) < 0))
		return fault->code;
	/* The save is for what was recalled from the file that is about to be replaced. */
	if (pins_add(&exchange->base, exchange->walk, exchange->intake, exchange->pins, fault) < 0 ||
	    exchange_save(exchange, fault) < 0)
		return fault->code;
	int result = record_write(exchange->worktree->records_fd, INTENDED_FILE, &exchange->intended, false);

	return result < 0 ? fault_set(fault, result, "write the worktree's record") : 0;
}

int exchange_keep(struct exchange *exchange, const char *old, const char *value, const char *what,
		  struct fault *fault)
{
	char name[REF_NAME_MAX], current[REF_VALUE_SIZE];
	git_oid id = ref_oid(old);

	if (!ref_is_direct(old) || walk_type(exchange->walk, &id) < 0)
		return 0;
	int result = commit_reaches(exchange->worktree->base, value, old, fault);

	if (result != 0)
		return result;
	snprintf(name, sizeof(name), NAMESPACE_FORMAT "/kept/%s", exchange->worktree->context->id, old);
	if (refs_get(&exchange->base.refs, name, current, fault) < 0 ||
	    (!*current && ref_store_swap(&exchange->base, name, "", old, fault) < 0))
		return fault->code;
	return report_set(exchange->displaced, name, what, fault);
}

int exchange_keep_loose(struct exchange *exchange, const char *value, const char *what, struct fault *fault)
{
	git_oid id = ref_oid(value);

	if (!ref_is_direct(value) ||
	    commit_is_kept(exchange->worktree->base, exchange->worktree->context->id, &id))
		return 0;
	return exchange_keep(exchange, value, "", what, fault);
}

int report_set(json_t *report, const char *name, const char *text, struct fault *fault)
{
	AUTO(json_decref) json_t *key = jsonx_string(name);

	if (!key ||
	    json_object_set_new(report, json_string_value(key), jsonx_string(*text ? text : NULL)) < 0)
		return fault_set(fault, -ENOMEM, "list refs");
	return 0;
}
