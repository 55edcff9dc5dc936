#include "api/mcp/plain-text.h"

#include <string.h>

#define ESCAPE '\033'

/* Returns whether the byte belongs to a sequence. */
static bool sequence_take(struct plain_text *plain, unsigned char byte)
{
	if (byte == ESCAPE)
		plain->state = PLAIN_ESCAPE;
	else if (plain->state == PLAIN_TEXT || byte == '\n')
		return false;
	else if (plain->state == PLAIN_ESCAPE && byte == '[')
		plain->state = PLAIN_CONTROL;
	else if (plain->state == PLAIN_ESCAPE && byte && strchr("]PX^_", byte))
		plain->state = PLAIN_STRING;
	else if (plain->state == PLAIN_STRING ? byte == '\a'
					      : byte >= (plain->state == PLAIN_ESCAPE ? '0' : '@'))
		plain->state = PLAIN_TEXT;
	return true;
}

size_t plain_text_filter(struct plain_text *plain, char *data, size_t size)
{
	size_t kept = 0;

	for (size_t i = 0; i < size; i++) {
		unsigned char byte = (unsigned char)data[i];

		if (sequence_take(plain, byte))
			continue;
		plain->state = PLAIN_TEXT;
		if (byte == '\r' || byte == '\n') {
			if (plain->has_text || (byte == '\n' && !plain->has_returned))
				data[kept++] = '\n';
			plain->has_returned = byte == '\r' && (plain->has_text || plain->has_returned);
			plain->has_text = false;
		} else if (byte == '\t' || (byte >= ' ' && byte != 0x7f)) {
			data[kept++] = (char)byte;
			plain->has_text = true;
		}
	}
	return kept;
}
