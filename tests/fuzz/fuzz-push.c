/* The body of a push. As zlib is hard to guess, the input is also tried as a commit and as a delta against
 * it. */
#include <string.h>
#include <zlib.h>

#include "sched/proxy/push-wire.h"
#include "tests/fuzz/fuzz.h"

#define SOME_ID "1111111111111111111111111111111111111111"

static void try_delta(const uint8_t *data, size_t size)
{
	AUTO(commits_clear) struct commits commits = { .id_length = 40 };
	unsigned char pack[512] = "PACK\0\0\0\2\0\0\0\2", *at = pack + 12;
	struct commits_edge edge;

	size = size < 100 ? size : 100;
	for (unsigned type = 1; type <= 6; type += 5) {
		unsigned char distance = at - (pack + 12);
		uLongf room = 200;

		*at++ = 0x80 | type << 4 | (size & 15);
		*at++ = size >> 4;
		if (distance)
			*at++ = distance;
		compress(at, &room, data, size);
		at += room;
	}
	if (!commits_read_pack(&commits, pack, at - pack) ||
	    commits_lead_to(&commits, SOME_ID, "2" SOME_ID, &edge))
		abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO(commits_clear) struct commits commits = { .id_length = 40 };
	AUTO(buffer_clear) struct buffer out = { 0 };
	AUTO(push_clear) struct push push = { 0 };
	struct commits_edge edge;

	try_delta(data, size);
	push_read_fetched((const char *)data, size, &commits);
	commits_clear(&commits);
	if (push_parse(&push, (const char *)data, size) || !push.count)
		return 0;
	push_read_commits(&push, &commits);
	for (const struct push_update *update = push.updates; update < push.updates + push.count; update++) {
		if (strncmp(update->ref, "refs/", 5) != 0 || strpbrk(update->ref, " \n"))
			abort();
		if (update->old_id && update->new_id &&
		    !commits_lead_to(&commits, update->new_id, update->old_id, &edge) && edge.count)
			push_write_fetch(&push, &edge, update->old_id, &out);
	}
	push_write_report(&push, &out);
	return 0;
}
