/* The formats are those of gitformat-pack(5). */
#include "sched/proxy/push-commits.h"

#include <limits.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>

#define ZLIB_CONST
#include <zlib.h>

#define COMMIT_SIZE_MAX ((size_t)1 << 20)
#define KEPT_MAX ((size_t)64 << 20)
#define INFLATED_MAX ((size_t)1 << 30)
#define STEPS_MAX 20000000
#define PACK_HEADER_SIZE 12

enum {
	OBJECT_COMMIT = 1,
	OBJECT_OFFSET_DELTA = 6,
	OBJECT_ID_DELTA = 7
};

struct commit {
	struct table_item by_id, by_offset;
	struct commit *next, *next_to_visit;
	size_t offset, size;
	unsigned walk; /* the last that met it */
	bool is_cut;
	char id[COMMIT_ID_SIZE];
	char text[];
};

struct cursor {
	const unsigned char *at, *end;
	bool is_broken; /* it has met the end, or a number that is too large */
};

static unsigned take_byte(struct cursor *cursor)
{
	cursor->is_broken |= cursor->at == cursor->end;
	return cursor->is_broken ? 0 : *cursor->at++;
}

/* Seven bits a byte, the lowest first. */
static uint64_t take_size(struct cursor *cursor)
{
	uint64_t size = 0;

	for (unsigned shift = 0; shift < 56; shift += 7) {
		unsigned byte = take_byte(cursor);

		size |= (uint64_t)(byte & 0x7f) << shift;
		if (byte < 0x80)
			return size;
	}
	cursor->is_broken = true;
	return 0;
}

static uint64_t take_distance(struct cursor *cursor)
{
	unsigned byte = take_byte(cursor);
	uint64_t distance = byte & 0x7f;

	while (byte >= 0x80) {
		cursor->is_broken |= distance > UINT32_MAX;
		byte = take_byte(cursor);
		distance = (distance + 1) << 7 | (byte & 0x7f);
	}
	return distance;
}

/* The bytes that have a bit in present, the lowest first. */
static size_t take_sparse(struct cursor *cursor, unsigned present)
{
	size_t value = 0;

	for (unsigned shift = 0; present; present >>= 1, shift += 8)
		if (present & 1)
			value |= (size_t)take_byte(cursor) << shift;
	return value;
}

static void id_spell(const unsigned char *raw, size_t length, char *out)
{
	for (size_t i = 0; i < length; i++)
		out[i] = "0123456789abcdef"[i % 2 ? raw[i / 2] & 15 : raw[i / 2] >> 4];
}

static uint64_t id_hash(const char *id)
{
	uint64_t halves[2];

	memcpy(halves, id, sizeof(halves));
	return file_hash(halves[0], halves[1]);
}

static struct commit *find_id(const struct commits *commits, const char *id)
{
	TABLE_EACH (commit, &commits->by_id, id_hash(id), struct commit, by_id)
		if (!memcmp(commit->id, id, commits->id_length))
			return commit;
	return NULL;
}

static struct commit *find_offset(const struct commits *commits, uint64_t offset)
{
	TABLE_EACH (commit, &commits->by_offset, file_hash(0, offset), struct commit, by_offset)
		if (commit->offset == offset)
			return commit;
	return NULL;
}

static struct commit *commit_new(struct commits *commits, uint64_t size)
{
	struct commit *commit = NULL;

	if (size <= COMMIT_SIZE_MAX && commits->kept_bytes < KEPT_MAX)
		commit = calloc(1, sizeof(*commit) + size + 1);
	if (!commit) {
		commits->is_partial = true;
		return NULL;
	}
	commits->kept_bytes += sizeof(*commit) + size;
	commit->size = size;
	return commit;
}

/* Takes the commit. */
static void commit_add(struct commits *commits, struct commit *commit, size_t offset)
{
	EVP_MD_CTX *context = EVP_MD_CTX_new();
	unsigned char raw[EVP_MAX_MD_SIZE];
	char header[32];
	int size = snprintf(header, sizeof(header), "commit %zu", commit->size) + 1;

	commit->next = commits->all;
	commits->all = commit;
	if (context && EVP_DigestInit(context, commits->id_length == 40 ? EVP_sha1() : EVP_sha256()) &&
	    EVP_DigestUpdate(context, header, size) &&
	    EVP_DigestUpdate(context, commit->text, commit->size) && EVP_DigestFinal(context, raw, NULL)) {
		id_spell(raw, commits->id_length, commit->id);
		commit->offset = offset;
		table_add(&commits->by_offset, &commit->by_offset, file_hash(0, offset));
		if (!find_id(commits, commit->id))
			table_add(&commits->by_id, &commit->by_id, id_hash(commit->id));
	}
	EVP_MD_CTX_free(context);
}

static struct commit *delta_apply(struct commits *commits, const struct commit *base,
				  const struct commit *delta)
{
	struct cursor in = { (const void *)delta->text, (const void *)(delta->text + delta->size), false };
	AUTO(free)
	struct commit *made = take_size(&in) == base->size ? commit_new(commits, take_size(&in)) : NULL;
	size_t used = 0;

	while (made && in.at < in.end && !in.is_broken) {
		size_t code = take_byte(&in), size = code;
		const void *from = in.at;

		if (code >= 0x80) {
			size_t start = take_sparse(&in, code & 15);

			size = take_sparse(&in, code >> 4 & 7) ?: 0x10000;
			if (start > base->size || size > base->size - start)
				return NULL;
			from = base->text + start;
		} else if (size == 0 || size > (size_t)(in.end - in.at)) {
			return NULL;
		} else {
			in.at += size;
		}
		if (size > made->size - used)
			return NULL;
		memcpy(made->text + used, from, size);
		used += size;
	}
	return made && !in.is_broken && used == made->size ? TAKE(made) : NULL;
}

