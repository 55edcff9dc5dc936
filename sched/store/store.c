/* The queries. Each change is one transaction, and so at most one flush of the log. */
#include <stdio.h>
#include <string.h>

#include "base/jsonx.h"
#include "fs/volume/reserve.h"
#include "sched/audit/audit.h"
#include "sched/core/counters.h"
#include "sched/receipts/receipt-fields.h"
#include "sched/store/store-private.h"

#define RESERVE_COMMAND_MAX 4096 /* a longer one is no way to make room, and would use the reserve up */

enum query {
	QUERY_BEGIN,
	QUERY_COMMIT,
	QUERY_ROLLBACK,
	QUERY_INSERT,
	QUERY_UPDATE,
	QUERY_STATE,
	QUERY_BY_ID,
	QUERY_BY_KEY,
	QUERY_NEXT,
	QUERY_PREVIOUS,
	QUERY_NEXT_UNSETTLED,
	QUERY_PUT_OUTPUT,
	QUERY_GET_OUTPUT,
	QUERY_COUNT
};

/* $N stands for the columns' names, $P for their parameters, and $A for assignments. */
static const char *const queries[QUERY_COUNT] = {
	[QUERY_BEGIN] = "BEGIN",
	[QUERY_COMMIT] = "COMMIT",
	[QUERY_ROLLBACK] = "ROLLBACK",
	[QUERY_INSERT] = "INSERT INTO receipts (seq$N) VALUES (NULL$P)",
	[QUERY_UPDATE] = "UPDATE receipts SET $A WHERE seq = ?1",
	[QUERY_STATE] = "SELECT seq, state FROM receipts WHERE id = ?1",
	[QUERY_BY_ID] = "SELECT seq$N FROM receipts INDEXED BY by_id WHERE id = ?1",
	[QUERY_BY_KEY] = "SELECT seq$N FROM receipts INDEXED BY by_key WHERE key = ?1",
	[QUERY_NEXT] = "SELECT seq$N FROM receipts WHERE seq > ?1 ORDER BY seq LIMIT 1",
	[QUERY_PREVIOUS] = "SELECT seq$N FROM receipts WHERE seq < ?1 ORDER BY seq DESC LIMIT 1",
	[QUERY_NEXT_UNSETTLED] =
		("SELECT seq$N FROM receipts INDEXED BY unsettled WHERE seq > ?1 AND " STORE_IS_UNSETTLED
		 " ORDER BY seq LIMIT 1"),
	[QUERY_PUT_OUTPUT] = "REPLACE INTO outputs (seq, stdout, stderr) VALUES (?1, ?2, ?3)",
	[QUERY_GET_OUTPUT] = "SELECT stdout, stderr FROM outputs WHERE seq = ?1",
};

struct store {
	sqlite3 *db;
	sqlite3_stmt *statements[QUERY_COUNT]; /* each prepared on first use */
	char context[CONTEXT_ID_MAX + 1];
	struct pruning pruning;
	struct volume *volume; /* whose reserve it may use, or NULL */
	bool is_read_only;
};

static char *query_expand(const char *text)
{
	sqlite3_str *sql = sqlite3_str_new(NULL);

	for (const char *mark; (mark = strchr(text, '$')); text = mark + 2) {
		enum column_list list = mark[1] == 'N'   ? COLUMN_NAMES
					: mark[1] == 'P' ? COLUMN_PARAMETERS
							 : COLUMN_ASSIGNMENTS;
		AUTO(sqlite3_free) char *columns = store_row_columns(list);

		if (!columns) {
			sqlite3_free(sqlite3_str_finish(sql));
			return NULL;
		}
		sqlite3_str_append(sql, text, (int)(mark - text));
		/* Nothing comes before the first assignment, so its comma goes. */
		sqlite3_str_appendall(sql, columns + (list == COLUMN_ASSIGNMENTS));
	}
	sqlite3_str_appendall(sql, text);
	return sqlite3_str_finish(sql);
}

/* Until store.h's own functions, results are SQLite's. */
static int query_get(struct store *store, enum query query, sqlite3_stmt **ret)
{
	sqlite3_stmt **statement = &store->statements[query];
	int result = SQLITE_OK;

	if (!*statement) {
		AUTO(sqlite3_free) char *sql = query_expand(queries[query]);

		result = sql ? sqlite3_prepare_v3(store->db, sql, -1, SQLITE_PREPARE_PERSISTENT, statement,
						  NULL)
			     : SQLITE_NOMEM;
	}
	*ret = *statement;
	return result;
}

static void auto_query_end(sqlite3_stmt **statement)
{
	if (!*statement)
		return;
	sqlite3_reset(*statement);
	sqlite3_clear_bindings(*statement);
}

