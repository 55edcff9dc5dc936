/*
 * The output of background jobs that are running. Each save adds only what is new, and drops what the job's
 * receipt would no longer keep. The table is made on first use, and older versions ignore it.
 */
#include <string.h>

#include "sched/store/store-private.h"

static const char schema[] = "CREATE TABLE IF NOT EXISTS pieces (job, stream, start, data);"
			     "CREATE INDEX IF NOT EXISTS by_start ON pieces (job, stream, start)";

static bool pieces_exist(sqlite3 *db)
{
	return sqlite3_table_column_metadata(db, "main", "pieces", NULL, NULL, NULL, NULL, NULL, NULL) ==
	       SQLITE_OK;
}

/* Binds the job and the stream as parameters 1 and 2. */
static int pieces_prepare(sqlite3 *db, const char *sql, const char *id, int stream, sqlite3_stmt **ret)
{
	return sqlite3_prepare_v2(db, sql, -1, ret, NULL) ?: sqlite3_bind_text(*ret, 1, id, -1, SQLITE_STATIC) ?: sqlite3_bind_int(*ret, 2, stream);
}

static int statement_finish(sqlite3_stmt *statement, int result)
{
	result = result ?: sqlite3_step(statement);
	sqlite3_finalize(statement);
	return result == SQLITE_DONE ? SQLITE_OK : result;
}

static int piece_insert(sqlite3 *db, const char *id, int stream, const struct span *span)
{
	sqlite3_stmt *statement = NULL;
	int result = pieces_prepare(
		db,
		"INSERT INTO pieces SELECT ?1, ?2, ?3, ?4 FROM receipts WHERE id = ?1 AND state = 'working'",
		id, stream, &statement);

	result = result ?: sqlite3_bind_int64(statement, 3, span->offset);
	result = result ?: sqlite3_bind_blob64(statement, 4, span->data, span->size, SQLITE_STATIC);
	return statement_finish(statement, result);
}

static int gap_delete(sqlite3 *db, const char *id, int stream, const struct output_news *news)
{
	sqlite3_stmt *statement = NULL;
	int result = pieces_prepare(db,
				    "DELETE FROM pieces WHERE job = ?1 AND stream = ?2 AND start BETWEEN ?3 "
				    "AND ?4 AND start + length(data) <= ?4",
				    id, stream, &statement);

	result = result ?: sqlite3_bind_int64(statement, 3, news->gap_start);
	result = result ?: sqlite3_bind_int64(statement, 4, news->gap_end);
	return statement_finish(statement, result);
}

int pieces_write(sqlite3 *db, const char *id, const struct output_news news[STREAM_COUNT])
{
	int result = sqlite3_exec(db, schema, NULL, NULL, NULL);

	for (int stream = 0; stream < STREAM_COUNT; stream++) {
		result = result ?: gap_delete(db, id, stream, &news[stream]);
		for (size_t i = 0; i < COUNT_OF(news->spans) && news[stream].spans[i].size > 0; i++)
			result = result ?: piece_insert(db, id, stream, &news[stream].spans[i]);
	}
	return result;
}

/* The head is what runs from the start without a gap, and the tail what follows the last gap. */
static int piece_add(struct output *output, int64_t start, const void *data, size_t size)
{
	char *grown;

	if (start < output->total || start > INT64_MAX - (int64_t)size || !data)
		return SQLITE_CORRUPT;
	if (start > output->total)
		output->size = output->head_size;
	grown = realloc(output->data, output->size + size);
	if (!grown)
		return SQLITE_NOMEM;
	memcpy(grown + output->size, data, size);
	output->data = grown;
	output->size += size;
	output->total = start + (int64_t)size;
	if (output->total == (int64_t)output->size)
		output->head_size = output->size;
	return SQLITE_OK;
}

int pieces_read(sqlite3 *db, const char *id, int stream, struct output *ret)
{
	AUTO(sqlite3_finalize) sqlite3_stmt *statement = NULL;
	struct output output = { 0 };
	int result = pieces_exist(db) ? pieces_prepare(db,
						       "SELECT start, data FROM pieces WHERE job = ?1 AND "
						       "stream = ?2 ORDER BY start",
						       id, stream, &statement)
				      : SQLITE_DONE;

	while (result == SQLITE_OK && (result = sqlite3_step(statement)) == SQLITE_ROW) {
		const void *data = sqlite3_column_blob(statement, 1);

		result = piece_add(&output, sqlite3_column_int64(statement, 0), data,
				   (size_t)sqlite3_column_bytes(statement, 1));
	}
	if (result != SQLITE_DONE) {
		free(output.data);
		return result;
	}
	*ret = output;
	return SQLITE_OK;
}

/* Of every job that has ended, since an older version may have settled one. */
int pieces_delete(sqlite3 *db)
{
	static const char sql[] =
		"DELETE FROM pieces WHERE (SELECT state FROM receipts WHERE id = job) IS NOT 'working'";

	return pieces_exist(db) ? sqlite3_exec(db, sql, NULL, NULL, NULL) : SQLITE_OK;
}
