/* Moves a receipt's fields to and from SQL. What is not known is NULL. */
#include <string.h>

#include "sched/receipts/receipt-fields.h"
#include "sched/store/store-private.h"

char *store_row_columns(enum column_list list)
{
	sqlite3_str *sql = sqlite3_str_new(NULL);
	int parameter = 1;

	for (size_t i = 0; i < receipt_field_count; i++) {
		const struct field *field = &receipt_fields[i];

		if (!field->column)
			continue;
		parameter++;
		if (list == COLUMN_NAMES)
			sqlite3_str_appendf(sql, ", %s", field->column);
		else if (list == COLUMN_PARAMETERS)
			sqlite3_str_appendf(sql, ", ?%d", parameter);
		else if (!field->is_fixed)
			sqlite3_str_appendf(sql, ", %s = ?%d", field->column, parameter);
	}
	return sqlite3_str_finish(sql);
}

static int json_bind(sqlite3_stmt *statement, int parameter, const json_t *value)
{
	char *text;

	if (!value)
		return SQLITE_OK;
	text = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);
	return text ? sqlite3_bind_text(statement, parameter, text, -1, free) : SQLITE_NOMEM;
}

/* A parameter that is left unbound is NULL. */
static int field_bind(sqlite3_stmt *statement, int parameter, const struct field *field,
		      const struct receipt *receipt)
{
	void *member = field_member(field, receipt);

	switch (field->type) {
	case FIELD_CHARS:
		return sqlite3_bind_text(statement, parameter, *(char *)member ? member : NULL, -1,
					 SQLITE_STATIC);
	case FIELD_TEXT:
		return sqlite3_bind_text(statement, parameter, *(char **)member, -1, SQLITE_STATIC);
	case FIELD_NUMBER:
		return *(int64_t *)member == -1
			       ? SQLITE_OK
			       : sqlite3_bind_int64(statement, parameter, *(int64_t *)member);
	case FIELD_SIZE:
		return sqlite3_bind_int64(statement, parameter, (int64_t)(*(size_t *)member));
	case FIELD_FLAG:
		return sqlite3_bind_int(statement, parameter, *(bool *)member);
	case FIELD_JSON:
		return json_bind(statement, parameter, *(json_t **)member);
	case FIELD_STATE:
		return sqlite3_bind_text(statement, parameter, job_state_name(receipt->state), -1,
					 SQLITE_STATIC);
	case FIELD_COMMAND:
		return sqlite3_bind_blob64(statement, parameter, receipt->command, receipt->command_size,
					   SQLITE_STATIC);
	default:
		return SQLITE_MISUSE;
	}
}

int store_row_bind(sqlite3_stmt *statement, const struct receipt *receipt, bool with_fixed)
{
	int parameter = 1, result = SQLITE_OK;

	for (size_t i = 0; result == SQLITE_OK && i < receipt_field_count; i++) {
		const struct field *field = &receipt_fields[i];

		if (!field->column)
			continue;
		parameter++;
		if (with_fixed || !field->is_fixed)
			result = field_bind(statement, parameter, field, receipt);
	}
	return result;
}

int store_row_copy(sqlite3_stmt *statement, int column, char **ret, size_t *ret_size)
{
	bool is_null = sqlite3_column_type(statement, column) == SQLITE_NULL;
	const void *data = sqlite3_column_blob(statement, column);
	size_t size = sqlite3_column_bytes(statement, column);
	char *copy = NULL;

	if (!is_null) {
		copy = data || size == 0 ? malloc(size + 1) : NULL;
		if (!copy)
			return SQLITE_NOMEM;
		if (size > 0)
			memcpy(copy, data, size);
		copy[size] = 0;
	}
	*ret = copy;
	*ret_size = size;
	return SQLITE_OK;
}

static int field_read_number(sqlite3_stmt *statement, int column, const struct field *field, void *member)
{
	bool is_integer = sqlite3_column_type(statement, column) == SQLITE_INTEGER;
	int64_t number = sqlite3_column_int64(statement, column);

	if (!is_integer || (field->type != FIELD_NUMBER && number < 0))
		return SQLITE_CORRUPT;
	if (field->type == FIELD_NUMBER)
		*(int64_t *)member = number;
	else if (field->type == FIELD_SIZE)
		*(size_t *)member = (size_t)number;
	else
		*(bool *)member = number;
	return SQLITE_OK;
}

static int field_read_text(sqlite3_stmt *statement, int column, const struct field *field, void *member)
{
	const char *text = (const char *)sqlite3_column_text(statement, column);
	size_t size = sqlite3_column_bytes(statement, column);
	json_error_t error;

	if (!text)
		return SQLITE_NOMEM;
	if (field->type == FIELD_STATE)
		return job_state_from_name(text, member) < 0 ? SQLITE_CORRUPT : SQLITE_OK;
	if (field->type == FIELD_JSON) {
		*(json_t **)member = json_loadb(text, size, JSON_DECODE_ANY | JSON_ALLOW_NUL, &error);
		if (*(json_t **)member)
			return SQLITE_OK;
		return json_error_code(&error) == json_error_out_of_memory ? SQLITE_NOMEM : SQLITE_CORRUPT;
	}
	if (size >= field->size)
		return SQLITE_CORRUPT;
	memcpy(member, text, size + 1);
	return SQLITE_OK;
}

static int field_read(sqlite3_stmt *statement, int column, const struct field *field, struct receipt *receipt)
{
	void *member = field_member(field, receipt);
	size_t size;

	/* A missing state must not pass for "submitted", which would say that the job never ran. */
	if (sqlite3_column_type(statement, column) == SQLITE_NULL)
		return field->type == FIELD_STATE ? SQLITE_CORRUPT : SQLITE_OK;
	switch (field->type) {
	case FIELD_TEXT:
		return store_row_copy(statement, column, member, &size);
	case FIELD_COMMAND:
		return store_row_copy(statement, column, member, &receipt->command_size);
	case FIELD_NUMBER:
	case FIELD_SIZE:
	case FIELD_FLAG:
		return field_read_number(statement, column, field, member);
	default:
		return field_read_text(statement, column, field, member);
	}
}

int store_row_read(sqlite3_stmt *statement, struct receipt *receipt)
{
	int column = 1, result = SQLITE_OK;

	for (size_t i = 0; result == SQLITE_OK && i < receipt_field_count; i++) {
		if (receipt_fields[i].column)
			result = field_read(statement, column++, &receipt_fields[i], receipt);
	}
	for (int i = 0; result == SQLITE_OK && i < STREAM_COUNT; i++) {
		if (receipt->output[i].head_size > receipt->output[i].size)
			result = SQLITE_CORRUPT;
	}
	return result;
}