/* Steps, unless an earlier result was an error. Gives SQLITE_OK, SQLITE_ROW or an error. */
static int query_step(sqlite3_stmt *statement, int result)
{
	if (result == SQLITE_OK)
		result = sqlite3_step(statement);
	return result == SQLITE_DONE ? SQLITE_OK : result;
}

static int query_run(struct store *store, enum query query)
{
	AUTO(query_end) sqlite3_stmt *statement = NULL;
	int result = query_get(store, query, &statement);

	return query_step(statement, result);
}

/* Looks up by text, or without it by number. */
static int query_select(struct store *store, enum query query, const char *text, int64_t number,
			sqlite3_stmt **ret)
{
	int result = query_get(store, query, ret);

	if (result == SQLITE_OK)
		result = text ? sqlite3_bind_text(*ret, 1, text, -1, SQLITE_STATIC)
			      : sqlite3_bind_int64(*ret, 1, number);
	return query_step(*ret, result);
}

static int row_write(struct store *store, enum query query, int64_t seq, const struct receipt *receipt)
{
	AUTO(query_end) sqlite3_stmt *statement = NULL;
	int result = query_get(store, query, &statement);

	if (result == SQLITE_OK)
		result = sqlite3_bind_int64(statement, 1, seq);
	if (result == SQLITE_OK)
		result = store_row_bind(statement, receipt, query == QUERY_INSERT);
	return query_step(statement, result);
}

/* A receipt that was listed without its output leaves the stored output as it is. */
static int output_write(struct store *store, int64_t seq, const struct receipt *receipt)
{
	AUTO(query_end) sqlite3_stmt *statement = NULL;
	int result;

	if (!receipt->output[STREAM_OUT].data && !receipt->output[STREAM_ERR].data)
		return SQLITE_OK;
	store->pruning.output_bound +=
		(int64_t)(receipt->output[STREAM_OUT].size + receipt->output[STREAM_ERR].size);
	store->pruning.newest_output = seq;
	result = query_get(store, QUERY_PUT_OUTPUT, &statement);
	if (result == SQLITE_OK)
		result = sqlite3_bind_int64(statement, 1, seq);
	for (int i = 0; result == SQLITE_OK && i < STREAM_COUNT; i++)
		result = sqlite3_bind_blob64(statement, 2 + i, receipt->output[i].data,
					     receipt->output[i].size, SQLITE_STATIC);
	return query_step(statement, result);
}

static int output_read(struct store *store, int64_t seq, struct receipt *receipt)
{
	AUTO(query_end) sqlite3_stmt *statement = NULL;
	int result;

	if (receipt->output[STREAM_OUT].size == 0 && receipt->output[STREAM_ERR].size == 0)
		return SQLITE_OK;
	result = query_select(store, QUERY_GET_OUTPUT, NULL, seq, &statement);
	if (result != SQLITE_ROW)
		return result == SQLITE_OK ? SQLITE_CORRUPT : result;
	for (int i = 0; i < STREAM_COUNT; i++) {
		struct output *output = &receipt->output[i];
		size_t size;

		if (output->size == 0)
			continue;
		result = store_row_copy(statement, i, &output->data, &size);
		if (result != SQLITE_OK || size != output->size)
			return result == SQLITE_OK ? SQLITE_CORRUPT : result;
	}
	return SQLITE_OK;
}

static int transaction_begin(struct store *store, bool flushes)
{
	if (!flushes || store->pruning.is_unflushed) {
		const char *sql = flushes ? "PRAGMA synchronous = FULL" : "PRAGMA synchronous = NORMAL";
		int result = sqlite3_exec(store->db, sql, NULL, NULL, NULL);

		store->pruning.is_unflushed = !flushes || result != SQLITE_OK;
		if (result != SQLITE_OK)
			return result;
	}
	return query_run(store, QUERY_BEGIN);
}

static int transaction_end(struct store *store, int result, struct fault *fault)
{
	if (result == SQLITE_OK)
		result = query_run(store, QUERY_COMMIT);
	if (result == SQLITE_OK)
		return 0;
	if (result == SQLITE_CONSTRAINT)
		fault_say(fault, -EEXIST, "its id or its key is taken");
	else
		store_fault(store->db, result, fault);
	if (!sqlite3_get_autocommit(store->db))
		query_run(store, QUERY_ROLLBACK);
	return fault->code;
}

/* Inserts if seq is 0. */
static int receipt_commit(struct store *store, int64_t seq, const struct receipt *receipt, bool flushes,
			  struct fault *fault)
{
	int result = transaction_begin(store, flushes);

	if (result == SQLITE_OK)
		result = row_write(store, seq ? QUERY_UPDATE : QUERY_INSERT, seq, receipt);
	if (result == SQLITE_OK)
		result = output_write(store, seq ? seq : sqlite3_last_insert_rowid(store->db), receipt);
	if (result == SQLITE_OK && receipt->is_background && job_state_is_final(receipt->state))
		result = pieces_delete(store->db);
	return transaction_end(store, result, fault);
}

