/*
 * Creates, checks and configures receipts.db.
 *
 * A new database is built in memory and renamed into place, so a file of that name is always
 * whole, and one that isn't has been damaged: it is refused, never started afresh.
 */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/path.h"
#include "sched/receipts/receipt-fields.h"
#include "sched/store/store-private.h"

#define APPLICATION_ID 0x776b6673 /* "wkfs" */

/* From "The Database Header" in SQLite's file format. */
#define HEADER_SIZE 100
#define HEADER_MAGIC "SQLite format 3"
#define HEADER_WRITE_VERSION 18
#define HEADER_READ_VERSION 19
#define HEADER_USER_VERSION 60
#define HEADER_APPLICATION_ID 68
#define VERSION_WAL 2

/* Output has a table of its own, so that a listing never walks through its pages. */
static const char schema[] = "PRAGMA application_id = %d; PRAGMA user_version = %d;"
			     "CREATE TABLE receipts (seq INTEGER PRIMARY KEY%s);"
			     "CREATE TABLE outputs (seq INTEGER PRIMARY KEY, stdout, stderr);"
			     "CREATE UNIQUE INDEX by_id ON receipts (id);"
			     "CREATE UNIQUE INDEX by_key ON receipts (key) WHERE key IS NOT NULL;"
			     "CREATE INDEX unsettled ON receipts (seq) WHERE " STORE_IS_UNSETTLED;

/* The locking mode comes before the first read, so that the log's index lives in our own memory. */
static const char settings[] = "PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = FULL;"
			       "PRAGMA cache_size = -128; PRAGMA temp_store = MEMORY;"
			       "PRAGMA wal_autocheckpoint = 256; PRAGMA journal_size_limit = 2097152;"
			       "PRAGMA trusted_schema = OFF; PRAGMA secure_delete = OFF";

static int fault_damaged(struct fault *fault, const char *cause)
{
	fault_say(fault, -EUCLEAN, "%s", cause);
	return fault_remedy(fault, "restore " STORE_FILE
				   " from a backup, or move it away to start without its receipts and keys");
}

static int fault_system(struct fault *fault, int error, const char *message)
{
	bool is_telling = error == ENOSPC || error == EDQUOT || error == EACCES || error == EROFS ||
			  error == EMFILE || error == ENFILE || error == EFBIG;

	fault_set(fault, error > 0 ? -error : -EIO, "%s", message);
	return fault->code = is_telling ? -error : -EIO;
}

int store_fault(sqlite3 *db, int result, struct fault *fault)
{
	const char *message =
		db && sqlite3_errcode(db) == result ? sqlite3_errmsg(db) : sqlite3_errstr(result);

	switch (result) {
	case SQLITE_NOMEM:
		return fault_say(fault, -ENOMEM, "%s", message);
	case SQLITE_FULL:
		return fault_system(fault, ENOSPC, message);
	case SQLITE_TOOBIG:
		return fault_say(fault, -EFBIG, "%s", message);
	case SQLITE_READONLY:
		return fault_say(fault, -EROFS, "%s", message);
	case SQLITE_BUSY:
		return fault_say(fault, -EBUSY, "another program has the database open");
	case SQLITE_CORRUPT:
	case SQLITE_NOTADB:
		if (db)
			sqlite3_db_config(db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
		return fault_damaged(fault, message);
	case SQLITE_IOERR:
	case SQLITE_CANTOPEN:
		return fault_system(fault, sqlite3_system_errno(db), message);
	default:
		return fault_say(fault, -EIO, "%s", message);
	}
}

static int database_connect(const char *path, sqlite3 **db)
{
	return sqlite3_open_v2(path, db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL);
}

static int database_in_memory(sqlite3 **ret, struct fault *fault)
{
	AUTO(sqlite3_free) char *columns = store_row_columns(COLUMN_NAMES);
	AUTO(sqlite3_free)
	char *sql = columns ? sqlite3_mprintf(schema, APPLICATION_ID, STORE_FORMAT, columns) : NULL;
	AUTO(sqlite3_close) sqlite3 *db = NULL;
	int result = sql ? database_connect(":memory:", &db) : SQLITE_NOMEM;

	if (result == SQLITE_OK)
		result = sqlite3_exec(db, sql, NULL, NULL, NULL);
	if (result != SQLITE_OK)
		return store_fault(db, result, fault);
	*ret = TAKE(db);
	return 0;
}

/* An empty database's file. It is built once, which saves each new context the parsing of the schema. */
static int image_get(const unsigned char **ret, size_t *ret_size, struct fault *fault)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static unsigned char *image;
	static sqlite3_int64 size;
	AUTO(sqlite3_close) sqlite3 *db = NULL;
	int r = 0;

	pthread_mutex_lock(&lock);
	if (!image && (r = database_in_memory(&db, fault)) == 0) {
		image = sqlite3_serialize(db, "main", &size, 0);
		if (image)
			image[HEADER_WRITE_VERSION] = image[HEADER_READ_VERSION] = VERSION_WAL;
		else
			r = store_fault(db, SQLITE_NOMEM, fault);
	}
	*ret = image;
	*ret_size = size;
	pthread_mutex_unlock(&lock);
	return r;
}

