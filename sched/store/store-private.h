/* What the parts of the store share: store-file.c opens the database, and store-row.c maps receipts to rows.
 */
#pragma once

#include <sqlite3.h>

#include "sched/store/store.h"

#define STORE_FILE "receipts.db"

/* SQLite uses a partial index only for a query that repeats its condition. */
#define STORE_IS_UNSETTLED "(state IN ('submitted', 'input_required', 'working') OR witness IS NOT NULL)"

static inline void auto_sqlite3_free(void *pointer)
{
	sqlite3_free(*(void **)pointer);
}

static inline void auto_sqlite3_close(sqlite3 **db)
{
	sqlite3_close(*db);
}

static inline void auto_sqlite3_finalize(sqlite3_stmt **statement)
{
	sqlite3_finalize(*statement);
}

/* The database has been checked, has every column, and is locked. */
int store_file_open(const char *dir, sqlite3 **ret, struct fault *fault);

/* The same without writing to dir, and without a lock. Every change is refused. */
int store_file_open_read_only(const char *dir, sqlite3 **ret, struct fault *fault);

/* Starts a fault from an SQLite result. Its code is never one to which store.h gives a meaning of its own. */
int store_fault(sqlite3 *db, int result, struct fault *fault);

enum column_list {
	COLUMN_NAMES,
	COLUMN_PARAMETERS,
	COLUMN_ASSIGNMENTS, /* of those that can change */
};

/* SQL for the stored fields, each after a comma. They are parameters 2 and up. Free with sqlite3_free. */
char *store_row_columns(enum column_list list);

/* These return SQLite results. Binding borrows from the receipt. The fields are read from column 1 on. */
int store_row_bind(sqlite3_stmt *statement, const struct receipt *receipt, bool with_fixed);
int store_row_read(sqlite3_stmt *statement, struct receipt *receipt);

/* A malloc'd copy with a NUL after it, or NULL for an SQL NULL. */
int store_row_copy(sqlite3_stmt *statement, int column, char **ret, size_t *ret_size);

/* What store-prune.c knows of an open database. It starts zeroed. */
struct pruning {
	sqlite3_stmt *old_receipts; /* prepared on first use; the store finalizes it */
	int64_t output_bound;       /* once counted: no less than the stored output's bytes */
	int64_t newest_output;      /* the seq of the last that was written */
	bool is_counted, is_trimming;
	bool is_unflushed; /* it has left flushing off, and the next receipt must turn that on */
};

int store_prune_step(sqlite3 *db, struct pruning *pruning, const struct retention *limits,
		     struct fault *fault);

/* store-pieces.c. These return SQLite results. The first and the last are for a transaction. */
int pieces_write(sqlite3 *db, const char *id, const struct output_news news[STREAM_COUNT]);
int pieces_read(sqlite3 *db, const char *id, int stream, struct output *ret);
int pieces_delete(sqlite3 *db);
