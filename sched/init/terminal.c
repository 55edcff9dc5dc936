#include "sched/init/terminal.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>

#include "base/clock.h"

#define END_AGAIN_US 250000
#define LINE_MAX_BYTES 4000 /* Linux drops what passes 4,095 */
#define DRAIN_READS_MAX 64  /* a job that was handed the terminal could write for ever */

static int descriptor_set_aside(int fd)
{
	return fcntl(fd, F_SETFL, O_NONBLOCK) < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, CHANNEL_FD + 1);
}

static int terminal_make(struct terminal *terminal)
{
	struct termios modes;
	char name[32];

	terminal->master_fd = posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
	if (terminal->master_fd < 0 || unlockpt(terminal->master_fd) < 0 ||
	    ptsname_r(terminal->master_fd, name, sizeof(name)) != 0)
		return -1;
	terminal->slave_fd = open(name, O_RDWR | O_NOCTTY | O_CLOEXEC);
	if (terminal->slave_fd < 0 || tcgetattr(terminal->slave_fd, &modes) < 0)
		return -1;
	modes.c_iflag |= IUTF8;
	return tcsetattr(terminal->slave_fd, TCSANOW, &modes);
}

int terminal_open(struct terminal *terminal, struct terminal_size size, struct fault *fault)
{
	terminal->input.from_fd = descriptor_set_aside(STDIN_FILENO);
	terminal->output.to_fd = descriptor_set_aside(STDOUT_FILENO);
	if (terminal->input.from_fd < 0 || terminal->output.to_fd < 0 || terminal_make(terminal) < 0)
		return fault_set(fault, -errno, "make a terminal");
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
		if (dup2(terminal->slave_fd, fd) < 0)
			return fault_set(fault, -errno, "pass the terminal on");
	}
	terminal->input.to_fd = terminal->output.from_fd = terminal->master_fd;
	terminal->is_open = true;
	terminal_resize(terminal, size);
	return 0;
}

pid_t terminal_foreground(const struct terminal *terminal)
{
	pid_t group = terminal->is_open ? tcgetpgrp(terminal->master_fd) : 0;

	return group > 1 ? group : 0;
}

void terminal_resize(const struct terminal *terminal, struct terminal_size size)
{
	struct winsize wanted = { .ws_row = size.rows, .ws_col = size.columns }, before = { 0 };
	pid_t group = terminal_foreground(terminal);

	if (!terminal->is_open)
		return;
	ioctl(terminal->master_fd, TIOCGWINSZ, &before);
	ioctl(terminal->master_fd, TIOCSWINSZ, &wanted);
	if (group && before.ws_row == wanted.ws_row && before.ws_col == wanted.ws_col)
		kill(-group, SIGWINCH);
}

static void pump_watch(const struct terminal_pump *pump, fd_set *readable, fd_set *writable)
{
	if (pump->start < pump->end)
		FD_SET(pump->to_fd, writable);
	else if (pump->from_fd >= 0)
		FD_SET(pump->from_fd, readable);
}

void terminal_watch(const struct terminal *terminal, fd_set *readable, fd_set *writable)
{
	if (!terminal->is_open)
		return;
	pump_watch(&terminal->input, readable, writable);
	pump_watch(&terminal->output, readable, writable);
}

/* Reads at most this much if it is empty, and returns how much. */
static size_t pump_fill(struct terminal_pump *pump, size_t most)
{
	ssize_t size;

	if (pump->start < pump->end || pump->from_fd < 0)
		return 0;
	size = read(pump->from_fd, pump->bytes, most);
	if (size == 0 || (size < 0 && errno != EAGAIN && errno != EINTR))
		pump->from_fd = -1;
	pump->start = 0;
	return pump->end = size < 0 ? 0 : (size_t)size;
}

/* Returns whether it had anything to write. What can't be written, now or later, is dropped. */
static bool pump_flush(struct terminal_pump *pump)
{
	ssize_t size;

	if (pump->start == pump->end)
		return false;
	size = write(pump->to_fd, pump->bytes + pump->start, pump->end - pump->start);
	if (size >= 0)
		pump->start += (size_t)size;
	else if (errno != EAGAIN && errno != EINTR)
		pump->start = pump->end;
	return true;
}

static bool pump_move(struct terminal_pump *pump)
{
	pump_fill(pump, sizeof(pump->bytes));
	return pump_flush(pump);
}

/* Within a line, the key for the end of file only hands over what has been typed, which makes room for more.
 */
bool terminal_read_input(struct terminal *terminal)
{
	struct terminal_pump *input = &terminal->input;
	size_t size = terminal->is_open ? pump_fill(input, LINE_MAX_BYTES - terminal->line_size) : 0;
	struct termios modes;

	for (size_t i = 0; i < size; i++)
		terminal->line_size =
			strchr("\n\r\3\4\25", input->bytes[i] ?: ' ') ? 0 : terminal->line_size + 1;
	if (terminal->line_size == LINE_MAX_BYTES) {
		terminal->line_size = 0;
		if (tcgetattr(terminal->slave_fd, &modes) == 0 && (modes.c_lflag & ICANON) &&
		    modes.c_cc[VEOF])
			input->bytes[input->end++] = (char)modes.c_cc[VEOF];
	}
	return size > 0;
}

/*
 * A terminal's end of file is a key, which one read uses up, and which is lost if it waits in the queue while
 * the modes change. So it is typed again whenever the queue is empty.
 */
static void terminal_type_end(struct terminal *terminal)
{
	struct termios modes;
	fd_set unread;

	if (clock_steady_us() < terminal->end_due_us)
		return;
	FD_ZERO(&unread);
	FD_SET(terminal->slave_fd, &unread);
	if (select(terminal->slave_fd + 1, &unread, NULL, NULL, &(struct timeval){ 0 }) == 0 &&
	    tcgetattr(terminal->slave_fd, &modes) == 0)
		terminal->input.bytes[0] = (char)modes.c_cc[VEOF];
	else
		terminal->input.bytes[0] = 0;
	terminal->input.start = 0;
	terminal->input.end = terminal->input.bytes[0] ? 1 : 0;
	terminal->end_due_us = clock_steady_us() + END_AGAIN_US;
}

void terminal_move(struct terminal *terminal)
{
	if (!terminal->is_open)
		return;
	pump_flush(&terminal->input);
	if (terminal->input.from_fd < 0)
		terminal_type_end(terminal);
	pump_move(&terminal->output);
}

void terminal_drain(struct terminal *terminal)
{
	if (!terminal->is_open || fcntl(terminal->output.to_fd, F_SETFL, 0) < 0)
		return;
	for (int i = 0; i < DRAIN_READS_MAX && pump_move(&terminal->output); i++)
		continue;
}