/* Passes one zlib stream, which must hold size bytes. They go to out, unless that is NULL. */
static bool take_stream(struct commits *commits, struct cursor *in, z_stream *stream, char *out,
			uint64_t size)
{
	unsigned char waste[16384];
	int r = inflateReset(stream);

	if (size > INFLATED_MAX - commits->inflated_bytes) {
		commits->is_partial = true;
		return false;
	}
	commits->inflated_bytes += size;
	stream->next_in = in->at;
	stream->avail_in = in->end - in->at;
	while (r == Z_OK && stream->total_out <= size) {
		stream->next_out = out ? (unsigned char *)out + stream->total_out : waste;
		stream->avail_out = out ? size + 1 - stream->total_out : sizeof(waste);
		r = inflate(stream, Z_NO_FLUSH);
	}
	in->at = stream->next_in;
	return r == Z_STREAM_END && stream->total_out == size;
}

/* Git writes a delta after its base, so one whose base is no known commit is passed over. */
static bool take_object(struct commits *commits, struct cursor *in, z_stream *stream, size_t offset)
{
	unsigned first = take_byte(in), type = first >> 4 & 7;
	uint64_t size = (first & 15) | (first >= 0x80 ? take_size(in) << 4 : 0);
	AUTO(free) struct commit *object = NULL;
	struct commit *base = NULL, *commit;
	char id[COMMIT_ID_SIZE] = "";

	if (type == OBJECT_OFFSET_DELTA) {
		base = find_offset(commits, offset - take_distance(in));
	} else if (type == OBJECT_ID_DELTA) {
		if ((size_t)(in->end - in->at) < commits->id_length / 2)
			return false;
		id_spell(in->at, commits->id_length, id);
		in->at += commits->id_length / 2;
		base = find_id(commits, id);
	}
	if (type == OBJECT_COMMIT || base)
		object = commit_new(commits, size);
	if (in->is_broken || !take_stream(commits, in, stream, object ? object->text : NULL, size))
		return false;
	commit = object && base ? delta_apply(commits, base, object) : TAKE(object);
	if (commit)
		commit_add(commits, commit, offset);
	return true;
}

bool commits_read_pack(struct commits *commits, const void *pack, size_t size)
{
	const unsigned char *start = pack;
	struct cursor in = { start, start + size, false };
	z_stream stream = { 0 };
	uint32_t left = 0;

	if (size < PACK_HEADER_SIZE || size > UINT_MAX || memcmp(pack, "PACK", 4) != 0 ||
	    inflateInit(&stream) != Z_OK)
		return false;
	for (in.at += 8; in.at < start + PACK_HEADER_SIZE;)
		left = left << 8 | take_byte(&in);
	while (left > 0 && take_object(commits, &in, &stream, in.at - start))
		left--;
	inflateEnd(&stream);
	table_clear(&commits->by_offset);
	return left == 0;
}

void commits_cut(struct commits *commits, const char *id)
{
	struct commit *commit = find_id(commits, id);

	if (commit)
		commit->is_cut = true;
}

/* The id in a line that is key and an id, or NULL. */
static const char *line_id(const struct commits *commits, const char *line, const char *key)
{
	if (strncmp(line, key, strlen(key)) != 0)
		return NULL;
	line += strlen(key);
	return strspn(line, "0123456789abcdef") == commits->id_length && line[commits->id_length] == '\n'
		       ? line
		       : NULL;
}

static void walk_meet(struct commits *commits, const char *id, struct commit **last,
		      struct commits_edge *edge)
{
	struct commit *commit = find_id(commits, id);

	if (commit && commit->walk != commits->walks) {
		commit->walk = commits->walks;
		commit->next_to_visit = NULL;
		(*last)->next_to_visit = commit;
		*last = commit;
	}
	if (commit)
		return;
	for (size_t i = 0; i < edge->count; i++, commits->steps++)
		if (!memcmp(edge->ids[i], id, commits->id_length))
			return;
	if (edge->count < COMMITS_EDGE_MAX)
		edge->ids[edge->count++] = id;
	else
		commits->is_partial = true;
}

bool commits_lead_to(struct commits *commits, const char *id, const char *ancestor,
		     struct commits_edge *ret_edge)
{
	struct commit head = { 0 }, *last = &head;

	if (!memcmp(id, ancestor, commits->id_length))
		return true;
	commits->walks++;
	ret_edge->count = 0;
	walk_meet(commits, id, &last, ret_edge);
	for (const struct commit *commit = head.next_to_visit; commit; commit = commit->next_to_visit) {
		/* As for git, parents are only the lines that directly follow the tree. */
		id = commit->is_cut ? NULL : line_id(commits, commit->text, "tree ");
		while (id && (id = line_id(commits, id + commits->id_length + 1, "parent "))) {
			if (!memcmp(id, ancestor, commits->id_length))
				return true;
			if (++commits->steps > STEPS_MAX) {
				commits->is_partial = true;
				return false;
			}
			walk_meet(commits, id, &last, ret_edge);
		}
	}
	return false;
}

void commits_clear(struct commits *commits)
{
	table_clear(&commits->by_id);
	while (commits->all) {
		struct commit *commit = commits->all;

		commits->all = commit->next;
		free(commit);
	}
}
