/*
 * From a context's folders to those of its fork, with no archive between them.
 *
 * The walk makes the folders, and leaves the other members to a few threads, since on network storage each
 * takes several requests in a row. Further names of a file come last, when the file is surely there.
 */
#include <fcntl.h>
#include <linux/fs.h>
#include <pthread.h>
#include <sys/ioctl.h>

#include "base/guard.h"
#include "base/jsonx.h"
#include "base/list.h"
#include "fs/pack/extract.h"
#include "fs/pack/serve.h"

#define THREADS_LOCAL 4
#define THREADS_MAX 32
#define QUEUE_MAX 64 /* each member in it may have a descriptor */
#define BLOCK_BYTES (1 << 20)
#define RANGE_BYTES (16 << 20)

struct member {
	struct list link;
	struct archive_entry *entry;
	int fd; /* a regular file's, or -1 */
	bool has_holes;
};

struct copy_thread {
	struct copier *copier;
	pthread_t id;
	struct extractor *extractor;
	char *block;
};

struct copier {
	struct pack_request target; /* as an extractor wants it */
	struct extractor *extractor;
	struct archive_entry_linkresolver *resolver;
	struct list links;
	struct copy_thread threads[THREADS_MAX];
	size_t thread_count;
	atomic_bool lacks_reflinks, lacks_ranges, has_failed;
	_Atomic int64_t done;

	pthread_mutex_t lock; /* for the rest */
	pthread_cond_t has_work, has_moved;
	struct list queue;
	size_t unfinished; /* in the queue, or with a thread */
	bool is_closed;
	struct fault fault; /* the first of a thread */
};

static void member_free(struct member *member)
{
	if (!member)
		return;
	archive_entry_free(member->entry);
	fd_close(&member->fd);
	free(member);
}
DEFINE_AUTO(member, member_free)

static struct member *member_take(struct list *list)
{
	struct member *member = LIST_FRONT(list, struct member, link);

	if (member)
		list_remove(&member->link);
	return member;
}

/* The threads */

/* Copies some of the bytes from offset up to end, within the storage if that can. Returns how many. */
static int copy_part(struct copy_thread *thread, const struct member *member, int64_t offset, int64_t end,
		     struct fault *fault)
{
	struct copier *copier = thread->copier;
	ssize_t size;

	if (!member->has_holes && !copier->lacks_ranges) {
		size = copy_file_range(member->fd, &(off_t){ offset }, extract_file(thread->extractor),
				       &(off_t){ offset },
				       end - offset < RANGE_BYTES ? end - offset : RANGE_BYTES, 0);
		if (size > 0)
			return (int)size;
		/* If the trouble is more than a lack of support, the plain way meets it too. */
		copier->lacks_ranges = true;
	}
	size = pread(member->fd, thread->block, end - offset < BLOCK_BYTES ? end - offset : BLOCK_BYTES,
		     offset);
	if (size == 0)
		return walk_explain_change(fault);
	if (size < 0)
		return fault_set(fault, -errno, "read \"%.512s\"", archive_entry_pathname(member->entry));
	return extract_block(thread->extractor, offset, thread->block, size, fault) < 0 ? fault->code
											: (int)size;
}

/* Where the storage can't say where the holes are, the extractor finds them among the bytes. */
static int64_t find_data(const struct member *member, int64_t offset, int64_t *ret_end)
{
	int64_t size = archive_entry_size(member->entry);
	off_t start = member->has_holes ? lseek(member->fd, offset, SEEK_DATA) : offset, end = size;

	if (start < 0)
		start = errno == ENXIO ? size : offset;
	else if (member->has_holes)
		end = lseek(member->fd, start, SEEK_HOLE);
	*ret_end = end > start && end < size ? end : size;
	return start < size ? start : size;
}

static int copy_contents(struct copy_thread *thread, const struct member *member, struct fault *fault)
{
	int64_t size = archive_entry_size(member->entry);
	struct copier *copier = thread->copier;

	if (!copier->lacks_reflinks) {
		if (ioctl(extract_file(thread->extractor), FICLONE, member->fd) == 0) {
			copier->done += size;
			return 0;
		}
		/* Other errors may be this file's alone. */
		if (errno == EOPNOTSUPP || errno == ENOTTY || errno == EXDEV)
			copier->lacks_reflinks = true;
	}
	for (int64_t offset = 0, end; offset < size && !copier->has_failed;) {
		int64_t start = find_data(member, offset, &end);
		int r = start < end ? copy_part(thread, member, start, end, fault) : 0;

		if (r < 0 || walk_check_canceled(fault) < 0)
			return fault->code;
		copier->done += start + r - offset;
		offset = start + r;
		pthread_cond_signal(&copier->has_moved);
	}
	return 0;
}

static int copy_member(struct copy_thread *thread, const struct member *member, struct fault *fault)
{
	if (extract_begin(thread->extractor, member->entry, fault) < 0 ||
	    (archive_entry_size(member->entry) > 0 && copy_contents(thread, member, fault) < 0))
		return fault->code;
	return extract_end(thread->extractor, fault);
}

static struct member *queue_take(struct copier *copier)
{
	GUARD(&copier->lock);
	while (list_is_empty(&copier->queue) && !copier->is_closed)
		pthread_cond_wait(&copier->has_work, &copier->lock);
	return member_take(&copier->queue);
}

