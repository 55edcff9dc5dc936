#include "fs/volume/book.h"

#include <fcntl.h>
#include <stdalign.h>
#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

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

_Static_assert(sizeof(struct book_page) == BOOK_SIZE, "the page fills the file");

static uint64_t head_checksum(const struct book_head *head)
{
	return XXH3_64bits(&head->boot, sizeof(*head) - offsetof(struct book_head, boot));
}

void book_seal(struct book_page *page)
{
	page->head.checksum = head_checksum(&page->head);
}

static bool amount_is_sound(struct amount amount)
{
	return amount.bytes == amount_clamp(amount.bytes) && amount.inodes == amount_clamp(amount.inodes);
}

int book_check(const struct book_page *page, size_t size)
{
	const struct book_head *head = &page->head;

	if (size < sizeof(*head) || memcmp(head->magic, MAGIC, sizeof(MAGIC)) != 0)
		return -EBADMSG;
	if (head->version > BOOK_VERSION)
		return -EPROTO;
	if (size != BOOK_SIZE || head->checksum != head_checksum(head) || !amount_is_sound(head->used))
		return -EBADMSG;
	for (const struct slot *slot = page->slots; slot < page->slots + BOOK_SLOTS; slot++)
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
	fd = open_beneath(state_fd, BOOK_FILE, flags | (volume->is_local ? 0 : O_DIRECT), 0600);
	return fd == -EINVAL ? open_beneath(state_fd, BOOK_FILE, flags, 0600) : fd;
}

static int page_read(int fd, struct book_page *page)
{
	int r = errno_result(TEMP_FAILURE_RETRY(pread(fd, page, BOOK_SIZE, 0)));

	return r < 0 ? r : book_check(page, r);
}

