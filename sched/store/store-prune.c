/*
 * Drops old receipts and output, oldest first. Later jobs reuse the pages that this frees.
 *
 * Its commits are not flushed: if a crash undoes one, the next step does it again.
 */
#include "base/clock.h"
#include "sched/store/store-private.h"

#define STEP_ROWS 64
#define STEP_BYTES (4 << 20)

#define KEPT "stdout_kept + stderr_kept"
#define IS_SETTLED "seq NOT IN (SELECT seq FROM receipts INDEXED BY unsettled WHERE " STORE_IS_UNSETTLED ")"

/* An uncertain job may have gone on until its context was freed. */
#define LAST_US                                                                                              \
	"max(ifnull(submitted_us, 0), ifnull(ended_us, 0), CASE state WHEN 'uncertain' THEN "                \
	"ifnull((unixepoch(json_extract(recovery, '$.at')) + 1) * 1000000, 0) ELSE 0 END)"

/* Times in the future are passed over, or a clock that was once wrong would block all behind them. */
static const char old_receipts[] =
	"SELECT seq, kept FROM (SELECT seq, " KEPT " AS kept, " LAST_US " AS last_us FROM receipts"
	" WHERE last_us <= ?1 AND " IS_SETTLED " ORDER BY seq LIMIT ?2)"
	" WHERE last_us <= ?3 AND (last_us < ?4 OR seq <= (SELECT max(seq) FROM receipts) - ?5)";

/* The output of the job that has just ended may not have been fetched yet. */
static const char old_outputs[] = "SELECT seq, " KEPT " FROM receipts INDEXED BY with_output WHERE " KEPT
				  " > 0 AND " IS_SETTLED " AND seq != ?1 ORDER BY seq";

struct batch {
	int64_t seqs[STEP_ROWS], bytes;
	size_t count;
};

static int batch_select(sqlite3_stmt *query, int64_t wanted_bytes, struct batch *batch)
{
	int result = SQLITE_OK;

	while (result == SQLITE_OK && batch->count < STEP_ROWS && batch->bytes < wanted_bytes) {
		result = sqlite3_step(query);
		if (result != SQLITE_ROW)
			break;
		batch->seqs[batch->count++] = sqlite3_column_int64(query, 0);
		batch->bytes += sqlite3_column_int(query, 1);
		result = SQLITE_OK;
	}
	return result == SQLITE_DONE ? SQLITE_OK : result;
}

/* Deletes the batch's output, and applies change to its receipts. */
static int batch_apply(sqlite3 *db, const struct batch *batch, const char *change)
{
	sqlite3_str *list = sqlite3_str_new(NULL);
	AUTO(sqlite3_free) char *seqs = NULL;
	AUTO(sqlite3_free) char *sql = NULL;

	for (size_t i = 0; i < batch->count; i++)
		sqlite3_str_appendf(list, "%s%lld", i ? "," : "", (long long)batch->seqs[i]);
	seqs = sqlite3_str_finish(list);
	if (seqs)
		sql = sqlite3_mprintf("PRAGMA synchronous = NORMAL; BEGIN; %s WHERE seq IN (%s);"
				      "DELETE FROM outputs WHERE seq IN (%s); COMMIT",
				      change, seqs, seqs);
	return sql ? sqlite3_exec(db, sql, NULL, NULL, NULL) : SQLITE_NOMEM;
}

static int select_number(sqlite3 *db, const char *sql, int64_t *ret)
{
	AUTO(sqlite3_finalize) sqlite3_stmt *query = NULL;
	int result = sqlite3_prepare_v2(db, sql, -1, &query, NULL);

	if (result == SQLITE_OK)
		result = sqlite3_step(query);
	if (result != SQLITE_ROW)
		return result;
	*ret = sqlite3_column_int64(query, 0);
	return SQLITE_OK;
}

static int select_old(sqlite3_stmt *query, const struct retention *limits, int64_t now_us,
		      struct batch *batch)
{
	const int64_t values[] = { now_us, STEP_ROWS, now_us - limits->min_age_ms * 1000,
				   limits->max_age_ms ? now_us - limits->max_age_ms * 1000 : 0,
				   limits->count ? limits->count : INT64_MAX };
	int result = SQLITE_OK;

