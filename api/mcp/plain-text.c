#include "api/mcp/plain-text.h"

#include <string.h>
#include <sys/param.h>

#include "base/cleanup.h"
#include "base/utf8.h"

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

/* The text up to the end of the cursor's line is at the start of data, and the lines below it at the end. */
struct screen {
	char *data;
	size_t line, size, below, capacity;
	size_t written;   /* in all, whether it stayed or not */
	bool is_at_start; /* of the line, so that text replaces it */
	size_t allowance; /* of bytes that moving up may still pass, which keeps the time linear */
};

static void screen_put(struct screen *screen, const char *bytes, size_t size)
{
	if (screen->is_at_start)
		screen->size = screen->line;
	screen->is_at_start = false;
	memcpy(screen->data + screen->size, bytes, size);
	screen->size += size;
	screen->written += size;
}

static void screen_down(struct screen *screen)
{
	const char *next = screen->data + screen->below;
	size_t left = screen->capacity - screen->below;
	const char *end = left > 0 ? memchr(next + 1, '\n', left - 1) : NULL;
	size_t size = end ? (size_t)(end - next) : left;

	memmove(screen->data + screen->size, left > 0 ? next : "\n", MAX(size, 1));
	screen->line = screen->size + 1;
	screen->size += MAX(size, 1);
	screen->below += size;
	screen->written += left == 0;
	screen->is_at_start = true;
}

static bool screen_up(struct screen *screen)
{
	const char *above;
	size_t size = screen->size - screen->line + 1, line;

	if (screen->line == 0 || screen->allowance == 0)
		return false;
	above = memrchr(screen->data, '\n', screen->line - 1);
	line = above ? above + 1 - screen->data : 0;
	screen->allowance -= MIN(screen->allowance, screen->size - line);
	screen->below -= size;
	screen->size -= size;
	memmove(screen->data + screen->below, screen->data + screen->size, size);
	screen->line = line;
	screen->is_at_start = true;
	return true;
}

static void screen_back(struct screen *screen)
{
	while (!screen->is_at_start && screen->size > screen->line &&
	       byte_continues(screen->data[--screen->size]))
		continue;
}

/* ESC [ NUMBER COMMAND. What clears or roams the whole screen is left undone, so that it hides nothing. */
static void screen_control(struct screen *screen, unsigned number, char command)
{
	for (unsigned i = 0; (command == 'A' || command == 'F') && i < MAX(number, 1) && screen_up(screen);
	     i++)
		continue;
	for (unsigned i = 0;
	     (command == 'B' || command == 'E') && i < MAX(number, 1) && screen->below < screen->capacity;
	     i++)
		screen_down(screen);
	if (command == 'G' && number <= 1)
		screen->is_at_start = true;
	if (command == 'J' && number == 0)
		screen->below = screen->capacity;
	if ((command == 'K' && number == 2) ||
	    ((command == 'K' || command == 'J') && number == 0 && screen->is_at_start))
		screen->size = screen->line;
}

static void screen_take(struct screen *screen, char byte, bool follows_nul)
{
	if (byte == '\n')
		screen_down(screen);
	else if (byte == '\r')
		screen->is_at_start = true;
	else if (byte == '\b')
		screen_back(screen);
	else if (byte == 0 && !follows_nul)
		screen_put(screen, SYMBOL_NUL, strlen(SYMBOL_NUL));
	else if (byte == '\t' || ((unsigned char)byte >= ' ' && byte != 0x7f))
		screen_put(screen, &byte, 1);
}

int plain_text_render(const char *data, size_t size, struct buffer *text, bool *is_redrawn)
{
	size_t capacity = strlen(SYMBOL_NUL) * size + 1;
	AUTO(free) char *memory = malloc(capacity);
	struct screen screen = {
		.data = memory, .below = capacity, .capacity = capacity, .allowance = 32 * size
	};
	struct plain_text plain = { 0 };
	unsigned number = 0;

	if (!memory)
		return -ENOMEM;
	for (size_t i = 0; i < size; i++) {
		bool was_control = plain.state == PLAIN_CONTROL;

		if (!sequence_take(&plain, (unsigned char)data[i])) {
			plain.state = PLAIN_TEXT;
			screen_take(&screen, data[i], i > 0 && data[i - 1] == 0);
		} else if (!was_control) {
			number = 0;
		} else if (plain.state == PLAIN_TEXT) {
			screen_control(&screen, number, data[i]);
		} else if (data[i] >= '0' && data[i] <= '9') {
			number = MIN(number * 10 + (data[i] - '0'), 10000);
		}
	}
	*is_redrawn |= screen.written > screen.size + capacity - screen.below;
	return buffer_append(text, memory, screen.size)
		       ?: buffer_append(text, memory + screen.below, capacity - screen.below);
}
