#include "fs/context/usage-file.h"

#include <fcntl.h>
#include <stdalign.h>
#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/io.h"
#include "base/path.h"
#include "fs/volume/storage.h"

#define MAGIC "workfsQ"
#define DIRECT_ALIGNMENT 4096
#define PEEK_ATTEMPTS 5

enum {
	BYTE_PAGE,
	BYTE_PAUSE,
	BYTE_FIRST_SLOT
};

_Static_assert(sizeof(struct usage_page) == USAGE_FILE_SIZE, "the page fills the file");

static uint64_t head_checksum(const struct usage_head *head)
{
	return XXH3_64bits(&head->boot, sizeof(*head) - offsetof(struct usage_head, boot));
}

void usage_file_seal(struct usage_page *page)
{
	page->head.checksum = head_checksum(&page->head);
}

static bool amount_is_sound(struct amount amount)
{
	return amount.bytes == amount_clamp(amount.bytes) && amount.inodes == amount_clamp(amount.inodes);
}

int usage_file_check(const struct usage_page *page, size_t size)
{
	const struct usage_head *head = &page->head;

	if (size < sizeof(*head) || memcmp(head->magic, MAGIC, sizeof(MAGIC)) != 0)
		return -EBADMSG;
	if (head->version > USAGE_VERSION)
		return -EPROTO;
	if (size != USAGE_FILE_SIZE || head->checksum != head_checksum(head) || !amount_is_sound(head->used))
		return -EBADMSG;
	for (const struct slot *slot = page->slots; slot < page->slots + USAGE_SLOTS; slot++)
		if (slot->state > SLOT_CHANGING || !amount_is_sound(slot->slice) ||
		    !amount_is_sound(slot->orphans))
			return -EBADMSG;
	return 0;
}

/* On ceph-fuse a lock does not refresh cached pages, so network storage is read past the cache. */
static int file_open(const struct volume *volume, int state_fd, int flags)
{
	int fd;

	storage_refresh(volume, state_fd);
	fd = open_beneath(state_fd, USAGE_FILE, flags | (volume->is_local ? 0 : O_DIRECT), 0600);
	return fd == -EINVAL ? open_beneath(state_fd, USAGE_FILE, flags, 0600) : fd;
}

static int page_read(int fd, struct usage_page *page)
{
	int r = errno_result(TEMP_FAILURE_RETRY(pread(fd, page, USAGE_FILE_SIZE, 0)));

	return r < 0 ? r : usage_file_check(page, r);
}

int usage_file_peek(const struct volume *volume, int state_fd, struct usage_head *ret)
{
	AUTO(close) int fd = file_open(volume, state_fd, O_RDONLY | O_NONBLOCK);
	alignas(DIRECT_ALIGNMENT) struct usage_page page;
	int r, attempt = 0;

	if (fd < 0)
		return fd;
	do
		r = page_read(fd, &page);
	while (r == -EBADMSG && ++attempt < PEEK_ATTEMPTS);
	if (r == 0)
		*ret = page.head;
	return r == -EBADMSG ? -ENOENT : r;
}

static uint64_t boot_digest(void)
{
	AUTO(close) int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
	char text[64];
	ssize_t size = fd < 0 ? -1 : read(fd, text, sizeof(text));

	return size > 0 ? XXH3_64bits(text, size) : 0;
}

int usage_file_open(const struct context *context, struct usage_file **ret)
{
	AUTO(close) int fd = file_open(context->volume, context->state_fd, O_RDWR | O_CREAT);
	void *memory;

	if (fd < 0)
		return fd;
	if (posix_memalign(&memory, DIRECT_ALIGNMENT, sizeof(struct usage_file)) != 0)
		return -ENOMEM;
	*ret = memset(memory, 0, sizeof(struct usage_file));
	(*ret)->fd = fd_take(&fd);
	(*ret)->volume = context->volume;
	(*ret)->slot = -1;
	(*ret)->boot = context->volume->is_local ? boot_digest() : 0;
	return 0;
}

int usage_file_reopen(struct usage_file *file, const struct context *context)
{
	int fd = file_open(context->volume, context->state_fd, O_RDWR | O_CREAT);

	if (fd < 0)
		return fd;
	fd_close(&file->fd);
	file->fd = fd;
	file->slot = -1;
	return 0;
}

void usage_file_close(struct usage_file *file)
{
	fd_close(&file->fd);
	free(file);
}