int book_peek(const struct volume *volume, int state_fd, struct book_head *ret)
{
	AUTO(close) int fd = file_open(volume, state_fd, O_RDONLY | O_NONBLOCK);
	alignas(DIRECT_ALIGNMENT) struct book_page page;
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

int book_open(const struct context *context, struct book **ret)
{
	AUTO(close) int fd = file_open(context->volume, context->state_fd, O_RDWR | O_CREAT);
	void *memory;

	if (fd < 0)
		return fd;
	if (posix_memalign(&memory, DIRECT_ALIGNMENT, sizeof(struct book)) != 0)
		return -ENOMEM;
	*ret = memset(memory, 0, sizeof(struct book));
	(*ret)->fd = fd_take(&fd);
	(*ret)->slot = -1;
	(*ret)->boot = context->volume->is_local ? boot_digest() : 0;
	return 0;
}

void book_close(struct book *book)
{
	fd_close(&book->fd);
	free(book);
}

static int byte_lock(const struct book *book, int command, short type, off_t byte)
{
	struct flock lock = { .l_type = type, .l_start = byte, .l_len = 1 };
	int r = errno_result(TEMP_FAILURE_RETRY(fcntl(book->fd, command, &lock)));

	return r == -EACCES ? -EAGAIN : r;
}

/* 1 if someone else has locked it, or 0. */
static int byte_is_locked(const struct book *book, off_t byte)
{
	struct flock lock = { .l_type = F_WRLCK, .l_start = byte, .l_len = 1 };

	return fcntl(book->fd, F_OFD_GETLK, &lock) < 0 ? errno_result(-1) : lock.l_type != F_UNLCK;
}

static void reclaim_dead_slots(struct book *book)
{
	struct book_head *head = &book->page.head;

	for (int i = 0; i < BOOK_SLOTS; i++) {
		struct slot *slot = &book->page.slots[i];

		if (slot->state == SLOT_FREE || i == book->slot || byte_is_locked(book, BYTE_FIRST_SLOT + i))
			continue;
		head->used = amount_add(head->used, slot->slice);
		head->is_stale = true;
		head->activity++;
		*slot = (struct slot){ 0 };
	}
}

int book_begin(struct book *book)
{
	struct book_head *head = &book->page.head;
	int r = byte_lock(book, F_OFD_SETLKW, F_WRLCK, BYTE_PAGE);

	if (r < 0)
		return r;
	r = page_read(book->fd, &book->page);
	if (r < 0 && r != -EBADMSG) {
		byte_lock(book, F_OFD_SETLK, F_UNLCK, BYTE_PAGE);
		return r;
	}
	book->before = book->page;
	if (r == -EBADMSG) {
		book->page = (struct book_page){ .head = { .magic = MAGIC, .version = BOOK_VERSION } };
		book->before.head.version = 0;
	}
	/* The last writes before a restart may never have reached the disk. */
	if (book->boot && head->boot != book->boot) {
		head->boot = book->boot;
		head->is_counted = false;
	}
	reclaim_dead_slots(book);
	return 0;
}

int book_commit(struct book *book)
{
	/* Through a volatile, or gcc 12 with sanitizers takes the page for its head, and warns. */
	const void *volatile page = &book->page;
	int r = BOOK_SIZE;

	book_seal(&book->page);
	if (memcmp(&book->page, &book->before, BOOK_SIZE) != 0)
		r = errno_result(TEMP_FAILURE_RETRY(pwrite(book->fd, page, BOOK_SIZE, 0)));
	byte_lock(book, F_OFD_SETLK, F_UNLCK, BYTE_PAGE);
	return r == BOOK_SIZE ? 0 : r < 0 ? r : -ENOSPC;
}

int book_take_slot(struct book *book)
{
	for (int i = 0; i < BOOK_SLOTS && book->slot < 0; i++) {
		int r = book->page.slots[i].state == SLOT_FREE
				? byte_lock(book, F_OFD_SETLK, F_WRLCK, BYTE_FIRST_SLOT + i)
				: -EAGAIN;

		if (r == 0)
			book->slot = i;
		else if (r != -EAGAIN)
			return r;
	}
	if (book->slot < 0)
		return -EUSERS;
	if (book->page.slots[book->slot].state == SLOT_FREE)
		book->page.head.joins++;
	return 0;
}

void book_free_slot(struct book *book)
{
	if (book->slot < 0)
		return;
	book->page.slots[book->slot] = (struct slot){ 0 };
	byte_lock(book, F_OFD_SETLK, F_UNLCK, BYTE_FIRST_SLOT + book->slot);
	book->slot = -1;
}

int book_set_pause(struct book *book, bool on)
{
	return byte_lock(book, F_OFD_SETLK, on ? F_WRLCK : F_UNLCK, BYTE_PAUSE);
}

bool book_is_paused(const struct book *book)
{
	return byte_is_locked(book, BYTE_PAUSE) > 0;
}

bool book_has_news(const struct book *book)
{
	alignas(DIRECT_ALIGNMENT) struct book_page page;

	return page_read(book->fd, &page) < 0 || memcmp(&page, &book->page, BOOK_SIZE) != 0;
}

struct amount book_slices(const struct book *book)
{
	struct amount sum = { 0 };

	for (int i = 0; i < BOOK_SLOTS; i++)
		sum = amount_add(sum, book->page.slots[i].slice);
	return sum;
}

int book_count_others(const struct book *book, enum slot_state state, uint64_t round)
{
	int count = 0;

	for (int i = 0; i < BOOK_SLOTS; i++)
		count += i != book->slot && book->page.slots[i].state >= state &&
			 book->page.slots[i].round < round;
	return count;
}

void book_record_count(struct book *book, struct amount found, bool is_exact)
{
	struct book_head *head = &book->page.head;
	/* The walk may have seen what views have written and not yet reported. */
	struct amount more = amount_sub(amount_sub(found, book_slices(book)), head->used);

	head->is_counted = true;
	if (!is_exact) {
		head->used = amount_add(head->used, more);
		head->is_stale |= !amount_is_zero(more);
		return;
	}
	head->used = found;
	head->is_stale = false;
	for (int i = 0; i < BOOK_SLOTS; i++)
		head->used = amount_add(head->used, book->page.slots[i].orphans);
}
