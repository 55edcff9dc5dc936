#include "sched/init/memory-watch.h"

#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/dir.h"
#include "sched/init/mount-steps.h"
#include "sched/init/var-tmp.h"

#define FILL_BYTES_PER_US 4096 /* about as fast as a few cores can touch new pages */
#define PAUSE_MIN_US 20000
#define PAUSE_MAX_US 250000
#define PAUSE_PER_LOOK 10 /* so looking takes at most a tenth of a core */
#define MEMFDS_MAX 1024   /* further ones count only as far as they are mapped */
#define TEXT_SIZE 4096
#define MEMFD_PREFIX "/memfd:"

/* From proc_pid_stat(5), and the kernel's PF_FORKNOEXEC. */
#define STAT_PARENT 4
#define STAT_FLAGS 9
#define STAT_RESIDENT 24
#define FLAG_HAS_NOT_EXECUTED 0x40

struct tally {
	int proc_fd;
	bool is_exact; /* a page that processes share counts once. That walks their page tables. */
	int64_t private_bytes;
	int64_t mapped_bytes, file_bytes; /* two views of shared memory, which overlap */
	ino_t memfds[MEMFDS_MAX];
	size_t memfd_count;
};

/* The text is empty if the process is gone, or keeps the file to itself. */
static void proc_read(int proc_fd, long pid, const char *name, char text[TEXT_SIZE])
{
	AUTO(close) int fd = -1;
	char path[64];
	ssize_t size;

	snprintf(path, sizeof(path), "%ld/%s", pid, name);
	fd = openat(proc_fd, path, O_RDONLY | O_CLOEXEC);
	size = fd < 0 ? 0 : read(fd, text, TEXT_SIZE - 1);
	text[MAX(size, 0)] = 0;
}

