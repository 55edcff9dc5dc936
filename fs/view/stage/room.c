#include "fs/view/stage/room.h"

#include <fcntl.h>
#include <sys/param.h>
#include <sys/statvfs.h>

#include "base/clock.h"
#include "base/guard.h"
#include "fs/history/prune.h"
#include "fs/view/stage/tree.h"

/* The node's limit is cut into so many parts. The kernel takes back those of a server that dies. */
#define PARTS 1024
#define VOLUME_LOOK_US 1000000
#define VOLUME_INODES_MIN 16384
#define LOCAL_BYTES_MIN ((int64_t)16 << 20)
#define LOCAL_INODES_MIN 4096

static struct {
	pthread_mutex_t lock;
	int fd;
	int64_t max_bytes, part_bytes;
	uint16_t held[PARTS];
	unsigned held_count, next;
	_Atomic int64_t look_due_us;
	atomic_bool is_volume_roomy;
} room = { .lock = PTHREAD_MUTEX_INITIALIZER, .fd = -1 };

int room_open(const char *path, int64_t max_bytes, int64_t node_max_bytes)
{
	room.fd = open(path, O_RDWR | O_CLOEXEC);
	room.max_bytes = max_bytes;
	room.part_bytes = MAX(node_max_bytes / PARTS, 1);
	return MIN(errno_result(room.fd), 0);
}

static bool disk_has(int fd, int64_t bytes, int64_t inodes)
{
	struct amount free = history_volume_room(fd, (struct amount){ 0 }, 0).free;

	return free.bytes >= bytes && free.inodes >= inodes;
}

bool room_on_volume(const struct view *view)
{
	if (clock_steady_us() >= room.look_due_us) {
		room.is_volume_roomy = disk_has(view->context->fd, room.max_bytes * 2, VOLUME_INODES_MIN);
		room.look_due_us = clock_steady_us() + VOLUME_LOOK_US;
	}
	return room.is_volume_roomy;
}

static bool part_lock(unsigned part, short type)
{
	return fcntl(room.fd, F_OFD_SETLK, &(struct flock){ .l_type = type, .l_start = part, .l_len = 1 }) ==
	       0;
}

static bool part_is_held(unsigned part)
{
	for (unsigned i = 0; i < room.held_count; i++)
		if (room.held[i] == part)
			return true;
	return false;
}

static bool part_take(void)
{
	for (unsigned tries = 0; tries < PARTS; tries++) {
		unsigned part = room.next++ % PARTS;

		if (!part_is_held(part) && part_lock(part, F_WRLCK)) {
			room.held[room.held_count++] = part;
			return true;
		}
	}
	return false;
}

bool room_take(const struct view *view, int64_t bytes)
{
	int64_t wanted = stage.bytes + bytes;

	if (wanted > room.max_bytes || !room_on_volume(view))
		return false;

	GUARD(&room.lock);
	if (room.held_count * room.part_bytes < wanted &&
	    !disk_has(stage.dir_fd, room.part_bytes + bytes + LOCAL_BYTES_MIN, LOCAL_INODES_MIN))
		return false;
	while (room.held_count * room.part_bytes < wanted)
		if (!part_take())
			return false;
	return true;
}

void room_trim(void)
{
	GUARD(&room.lock);

	while (room.held_count > 0 && (room.held_count - 1) * room.part_bytes >= stage.bytes)
		part_lock(room.held[--room.held_count], F_UNLCK);
}
