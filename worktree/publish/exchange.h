/*
 * What seeding, publishing and syncing share: both sides' refs, and our record of what they last exchanged,
 * which tells who has moved a ref since.
 *
 * The record is the file "exchanged", with lines of TABLE, NAME and VALUE between tabs. Before refs move, the
 * entries that are to change go to "intended", so that after a crash our own moves are not taken for others'.
 */
#pragma once

#include "worktree/checkout/private-refs.h"
#include "worktree/publish/pins.h"

enum table {
	TABLE_GIVEN,   /* the value that a ref last had on both sides, under the same name */
	TABLE_SENT,    /* what was last put in the context's namespace for it */
	TABLE_TRUSTED, /* "HEAD" and "commit": what the trusted HEAD and index were last set to */
	TABLE_COUNT,
};

/*
 * In TABLE_TRUSTED: what "commit" was when all that was published last had its needs (needs.h) in the base.
 * If they differ, a workfs that knows of no needs may have published since.
 */
#define NEEDS_MET_KEY "needs"

/* In TABLE_TRUSTED: the newest commit of someone else's that the context's own branch has taken in. */
#define TAKEN_KEY "taken"

/* Ref maps, by the private copy's names. */
struct record {
	json_t *tables[TABLE_COUNT];
};

struct exchange {
	struct worktree *worktree;
	struct ref_store base, private;
	struct private_state job; /* empty until private_read fills it */
	struct record record, intended;
	bool is_changed; /* the record differs from its file */
	struct intake *intake;
	struct walk *walk;
	json_t *pins;      /* its keys are the ids that exchange_pin will pin */
	json_t *displaced; /* for people, by ref: what of trusted users' had to give way, and is kept there */
	struct lockfile index_lock, head_lock; /* the trusted ones, from trusted_begin to trusted_follow */
	char trusted_commit[REF_VALUE_SIZE];   /* of the trusted HEAD, when its index was read */
};

int record_init(struct record *record);
void auto_record_clear(struct record *record);

/* -EBADMSG: a line is malformed. Those before it have been added. */
int record_parse(const char *text, size_t size, struct record *record);

/* Changes nothing. */
int exchange_open(struct worktree *worktree, struct exchange **ret, struct fault *fault);
void exchange_close(struct exchange *exchange);
DEFINE_AUTO(exchange, exchange_close)

static inline const char *exchange_get(const struct exchange *exchange, enum table table, const char *name)
{
	return ref_map_get(exchange->record.tables[table], name);
}

int exchange_set(struct exchange *exchange, enum table table, const char *name, const char *value,
		 struct fault *fault);

/* Writes the record, durably, if it has changed. */
int exchange_save(struct exchange *exchange, struct fault *fault);

/* Adds a ref's value, if it is direct, to what is to be pinned. */
int exchange_want(struct exchange *exchange, const char *value, struct fault *fault);

/* The same for every value in the record. */
int exchange_want_record(struct exchange *exchange, struct fault *fault);

/* Once, before any ref moves: gives the base the intake, pins what is wanted, and writes what is intended. */
int exchange_pin(struct exchange *exchange, struct fault *fault);

/*
 * Before a ref of the base that someone else has set to old gets value: unless value's history has old, gives
 * that a ref of its own, kept/OLD in the context's namespace. A pin would go with the worktree. what says to
 * people what the commit is.
 */
int exchange_keep(struct exchange *exchange, const char *old, const char *value, const char *what,
		  struct fault *fault);

/* As exchange_keep, for a value that may be "", unless commit_is_kept. */
int exchange_keep_loose(struct exchange *exchange, const char *value, const char *what, struct fault *fault);

#define PUBLISHED_NAME_SIZE (REF_NAME_MAX + 256)

/* The name in the context's namespace for the private copy's "refs/...". Returns buffer. */
const char *exchange_published_name(const struct exchange *exchange, const char *name,
				    char buffer[PUBLISHED_NAME_SIZE]);

/* Sets a member of a report for people, whose name need not be UTF-8. "" becomes null. */
int report_set(json_t *report, const char *name, const char *text, struct fault *fault);
