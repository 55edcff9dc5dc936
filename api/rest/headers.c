#include "api/rest/headers.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/size.h"

#define BLANKS " \t"

/* Takes digits off the text. -1: there are none. What is larger than any file counts as SIZE_MAX_BYTES. */
static int64_t number_take(const char **text)
{
	const char *start = *text;
	uint64_t number = 0;

	for (; **text >= '0' && **text <= '9'; ++*text) {
		number = number * 10 + (uint64_t)(**text - '0');
		if (number > SIZE_MAX_BYTES)
			number = SIZE_MAX_BYTES;
	}
	return *text == start ? -1 : (int64_t)number;
}

bool byte_range_parse(const char *text, struct byte_range *ret)
{
	int64_t first, last;

	if (strncasecmp(text, "bytes=", 6) != 0)
		return false;
	text += 6 + strspn(text + 6, BLANKS);
	first = number_take(&text);
	if (*text++ != '-')
		return false;
	last = number_take(&text);
	if (text[strspn(text, BLANKS)] || (first < 0 && last < 0) || (last >= 0 && last < first))
		return false;
	/* No file has the last 0 bytes, as none has a byte that far. */
	if (first < 0)
		*ret = (struct byte_range){ last == 0 ? SIZE_MAX_BYTES : -last, -1 };
	else
		*ret = (struct byte_range){ first,
					    last < 0 || last == SIZE_MAX_BYTES ? -1 : last - first + 1 };
	return true;
}

int etag_next(const char **list, struct etag *ret)
{
	const char *at = *list + strspn(*list, BLANKS ","), *end;
	bool is_weak = strncmp(at, "W/", 2) == 0;

	if (!*at)
		return 0;
	at += is_weak ? 2 : 0;
	if (*at++ != '"')
		return -EINVAL;
	for (end = at; *end != '"'; end++) {
		if ((unsigned char)*end <= ' ' || *end == 0x7f)
			return -EINVAL;
	}
	*list = end + 1 + strspn(end + 1, BLANKS);
	if (**list && **list != ',')
		return -EINVAL;
	*ret = (struct etag){ at, (size_t)(end - at), is_weak };
	return 1;
}

bool etags_are_any(const char *list)
{
	list += strspn(list, BLANKS);
	return *list == '*' && !list[1 + strspn(list + 1, BLANKS)];
}

bool etags_are_valid(const char *list)
{
	struct etag etag;
	int r;

	if (etags_are_any(list))
		return true;
	if (etag_next(&list, &etag) <= 0)
		return false;
	while ((r = etag_next(&list, &etag)) > 0)
		continue;
	return r == 0;
}

bool etags_match(const char *list, const char *tag, bool allow_weak)
{
	struct etag etag;

	if (etags_are_any(list))
		return true;
	while (etag_next(&list, &etag) > 0) {
		if ((allow_weak || !etag.is_weak) && etag.size == strlen(tag) &&
		    memcmp(etag.text, tag, etag.size) == 0)
			return true;
	}
	return false;
}

int event_id_parse(const char *text, struct event_id *ret)
{
	int64_t out = number_take(&text), err;

	if (out < 0 || *text++ != '-')
		return -EINVAL;
	err = number_take(&text);
	if (err < 0 || out == SIZE_MAX_BYTES || err == SIZE_MAX_BYTES || (*text && strcmp(text, "-end") != 0))
		return -EINVAL;
	*ret = (struct event_id){ { out, err }, *text != '\0' };
	return 0;
}

const char *event_id_format(const struct event_id *id, char text[EVENT_ID_SIZE])
{
	snprintf(text, EVENT_ID_SIZE, "%" PRId64 "-%" PRId64 "%s", id->offsets[0], id->offsets[1],
		 id->is_end ? "-end" : "");
	return text;
}
