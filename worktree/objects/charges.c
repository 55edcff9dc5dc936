#include "worktree/objects/charges.h"

#include <endian.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>
#include <time.h>

#include "base/io.h"
#include "base/path.h"
#include "worktree/common/refs.h"

#define SUMS_SIZE_MAX 4096
/* A job that has filled its quota can still have its last commit published. */
#define GRACE ((struct amount){ 64 << 10, 16 })
/* Each refusal may have read as much as the quota holds. */
#define REFUSALS_MAX 8

_Static_assert(sizeof(struct charge) == 48, "it is a record in a file");

static int64_t sum_of(const struct charges *charges, const char *key)
{
	return amount_clamp(json_integer_value(json_object_get(charges->saved, key)));
}

int charges_open(struct charges *charges, const struct worktree *worktree, struct fault *fault)
{
	AUTO(free) char *text = NULL;
	struct stat list = { 0 };
	size_t size = 0;
	int r = safe_read(worktree->records_fd, CHARGE_FILE, SUMS_SIZE_MAX, &text, &size);

	*charges = (struct charges){ .worktree = worktree };
	if (r < 0 && r != -EFBIG && !safe_is_no_file(r))
		return fault_set(fault, r, "read the worktree's record \"" CHARGE_FILE "\"");
	charges->saved = r < 0 ? NULL : json_loadb(text, size, 0, NULL);
	if (sum_of(charges, "format") > CHARGE_FORMAT) {
		fault_say(fault, -EPROTONOSUPPORT,
			  "the worktree's record \"" CHARGE_FILE "\" is from a newer workfs");
		return fault_remedy(fault, "upgrade workfs");
	}
	charges->count = sum_of(charges, "count");
	charges->total_bytes = sum_of(charges, "total_bytes");
	charges->unshared =
		(struct amount){ sum_of(charges, "unshared_bytes"), sum_of(charges, "unshared_inodes") };
	charges->index_bytes = sum_of(charges, "index_bytes");
	charges->ref_count = MIN(sum_of(charges, "refs"), REFS_MAX);
	charges->since = sum_of(charges, "since");
	charges->witness = sum_of(charges, "witness") - 1;
	charges->witness_bytes = sum_of(charges, "witness_bytes");
	charges->private_stamp = sum_of(charges, "private_stamp");
	charges->base_stamp = sum_of(charges, "base_stamp");
	fstatat(worktree->records_fd, CHARGES_LIST, &list, AT_SYMLINK_NOFOLLOW);
	charges->is_behind = list.st_size / (off_t)sizeof(struct charge) != charges->count;
	return 0;
}

void auto_charges_clear(struct charges *charges)
{
	json_decref(TAKE(charges->saved));
}

static struct amount amount_due(const struct charges *charges)
{
	return amount_add(charges->unshared,
			  (struct amount){ charges->index_bytes + charges->ref_count * CHARGE_REF_BYTES,
					   charges->ref_count });
}

static struct amount amount_saved(const struct charges *charges)
{
	return (struct amount){ sum_of(charges, "bytes"), sum_of(charges, "inodes") };
}

struct amount charges_room(struct charges *charges)
{
	const struct context *context = charges->worktree->context;
	struct usage *usage = &charges->usage;
	struct fault ignored;

	/* As at the gate, nothing grows while the limits can't be read. */
	if (!charges->knows_usage && quota_store_read(context->volume, context->id, usage, &ignored) < 0)
		*usage = (struct usage){ { 1, 1 }, AMOUNT_MAX, AMOUNT_MAX };
	charges->knows_usage = true;
	struct amount limits = { usage->limits.bytes > 0 ? usage->limits.bytes : AMOUNT_MAX,
				 usage->limits.inodes > 0 ? usage->limits.inodes : AMOUNT_MAX };
	struct amount rest =
		amount_sub((struct amount){ usage->bytes, usage->inodes }, amount_saved(charges));

	return amount_sub(amount_add(GRACE, limits), amount_add(rest, amount_due(charges)));
}