static DIR *proc_list(int proc_fd, long pid, const char *name)
{
	char path[64];

	snprintf(path, sizeof(path), "%ld/%s", pid, name);
	return dir_adopt(openat(proc_fd, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

static int64_t line_bytes(const char *text, const char *label)
{
	const char *line = strstr(text, label);

	return line ? strtoll(line + strlen(label), NULL, 10) * 1024 : 0;
}

static long stat_field(int proc_fd, long pid, int number)
{
	char text[TEXT_SIZE];
	const char *at;

	proc_read(proc_fd, pid, "stat", text);
	at = strrchr(text, ')');
	for (int i = 2; at && i < number; i++)
		at = strchr(at + 1, ' ');
	return at ? strtol(at, NULL, 10) : -1;
}

/*
 * Between vfork and exec a child shows its parent's memory as its own. kcmp would tell, but containers refuse
 * it. A child of fork has another size, because it starts without its parent's pages of files.
 */
static bool borrows_memory(int proc_fd, long pid)
{
	long parent = stat_field(proc_fd, pid, STAT_PARENT);
	long before = stat_field(proc_fd, pid, STAT_RESIDENT);
	long parents = stat_field(proc_fd, parent, STAT_RESIDENT);
	long after = stat_field(proc_fd, pid, STAT_RESIDENT);

	return parents > 0 && parents >= MIN(before, after) && parents <= MAX(before, after) &&
	       (stat_field(proc_fd, pid, STAT_FLAGS) & FLAG_HAS_NOT_EXECUTED);
}

/* Only a memfd is asked for its size: any other file may be on a view that hangs. */
static void tally_memfds(struct tally *tally, long pid)
{
	AUTO(closedir) DIR *fds = proc_list(tally->proc_fd, pid, "fd");

	for (struct dirent *entry; fds && tally->memfd_count < MEMFDS_MAX && dir_next(fds, &entry) > 0;) {
		char target[sizeof(MEMFD_PREFIX)] = "";
		struct stat status;
		size_t i = 0;

		if (readlinkat(dirfd(fds), entry->d_name, target, sizeof(target) - 1) < 0 ||
		    strcmp(target, MEMFD_PREFIX) != 0 || fstatat(dirfd(fds), entry->d_name, &status, 0) < 0)
			continue;
		while (i < tally->memfd_count && tally->memfds[i] != status.st_ino)
			i++;
		if (i < tally->memfd_count)
			continue;
		tally->memfds[tally->memfd_count++] = status.st_ino;
		tally->file_bytes += status.st_blocks * S_BLKSIZE;
	}
}

/* Returns false if the thread has ended, and so shows no memory. */
static bool tally_thread(struct tally *tally, long id)
{
	char status[TEXT_SIZE], shares[TEXT_SIZE] = "";

	if (tally->is_exact && borrows_memory(tally->proc_fd, id))
		return true;
	if (tally->is_exact)
		proc_read(tally->proc_fd, id, "smaps_rollup", shares);
	proc_read(tally->proc_fd, id, "status", status);
	if (!strstr(status, "\nRssAnon:"))
		return false;
	if (strstr(shares, "\nPss_Anon:")) {
		tally->private_bytes += line_bytes(shares, "\nPss_Anon:") + line_bytes(shares, "\nSwapPss:");
		tally->mapped_bytes += line_bytes(shares, "\nPss_Shmem:");
	} else {
		tally->private_bytes += line_bytes(status, "\nRssAnon:") + line_bytes(status, "\nVmSwap:");
		tally->mapped_bytes += line_bytes(status, "\nRssShmem:");
	}
	tally_memfds(tally, id);
	return true;
}

/* A process can outlive its first thread. */
static void tally_process(struct tally *tally, long pid)
{
	AUTO(closedir)
	DIR *threads = tally_thread(tally, pid) ? NULL : proc_list(tally->proc_fd, pid, "task");

	for (struct dirent *entry; threads && dir_next(threads, &entry) > 0;)
		if (tally_thread(tally, strtol(entry->d_name, NULL, 10)))
			return;
}

static int64_t job_memory_bytes(int proc_fd, bool is_exact)
{
	static const char *const folders[] = { "/dev/shm", "/run", JOB_VAR_TMP };
	AUTO(closedir) DIR *proc = dir_adopt(openat(proc_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
	struct tally tally = { .proc_fd = proc_fd, .is_exact = is_exact };
	struct shm_info segments;
	struct statvfs files;

	for (struct dirent *entry; proc && dir_next(proc, &entry) > 0;) {
		long pid = strtol(entry->d_name, NULL, 10);

		if (pid > 1)
			tally_process(&tally, pid);
	}
	for (size_t i = 0; i < COUNT_OF(folders); i++)
		if ((i == 0 || mount_steps_is_own_tmpfs(folders[i])) && statvfs(folders[i], &files) == 0)
			tally.file_bytes += (int64_t)((files.f_blocks - files.f_bfree) * files.f_frsize);
	if (shmctl(0, SHM_INFO, (struct shmid_ds *)&segments) >= 0)
		tally.file_bytes += (int64_t)(segments.shm_rss + segments.shm_swp) * getpagesize();
	return tally.private_bytes + MAX(tally.mapped_bytes, tally.file_bytes);
}

/* The less room is left, the sooner the next look. */
static void memory_watch_plan(struct memory_watch *watch, int64_t held_bytes, int64_t look_us)
{
	int64_t pause_us = MIN((watch->limit_bytes - held_bytes) / FILL_BYTES_PER_US, PAUSE_MAX_US);

	watch->due_us = clock_steady_us() + MAX(pause_us, MAX(look_us * PAUSE_PER_LOOK, PAUSE_MIN_US));
}

void memory_watch_start(struct memory_watch *watch, int64_t limit_bytes)
{
	*watch = (struct memory_watch){ .limit_bytes = limit_bytes };
	if (limit_bytes > 0)
		memory_watch_plan(watch, 0, 0);
}

/* The exact count is made twice, because processes that fork or end during one can inflate it. */
int64_t memory_watch_check(struct memory_watch *watch, int proc_fd)
{
	int64_t start_us = clock_steady_us(), held_bytes;

	if (!watch->due_us || start_us < watch->due_us)
		return 0;
	held_bytes = job_memory_bytes(proc_fd, false);
	for (int i = 0; i < 2 && held_bytes > watch->limit_bytes; i++)
		held_bytes = job_memory_bytes(proc_fd, true);
	memory_watch_plan(watch, held_bytes, clock_steady_us() - start_us);
	return held_bytes > watch->limit_bytes ? held_bytes : 0;
}