static int receipt_write(struct store *store, int64_t seq, const struct receipt *receipt, bool flushes,
			 struct fault *fault)
{
	AUTO(reserve_repay) struct reserve_loan loan = { 0 };
	bool may_borrow = store->volume && !receipt->output[STREAM_OUT].data &&
			  !receipt->output[STREAM_ERR].data &&
			  (seq || receipt->command_size <= RESERVE_COMMAND_MAX);
	int r = receipt_commit(store, seq, receipt, flushes, fault);

	while (may_borrow &&
	       reserve_borrow(&loan, store->volume, seq ? RESERVE_TO_FINISH : RESERVE_TO_BEGIN, r)) {
		/* Once it has been copied into the database, the log is written again from its start. */
		sqlite3_wal_checkpoint(store->db, NULL);
		r = receipt_commit(store, seq, receipt, flushes, fault);
	}
	return r < 0 ? volume_explain(fault) : 0;
}

/* Returns 1, or 0 if no row matches. Looks up by text, or without it after *seq. */
static int receipt_read(struct store *store, enum query query, const char *text, int64_t *seq,
			bool with_output, struct receipt **ret, struct fault *fault)
{
	AUTO(query_end) sqlite3_stmt *statement = NULL;
	AUTO(receipt_free) struct receipt *receipt = NULL;
	int result = query_select(store, query, text, *seq, &statement);

	if (result == SQLITE_OK)
		return 0;
	if (result == SQLITE_ROW) {
		receipt = receipt_new();
		result = receipt ? store_row_read(statement, receipt) : SQLITE_NOMEM;
	}
	if (result == SQLITE_OK && with_output)
		result = output_read(store, sqlite3_column_int64(statement, 0), receipt);
	if (result != SQLITE_OK) {
		store_fault(store->db, result, fault);
		return fault_wrap(fault, "read the receipts of context \"%s\"", store->context);
	}
	if (store->is_read_only && !job_state_is_final(receipt->state) &&
	    receipt->state != JOB_INPUT_REQUIRED)
		receipt_orphan(receipt);
	memcpy(receipt->context, store->context, sizeof(receipt->context));
	*seq = sqlite3_column_int64(statement, 0);
	*ret = TAKE(receipt);
	return 1;
}

static int store_new(const char *dir, const char *context, bool is_read_only, struct store **ret,
		     struct fault *fault)
{
	AUTO(store_close) struct store *store = calloc(1, sizeof(*store));

	if (!store)
		return fault_set(fault, -ENOMEM, "open the receipts");
	snprintf(store->context, sizeof(store->context), "%s", context ? context : "");
	store->is_read_only = is_read_only;
	if ((is_read_only ? store_file_open_read_only : store_file_open)(dir, &store->db, fault) < 0)
		return fault_wrap(fault, "open \"%s/" STORE_FILE "\"", dir ? dir : "(memory)");
	*ret = TAKE(store);
	return 0;
}

int store_open(const char *dir, const char *context, struct store **ret, struct fault *fault)
{
	return store_new(dir, context, false, ret, fault);
}

int store_open_read_only(const char *dir, const char *context, struct store **ret, struct fault *fault)
{
	return store_new(dir, context, true, ret, fault);
}

void store_use_reserve(struct store *store, struct volume *volume)
{
	store->volume = volume;
}

