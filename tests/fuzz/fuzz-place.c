/* The input is a path that a file tool is given. */
#include <assert.h>

#include "base/tree.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/place-properties.h"

/* Near PATH_MAX, the kernel and the walk count a path's length differently. */
#define COMPARED_MAX 2048

static char *stage;

static void stage_remove(void)
{
	AUTO(close) int parent_fd = open(temporary_dir(), O_PATH | O_CLOEXEC);
	struct fault fault;

	if (tree_remove(parent_fd, strrchr(stage, '/') + 1, &fault) < 0)
		fprintf(stderr, "%s\n", FAULT_MESSAGE(&fault));
}

static int stage_open(void)
{
	int fd;

	stage = path_join(temporary_dir(), "workfs-fuzz-XXXXXX");
	if (!stage || !mkdtemp(stage) || atexit(stage_remove) != 0)
		abort();
	fd = open(stage, O_PATH | O_CLOEXEC);
	if (!stage_make(fd))
		abort();
	return fd;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static int root_fd = -1;
	AUTO(free) char *path = strndup((const char *)data, size);
	int result;

	if (root_fd < 0)
		root_fd = stage_open();
	for (int follows = 0; path && follows < 2; follows++) {
		bool agrees = place_agrees_with_kernel(root_fd, path, follows, &result);

		assert(agrees || strlen(path) > COMPARED_MAX);
	}
	return 0;
}