static void *thread_run(void *data)
{
	struct copy_thread *thread = data;
	struct copier *copier = thread->copier;

	for (struct member *member; (member = queue_take(copier));) {
		struct fault fault;
		int r = copier->has_failed ? 0 : copy_member(thread, member, &fault);

		member_free(member);
		GUARD(&copier->lock);
		if (r < 0 && !atomic_exchange(&copier->has_failed, true))
			copier->fault = fault;
		copier->unfinished--;
		pthread_cond_signal(&copier->has_moved);
	}
	return NULL;
}

/* The walk */

/* It has no timeout: the daemon tells that we hang from our using no processor time. */
static int queue_await(struct copier *copier, size_t unfinished, struct fault *fault)
{
	GUARD(&copier->lock);
	for (;;) {
		pack_report(copier->done, copier->target.total_bytes);
		if (copier->has_failed || copier->unfinished <= unfinished)
			break;
		pthread_cond_wait(&copier->has_moved, &copier->lock);
	}
	if (copier->has_failed)
		*fault = copier->fault;
	return copier->has_failed ? fault->code : 0;
}

static void queue_put(struct copier *copier, struct member *member)
{
	GUARD(&copier->lock);
	list_append(&copier->queue, &member->link);
	copier->unfinished++;
	pthread_cond_signal(&copier->has_work);
}

static int copier_visit(void *data, const struct walk_entry *found, struct fault *fault)
{
	AUTO(member_free) struct member *member = calloc(1, sizeof(*member));
	struct copier *copier = data;
	int r;

	if (!member)
		return fault_set(fault, -ENOMEM, "copy \"%.512s\"", found->path);
	member->fd = -1;
	r = pack_describe(found, copier->resolver, &member->entry, fault);
	if (!member->entry)
		return r;
	if (extract_charge(copier->extractor, member->entry, fault) < 0)
		return fault->code;
	if (S_ISDIR(found->status.stx_mode))
		return extract_begin(copier->extractor, member->entry, fault);
	if (archive_entry_hardlink(member->entry)) {
		list_append(&copier->links, &TAKE(member)->link);
		return 0;
	}
	member->has_holes = found->status.stx_size > found->status.stx_blocks * 512;
	if (member->has_holes)
		archive_entry_copy_fflags_text(member->entry, PACK_SPARSE_FLAG);
	if (found->fd >= 0 && (member->fd = fcntl(found->fd, F_DUPFD_CLOEXEC, 0)) < 0)
		return fault_set(fault, -errno, "read \"%.512s\"", found->path);
	queue_put(copier, TAKE(member));
	return queue_await(copier, QUEUE_MAX, fault);
}

/* Fewer threads will do, where a limit on processes allows no more. */
static int threads_start(struct copier *copier, struct fault *fault)
{
	size_t wanted = copier->target.is_local ? THREADS_LOCAL : THREADS_MAX;
	int r = 0;

	while (r == 0 && copier->thread_count < wanted) {
		struct copy_thread *thread = &copier->threads[copier->thread_count];

		*thread = (struct copy_thread){ .copier = copier,
						.extractor = extractor_new(&copier->target),
						.block = malloc(BLOCK_BYTES) };
		r = thread->extractor && thread->block
			    ? -pthread_create(&thread->id, NULL, thread_run, thread)
			    : -ENOMEM;
		if (r < 0) {
			extractor_free(thread->extractor);
			free(thread->block);
		}
		copier->thread_count += r == 0;
	}
	return copier->thread_count > 0 ? 0 : fault_set(fault, r, "start a thread");
}

static void threads_end(struct copier *copier, bool has_failed)
{
	pthread_mutex_lock(&copier->lock);
	copier->has_failed = has_failed;
	copier->is_closed = true;
	pthread_cond_broadcast(&copier->has_work);
	pthread_mutex_unlock(&copier->lock);
	for (size_t i = 0; i < copier->thread_count; i++) {
		pthread_join(copier->threads[i].id, NULL);
		extractor_join(copier->extractor, copier->threads[i].extractor);
		free(copier->threads[i].block);
	}
}

int pack_copy(const struct pack_request *request, json_t **ret, struct fault *fault)
{
	struct copier copier = { .target = *request,
				 .resolver = archive_entry_linkresolver_new(),
				 .lock = PTHREAD_MUTEX_INITIALIZER,
				 .has_work = PTHREAD_COND_INITIALIZER,
				 .has_moved = PTHREAD_COND_INITIALIZER };
	AUTO(json_decref) json_t *result = NULL;
	char stamp[PACK_DIGEST_SIZE];
	int r;

	copier.target.files_fd = request->tree_fd;
	copier.extractor = extractor_new(&copier.target);
	list_init(&copier.queue);
	list_init(&copier.links);
	r = copier.resolver && copier.extractor ? threads_start(&copier, fault)
						: fault_set(fault, -ENOMEM, "copy its files");
	if (r >= 0) {
		archive_entry_linkresolver_set_strategy(copier.resolver, ARCHIVE_FORMAT_TAR_PAX_INTERCHANGE);
		r = walk_context(request, copier_visit, &copier, stamp, fault)
			    ?: queue_await(&copier, 0, fault);
	}
	threads_end(&copier, r < 0);
	for (struct member *link; (link = member_take(&copier.links)); member_free(link))
		r = r ?: walk_check_canceled(fault) ?: extract_begin(copier.extractor, link->entry, fault);
	if (r >= 0) {
		result = json_pack("{s:s, s:s}", "context_id", request->context_id, "stamp", stamp);
		r = extract_finish(copier.extractor, result, fault);
	}
	extractor_free(copier.extractor);
	archive_entry_linkresolver_free(copier.resolver);
	if (r >= 0)
		*ret = TAKE(result);
	return r;
}
