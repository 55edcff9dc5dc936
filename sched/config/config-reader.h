/*
 * Reads the objects of workfs.json by tables of keys. Private to the files that hold those tables.
 * A refusal names the file, the line and the key.
 */
#pragma once

#include "base/jsonfile.h"
#include "sched/config/config.h"

#define PATH_SIZE_MAX 4095
#define FIELD(name) offsetof(struct config, name)

struct reader {
	const struct jsonfile *file;
	struct config *config;
	uid_t uid;
	size_t default_timeout_at; /* 0: not given */
	struct fault *fault;
};

struct key {
	const char *name;
	int (*read)(struct reader *reader, const struct key *key, const struct jsonfile_member *member);
	size_t field;
	int64_t min, max; /* in the field's unit */
};

#define REFUSE(reader, member, ...)                                                                          \
	jsonfile_refuse((reader)->file, (member)->key_start, (reader)->fault, __VA_ARGS__)

int out_of_memory(const struct reader *reader);
void *field_of(const struct reader *reader, const struct key *key);
int get_count(struct reader *reader, const struct key *key, const struct jsonfile_member *member,
	      int64_t *ret);

/* For the tables. Each stores into the key's field; seconds become milliseconds. */
int read_count(struct reader *reader, const struct key *key, const struct jsonfile_member *member);
int read_size(struct reader *reader, const struct key *key, const struct jsonfile_member *member);
int read_seconds(struct reader *reader, const struct key *key, const struct jsonfile_member *member);
int read_name(struct reader *reader, const struct key *key, const struct jsonfile_member *member);
int read_flag(struct reader *reader, const struct key *key, const struct jsonfile_member *member);

/* keys ends with a row of zeros. offset is that of the opening brace. */
int read_object(struct reader *reader, const struct key *keys, size_t offset);

/* The sections that have a file of their own. */
int read_kubernetes(struct reader *reader, const struct key *key, const struct jsonfile_member *member);
