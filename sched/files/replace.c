#include "sched/files/replace.h"

#include <string.h>

#include "base/jsonx.h"

struct replacing {
	struct bytes file, old, new;
	struct bytes plain; /* what is searched: the file, with LF for CRLF unless is_exact */
	bool is_exact;
	size_t file_at, plain_at; /* the same place in both */
	size_t line_end;          /* in the file: the next line feed, or else the last */
};

static const char *bytes_find(struct bytes text, const char *from, struct bytes part)
{
	return memmem(from, text.data + text.size - from, part.data, part.size);
}

static size_t bytes_count(struct bytes text, struct bytes part)
{
	size_t count = 0;

	for (const char *at = text.data; (at = bytes_find(text, at, part)); at += part.size)
		count++;
	return count;
}

static bool crlf_is_at(struct bytes text, size_t at)
{
	return at + 1 < text.size && text.data[at] == '\r' && text.data[at + 1] == '\n';
}

/* copy has room for the text. */
static struct bytes crlf_to_lf(struct bytes text, char *copy)
{
	size_t size = 0;

	for (size_t at = 0; at < text.size; at++) {
		if (!crlf_is_at(text, at))
			copy[size++] = text.data[at];
	}
	return (struct bytes){ copy, size };
}

static bool bytes_are_ascii(struct bytes text)
{
	for (size_t at = 0; at < text.size; at++) {
		if (text.data[at] & 0x80)
			return false;
	}
	return true;
}

static bool bytes_are_utf8(struct bytes text)
{
	return jsonx_is_utf8(text.data, text.size);
}

/* The number of the first line that is not UTF-8, or 0. */
static size_t stray_line_find(struct bytes text)
{
	for (size_t at = 0, line = 1; at < text.size; line++) {
		const char *end = memchr(text.data + at, '\n', text.size - at) ?: text.data + text.size;

		if (!jsonx_is_utf8(text.data + at, end - text.data - at))
			return line;
		at = end - text.data + 1;
	}
	return 0;
}

static int fail_missing(const struct replacing *edit, struct fault *fault)
{
	AUTO(free) char *copy = malloc(edit->file.size + edit->old.size);
	size_t stray = bytes_are_ascii(edit->old) ? 0 : stray_line_find(edit->file);

	fault_say(fault, -ENODATA, "found 0 matches of the old text");
	if (copy && bytes_count(crlf_to_lf(edit->file, copy), crlf_to_lf(edit->old, copy + edit->file.size)))
		return fault_remedy(fault,
				    "only the line ends differ: write them as \\n, which matches CRLF too");
	if (stray)
		return fault_remedy(fault, "the file is not UTF-8, as line %zu shows, so match only ASCII",
				    stray);
	return fault_remedy(fault, "it must match exactly, spaces included");
}

/* Two matches that overlap are two places that the caller may have meant. */
static int count_check(const struct replacing *edit, size_t count, bool all, struct fault *fault)
{
	struct bytes plain = edit->plain;

	if (count == 0)
		return fail_missing(edit, fault);
	if (edit->file.size + count * edit->new.size - count * edit->old.size > (size_t)REPLACE_RESULT_MAX_MIB
											<< 20)
		return fault_say(fault, -EFBIG, "the result would be larger than %d MiB",
				 REPLACE_RESULT_MAX_MIB);
	if (all ||
	    (count == 1 && !bytes_find(plain, bytes_find(plain, plain.data, edit->old) + 1, edit->old)))
		return 0;
	fault_say(fault, -EINVAL, "found %zu matches of the old text", count > 1 ? count : 2);
	return fault_remedy(fault, "give more of the text around it, or ask to replace all");
}

static void place_advance(struct replacing *edit, const char *to)
{
	for (; edit->plain.data + edit->plain_at < to; edit->plain_at++)
		edit->file_at += !edit->is_exact && crlf_is_at(edit->file, edit->file_at) ? 2 : 1;
}

