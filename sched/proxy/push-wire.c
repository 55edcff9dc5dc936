#include "sched/proxy/push-wire.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define MALFORMED "its commands are malformed, or cut off"
#define SHALLOW "shallow "
#define FLUSH "0000"
#define BAND_SIZE 8192

struct packet {
	const char *text; /* NULL for a flush */
	size_t size;
};

static bool packet_take(const char **at, const char *end, struct packet *ret)
{
	char digits[5] = "";
	size_t size;

	if (end - *at < 4)
		return false;
	memcpy(digits, *at, 4);
	size = strtoul(digits, NULL, 16);
	if (strspn(digits, "0123456789abcdefABCDEF") != 4 || (size > 0 && size < 4) ||
	    size > (size_t)(end - *at))
		return false;
	*ret = (struct packet){ size ? *at + 4 : NULL, size ? size - 4 : 0 };
	*at += size ?: 4;
	return true;
}

static bool packet_starts(struct packet packet, const char *text)
{
	return packet.size >= strlen(text) && !memcmp(packet.text, text, strlen(text));
}

static bool packet_is(struct packet packet, const char *text)
{
	return packet.size == strlen(text) && packet_starts(packet, text);
}

static size_t span(const char *text, size_t size, const char *set)
{
	size_t count = 0;

	while (count < size && text[count] && strchr(set, text[count]))
		count++;
	return count;
}

static bool is_id(const char *text, size_t size)
{
	return (size == 40 || size == 64) && span(text, size, "0123456789abcdef") == size;
}

/* Enough of git's own rules that no server reads it as a name outside the pattern that it matches. */
static bool is_plain_ref(const char *ref)
{
	for (const unsigned char *c = (const unsigned char *)ref; *c; c++)
		if (*c <= ' ' || strchr("\x7f\\~^:?*[", *c))
			return false;
	return !strncmp(ref, "refs/", 5) && !strstr(ref, "..") && !strstr(ref, "/.") && !strstr(ref, "//");
}

static const char *take_update(struct push *push, struct packet line)
{
	size_t length = span(line.text, line.size, "0123456789abcdef"), start = 2 * length + 2;
	const char *old_id = line.text, *new_id = line.text + length + 1;
	struct push_update *update;

	if (line.size <= start || !is_id(old_id, length) || !is_id(new_id, length) || old_id[length] != ' ' ||
	    new_id[length] != ' ' || (push->id_length && push->id_length != length))
		return MALFORMED;
	if (push->count == PUSH_UPDATES_MAX || line.size - start > PUSH_REF_MAX)
		return "it has over 10,000 refs, or one of over 1,024 bytes";
	push->id_length = length;
	push->updates = push->updates ?: calloc(PUSH_UPDATES_MAX, sizeof(*update));
	if (!push->updates)
		return "the proxy ran out of memory";
	update = &push->updates[push->count++];
	update->old_id = span(old_id, length, "0") < length ? old_id : NULL;
	update->new_id = span(new_id, length, "0") < length ? new_id : NULL;
	update->ref = strndup(line.text + start, line.size - start);
	return update->ref && is_plain_ref(update->ref) ? NULL : "a ref's name is malformed";
}

/* A server joins these lines before it reads them, so each must be a whole one. */
static const char *take_signed_line(struct push *push, struct packet line)
{
	if (!line.size || memchr(line.text, 0, line.size) ||
	    memchr(line.text, '\n', line.size) != line.text + line.size - 1)
		return MALFORMED;
	line.size--;
	/* Wherever it stands: servers need not agree on where the signature starts. */
	return span(line.text, line.size, "0123456789abcdefABCDEF") >= 40 ? take_update(push, line) : NULL;
}

static const char *take_line(struct push *push, struct packet line, bool *is_signed)
{
	const char *features = memchr(line.text, 0, line.size);

	if (features) {
		size_t size = line.text + line.size - features;

		push->wants_report |=
			memmem(features, size, "report-status", strlen("report-status")) != NULL;
		push->has_bands |= memmem(features, size, "side-band-64k", strlen("side-band-64k")) != NULL;
		line.size -= size;
	} else if (line.size && line.text[line.size - 1] == '\n') {
		line.size--;
	}
	if (packet_starts(line, SHALLOW))
		return !features && is_id(line.text + strlen(SHALLOW), line.size - strlen(SHALLOW))
			       ? NULL
			       : MALFORMED;
	*is_signed = packet_is(line, "push-cert");
	return *is_signed ? NULL : take_update(push, line);
}

