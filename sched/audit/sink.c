#include "sched/audit/sink.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "base/log.h"

#define HELD_BYTES_MAX (4U << 20)
#define RETRY_MS 200
#define STALL_MS 1000
#define STOP_WAIT_SECONDS 3

struct line {
	struct line *next;
	size_t size, written;
	char text[];
};

static struct {
	_Atomic bool is_open;
	pthread_t thread;
	pthread_mutex_t lock;
	pthread_cond_t changed;

	/* Under the lock. A line stays first until it is written. */
	struct line *first, *last;
	size_t held_bytes, held_lines;
	uint64_t dropped;
	bool has_ended;

	/* The thread's. */
	char *path;
	int fd, trouble;
	void (*on_dropped)(uint64_t count);
} sink = { .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER, .fd = -1 };

/* Follows the path to the file that has it now. */
static int sink_open_file(struct line *line)
{
	struct stat named, held;

	if (sink.fd >= 0 && stat(sink.path, &named) == 0 && fstat(sink.fd, &held) == 0 &&
	    named.st_dev == held.st_dev && named.st_ino == held.st_ino)
		return 0;
	fd_close(&sink.fd);
	if (line)
		line->written = 0;
	sink.fd = open(sink.path, O_WRONLY | O_APPEND | O_CREAT | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, 0600);
	return errno_result(sink.fd);
}

/* A full disk takes part of a line. That must not stay, since a later daemon may append to it. */
static void sink_take_back(struct line *line)
{
	off_t end = lseek(sink.fd, 0, SEEK_CUR);
	struct stat file;

	if (line->written > 0 && fstat(sink.fd, &file) == 0 && S_ISREG(file.st_mode) && file.st_size == end &&
	    ftruncate(sink.fd, end - (off_t)line->written) == 0)
		line->written = 0;
}

/* One write for each line, so that other writers of the same file or pipe come between lines. */
static int sink_write(struct line *line)
{
	int r = sink.path ? sink_open_file(line) : 0;

	while (r >= 0 && line->written < line->size) {
		struct pollfd room = { .fd = sink.fd, .events = POLLOUT };

		if (poll(&room, 1, STALL_MS) == 0)
			return -EAGAIN;
		r = errno_result(write(sink.fd, line->text + line->written, line->size - line->written));
		if (r > 0)
			line->written += (size_t)r;
		else if (r == -EINTR || r == -EAGAIN)
			r = 0;
		else if (sink.path)
			sink_take_back(line);
	}
	return r < 0 ? r : 0;
}

static void sink_note_trouble(int trouble)
{
	const char *name = sink.path ? sink.path : "stdout";
	struct fault fault;

	if (trouble == sink.trouble)
		return;
	sink.trouble = trouble;
	if (trouble == 0) {
		log_line("the audit log \"%s\" takes lines again", name);
	} else if (trouble == -EAGAIN) {
		log_line("the audit log \"%s\" is not being read", name);
	} else {
		fault_set(&fault, trouble, "write the audit log \"%s\"", name);
		log_fault(&fault);
	}
}

/* With the lock. */
static void sink_pop(void)
{
	struct line *line = sink.first;

	sink.first = line->next;
	sink.held_bytes -= line->size;
	sink.held_lines--;
	free(line);
}

/* With the lock, which it lets go of meanwhile. False: the sink refuses lines, and the daemon is stopping. */
static bool sink_step(void)
{
	struct line *line = sink.first;
	uint64_t dropped = sink.held_bytes <= HELD_BYTES_MAX / 2 ? sink.dropped : 0;
	bool was_open = sink.is_open;
	int r = 0;

	sink.dropped -= dropped;
	pthread_mutex_unlock(&sink.lock);
	if (dropped) {
		log_line("dropped %" PRIu64 " audit lines", dropped);
		sink.on_dropped(dropped);
	}
	if (line) {
		r = sink_write(line);
		sink_note_trouble(r);
	}
	if (was_open && (!line || (r < 0 && r != -EAGAIN)))
		poll(NULL, 0, RETRY_MS);
	pthread_mutex_lock(&sink.lock);
	if (line && r == 0)
		sink_pop();
	return was_open || r == 0 || r == -EAGAIN;
}

static void *sink_run(void *unused)
{
	pthread_mutex_lock(&sink.lock);
	while (sink.is_open || sink.first || sink.dropped) {
		if (!sink.first && !sink.dropped)
			pthread_cond_wait(&sink.changed, &sink.lock);
		else if (!sink_step())
			break;
	}
	sink.has_ended = true;
	pthread_cond_broadcast(&sink.changed);
	pthread_mutex_unlock(&sink.lock);
	return unused;
}

int sink_start(const char *path, void (*on_dropped)(uint64_t count), struct fault *fault)
{
	int r = 0;

	sink.on_dropped = on_dropped;
	if (path) {
		sink.path = strdup(path);
		r = sink.path ? sink_open_file(NULL) : -ENOMEM;
	} else {
		sink.fd = STDOUT_FILENO;
	}
	/* ENXIO: a named pipe whose reader has yet to come. */
	if (r < 0 && r != -ENXIO) {
		fault_set(fault, r, "open the audit log \"%s\"", path);
		return fault_remedy(fault, "give \"audit_log\" a file in a folder that the daemon may write");
	}
	sink.is_open = true;
	r = -pthread_create(&sink.thread, NULL, sink_run, NULL);
	if (r == 0)
		return 0;
	sink.is_open = false;
	return fault_set(fault, r, "start the audit log's thread");
}

bool sink_is_open(void)
{
	return sink.is_open;
}

void sink_push(const char *text)
{
	size_t size = text ? strlen(text) + 1 : 0;
	AUTO(free) struct line *line = text ? malloc(sizeof(*line) + size) : NULL;

	if (line) {
		*line = (struct line){ .size = size };
		*(char *)mempcpy(line->text, text, size - 1) = '\n';
	}
	pthread_mutex_lock(&sink.lock);
	if (line && sink.held_bytes + size <= HELD_BYTES_MAX) {
		*(sink.first ? &sink.last->next : &sink.first) = line;
		sink.last = TAKE(line);
		sink.held_bytes += size;
		sink.held_lines++;
	} else {
		sink.dropped++;
	}
	pthread_cond_broadcast(&sink.changed);
	pthread_mutex_unlock(&sink.lock);
}

void sink_stop(void)
{
	struct timespec deadline;
	uint64_t lost;
	bool has_ended;
	int r = 0;

	if (!sink.is_open)
		return;
	clock_gettime(CLOCK_MONOTONIC, &deadline);
	deadline.tv_sec += STOP_WAIT_SECONDS;
	pthread_mutex_lock(&sink.lock);
	sink.is_open = false;
	pthread_cond_broadcast(&sink.changed);
	while (!sink.has_ended && r == 0)
		r = pthread_cond_clockwait(&sink.changed, &sink.lock, CLOCK_MONOTONIC, &deadline);
	has_ended = sink.has_ended;
	lost = sink.dropped + sink.held_lines;
	pthread_mutex_unlock(&sink.lock);
	/* A thread that hangs in a write ends with the process. */
	if (has_ended)
		pthread_join(sink.thread, NULL);
	else
		pthread_detach(sink.thread);
	if (lost)
		log_line("dropped %" PRIu64 " audit lines at the stop", lost);
}
