#include "tools/client/terminal.h"

#include <signal.h>
#include <string.h>
#include <termios.h>

#include "base/cleanup.h"
#include "base/io.h"

#define ESCAPE_KEY '\035'
#define DETACH_KEY 'd'
#define ANSWER_WAIT_US 150000

/* The main screen, a cursor, plain text and keys, and no reports of the mouse, focus or pasting. */
#define RESET                                                                                                \
	"\033[?1047l\033[?25h\033[0m\033[?1l\033>\033[?1000l\033[?1002l\033[?1003l\033[?1006l\033[?"         \
	"1004l\033[?2004l\r\n"

static struct termios saved;
static volatile sig_atomic_t is_raw;
static bool is_escaped, is_replaying, replays_query;

void terminal_expect_replay(void)
{
	is_replaying = true;
}

void terminal_restore(bool resets)
{
	if (!is_raw)
		return;
	is_raw = false;
	if (resets && isatty(STDOUT_FILENO))
		io_write_all(STDOUT_FILENO, RESET, sizeof(RESET) - 1);
	tcsetattr(STDIN_FILENO, TCSADRAIN, &saved);
}

void terminal_exit(int signal_number)
{
	if (is_raw)
		tcsetattr(STDIN_FILENO, TCSANOW, &saved);
	_exit(128 + signal_number);
}

static void terminal_begin(void)
{
	static const int numbers[] = { SIGHUP, SIGINT, SIGQUIT, SIGPIPE, SIGTERM };
	struct sigaction before;
	struct termios raw;

	if (is_raw || tcgetattr(STDIN_FILENO, &saved) < 0)
		return;
	for (size_t i = 0; i < COUNT_OF(numbers); i++) {
		if (sigaction(numbers[i], NULL, &before) == 0 && before.sa_handler == SIG_DFL)
			sigaction(numbers[i], &(struct sigaction){ .sa_handler = terminal_exit }, NULL);
	}
	raw = saved;
	cfmakeraw(&raw);
	is_raw = true;
	tcsetattr(STDIN_FILENO, TCSADRAIN, &raw);
}

void terminal_note_output(const char *data, size_t size)
{
	static const char *const queries[] = { "\033[6n", "\033[c", "\033[>c", "\033[0c",
					       "$p",      ";?\a",   ";?\033" };

	terminal_begin();
	for (size_t i = 0; is_replaying && i < COUNT_OF(queries); i++)
		replays_query |=
			memmem(data, size, queries[i], strlen(queries[i])) && memchr(data, '\033', size);
}

/* A terminal answers the questions in replayed output too, and the job would take that for typing. */
void terminal_note_input_wanted(void)
{
	terminal_begin();
	if (is_replaying && replays_query) {
		tcdrain(STDOUT_FILENO);
		usleep(ANSWER_WAIT_US);
		tcflush(STDIN_FILENO, TCIFLUSH);
	}
	is_replaying = false;
}

int terminal_read(char *data, size_t size, bool *is_detached)
{
	/* The first byte is kept free for an escape key that was held back. */
	ssize_t count = read(STDIN_FILENO, data + 1, size - 1);
	int kept = 0;

	/* In raw mode nothing but a hangup ends the input. */
	if (count <= 0)
		return count < 0 ? -errno : -EIO;
	for (ssize_t i = 1; i <= count && !*is_detached; i++) {
		char key = data[i];

		*is_detached = is_escaped && key == DETACH_KEY;
		if (is_escaped && !*is_detached)
			data[kept++] = ESCAPE_KEY;
		if (key != ESCAPE_KEY && !*is_detached)
			data[kept++] = key;
		is_escaped = !is_escaped && key == ESCAPE_KEY;
	}
	return kept ?: -EAGAIN;
}
