#include "fs/volume/mail.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/jsonx.h"
#include "base/path.h"
#include "fs/volume/clock-record.h"
#include "fs/volume/reserve.h"
#include "fs/volume/storage.h"

/* Its files are named INBOX.ID, answer.ID and, while they are being written, draft.ID. */
#define MAIL_DIR "mail"
#define ANSWER_PREFIX "answer."
#define KEY_FILE "nodes.key"
#define FILE_NAME_SIZE (2 * MAIL_NAME_SIZE)
#define LINK_MAX_SIZE 1000 /* every filesystem takes a target this long */
#define ANSWER_MAX (1 << 30)
#define COLLECT_MAX 256
#define REST_FACTOR 8
#define REST_MAX_MS 400
#define STALE_SECONDS 3600

static const char *file_name(char name[FILE_NAME_SIZE], const char *kind, const char *id)
{
	snprintf(name, FILE_NAME_SIZE, "%.16s.%.16s", kind, id);
	return name;
}

#define FILE_NAME(kind, id) file_name((char[FILE_NAME_SIZE]){ 0 }, (kind), (id))

int64_t mail_rest_ms(int64_t began_us)
{
	int64_t rest_ms = (clock_steady_us() - began_us) * REST_FACTOR / 1000;

	return rest_ms < REST_MAX_MS ? rest_ms : REST_MAX_MS;
}

static int mail_open(const struct volume *volume, struct fault *fault)
{
	int fd = storage_open_dir(volume, volume->state_fd, MAIL_DIR);

	return fd < 0 ? fault_set(fault, fd, "open \"%s/.workfs/" MAIL_DIR "\"", volume->path) : fd;
}

static int file_post(int dir_fd, const char *kind, const char *id, const char *data, size_t size)
{
	struct file_content content = { data, size, .mode = 0600 };

	return file_put(dir_fd, FILE_NAME("draft", id), dir_fd, FILE_NAME(kind, id), &content);
}

/* -ENOENT unless it was we who removed it. It is closed first, or NFS would only rename it. */
static int file_take(int dir_fd, const char *name, size_t limit, char **ret, size_t *ret_size)
{
	int fd = open_beneath(dir_fd, name, O_RDONLY | O_NONBLOCK, 0);
	AUTO(free) char *data = NULL;
	int r = fd < 0 ? fd : io_read_all(fd, limit, &data, ret_size);

	fd_close(&fd);
	if (r != -ENOENT && unlinkat(dir_fd, name, 0) < 0)
		r = -errno;
	if (r < 0)
		return r == -ESTALE ? -ENOENT : r;
	*ret = TAKE(data);
	return 0;
}

/*
 * A short request is the target of a symbolic link. That takes one call, and on CephFS, opening a file that
 * another client has just written can take 5 s.
 */
static int request_post(int dir_fd, const char *inbox, const char *id, const char *text)
{
	if (strlen(text) <= LINK_MAX_SIZE && symlinkat(text, dir_fd, FILE_NAME(inbox, id)) == 0)
		return 0;
	return file_post(dir_fd, inbox, id, text, strlen(text));
}

/* With an inbox it is a request. A full volume must still carry the calls that make room on it. */
static int message_post(struct volume *volume, const char *inbox, const char *id, const char *data,
			size_t size)
{
	AUTO(reserve_repay) struct reserve_loan loan = { 0 };
	int r;

	do {
		AUTO(close) int dir_fd = r = storage_open_dir(volume, volume->state_fd, MAIL_DIR);

		if (dir_fd >= 0)
			r = inbox ? request_post(dir_fd, inbox, id, data)
				  : file_post(dir_fd, "answer", id, data, size);
	} while (reserve_borrow(&loan, volume, RESERVE_TO_FINISH, r));
	return r;
}

int mail_post(struct volume *volume, const char *inbox, const char *text, char ret_id[MAIL_NAME_SIZE],
	      struct fault *fault)
{
	int r = io_random_hex(ret_id, MAIL_NAME_SIZE);

	if (r >= 0)
		r = message_post(volume, inbox, ret_id, text, 0);
	return r < 0 ? fault_set(fault, r, "leave a request in \"%s/.workfs/" MAIL_DIR "\"", volume->path)
		     : 0;
}

bool mail_withdraw(const struct volume *volume, const char *inbox, const char *id)
{
	AUTO(close) int dir_fd = storage_open_dir(volume, volume->state_fd, MAIL_DIR);

	return dir_fd >= 0 && unlinkat(dir_fd, FILE_NAME(inbox, id), 0) == 0;
}

int mail_fetch(const struct volume *volume, const char *id, struct buffer *answer, struct fault *fault)
{
	AUTO(close) int dir_fd = mail_open(volume, fault);
	AUTO(free) char *data = NULL;
	size_t size = 0;
	int r;

	if (dir_fd < 0)
		return dir_fd;
	storage_refresh(volume, dir_fd);
	r = file_take(dir_fd, FILE_NAME("answer", id), ANSWER_MAX, &data, &size);
	if (r >= 0)
		r = buffer_append(answer, data, size);
	return r < 0 ? fault_set(fault, r, "read another node's answer") : 0;
}

