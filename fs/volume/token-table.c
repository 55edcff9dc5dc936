#include "fs/volume/token-table.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>

#include "base/jsonx.h"
#include "base/path.h"
#include "fs/volume/state.h"
#include "fs/volume/storage.h"

#define TOKENS_DIR "tokens"
#define TOKENS_LOCK "edit.lock"
#define TOKENS_VERSION 1
#define PART_NAME "%x.json"
#define PART_PATH "\"" STATE_DIR "/" TOKENS_DIR "/" PART_NAME "\""
#define PART_SIZE_MAX ((size_t)4 << 20)
#define PART_EMPTY "{\"version\": 1, \"tokens\": {}}"

int token_table_part(const char *id)
{
	return id[0] <= '9' ? id[0] - '0' : id[0] - 'a' + 10;
}

int token_table_read(const struct volume *volume, int part, char **ret, struct fault *fault)
{
	AUTO(close) int dir_fd = -1;
	char name[16];
	int r;

	snprintf(name, sizeof(name), PART_NAME, part);
	storage_refresh(volume, volume->state_fd);
	r = dir_fd = open_beneath(volume->state_fd, TOKENS_DIR, O_PATH | O_DIRECTORY, 0);
	if (dir_fd >= 0)
		r = storage_read_sized(volume, dir_fd, name, PART_SIZE_MAX, ret, &(size_t){ 0 });
	if (r == -ENOENT)
		r = (*ret = strdup(PART_EMPTY)) ? 0 : -ENOMEM;
	return r < 0 ? fault_set(fault, r, "read " PART_PATH, part) : 0;
}

int token_table_parse(int part, const char *text, json_t **ret, struct fault *fault)
{
	AUTO(json_decref) json_t *file = json_loads(text, 0, NULL);
	json_int_t version = json_integer_value(json_object_get(file, "version"));
	json_t *tokens = json_object_get(file, "tokens");

	if (version > TOKENS_VERSION) {
		fault_say(fault, -EPROTONOSUPPORT,
			  PART_PATH " has version %lld, and this workfs knows only %d", part, version,
			  TOKENS_VERSION);
		return fault_remedy(fault, "upgrade workfs");
	}
	if (version < 1 || !json_is_object(tokens)) {
		fault_say(fault, -EIO, PART_PATH " is damaged", part);
		return fault_remedy(fault, "restore it, or remove it to revoke its tokens");
	}
	*ret = json_incref(tokens);
	return 0;
}

static int part_write(int dir_fd, int part, json_t *tokens, struct fault *fault)
{
	AUTO(json_decref) json_t *file = json_pack("{s:i, s:O}", "version", TOKENS_VERSION, "tokens", tokens);
	AUTO(free) char *text = file ? json_dumps(file, JSON_COMPACT) : NULL;
	char name[16];
	int r;

	snprintf(name, sizeof(name), PART_NAME, part);
	r = text ? file_replace(dir_fd, dir_fd, name, text, NULL) : -ENOMEM;
	return r < 0 ? fault_set(fault, r, "write " PART_PATH, part) : 0;
}

int token_table_edit(const struct volume *volume, int part,
		     int (*edit)(json_t *tokens, void *data, struct fault *fault), void *data,
		     struct fault *fault)
{
	AUTO(close) int dir_fd = storage_open_dir(volume, volume->state_fd, TOKENS_DIR);
	AUTO(storage_unlock) int lock_fd = -1;
	AUTO(json_decref) json_t *tokens = NULL;
	AUTO(free) char *text = NULL;
	int r = dir_fd < 0 ? dir_fd : dir_sync(volume->state_fd);

	if (r < 0)
		return fault_set(fault, r, "open \"" STATE_DIR "/" TOKENS_DIR "\"");
	lock_fd = storage_lock(volume, dir_fd, TOKENS_LOCK, LOCK_EX);
	if (lock_fd < 0)
		return fault_set(fault, lock_fd, "lock \"" STATE_DIR "/" TOKENS_DIR "/" TOKENS_LOCK "\"");
	if (token_table_read(volume, part, &text, fault) < 0 ||
	    token_table_parse(part, text, &tokens, fault) < 0 || edit(tokens, data, fault) < 0)
		return fault->code;
	return part_write(dir_fd, part, tokens, fault);
}
