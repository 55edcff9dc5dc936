/*
 * Reads workfs.json, settings.json and sources.json by tables of keys. A row names a key, the function that
 * reads its value and the field that it fills. A key that starts with "_" is a comment, and an unknown one is
 * refused. A refusal names the file and the line.
 */
#pragma once

#include <stdint.h>

#include "base/jsonfile.h"

/* One value, and where it goes. */
struct reader {
	const struct jsonfile *file;
	struct fault *fault;
	void *state;           /* the caller's, for checks that concern several keys */
	const struct key *key; /* its row, or that of the array or map which holds it */
	const char *name;      /* its own key, or that of the array which holds it */
	json_t *value;
	size_t offset, start; /* in the file: of its key, and of the value itself */
	void *target;         /* the row's field */
};

typedef int read_fn(const struct reader *reader);

/* A table ends with a row of zeros, or with a nameless row that reads every other key. */
struct key {
	const char *name;
	read_fn *read;    /* NULL: any value is passed over */
	size_t field;     /* an offset from the target of the object */
	int64_t min, max; /* in the field's unit; max also limits a string's bytes and the number of items */
	bool takes_null;  /* which leaves the field as it is */

	const struct key *keys;     /* read_object */
	const char *const *choices; /* read_enum and read_either; there are max of them */
	read_fn *item;              /* read_array and read_map; it gets the same target for each */
	const char *what;           /* likewise: what the items are, for a refusal */
};

#define AT(type, member) .field = offsetof(struct type, member)
#define RANGE(least, most) .min = (least), .max = (most)
#define OR_NULL .takes_null = true
#define CHOICES(names) .choices = (names), .max = COUNT_OF(names)
#define ITEMS(read, words, most) .item = (read), .what = (words), .max = (most)

#define REFUSE(reader, ...) jsonfile_refuse((reader)->file, (reader)->offset, (reader)->fault, __VA_ARGS__)

/* Reads the outermost object into target, which may be left half filled on failure. */
int reader_read_file(const struct jsonfile *file, const struct key *keys, void *target, void *state,
		     struct fault *fault);

/* For the tables. Each stores into the target. Numbers are int64_t, and seconds become milliseconds. */
read_fn read_flag, read_count, read_size, read_seconds, read_string;
read_fn read_enum;   /* the index of the choice */
read_fn read_either; /* a bool: whether it is the second of two choices */
read_fn read_object, read_array;
read_fn read_map; /* an object whose keys are names that its author chose */

/* For functions that read a value of their own kind. */

/* Reads an object into another target. */
int reader_fill(const struct reader *reader, const struct key *keys, void *target);

/* Visits each member of an object, even a comment, or each element of an array. */
int reader_each(const struct reader *reader, read_fn *visit);

/* The value, if it is a string of at most limit bytes with no control character. Otherwise "". */
const char *reader_text(const struct reader *reader, size_t limit);

/* Stores a copy of text into the target. */
int reader_keep(const struct reader *reader, const char *text);

int reader_check_memory(const struct reader *reader, bool is_enough);

/* Frees a list that ends with NULL, and its strings. */
void string_list_free(char **list);