static bool place_has_crlf(struct replacing *edit, const char *last_feed)
{
	const char *file = edit->file.data;

	if (edit->is_exact || !last_feed)
		return false;
	if (file + edit->file_at >= last_feed)
		edit->line_end = last_feed - file;
	else if (edit->line_end <= edit->file_at)
		edit->line_end = (const char *)rawmemchr(file + edit->file_at, '\n') - file;
	return edit->line_end > 0 && file[edit->line_end - 1] == '\r';
}

static int new_append(struct bytes new, bool has_crlf, struct buffer *result)
{
	size_t from = 0;

	for (size_t at = 0; has_crlf && at < new.size; at++) {
		if (new.data[at] != '\n' || (at > 0 && new.data[at - 1] == '\r'))
			continue;
		if (buffer_append(result, new.data + from, at - from) < 0 ||
		    buffer_append(result, "\r", 1) < 0)
			return -ENOMEM;
		from = at;
	}
	return buffer_append(result, new.data + from, new.size - from);
}

static int result_make(struct replacing *edit, struct buffer *result)
{
	const char *file = edit->file.data, *last_feed = memrchr(file, '\n', edit->file.size), *match;
	size_t from = 0;

	while ((match = bytes_find(edit->plain, edit->plain.data + edit->plain_at, edit->old))) {
		place_advance(edit, match);
		if (buffer_append(result, file + from, edit->file_at - from) < 0 ||
		    new_append(edit->new, place_has_crlf(edit, last_feed), result) < 0)
			return -ENOMEM;
		place_advance(edit, match + edit->old.size);
		from = edit->file_at;
	}
	return buffer_append(result, file + from, edit->file.size - from);
}

/* ASCII suits any file that it matches in, and a file of ASCII takes any text. */
static int encoding_check(const struct replacing *edit, struct bytes result, struct fault *fault)
{
	if (bytes_are_ascii(edit->new) || bytes_are_ascii(edit->file) ||
	    bytes_are_utf8(edit->new) == bytes_are_utf8(edit->file) || bytes_are_utf8(result))
		return 0;
	if (!bytes_are_utf8(edit->new))
		return fault_say(fault, -EINVAL,
				 "the file is UTF-8 and the new text is not, so they would be mixed");
	fault_say(fault, -EINVAL,
		  "the new text is UTF-8 and the file is not, as line %zu shows, so they would be mixed",
		  stray_line_find(edit->file));
	return fault_remedy(fault, "keep to ASCII, or convert the file with iconv first");
}

int replace_text(struct bytes file, struct bytes old, struct bytes new, bool all, struct buffer *ret,
		 struct fault *fault)
{
	struct replacing edit = { .file = file, .old = old, .new = new, .plain = file };
	AUTO(free) char *copy = NULL;
	size_t count;

	if (old.size == 0)
		return fault_say(fault, -EINVAL, "the old text is empty");
	/* There a single letter matches half of a character. */
	if (file.size >= 2 &&
	    (memcmp(file.data, "\xff\xfe", 2) == 0 || memcmp(file.data, "\xfe\xff", 2) == 0) &&
	    !memchr(old.data, 0, old.size) && bytes_are_utf8(old)) {
		fault_say(fault, -EINVAL, "the file is UTF-16, and the text is UTF-8");
		return fault_remedy(fault, "convert the file with iconv first");
	}
	edit.is_exact = memchr(old.data, '\r', old.size) || !memmem(file.data, file.size, "\r\n", 2);
	if (!edit.is_exact) {
		copy = malloc(file.size);
		if (!copy)
			return fault_set(fault, -ENOMEM, "copy it");
		edit.plain = crlf_to_lf(file, copy);
	}
	count = bytes_count(edit.plain, old);
	if (count_check(&edit, count, all, fault) < 0)
		return fault->code;
	if (result_make(&edit, ret) < 0)
		return fault_set(fault, -ENOMEM, "make the new content");
	return encoding_check(&edit, (struct bytes){ buffer_front(ret), buffer_size(ret) }, fault)
		       ?: (int)count;
}
