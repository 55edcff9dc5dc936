/* What the tests of fs/volume share. The volume is the test's own folder. */
#pragma once

#include <fcntl.h>
#include <grp.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/io.h"
#include "base/jsonx.h"
#include "fs/context/lease.h"
#include "tests/unit/unit.h"

#define FIXTURE_USER 65533
#define FIXTURE_DEFAULTS (&(struct context_defaults){ .agent = "weather", .ttl_days = 7 })

#define ASSERT_FAULT(result, fault, expected, words)                                                         \
	do {                                                                                                 \
		ck_assert_int_eq(result, expected);                                                          \
		ck_assert_msg(strstr(FAULT_MESSAGE(fault), words), "no \"%s\" in: %s", words,                \
			      FAULT_MESSAGE(fault));                                                         \
	} while (0)

/* Root ignores modes, so tests of them run as someone else. */
static inline void fixture_leave_root(void)
{
	if (geteuid() != 0)
		return;
	ck_assert_int_eq(chmod("..", 0711), 0);
	ck_assert_int_eq(chown(".", FIXTURE_USER, FIXTURE_USER), 0);
	ck_assert_int_eq(setgroups(0, NULL), 0);
	ck_assert_int_eq(setgid(FIXTURE_USER), 0);
	ck_assert_int_eq(setuid(FIXTURE_USER), 0);
	ck_assert_int_eq(prctl(PR_SET_DUMPABLE, 1), 0);
}

static inline struct volume *fixture_volume(void)
{
	struct volume *volume = NULL;
	struct fault fault;

	ASSERT_OK(volume_open(".", &volume, &fault), &fault);
	return volume;
}

static inline struct context *fixture_context(struct volume *volume, const char *id)
{
	struct context *context = NULL;
	struct fault fault;

	ASSERT_OK(context_create(volume, id, FIXTURE_DEFAULTS, &fault), &fault);
	ASSERT_OK(context_open(volume, id, &context, &fault), &fault);
	return context;
}

static inline void fixture_shell(const char *script)
{
	ck_assert_msg(system(script) == 0, "failed: %s", script);
}

/* The type and mode of path itself, or 0. */
static inline mode_t fixture_mode(const char *path)
{
	struct stat status;

	return lstat(path, &status) == 0 ? status.st_mode : 0;
}

static inline char *fixture_read(const char *path)
{
	AUTO(close) int fd = open(path, O_RDONLY | O_CLOEXEC);
	char *text = NULL;
	size_t size;

	ck_assert_msg(io_read_all(fd, 1 << 22, &text, &size) >= 0, "read %s", path);
	return text;
}

static inline void fixture_expect_text(const char *path, const char *expected)
{
	AUTO(free) char *text = fixture_read(path);

	ck_assert_str_eq(text, expected);
}

/* -1 if path is no folder. */
static inline int fixture_count(const char *path)
{
	AUTO(closedir) DIR *dir = opendir(path);
	int count = 0;

	while (dir && readdir(dir))
		count++;
	return dir ? count - 2 : -1;
}

enum fixture_steps {
	EVERY_CALL,
	EVERY_CHANGE
};

/* Whether a stopped child is entering a system call that counts. */
static inline bool fixture_is_at_step(pid_t pid, enum fixture_steps steps)
{
	static const uint64_t harmless[] = { SYS_close, SYS_newfstatat, SYS_statx, SYS_read,  SYS_getdents64,
					     SYS_mmap,  SYS_munmap,     SYS_brk,   SYS_fcntl, SYS_lseek };
	struct __ptrace_syscall_info info;

	ck_assert_int_gt(ptrace(PTRACE_GET_SYSCALL_INFO, pid, sizeof(info), &info), 0);
	for (size_t i = 0; steps == EVERY_CHANGE && i < COUNT_OF(harmless); i++) {
		if (info.entry.nr == harmless[i])
			return false;
	}
	return info.op == PTRACE_SYSCALL_INFO_ENTRY;
}

/* Kills a child at the action's step of that number, from 0. False if it finished first. */
static inline bool fixture_kill_at(int step, enum fixture_steps steps, int (*action)(struct volume *),
				   struct volume *volume)
{
	pid_t pid = fork();
	int status;

	ck_assert_int_ge(pid, 0);
	if (pid == 0) {
		if (ptrace(PTRACE_TRACEME, 0, NULL, NULL) < 0 || raise(SIGSTOP) != 0)
			_exit(2);
		_exit(action(volume) < 0);
	}
	for (;;) {
		ck_assert_int_eq(waitpid(pid, &status, 0), pid);
		if (!WIFSTOPPED(status)) {
			ck_assert_int_eq(status, 0);
			return false;
		}
		if (WSTOPSIG(status) == SIGSTOP)
			ck_assert_int_eq(ptrace(PTRACE_SETOPTIONS, pid, NULL, PTRACE_O_TRACESYSGOOD), 0);
		else if (fixture_is_at_step(pid, steps) && step-- == 0)
			break;
		ck_assert_int_eq(ptrace(PTRACE_SYSCALL, pid, NULL, NULL), 0);
	}
	kill(pid, SIGKILL);
	ck_assert_int_eq(waitpid(pid, &status, 0), pid);
	return true;
}
