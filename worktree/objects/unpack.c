#include "worktree/objects/unpack.h"

#include <endian.h>
#include <string.h>
#include <zlib.h>

#define CHAIN_MAX 4095 /* git's own limit on the depth of deltas */
#define WORK_FACTOR 16 /* one object's chain may make this many times the limit of bytes */
#define INDEX_HEADER_SIZE (8 + 256 * 4)

struct inflater {
	z_stream stream;
	int fd;
	off_t offset;
	bool has_ended;
	unsigned char input[8192];
};

struct cursor {
	const unsigned char *at, *end;
};

struct chain {
	int index_fd, pack_fd;
	size_t limit;
	uint64_t work;
};

static void auto_inflater_end(struct inflater *inflater)
{
	inflateEnd(&inflater->stream);
}

/* Returns how many bytes came; fewer than size only at the stream's end. */
static ssize_t inflater_read(struct inflater *inflater, void *output, size_t size)
{
	z_stream *stream = &inflater->stream;

	stream->next_out = output;
	stream->avail_out = size;
	while (stream->avail_out > 0 && !inflater->has_ended) {
		if (stream->avail_in == 0) {
			ssize_t count = pread(inflater->fd, inflater->input, sizeof(inflater->input),
					      inflater->offset);

			if (count <= 0)
				return count < 0 ? errno_result(-1) : -EBADMSG;
			inflater->offset += count;
			stream->next_in = inflater->input;
			stream->avail_in = count;
		}
		int result = inflate(stream, Z_NO_FLUSH);

		if (result != Z_OK && result != Z_STREAM_END)
			return result == Z_MEM_ERROR ? -ENOMEM : -EBADMSG;
		inflater->has_ended = result == Z_STREAM_END;
	}
	return (ssize_t)(size - stream->avail_out);
}

/* The rest of the stream must be exactly size bytes. */
static int inflater_finish(struct inflater *inflater, git_object_t type, uint64_t size, size_t limit,
			   struct object *ret)
{
	if (size > limit)
		return -EFBIG;
	AUTO(free) char *data = malloc(size + 1);
	ssize_t count = data ? inflater_read(inflater, data, size + 1) : -ENOMEM;

	if (count < 0 || (uint64_t)count != size)
		return count < 0 ? (int)count : -EBADMSG;
	data[size] = 0;
	*ret = (struct object){ .type = type, .data = TAKE(data), .size = size };
	return 0;
}

int unpack_loose(int fd, size_t limit, struct object *ret)
{
	AUTO(inflater_end) struct inflater inflater = { .fd = fd };
	char header[32];
	size_t length = 0;

	if (inflateInit(&inflater.stream) != Z_OK)
		return -ENOMEM;
	do {
		ssize_t count = length < sizeof(header) ? inflater_read(&inflater, header + length, 1) : 0;

		if (count <= 0)
			return count < 0 ? (int)count : -EBADMSG;
	} while (header[length++]);
	char *size = strchr(header, ' ');

	if (!size)
		return -EBADMSG;
	*size++ = 0;
	git_object_t type = git_object_string2type(header);

	if (!git_object_typeisloose(type) || !*size || size[strspn(size, "0123456789")])
		return -EBADMSG;
	return inflater_finish(&inflater, type, strtoull(size, NULL, 10), limit, ret);
}

/* Seven bits to a byte, the lowest first, added to *value from shift upwards. */
static bool read_number(struct cursor *cursor, int shift, uint64_t *value)
{
	for (; cursor->at < cursor->end && shift <= 56; shift += 7) {
		*value |= (uint64_t)(*cursor->at & 0x7f) << shift;
		if (!(*cursor->at++ & 0x80))
			return true;
	}
	return false;
}

/* Reads one instruction of a delta, and gives the bytes that it stands for. */
static bool read_instruction(struct cursor *cursor, const struct object *source, const void **from,
			     size_t *size)
{
	unsigned code = *cursor->at++;
	uint64_t fields = 0;

	if (!(code & 0x80)) {
		if (code == 0 || code > (size_t)(cursor->end - cursor->at))
			return false;
		*from = cursor->at;
		*size = code;
		cursor->at += code;
		return true;
	}
	for (int i = 0; i < 7; i++) {
		if (!(code & 1u << i))
			continue;
		if (cursor->at == cursor->end)
			return false;
		fields |= (uint64_t)*cursor->at++ << 8 * i;
	}
	*size = fields >> 32 ? fields >> 32 : 0x10000;
	if ((fields & UINT32_MAX) + *size > source->size)
		return false;
	*from = source->data + (fields & UINT32_MAX);
	return true;
}

int unpack_delta(const struct object *source, const struct object *delta, size_t limit, struct object *ret)
{
	struct cursor cursor = { (unsigned char *)delta->data, (unsigned char *)delta->data + delta->size };
	uint64_t source_size = 0, size = 0, done = 0;

	if (!read_number(&cursor, 0, &source_size) || !read_number(&cursor, 0, &size) ||
	    source_size != source->size)
		return -EBADMSG;
	if (size > limit)
		return -EFBIG;
	AUTO(free) char *data = malloc(size + 1);

	if (!data)
		return -ENOMEM;
	while (cursor.at < cursor.end) {
		const void *from;
		size_t count;

		if (!read_instruction(&cursor, source, &from, &count) || count > size - done)
			return -EBADMSG;
		memcpy(data + done, from, count);
		done += count;
	}
	if (done != size)
		return -EBADMSG;
	data[size] = 0;
	*ret = (struct object){ .type = source->type, .data = TAKE(data), .size = size };
	return 0;
}