int64_t charges_object_room(struct charges *charges)
{
	if (!charges || charges->is_pinning)
		return AMOUNT_MAX;
	struct amount room = charges_room(charges);

	if (!room.bytes || !room.inodes || charges->refusals >= REFUSALS_MAX)
		return 0;
	if (charges->usage.limits.bytes <= 0)
		return AMOUNT_MAX;
	return amount_clamp(charges->usage.limits.bytes - charges->total_bytes - charges->pending_bytes);
}

int charges_refuse(struct charges *charges, const char *what, struct fault *fault)
{
	const struct worktree *worktree = charges->worktree;
	const struct usage *usage = &charges->usage;
	const char *id = worktree->context->id;

	charges->refusals++;
	if (usage->limits.inodes > 0 && charges_room(charges).inodes <= charges->ref_count)
		fault_say(fault, -EDQUOT, "the context's quota of %" PRId64 " inodes has no room for %s",
			  usage->limits.inodes, what);
	else
		fault_say(fault, -EDQUOT,
			  "the context's quota of %" PRId64 " bytes has no room for %s: it uses %" PRId64
			  ", and the base holds %" PRId64 " for this worktree",
			  usage->limits.bytes, what, amount_clamp(usage->bytes), charges->total_bytes);
	return fault_remedy(fault,
			    "make room, as by merging its branch in the base, or use workfs context set %s "
			    "--quota SIZE --inodes N; then run: workfs worktree sync %s %s",
			    id, id, worktree->name);
}

struct charge charge_make(const struct charges *charges, enum charge_kind kind, const void *id,
			  size_t id_size, int64_t bytes)
{
	struct charge charge = { .kind = kind,
				 .is_shared = charges && !charges->is_pinning,
				 .has_inode = true,
				 .bytes_le = htole64(bytes) };

	memcpy(charge.id, id, id_size);
	return charge;
}

struct charge charge_make_lfs(const struct charges *charges, const char *hex, int64_t bytes)
{
	uint8_t id[32];

	for (size_t i = 0; i < sizeof(id); i++)
		id[i] = (uint8_t)strtoul((char[]){ hex[2 * i], hex[2 * i + 1], 0 }, NULL, 16);
	return charge_make(charges, CHARGE_LFS, id, sizeof(id), bytes);
}

int64_t charge_bytes(const struct charge *charge)
{
	return amount_clamp((int64_t)le64toh(charge->bytes_le));
}

static void sum_up(struct charges *charges, const struct charge *list, size_t count)
{
	for (const struct charge *charge = list; charge < list + count; charge++, charges->count++) {
		int64_t bytes = charge_bytes(charge) + (int64_t)sizeof(*charge);

		charges->total_bytes = amount_clamp(charges->total_bytes + bytes);
		if (!charge->is_shared) {
			charges->unshared = amount_add(charges->unshared,
						       (struct amount){ bytes, charge->has_inode != 0 });
		} else if (charge->kind != CHARGE_SUBMODULE_OBJECT && bytes > charges->witness_bytes) {
			charges->witness = charges->count;
			charges->witness_bytes = bytes;
		}
	}
}

/* It is not flushed. A power cut may lose the newest charges, which costs nobody any data. */
int charges_append(struct charges *charges, const struct charge *list, size_t count, struct fault *fault)
{
	if (!charges || count == 0)
		return 0;
	if (charges->is_behind)
		return fault_say(fault, -EIO,
				 "the worktree's record \"" CHARGES_LIST "\" could not be mended");
	AUTO(close)
	int fd = open_beneath(charges->worktree->records_fd, CHARGES_LIST, O_WRONLY | O_CREAT, 0644);
	int r = fd;

	/* This also overwrites half an entry that a crash has left. */
	if (r >= 0 && lseek(fd, charges->count * (off_t)sizeof(*list), SEEK_SET) < 0)
		r = errno_result(-1);
	if (r < 0 || (r = io_write_all(fd, list, count * sizeof(*list))) < 0)
		return fault_set(fault, r, "write the worktree's record \"" CHARGES_LIST "\"");
	if (charges->count == 0)
		charges->since = time(NULL);
	sum_up(charges, list, count);
	return 0;
}