void store_abandon(struct store *store)
{
	sqlite3_db_config(store->db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
	store_close(store);
}

void store_close(struct store *store)
{
	if (!store)
		return;
	for (int i = 0; i < QUERY_COUNT; i++)
		sqlite3_finalize(store->statements[i]);
	sqlite3_finalize(store->pruning.old_receipts);
	sqlite3_close(store->db);
	free(store);
}

static int receipt_insert(struct store *store, const struct receipt *receipt, bool flushes,
			  struct fault *fault)
{
	size_t key_size = receipt->key ? strlen(receipt->key) : 0;

	if (!receipt->id[0])
		return fault_say(fault, -EINVAL, "record a job: it has no id");
	if (key_size > JOB_KEY_MAX || !jsonx_is_utf8(receipt->key, key_size)) {
		fault_say(fault, -EINVAL, "a key is UTF-8 text of at most %d bytes", JOB_KEY_MAX);
	} else if (receipt_write(store, 0, receipt, flushes, fault) == 0) {
		counters_note_state(receipt);
		audit_admission(receipt);
		return 0;
	}
	return fault_wrap(fault, "record job %s", receipt->id);
}

int store_insert(struct store *store, const struct receipt *receipt, struct fault *fault)
{
	return receipt_insert(store, receipt, true, fault);
}

int store_insert_unflushed(struct store *store, const struct receipt *receipt, struct fault *fault)
{
	return receipt_insert(store, receipt, false, fault);
}

/* Returns the stored state. */
static int update_check(struct store *store, const struct receipt *receipt, int64_t *ret_seq,
			struct fault *fault)
{
	AUTO(query_end) sqlite3_stmt *statement = NULL;
	int result = query_select(store, QUERY_STATE, receipt->id, 0, &statement);
	enum job_state state;
	const char *name;

	if (result == SQLITE_OK)
		return fault_say(fault, -ENOENT, "context \"%s\" has no such job", store->context);
	if (result != SQLITE_ROW)
		return store_fault(store->db, result, fault);
	name = (const char *)sqlite3_column_text(statement, 1);
	if (!name || job_state_from_name(name, &state) < 0)
		return store_fault(store->db, SQLITE_CORRUPT, fault);
	if (job_state_is_final(state) && state != receipt->state)
		return fault_say(fault, -ESTALE, "it has already ended as %s", name);
	*ret_seq = sqlite3_column_int64(statement, 0);
	return (int)state;
}

int store_update(struct store *store, const struct receipt *receipt, struct fault *fault)
{
	int64_t seq = 0;
	int before = update_check(store, receipt, &seq, fault);

	if (before < 0 || receipt_write(store, seq, receipt, true, fault) < 0)
		return fault_wrap(fault, "record job %s as %s", receipt->id, job_state_name(receipt->state));
	if (before != (int)receipt->state) {
		counters_note_state(receipt);
		audit_state(receipt, (enum job_state)before);
	}
	return 0;
}

int store_save_pieces(struct store *store, const char *id, const struct output_news news[STREAM_COUNT],
		      struct fault *fault)
{
	int result = transaction_begin(store, true);

	if (result == SQLITE_OK)
		result = pieces_write(store->db, id, news);
	if (transaction_end(store, result, fault) < 0)
		return fault_wrap(fault, "save the output of job %s", id);
	return 0;
}

void store_gather_pieces(struct store *store, struct receipt *receipt)
{
	struct receipt gathered = *receipt;
	int result = SQLITE_OK;

	memset(gathered.output, 0, sizeof(gathered.output));
	for (int i = 0; result == SQLITE_OK && i < STREAM_COUNT; i++)
		result = pieces_read(store->db, receipt->id, i, &gathered.output[i]);
	if (result == SQLITE_OK && gathered.output[STREAM_OUT].total + gathered.output[STREAM_ERR].total > 0)
		result = store_update(store, &gathered, &(struct fault){ 0 });
	else
		result = SQLITE_EMPTY;
	/* Without its data, the receipt can be stored on a full volume too. */
	for (int i = 0; i < STREAM_COUNT; i++) {
		free(TAKE(gathered.output[i].data));
		free(TAKE(receipt->output[i].data));
		if (result == SQLITE_OK)
			receipt->output[i] = gathered.output[i];
	}
}

int store_find(struct store *store, const char *id, struct receipt **ret, struct fault *fault)
{
	int r = receipt_read(store, QUERY_BY_ID, id, &(int64_t){ 0 }, true, ret, fault);

	if (r == 0)
		return fault_say(fault, -ENOENT, "context \"%s\" has no job \"%s\"", store->context, id);
	return r < 0 ? r : 0;
}

int store_find_key(struct store *store, const char *key, struct receipt **ret, struct fault *fault)
{
	int r = receipt_read(store, QUERY_BY_KEY, key, &(int64_t){ 0 }, true, ret, fault);

	if (r == 0)
		return fault_say(fault, -ENOENT, "context \"%s\" has no job with key \"%s\"", store->context,
				 key);
	return r < 0 ? r : 0;
}

int store_next(struct store *store, enum store_filter filter, int64_t *cursor, struct receipt **ret,
	       struct fault *fault)
{
	return receipt_read(store, filter == STORE_UNSETTLED ? QUERY_NEXT_UNSETTLED : QUERY_NEXT, NULL,
			    cursor, filter != STORE_ALL_WITHOUT_OUTPUT, ret, fault);
}

int store_previous(struct store *store, enum store_filter filter, int64_t *cursor, struct receipt **ret,
		   struct fault *fault)
{
	if (*cursor == 0)
		*cursor = INT64_MAX;
	return receipt_read(store, QUERY_PREVIOUS, NULL, cursor, filter == STORE_ALL, ret, fault);
}

int store_prune(struct store *store, const struct retention *limits, struct fault *fault)
{
	int r = store_prune_step(store->db, &store->pruning, limits, fault);

	return r < 0 ? fault_wrap(fault, "prune the receipts of context \"%s\"", store->context) : r;
}
