/* What the tests of fs/volume share. The volume is the test's own folder. */
#pragma once

#include <fcntl.h>
#include <grp.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/jsonx.h"
#include "fs/volume/lease.h"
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