	*batch = (struct batch){ 0 };
	for (int i = 0; i < (int)COUNT_OF(values) && result == SQLITE_OK; i++)
		result = sqlite3_bind_int64(query, i + 1, values[i]);
	result = result ?: batch_select(query, STEP_BYTES, batch);
	sqlite3_reset(query);
	return result;
}

static int prune_receipts(sqlite3 *db, sqlite3_stmt **query, const struct retention *limits,
			  struct batch *batch)
{
	int result =
		*query ? SQLITE_OK
		       : sqlite3_prepare_v3(db, old_receipts, -1, SQLITE_PREPARE_PERSISTENT, query, NULL);

	result = result ?: select_old(*query, limits, clock_wall_us(), batch);
	if (result == SQLITE_OK && batch->count && limits->certain_us)
		result = select_old(*query, limits, limits->certain_us(limits->data), batch);
	return result == SQLITE_OK && batch->count ? batch_apply(db, batch, "DELETE FROM receipts") : result;
}

/* The index costs each job a page, so only a database that has outgrown the limit gets it. */
static int output_count(sqlite3 *db, int64_t limit, int64_t *ret_bound)
{
	int result = select_number(
		db, "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size", ret_bound);

	if (result != SQLITE_OK || *ret_bound <= limit)
		return result;
	result = sqlite3_exec(db,
			      "CREATE INDEX IF NOT EXISTS with_output ON receipts (seq, stdout_kept, "
			      "stderr_kept) WHERE " KEPT " > 0",
			      NULL, NULL, NULL);
	if (result != SQLITE_OK)
		return result;
	return select_number(db,
			     "SELECT sum(" KEPT ") FROM receipts INDEXED BY with_output WHERE " KEPT " > 0",
			     ret_bound);
}

/* It goes a tenth below the limit, so that counting is rare. */
static int prune_output(sqlite3 *db, struct pruning *pruning, int64_t limit, struct batch *batch)
{
	AUTO(sqlite3_finalize) sqlite3_stmt *query = NULL;
	int64_t excess;
	int result;

	if (!pruning->is_trimming) {
		if (pruning->is_counted && pruning->output_bound <= limit)
			return SQLITE_OK;
		result = output_count(db, limit, &pruning->output_bound);
		pruning->is_counted = result == SQLITE_OK;
		if (result != SQLITE_OK || pruning->output_bound <= limit)
			return result;
	}
	excess = pruning->output_bound - (limit - limit / 10);
	result = sqlite3_prepare_v2(db, old_outputs, -1, &query, NULL)
			 ?: sqlite3_bind_int64(query, 1, pruning->newest_output);
	result = result ?: batch_select(query, excess < STEP_BYTES ? excess : STEP_BYTES, batch);
	sqlite3_reset(query);
	pruning->is_trimming = batch->count > 0;
	if (result != SQLITE_OK || batch->count == 0)
		return result;
	return batch_apply(
		db, batch,
		"UPDATE receipts SET stdout_kept = 0, stderr_kept = 0, stdout_head = 0, stderr_head = 0");
}

int store_prune_step(sqlite3 *db, struct pruning *pruning, const struct retention *limits,
		     struct fault *fault)
{
	struct batch batch = { 0 };
	int result = prune_receipts(db, &pruning->old_receipts, limits, &batch);

	if (result == SQLITE_OK && batch.count == 0 && limits->output_bytes > 0)
		result = prune_output(db, pruning, limits->output_bytes, &batch);
	pruning->is_unflushed |= batch.count > 0;
	if (result == SQLITE_OK) {
		pruning->output_bound -= batch.bytes;
		return batch.count > 0;
	}
	store_fault(db, result, fault);
	if (!sqlite3_get_autocommit(db))
		sqlite3_exec(db, "ROLLBACK", NULL, NULL, NULL);
	return fault->code;
}