/* Passes packets until a pack starts, or nothing more can be read. */
static const char *find_pack(const char *at, const char *end)
{
	struct packet line;

	while (packet_take(&at, end, &line))
		continue;
	return at;
}

const char *push_parse(struct push *push, const char *body, size_t size)
{
	const char *at = body, *end = body + size, *flaw = NULL;
	bool is_signed = false;
	struct packet line;

	while (!flaw) {
		if (!packet_take(&at, end, &line))
			return MALFORMED;
		if (!line.text)
			break;
		if (is_signed && packet_is(line, "push-cert-end\n"))
			is_signed = false;
		else
			flaw = is_signed ? take_signed_line(push, line) : take_line(push, line, &is_signed);
	}
	push->start = body;
	push->pack = find_pack(at, end);
	push->pack_size = end - push->pack;
	/* Git sends a lone flush to see whether it must authenticate. */
	return flaw ?: is_signed || (!push->count && at != end) ? MALFORMED : NULL;
}

void push_clear(struct push *push)
{
	for (size_t i = 0; i < push->count; i++) {
		free(push->updates[i].ref);
		free(push->updates[i].refusal);
	}
	free(push->updates);
	*push = (struct push){ 0 };
}

void push_read_commits(const struct push *push, struct commits *commits)
{
	struct packet line;

	commits->id_length = push->id_length;
	commits_read_pack(commits, push->pack, push->pack_size);
	for (const char *at = push->start; packet_take(&at, push->pack, &line) && line.text;)
		if (packet_starts(line, SHALLOW) && line.size >= strlen(SHALLOW) + push->id_length)
			commits_cut(commits, line.text + strlen(SHALLOW));
}

PRINTF_LIKE(2) static int packet_put(struct buffer *out, const char *format, ...)
{
	char text[4 * PUSH_REF_MAX], digits[16];
	va_list values;

	va_start(values, format);
	vsnprintf(text, sizeof(text), format, values);
	va_end(values);
	snprintf(digits, sizeof(digits), "%04x", (unsigned)strlen(text) + 4);
	return buffer_append(out, digits, 4) ?: buffer_append(out, text, strlen(text));
}

int push_write_report(const struct push *push, struct buffer *out)
{
	AUTO(buffer_clear) struct buffer inner = { 0 };
	struct buffer *report = push->has_bands ? &inner : out;
	int r = packet_put(report, "unpack ok\n");

	for (size_t i = 0; i < push->count && r == 0; i++)
		r = packet_put(report, "ng %s workfs: %s\n", push->updates[i].ref,
			       push->updates[i].refusal
				       ?: "not sent, as another ref of this push was refused");
	r = r ?: buffer_append(report, FLUSH, 4);
	while (r == 0 && buffer_size(&inner)) {
		size_t size = buffer_size(&inner) < BAND_SIZE ? buffer_size(&inner) : BAND_SIZE;
		char header[16];

		snprintf(header, sizeof(header), "%04x\1", (unsigned)size + 5);
		r = buffer_append(out, header, 5) ?: buffer_append(out, buffer_front(&inner), size);
		buffer_consume(&inner, size);
	}
	return r == 0 && push->has_bands ? buffer_append(out, FLUSH, 4) : r;
}

/* In the first version of the protocol, which every server has, and with no filter, which many lack. */
int push_write_fetch(const struct push *push, const struct commits_edge *edge, const char *old_id,
		     struct buffer *out)
{
	int length = (int)push->id_length;
	int r = packet_put(out, "want %.*s multi_ack_detailed no-progress ofs-delta%s\n", length,
			   edge->ids[0], length == 64 ? " object-format=sha256" : "");

	for (size_t i = 1; i < edge->count && r == 0; i++)
		r = packet_put(out, "want %.*s\n", length, edge->ids[i]);
	r = r ?: buffer_append(out, FLUSH, 4);
	r = r ?: packet_put(out, "have %.*s\n", length, old_id);
	return r ?: packet_put(out, "done\n");
}

bool push_read_fetched(const char *reply, size_t size, struct commits *commits)
{
	const char *pack = find_pack(reply, reply + size);

	return commits_read_pack(commits, pack, reply + size - pack);
}