static void reclaim_dead_slots(struct usage_file *file)
{
	struct usage_head *head = &file->page.head;

	for (int i = 0; i < USAGE_SLOTS; i++) {
		struct slot *slot = &file->page.slots[i];

		if (slot->state == SLOT_FREE || i == file->slot ||
		    range_is_locked(file->fd, BYTE_FIRST_SLOT + i, 1))
			continue;
		head->used = amount_add(head->used, slot->slice);
		head->is_stale = true;
		head->activity++;
		*slot = (struct slot){ 0 };
	}
}

int usage_file_begin(struct usage_file *file)
{
	struct usage_head *head = &file->page.head;
	int r = storage_lock_byte(file->volume, file->fd, BYTE_PAGE);

	if (r < 0)
		return r;
	r = page_read(file->fd, &file->page);
	if (r < 0 && r != -EBADMSG) {
		range_lock(file->fd, F_UNLCK, BYTE_PAGE, 1);
		return r;
	}
	file->before = file->page;
	if (r == -EBADMSG) {
		file->page = (struct usage_page){ .head = { .magic = MAGIC, .version = USAGE_VERSION } };
		file->before.head.version = 0;
	}
	/* The last writes before a restart may never have reached the disk. */
	if (file->boot && head->boot != file->boot) {
		head->boot = file->boot;
		head->is_counted = false;
	}
	reclaim_dead_slots(file);
	return 0;
}

int usage_file_commit(struct usage_file *file)
{
	/* Through a volatile, or gcc 12 with sanitizers takes the page for its head, and warns. */
	const void *volatile page = &file->page;
	int r = USAGE_FILE_SIZE;

	usage_file_seal(&file->page);
	if (memcmp(&file->page, &file->before, USAGE_FILE_SIZE) != 0)
		r = errno_result(TEMP_FAILURE_RETRY(pwrite(file->fd, page, USAGE_FILE_SIZE, 0)));
	range_lock(file->fd, F_UNLCK, BYTE_PAGE, 1);
	return r == USAGE_FILE_SIZE ? 0 : r < 0 ? r : -ENOSPC;
}

int usage_file_take_slot(struct usage_file *file)
{
	for (int i = 0; i < USAGE_SLOTS && file->slot < 0; i++) {
		int r = file->page.slots[i].state == SLOT_FREE
				? range_lock(file->fd, F_WRLCK, BYTE_FIRST_SLOT + i, 1)
				: -EAGAIN;

		if (r == 0)
			file->slot = i;
		else if (r != -EAGAIN)
			return r;
	}
	if (file->slot < 0)
		return -EUSERS;
	if (file->page.slots[file->slot].state == SLOT_FREE)
		file->page.head.joins++;
	return 0;
}

void usage_file_free_slot(struct usage_file *file)
{
	if (file->slot < 0)
		return;
	file->page.slots[file->slot] = (struct slot){ 0 };
	range_lock(file->fd, F_UNLCK, BYTE_FIRST_SLOT + file->slot, 1);
	file->slot = -1;
}

int usage_file_set_pause(struct usage_file *file, bool on)
{
	return range_lock(file->fd, on ? F_WRLCK : F_UNLCK, BYTE_PAUSE, 1);
}

bool usage_file_is_paused(const struct usage_file *file)
{
	return range_is_locked(file->fd, BYTE_PAUSE, 1) > 0;
}

bool usage_file_has_news(const struct usage_file *file)
{
	alignas(DIRECT_ALIGNMENT) struct usage_page page;

	return page_read(file->fd, &page) < 0 || memcmp(&page, &file->page, USAGE_FILE_SIZE) != 0;
}

struct amount usage_file_slices(const struct usage_file *file)
{
	struct amount sum = { 0 };

	for (int i = 0; i < USAGE_SLOTS; i++)
		sum = amount_add(sum, file->page.slots[i].slice);
	return sum;
}

int usage_file_count_others(const struct usage_file *file, enum slot_state state, uint64_t round)
{
	int count = 0;

	for (int i = 0; i < USAGE_SLOTS; i++)
		count += i != file->slot && file->page.slots[i].state >= state &&
			 file->page.slots[i].round < round;
	return count;
}

void usage_file_record_count(struct usage_file *file, struct amount found, bool is_exact)
{
	struct usage_head *head = &file->page.head;
	/* The walk may have seen what views have written and not yet reported. */
	struct amount more = amount_sub(amount_sub(found, usage_file_slices(file)), head->used);

	head->is_counted = true;
	if (!is_exact) {
		head->used = amount_add(head->used, more);
		head->is_stale |= !amount_is_zero(more);
		return;
	}
	head->used = found;
	head->is_stale = false;
	for (int i = 0; i < USAGE_SLOTS; i++)
		head->used = amount_add(head->used, file->page.slots[i].orphans);
}