/* Of several nodes that try at once, one links its draft into place. */
static int key_create(const struct volume *volume)
{
	char key[MAIL_KEY_SIZE], id[MAIL_NAME_SIZE];
	AUTO(close) int dir_fd = storage_open_dir(volume, volume->state_fd, MAIL_DIR);
	int r = dir_fd < 0 ? dir_fd : io_random_hex(key, sizeof(key)) ?: io_random_hex(id, sizeof(id));
	struct file_content content = { key, sizeof(key) - 1, .mode = 0600, .is_durable = true };

	if (r < 0 || (r = file_create(dir_fd, FILE_NAME("draft", id), &content)) < 0)
		return r;
	r = errno_result(linkat(dir_fd, FILE_NAME("draft", id), volume->state_fd, KEY_FILE, 0));
	unlinkat(dir_fd, FILE_NAME("draft", id), 0);
	return r == -EEXIST ? 0 : r;
}

int mail_key(const struct volume *volume, char ret[MAIL_KEY_SIZE], struct fault *fault)
{
	AUTO(free) char *text = NULL;
	int r = storage_read(volume, volume->state_fd, KEY_FILE, &text);

	if (r == -ENOENT && (r = key_create(volume)) >= 0)
		r = storage_read(volume, volume->state_fd, KEY_FILE, &text);
	if (r < 0 || !text)
		return fault_set(fault, r, "read or create \"%s/.workfs/" KEY_FILE "\"", volume->path);
	if (strspn(text, "0123456789abcdef") != MAIL_KEY_SIZE - 1) {
		fault_say(fault, -EUCLEAN, "\"%s/.workfs/" KEY_FILE "\" is damaged", volume->path);
		return fault_remedy(fault, "remove it, and restart the nodes that listen");
	}
	snprintf(ret, MAIL_KEY_SIZE, "%s", text);
	return 0;
}

static void request_take(int dir_fd, const char *name, json_t *requests)
{
	AUTO(free) char *text = NULL;
	char target[LINK_MAX_SIZE];
	ssize_t length = readlinkat(dir_fd, name, target, sizeof(target));
	size_t size = 0;

	if (length >= 0 && unlinkat(dir_fd, name, 0) == 0)
		json_object_set_new(requests, name + MAIL_NAME_SIZE, json_loadb(target, length, 0, NULL));
	else if (length < 0 && file_take(dir_fd, name, MAIL_REQUEST_MAX, &text, &size) >= 0)
		json_object_set_new(requests, name + MAIL_NAME_SIZE, json_loadb(text, size, 0, NULL));
}

/* Until a node has had to ask, there is no folder, and *ret stays NULL. */
static int mail_scan(const struct volume *volume, DIR **ret)
{
	*ret = dir_open_beneath(volume->state_fd, MAIL_DIR);
	if (*ret)
		return 0;
	if (errno != ENOENT)
		return errno_result(-1);
	storage_refresh(volume, volume->state_fd);
	return 0;
}

int mail_collect(const struct volume *volume, const char *inbox, json_t **ret, struct fault *fault)
{
	AUTO(json_decref) json_t *requests = json_object();
	AUTO(closedir) DIR *dir = NULL;
	int r = requests ? mail_scan(volume, &dir) : -ENOMEM;
	struct dirent *entry;

	while (dir && json_object_size(requests) < COLLECT_MAX && (r = dir_next(dir, &entry)) > 0) {
		if (strlen(entry->d_name) == FILE_NAME_SIZE - 1 &&
		    strncmp(entry->d_name, inbox, MAIL_NAME_SIZE - 1) == 0)
			request_take(dirfd(dir), entry->d_name, requests);
	}
	if (r < 0 && json_object_size(requests) == 0)
		return fault_set(fault, r, "read \"%s/.workfs/" MAIL_DIR "\"", volume->path);
	*ret = TAKE(requests);
	return 0;
}

json_t *mail_list_answers(const struct volume *volume)
{
	json_t *ids = json_object();
	AUTO(closedir) DIR *dir = NULL;
	struct dirent *entry;

	mail_scan(volume, &dir);
	while (dir && dir_next(dir, &entry) > 0) {
		if (strncmp(entry->d_name, ANSWER_PREFIX, strlen(ANSWER_PREFIX)) == 0)
			json_object_set_new(ids, entry->d_name + strlen(ANSWER_PREFIX), json_true());
	}
	return ids;
}

int mail_answer(struct volume *volume, const char *id, const struct buffer *answer, struct fault *fault)
{
	int r = message_post(volume, NULL, id, buffer_front(answer), buffer_size(answer));

	return r < 0 ? fault_set(fault, r, "answer another node") : 0;
}

int mail_sweep(const struct volume *volume, struct fault *fault)
{
	AUTO(closedir) DIR *dir = NULL;
	int r = mail_scan(volume, &dir);

	if (dir)
		r = dir_prune(dir, clock_record_likely_us(volume) / 1000000 - STALE_SECONDS);
	return r < 0 ? fault_set(fault, r, "sweep \"%s/.workfs/" MAIL_DIR "\"", volume->path) : 0;
}
