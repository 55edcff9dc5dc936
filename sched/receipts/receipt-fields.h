/*
 * The one table of a receipt's fields. It drives initial values, freeing, JSON, and the database's
 * columns. To add a field, give it a member in struct receipt and a row in receipt.c: an older
 * database gains the column when it is next opened. Raise STORE_FORMAT only if older
 * programs would go wrong by ignoring the column.
 */
#pragma once

#include "sched/receipts/receipt.h"

enum field_type {
	FIELD_DERIVED, /* no member */
	FIELD_CHARS,   /* char[]; empty if not known */
	FIELD_TEXT,    /* char * */
	FIELD_NUMBER,  /* int64_t */
	FIELD_SIZE,    /* size_t */
	FIELD_FLAG,    /* bool */
	FIELD_JSON,    /* json_t * */
	FIELD_STATE,   /* enum job_state, stored by name */
	FIELD_COMMAND, /* command with command_size */
};

struct field {
	enum field_type type;
	size_t offset, size;
	const char *column; /* NULL: not stored */
	const char *name;   /* in JSON; NULL: not printed */
	json_t *(*print)(const struct receipt *receipt, const struct field *field); /* NULL: by its type */
	bool is_fixed;  /* written once, on insertion */
	bool is_output; /* printed only with the output */
	int stream;
};

extern const struct field receipt_fields[];
extern const size_t receipt_field_count;

static inline void *field_member(const struct field *field, const struct receipt *receipt)
{
	return (char *)receipt + field->offset;
}

/* -EINVAL: no state has that name. */
int job_state_from_name(const char *name, enum job_state *ret);
