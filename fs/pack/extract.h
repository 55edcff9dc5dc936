/*
 * Makes an archive's members beneath one folder, which it never leaves: it follows no link, and replaces
 * nothing. libarchive's own writer can't finish folders or link files whose paths are longer than PATH_MAX.
 *
 * An import gets no owners, no set-id bits on files, and of the extended attributes only users' own.
 */
#pragma once

#include "fs/context/pack.h"
#include "fs/pack/format.h"
#include "fs/pack/request.h"

struct extractor;

/* NULL without memory. */
struct extractor *extractor_new(const struct pack_request *request);
void extractor_free(struct extractor *extractor);

/* Frees another one, which has made no folder, of the same request. Each may have had a thread of its own. */
void extractor_join(struct extractor *extractor, struct extractor *other);

/* Before anything of a member is written: -EDQUOT if it would pass the request's limits. */
int extract_charge(struct extractor *extractor, struct archive_entry *entry, struct fault *fault);

/* For each member in turn. Its path and kind must have been checked, and entry is borrowed until its end. */
int extract_begin(struct extractor *extractor, struct archive_entry *entry, struct fault *fault);
int extract_block(struct extractor *extractor, int64_t offset, const void *data, size_t size,
		  struct fault *fault);
int extract_end(struct extractor *extractor, struct fault *fault);

/* The regular file that has been begun, for filling it other than by blocks. */
int extract_file(const struct extractor *extractor);

/* Gives the folders their modes and times, flushes everything, and adds "warnings" to the result. */
int extract_finish(struct extractor *extractor, json_t *result, struct fault *fault);
