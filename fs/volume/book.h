/*
 * The ledger's file of usage: one page, rewritten in place so that it needs no room on a full volume. It is
 * never flushed, and a damaged one is started afresh, because all of it can be counted again.
 *
 * Record locks on its first bytes guard the page, ask views to pause, and show which slots' views are alive.
 * A book is not thread-safe. Errors are negative errnos.
 */
#pragma once

#include "fs/volume/tally.h"

#define BOOK_FILE "usage"
#define BOOK_VERSION 1
#define BOOK_SIZE 8192
#define BOOK_SLOTS 168

enum slot_state {
	SLOT_FREE,
	SLOT_HOLDING,  /* the view has files open */
	SLOT_CHANGING, /* and may change any file without asking again */
};

struct slot {
	uint64_t state;
	uint64_t round;        /* the last one that the view has answered */
	struct amount slice;   /* what it may have added to used, and not yet reported */
	struct amount orphans; /* the deleted files that it had open when it answered */
};

struct book_head {
	char magic[8];
	uint64_t version;
	uint64_t checksum; /* of the rest of the head */
	uint64_t boot;     /* on a local disk: the start of the machine whose cache holds the page */
	struct amount used;
	uint64_t is_counted;
	uint64_t is_stale; /* used may be too high */
	uint64_t joins;    /* rises when a view takes a slot */
	uint64_t activity; /* rises when a view starts changing files, or reports a change */
	uint64_t round;    /* rises to ask every view for an answer */
	uint64_t spare[5];
};

struct book_page {
	struct book_head head;
	struct slot slots[BOOK_SLOTS];
};

struct book {
	struct book_page page; /* between book_begin and book_commit it is the truth; afterwards a copy */
	struct book_page before;
	int fd;
	int slot; /* ours, or -1 */
	uint64_t boot;
};

int book_open(const struct context *context, struct book **ret);
void book_close(struct book *book);
DEFINE_AUTO(book, book_close)

/* Locks and reads the page. A dead view's slice then counts as used. -EPROTO: a newer version wrote it. */
int book_begin(struct book *book);

/* Writes the page if it has changed, and unlocks. */
int book_commit(struct book *book);

/* Both between book_begin and book_commit. -EUSERS: every slot is taken. */
int book_take_slot(struct book *book);
void book_free_slot(struct book *book);

/* Asks other views to stop changing files, or lets them go on. -EAGAIN: another view is asking. */
int book_set_pause(struct book *book, bool on);
bool book_is_paused(const struct book *book);

/* False if the page is as the last book_commit left it. One read, and no lock. */
bool book_has_news(const struct book *book);

/* The sum of all slices. */
struct amount book_slices(const struct book *book);

/* How many other views are in this state or a later one, and have not answered this round. */
int book_count_others(const struct book *book, enum slot_state state, uint64_t round);
#define BOOK_ANY_ROUND UINT64_MAX

/* Records a walk. One that is not exact can only raise the usage. */
void book_record_count(struct book *book, struct amount found, bool is_exact);

/* Sets the checksum. */
void book_seal(struct book_page *page);

/* Checks size bytes read from the file. -EBADMSG: damaged, or half written. */
int book_check(const struct book_page *page, size_t size);

/* Reads the head from a context's state folder, without a lock. -ENOENT: there is no sound one. */
int book_peek(const struct volume *volume, int state_fd, struct book_head *ret);
