/* Reads the input as a loose object, as a delta, as a pack's index, and as the pack behind a sound index. */
#include <sys/mman.h>

#include "base/io.h"
#include "tests/fuzz/fuzz.h"
#include "worktree/objects/unpack.h"

#define LIMIT 65536

static int file_of(const void *data, size_t size)
{
	int fd = memfd_create("input", MFD_CLOEXEC);

	if (fd < 0 || io_write_all(fd, data, size) < 0)
		abort();
	return fd;
}

static void check(int result, struct object *object)
{
	if (result >= 0 && (object->size > LIMIT || object->data[object->size]))
		abort();
	auto_object_clear(object);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	/* It lists one object, whose id is zero, at offset 32. */
	static const uint8_t index[1060] = { 255, 't', 'O', 'c', [7] = 2, [11] = 1, [1031] = 1, [1059] = 32 };
	AUTO(close) int fd = file_of(data, size), index_fd = file_of(index, sizeof(index));
	struct object source = { GIT_OBJECT_BLOB, "0123456789", 10 }, object = { 0 };
	struct object delta = { .data = (char *)data, .size = size };
	git_oid id = { 0 };

	check(unpack_loose(fd, LIMIT, &object), &object);
	check(unpack_delta(&source, &delta, LIMIT, &object), &object);
	check(unpack_packed(fd, fd, &id, LIMIT, &object), &object);
	check(unpack_packed(index_fd, fd, &id, LIMIT, &object), &object);
	return 0;
}