static bool read_at(int fd, uint64_t offset, void *data, size_t size)
{
	return pread(fd, data, size, (off_t)offset) == (ssize_t)size;
}

static int read_offset(int index_fd, uint64_t count, uint64_t position, uint64_t *ret)
{
	uint64_t table = INDEX_HEADER_SIZE + count * (GIT_OID_RAWSZ + 4), large;
	uint32_t small;

	if (!read_at(index_fd, table + position * 4, &small, 4))
		return -EBADMSG;
	*ret = be32toh(small);
	if (*ret <= INT32_MAX)
		return 0;
	if (!read_at(index_fd, table + count * 4 + (*ret & INT32_MAX) * 8, &large, 8))
		return -EBADMSG;
	*ret = be64toh(large);
	return 0;
}

/* Version 1 has no signature, and each id follows its offset. Git writes it with pack.indexVersion=1. */
static int find_offset(int index_fd, const unsigned char *id, uint64_t *ret)
{
	uint32_t header[INDEX_HEADER_SIZE / 4];

	if (!read_at(index_fd, 0, header, sizeof(header)))
		return -EBADMSG;
	bool is_old = memcmp(header, "\377tOc", 4) != 0;
	const uint32_t *fanout = is_old ? header : header + 2;

	if (!is_old && be32toh(header[1]) != 2)
		return -EBADMSG;
	for (uint64_t low = id[0] ? be32toh(fanout[id[0] - 1]) : 0, high = be32toh(fanout[id[0]]);
	     low < high;) {
		uint64_t middle = (low + high) / 2;
		uint64_t at = is_old ? INDEX_HEADER_SIZE - 8 + middle * (4 + GIT_OID_RAWSZ)
				     : INDEX_HEADER_SIZE - 4 + middle * GIT_OID_RAWSZ;
		struct {
			uint32_t old_offset;
			unsigned char id[GIT_OID_RAWSZ];
		} listed;

		if (!read_at(index_fd, at, &listed, sizeof(listed)))
			return -EBADMSG;
		int order = memcmp(id, listed.id, sizeof(listed.id));

		if (order == 0 && is_old) {
			*ret = be32toh(listed.old_offset);
			return 0;
		}
		if (order == 0)
			return read_offset(index_fd, be32toh(fanout[255]), middle, ret);
		if (order < 0)
			high = middle;
		else
			low = middle + 1;
	}
	return -ENOENT;
}

/* Finds where the source of the delta at offset lies. */
static bool read_source(const struct chain *chain, struct cursor *cursor, git_object_t type, uint64_t offset,
			uint64_t *ret)
{
	if (type == GIT_OBJECT_REF_DELTA) {
		if (cursor->end - cursor->at < GIT_OID_RAWSZ)
			return false;
		cursor->at += GIT_OID_RAWSZ;
		return find_offset(chain->index_fd, cursor->at - GIT_OID_RAWSZ, ret) == 0;
	}
	for (uint64_t distance = 0; cursor->at < cursor->end && distance < (uint64_t)1 << 56; distance++) {
		distance = distance << 7 | (*cursor->at & 0x7f);
		if (!(*cursor->at++ & 0x80)) {
			*ret = offset - distance;
			return distance > 0 && distance < offset;
		}
	}
	return false;
}

/* Not inlined, so that its buffer is not on the stack once for each delta of a chain. */
__attribute__((noinline)) static int inflate_at(const struct chain *chain, uint64_t offset, git_object_t type,
						uint64_t size, struct object *ret)
{
	AUTO(inflater_end) struct inflater inflater = { .fd = chain->pack_fd, .offset = (off_t)offset };

	if (inflateInit(&inflater.stream) != Z_OK)
		return -ENOMEM;
	return inflater_finish(&inflater, type, size, chain->limit, ret);
}

static int read_entry(struct chain *chain, uint64_t offset, int depth, struct object *ret)
{
	AUTO(object_clear) struct object source = { 0 }, delta = { 0 };
	unsigned char header[32];
	ssize_t count = pread(chain->pack_fd, header, sizeof(header), (off_t)offset);

	if (count <= 0 || depth > CHAIN_MAX)
		return -EBADMSG;
	struct cursor cursor = { header + 1, header + count };
	git_object_t type = header[0] >> 4 & 7;
	uint64_t size = header[0] & 15, source_offset;

	if (header[0] & 0x80 && !read_number(&cursor, 4, &size))
		return -EBADMSG;
	if (git_object_typeisloose(type))
		return inflate_at(chain, offset + (cursor.at - header), type, size, ret);
	if (type < GIT_OBJECT_OFS_DELTA || !read_source(chain, &cursor, type, offset, &source_offset))
		return -EBADMSG;
	int result = read_entry(chain, source_offset, depth + 1, &source);

	if (result >= 0)
		result = inflate_at(chain, offset + (cursor.at - header), type, size, &delta);
	if (result < 0)
		return result;
	chain->work += source.size + delta.size;
	if (chain->work / WORK_FACTOR > chain->limit)
		return -EFBIG;
	return unpack_delta(&source, &delta, chain->limit, ret);
}

int unpack_packed(int index_fd, int pack_fd, const git_oid *id, size_t limit, struct object *ret)
{
	struct chain chain = { .index_fd = index_fd, .pack_fd = pack_fd, .limit = limit };
	uint64_t offset = 0;
	int result = find_offset(index_fd, id->id, &offset);

	return result < 0 ? result : read_entry(&chain, offset, 0, ret);
}

bool unpack_lists(int index_fd, const git_oid *id)
{
	return find_offset(index_fd, id->id, &(uint64_t){ 0 }) == 0;
}