int charges_add_lfs(struct charges *charges, const char *hex, int64_t size, struct fault *fault)
{
	struct charge charge = charge_make_lfs(charges, hex, size);

	if (size > charges_object_room(charges))
		return charges_refuse(charges, "its LFS objects", fault);
	return charges_append(charges, &charge, 1, fault);
}

ssize_t charges_read(const struct charges *charges, int64_t position, size_t count, struct charge **ret)
{
	int64_t size = 0;
	AUTO(close) int fd = safe_open(charges->worktree->records_fd, CHARGES_LIST, &size);

	if (fd < 0 && fd != -ENOENT)
		return fd;
	count = MIN(count, (size_t)amount_clamp(size / (int64_t)sizeof(**ret) - position));
	AUTO(free) struct charge *list = calloc(count + 1, sizeof(*list));

	if (!list)
		return -ENOMEM;
	if (count > 0 && pread(fd, list, count * sizeof(*list), position * (off_t)sizeof(*list)) !=
				 (ssize_t)(count * sizeof(*list)))
		return -EIO;
	*ret = TAKE(list);
	return (ssize_t)count;
}

int charges_replace(struct charges *charges, const struct charge *list, size_t count, bool is_same,
		    struct fault *fault)
{
	struct file_content content = { list, count * sizeof(*list), .mode = 0644, .is_durable = true };
	int fd = charges->worktree->records_fd;
	int r = is_same ? 0 : file_put(fd, CHARGES_LIST ".new", fd, CHARGES_LIST, &content);

	if (r < 0)
		return fault_set(fault, r, "write the worktree's record \"" CHARGES_LIST "\"");
	charges->count = charges->total_bytes = charges->witness_bytes = 0;
	charges->unshared = (struct amount){ 0 };
	charges->witness = -1;
	charges->is_behind = false;
	sum_up(charges, list, count);
	return 0;
}

static json_t *sums_to_json(const struct charges *charges)
{
	const struct amount due = amount_due(charges);
	const struct {
		const char *key;
		int64_t value;
	} sums[] = {
		{ "format", CHARGE_FORMAT },
		{ "bytes", due.bytes },
		{ "inodes", due.inodes },
		{ "count", charges->count },
		{ "total_bytes", charges->total_bytes },
		{ "unshared_bytes", charges->unshared.bytes },
		{ "unshared_inodes", charges->unshared.inodes },
		{ "index_bytes", charges->index_bytes },
		{ "refs", charges->ref_count },
		{ "since", charges->since },
		{ "witness", charges->witness + 1 },
		{ "witness_bytes", charges->witness_bytes },
		{ "private_stamp", charges->private_stamp },
		{ "base_stamp", charges->base_stamp },
	};
	AUTO(json_decref) json_t *object = json_object();

	for (size_t i = 0; i < COUNT_OF(sums); i++)
		if (json_object_set_new(object, sums[i].key, json_integer(sums[i].value)) < 0)
			return NULL;
	return TAKE(object);
}

int charges_save(struct charges *charges, struct fault *fault)
{
	AUTO(json_decref) json_t *sums = sums_to_json(charges);
	AUTO(free) char *text = json_dumps(sums, 0);
	int fd = charges->worktree->records_fd, r = -ENOMEM;

	if (charges->saved ? json_equal(sums, charges->saved)
			   : charges->count == 0 && amount_is_zero(amount_due(charges)))
		return 0;
	if (text)
		r = file_put(fd, CHARGE_FILE ".new", fd, CHARGE_FILE,
			     &(struct file_content){ text, strlen(text), .mode = 0644 });
	if (r < 0)
		return fault_set(fault, r, "write the worktree's record \"" CHARGE_FILE "\"");
	quota_store_adjust(charges->worktree->context, amount_saved(charges), amount_due(charges));
	json_decref(charges->saved);
	charges->saved = TAKE(sums);
	charges->knows_usage = false;
	return 0;
}
