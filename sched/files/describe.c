/* The part of place.h that tells what is at a place. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/dir.h"
#include "base/jsonx.h"
#include "sched/files/place.h"

#define TICK_US 10000 /* the coarsest step of the kernel's file times */

static uintmax_t nanoseconds(struct timespec time)
{
	return (uintmax_t)time.tv_sec * 1000000000 + (uintmax_t)time.tv_nsec;
}

/* No program can set the change time. */
const char *etag_of(const struct stat *st, char buffer[ETAG_SIZE])
{
	snprintf(buffer, ETAG_SIZE, "%jx-%jx-%jx-%jx", (uintmax_t)st->st_ino, (uintmax_t)st->st_size,
		 nanoseconds(st->st_mtim), nanoseconds(st->st_ctim));
	return buffer;
}

void etag_settle(const struct stat *st)
{
	int64_t age_us =
		clock_wall_us() - (st->st_ctim.tv_sec * INT64_C(1000000) + st->st_ctim.tv_nsec / 1000);

	if (age_us >= 0 && age_us < 2 * (int64_t)TICK_US)
		usleep(2 * (int64_t)TICK_US - age_us);
}

static bool etag_matches(const struct place *place, const char *wanted)
{
	char etag[ETAG_SIZE];

	return place->exists && (strcmp(wanted, "*") == 0 || strcmp(wanted, etag_of(&place->st, etag)) == 0);
}

int place_check_etag(struct file_op *op, const struct place *place)
{
	const struct file_request *request = &op->request;

	if (request->if_match && !etag_matches(place, request->if_match))
		return fault_say(&op->fault, -ESTALE, "\"%.600s\" %s", place->path,
				 place->exists ? "has changed: it no longer has that etag"
					       : "does not exist");
	if (request->if_none_match && etag_matches(place, request->if_none_match))
		return fault_say(&op->fault, -ESTALE, "\"%.600s\" already exists", place->path);
	return 0;
}

json_t *path_object(const char *path)
{
	return json_pack("{s:o, s:o*}", "path", jsonx_string(path), "path_bytes",
			 jsonx_is_utf8(path, strlen(path)) ? NULL : jsonx_bytes(path));
}

static const char *type_name(mode_t mode)
{
	if (S_ISREG(mode))
		return "file";
	if (S_ISDIR(mode))
		return "directory";
	return S_ISLNK(mode) ? "symlink" : "other";
}

/* A job can set any time, and RFC 3339 has years of four digits. */
static int64_t modified_us(const struct stat *st)
{
	const int64_t last_second = INT64_C(253402300799);

	if (st->st_mtim.tv_sec < 0)
		return 0;
	return (st->st_mtim.tv_sec > last_second ? last_second : st->st_mtim.tv_sec) * 1000000 +
	       st->st_mtim.tv_nsec / 1000;
}

json_t *place_describe(const struct place *place)
{
	const struct stat *st = &place->st;
	AUTO(json_decref) json_t *object = path_object(place->path);
	char etag[ETAG_SIZE], time[CLOCK_TEXT_SIZE], target[PATH_MAX];
	ssize_t size = S_ISLNK(st->st_mode) ? readlinkat(place->dir_fd, place->name, target, PATH_MAX) : -1;
	json_t *rest = json_pack("{s:o, s:s, s:I, s:i, s:s, s:s, s:o*}", "name",
				 jsonx_string(strrchr(place->path, '/') + 1), "type", type_name(st->st_mode),
				 "size", (json_int_t)st->st_size, "mode", (int)(st->st_mode & ALLPERMS),
				 "modified", clock_format(modified_us(st), time), "etag", etag_of(st, etag),
				 "target", size < 0 ? NULL : jsonx_text(target, size));

	return json_object_update_new(object, rest) < 0 ? NULL : TAKE(object);
}

int place_report(struct file_op *op, struct place *place)
{
	int r = stat_now(place->dir_fd, place->name, &place->st);

	/* The change is made, even if a job has removed the result already. */
	if (r < 0 && !place->st.st_mode)
		return path_fail(op, r, "examine", place->path, 0);
	op->result = place_describe(place);
	return 0;
}

static int name_compare(const void *one, const void *other)
{
	return strcmp(*(char *const *)one, *(char *const *)other);
}

static void names_trim(struct names *names, size_t limit)
{
	if (names->count > 1)
		qsort(names->items, names->count, sizeof(*names->items), name_compare);
	while (names->count > limit) {
		free(names->items[--names->count]);
		names->has_more = true;
	}
}

void auto_names_clear(struct names *names)
{
	while (names->count > 0)
		free(names->items[--names->count]);
	free(TAKE(names->items));
}

static int names_add(struct names *names, size_t *capacity, const char *name)
{
	if (names->count == *capacity) {
		char **items = reallocarray(names->items, 2 * *capacity + 32, sizeof(*items));

		if (!items)
			return -ENOMEM;
		names->items = items;
		*capacity = 2 * *capacity + 32;
	}
	names->items[names->count] = strdup(name);
	if (!names->items[names->count])
		return -ENOMEM;
	names->count++;
	return 0;
}

/* It holds twice the limit at most, however large the folder is. */
int names_read(struct file_op *op, int dir_fd, const char *after, size_t limit, struct names *names)
{
	AUTO(closedir) DIR *dir = dir_adopt(errno_result(fcntl(dir_fd, F_DUPFD_CLOEXEC, 0)));
	struct dirent *entry;
	size_t capacity = 0;
	int r;

	if (!dir)
		return -errno;
	rewinddir(dir);
	while ((r = dir_next(dir, &entry)) > 0) {
		const char *name = entry->d_name;

		if (file_step(op) < 0)
			return -ECANCELED;
		if (strcmp(name, after) <= 0)
			continue;
		if (names_add(names, &capacity, name) < 0)
			return -ENOMEM;
		if (names->count == 2 * limit)
			names_trim(names, limit);
	}
	names_trim(names, limit);
	return r;
}