/* The folder needs no flush here: SQLite flushes it with the log, before the first change returns. */
static int image_install(int dir_fd, const void *image, size_t size)
{
	AUTO(close) int fd = open_beneath(dir_fd, STORE_FILE ".new", O_WRONLY | O_CREAT | O_TRUNC, 0600);
	int r = fd < 0 ? fd : io_write_all(fd, image, size);

	if (r == 0)
		r = errno_result(fdatasync(fd));
	/* The log of a database that was moved away would be replayed into this one. */
	if (r == 0 && renameat(dir_fd, STORE_FILE "-wal", dir_fd, STORE_FILE "-wal.old") < 0 &&
	    errno != ENOENT)
		r = errno_result(-1);
	if (r == 0)
		r = errno_result(renameat(dir_fd, STORE_FILE ".new", dir_fd, STORE_FILE));
	if (r < 0)
		unlinkat(dir_fd, STORE_FILE ".new", 0);
	return r;
}

static int database_exists(int dir_fd)
{
	int r = errno_result(fstatat(dir_fd, STORE_FILE, &(struct stat){ 0 }, AT_SYMLINK_NOFOLLOW));

	return r == -ENOENT ? 0 : r < 0 ? r : 1;
}

/* Opening the folder for reading makes NFS forget the names that it found missing there before. */
static int database_create_if_missing(const char *dir, struct fault *fault)
{
	AUTO(close) int dir_fd = errno_result(open(dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
	const unsigned char *image;
	size_t size;
	int r = dir_fd < 0 ? dir_fd : database_exists(dir_fd);

	if (r != 0)
		return r < 0 ? fault_set(fault, r, "look for it") : 0;
	if (image_get(&image, &size, fault) < 0)
		return fault->code;
	r = image_install(dir_fd, image, size);
	return r < 0 ? fault_set(fault, r, "create it") : 0;
}

/*
 * Where SQLite can't create its log, it tries to open it for reading, and reports only that it is missing.
 * Creating it here tells a full volume from other causes.
 */
static int log_create(const char *dir, struct fault *fault)
{
	AUTO(close) int dir_fd = errno_result(open(dir, O_PATH | O_DIRECTORY | O_CLOEXEC));
	AUTO(close)
	int fd = dir_fd < 0 ? dir_fd : open_beneath(dir_fd, STORE_FILE "-wal", O_RDWR | O_CREAT, 0600);

	return fd < 0 ? fault_system(fault, -fd, "create its log") : 0;
}

static int format_check(int64_t format, struct fault *fault)
{
	if (format < 1)
		return fault_damaged(fault, "it has no format number");
	if (format <= STORE_FORMAT)
		return 0;
	fault_say(fault, -EPROTONOSUPPORT, "it has format %lld, and this workfs knows only up to %d",
		  (long long)format, STORE_FORMAT);
	return fault_remedy(fault, "upgrade workfs");
}

static uint32_t header_number(const unsigned char *bytes)
{
	return (uint32_t)bytes[0] << 24 | bytes[1] << 16 | bytes[2] << 8 | bytes[3];
}

/*
 * Comes before any SQL, which would replay a stranger's journal. It reads through SQLite's
 * descriptor, because closing one of our own would drop the process's locks on the file.
 */
static int header_check(sqlite3 *db, struct fault *fault)
{
	unsigned char header[HEADER_SIZE];
	sqlite3_file *file = NULL;
	int result = sqlite3_file_control(db, "main", SQLITE_FCNTL_FILE_POINTER, &file);

	if (result == SQLITE_OK)
		result = file->pMethods->xRead(file, header, sizeof(header), 0);
	if (result == SQLITE_IOERR_SHORT_READ)
		return fault_damaged(fault, "it is too short to be a database");
	if (result != SQLITE_OK)
		return fault_system(fault, errno, "read its header");
	if (memcmp(header, HEADER_MAGIC, sizeof(HEADER_MAGIC)) != 0)
		return fault_damaged(fault, "it is not an SQLite database");
	if (header_number(header + HEADER_APPLICATION_ID) != APPLICATION_ID)
		return fault_damaged(fault, "it is another program's database");
	return format_check(header_number(header + HEADER_USER_VERSION), fault);
}

/* The log may hold a newer format than the header. */
static int database_check(sqlite3 *db, struct fault *fault)
{
	AUTO(sqlite3_finalize) sqlite3_stmt *query = NULL;
	int result = sqlite3_exec(db, settings, NULL, NULL, NULL);

	if (result == SQLITE_OK)
		result = sqlite3_prepare_v2(db, "PRAGMA user_version", -1, &query, NULL);
	if (result == SQLITE_OK)
		result = sqlite3_step(query);
	if (result != SQLITE_ROW)
		return store_fault(db, result, fault);
	return format_check(sqlite3_column_int64(query, 0), fault);
}

static int column_add_if_missing(sqlite3 *db, const char *column)
{
	AUTO(sqlite3_free) char *sql = NULL;
	int result =
		sqlite3_table_column_metadata(db, "main", "receipts", column, NULL, NULL, NULL, NULL, NULL);

	if (result != SQLITE_ERROR)
		return result;
	sql = sqlite3_mprintf("ALTER TABLE receipts ADD COLUMN %s", column);
	return sql ? sqlite3_exec(db, sql, NULL, NULL, NULL) : SQLITE_NOMEM;
}

static int columns_add(sqlite3 *db)
{
	int result = SQLITE_OK;

	for (size_t i = 0; result == SQLITE_OK && i < receipt_field_count; i++) {
		if (receipt_fields[i].column)
			result = column_add_if_missing(db, receipt_fields[i].column);
	}
	return result;
}

static int database_upgrade(sqlite3 *db, struct fault *fault)
{
	/* An inspecting tool may have left it in another mode. */
	int result = sqlite3_exec(db, "PRAGMA journal_mode = WAL", NULL, NULL, NULL);

	if (result == SQLITE_OK)
		result = columns_add(db);
	return result == SQLITE_OK ? 0 : store_fault(db, result, fault);
}

int store_file_open(const char *dir, sqlite3 **ret, struct fault *fault)
{
	AUTO(sqlite3_close) sqlite3 *db = NULL;
	AUTO(sqlite3_free) char *path = NULL;
	int result;

	if (!dir)
		return database_in_memory(ret, fault);
	if (database_create_if_missing(dir, fault) < 0)
		return fault->code;
	/* Without "./", a relative name that starts with "file:" would be read as a URI. */
	path = sqlite3_mprintf("%s%s/" STORE_FILE, dir[0] == '/' ? "" : "./", dir);
	result = path ? database_connect(path, &db) : SQLITE_NOMEM;
	if (result != SQLITE_OK)
		return store_fault(db, result, fault);
	sqlite3_db_config(db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
	if (header_check(db, fault) < 0)
		return fault->code;
	if (database_check(db, fault) < 0 && (sqlite3_errcode(db) != SQLITE_CANTOPEN ||
					      log_create(dir, fault) < 0 || database_check(db, fault) < 0))
		return fault->code;
	if (database_upgrade(db, fault) < 0)
		return fault->code;
	sqlite3_db_config(db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0, NULL);
	*ret = TAKE(db);
	return 0;
}

/* Without a log SQLite would make one, unless it is told that the file never changes. */
static int database_connect_read_only(const char *dir, bool has_log, sqlite3 **db)
{
	sqlite3_str *text = sqlite3_str_new(NULL);
	AUTO(sqlite3_free) char *uri = NULL;

	sqlite3_str_appendall(text, "file:");
	for (const char *at = dir; *at; at++)
		sqlite3_str_appendf(text, "%%%02x", (unsigned char)*at);
	sqlite3_str_appendf(text, "/" STORE_FILE "?%s", has_log ? "vfs=unix-none" : "immutable=1");
	uri = sqlite3_str_finish(text);
	return uri ? sqlite3_open_v2(uri, db, SQLITE_OPEN_READONLY | SQLITE_OPEN_URI | SQLITE_OPEN_NOMUTEX,
				     NULL)
		   : SQLITE_NOMEM;
}

/* One that an older version wrote gets its further columns in a temporary copy. */
static int database_upgrade_copy(sqlite3 **db, struct fault *fault)
{
	AUTO(sqlite3_close) sqlite3 *copy = NULL;
	sqlite3_backup *backup;

	if (columns_add(*db) == SQLITE_OK)
		return 0;
	backup = database_connect("", &copy) == SQLITE_OK ? sqlite3_backup_init(copy, "main", *db, "main")
							  : NULL;
	if (backup)
		sqlite3_backup_step(backup, -1);
	if (!backup || sqlite3_backup_finish(backup) != SQLITE_OK || columns_add(copy) != SQLITE_OK)
		return store_fault(copy, sqlite3_errcode(copy), fault);
	sqlite3_close(*db);
	*db = TAKE(copy);
	return 0;
}

int store_file_open_read_only(const char *dir, sqlite3 **ret, struct fault *fault)
{
	AUTO(close) int dir_fd = errno_result(open(dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
	AUTO(sqlite3_close) sqlite3 *db = NULL;
	int r = dir_fd < 0 ? dir_fd : database_exists(dir_fd), result;

	if (r == 0 || r == -ENOENT)
		return database_in_memory(ret, fault);
	if (r < 0)
		return fault_set(fault, r, "look for it");
	result = database_connect_read_only(dir, faccessat(dir_fd, STORE_FILE "-wal", F_OK, 0) == 0, &db);
	if (result != SQLITE_OK)
		return store_fault(db, result, fault);
	sqlite3_db_config(db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
	if (header_check(db, fault) < 0 || database_check(db, fault) < 0 ||
	    database_upgrade_copy(&db, fault) < 0)
		return fault->code;
	result = sqlite3_exec(db, "PRAGMA query_only = ON", NULL, NULL, NULL);
	if (result != SQLITE_OK)
		return store_fault(db, result, fault);
	*ret = TAKE(db);
	return 0;
}

void store_drop_cache(int dir_fd)
{
	static const char *const names[] = { STORE_FILE, STORE_FILE "-wal" };

	for (size_t i = 0; i < COUNT_OF(names); i++) {
		AUTO(close) int fd = openat(dir_fd, names[i], O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
		struct statx status;

		if (fd >= 0 && statx(fd, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_SIZE, &status) == 0)
			posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
	}
}
