/* The steps of importing one worktree. All that comes from the archive is untrusted. Each can be repeated. */
#pragma once

#include "worktree/publish/exchange.h"
#include "worktree/repo/import-mark.h"
#include "worktree/transfer/transfer.h"

struct import {
	struct worktree *worktree;
	const char *old_id;
	json_t *warnings;
	int64_t *budget; /* the bytes that bases may still be given */

	/* What the archive has. With an fd below 0 it has no transfer/NAME, and only given is filled. */
	int fd;
	char *source; /* may be NULL */
	char head[REF_VALUE_SIZE];
	json_t *refs;  /* a ref map of its packed-refs */
	json_t *given; /* and of its record's TABLE_GIVEN */
};

/* Opens the base. If there is none, it makes an empty one, with its git folder at git_dir. */
int import_open_base(struct import *import, const char *git_dir, struct fault *fault);

/* Gives such a base the refs that the context had from the old one, and a HEAD. */
int import_fill_base(const struct import *import, struct exchange *exchange, struct fault *fault);

/* Gives the base what the context borrows and it lacks, and adds all of that to what exchange is to pin. */
int import_objects(const struct import *import, struct exchange *exchange, struct fault *fault);

/* Whether the base has an object of that id, and of a type that a ref of that name may have. */
bool import_ref_is_sound(struct exchange *exchange, const char *name, const char *value);

/* Fills a new record, such that the next publish sends all that the base has no ref for. */
int import_record(const struct import *import, struct exchange *exchange, struct fault *fault);

/* Before that publish: restores what the context had published, and saves what the publish would replace. */
int import_refs(const struct import *import, struct fault *fault);
