/* Asks at the terminal about a job that needs approval, and lists standing approvals. */
#include <fcntl.h>
#include <string.h>
#include <strings.h>

#include "api/common/approval-text.h"
#include "api/common/text.h"
#include "tools/cli/commands.h"
#include "tools/client/channel.h"
#include "tools/client/print.h"

#define ANSWER_MAX 16

/* Where to read an answer, or -1. Standard input is the terminal, or else it is the job's own. */
static int terminal_open(const struct client *client)
{
	AUTO(close) int fd = -1;
	pid_t foreground;

	if (!isatty(STDERR_FILENO))
		return -1;
	if (isatty(STDIN_FILENO))
		fd = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
	else if (client->args.options[OPTION_STDIN])
		fd = open("/dev/tty", O_RDONLY | O_NOCTTY | O_CLOEXEC);
	foreground = fd < 0 ? -1 : tcgetpgrp(fd);
	return foreground > 0 && foreground != getpgrp() ? -1 : fd_take(&fd);
}

static bool line_show(const char *before, const char *data, size_t size)
{
	AUTO(free) char *text = text_escape(data, size, TEXT_WHOLE);

	return text && fprintf(stderr, "%s%s\n", before, text) > 0;
}

/* All of the command, with each line marked as the command's. */
static bool question_show(const json_t *receipt, bool offers_always)
{
	const json_t *policy = json_object_get(receipt, "policy");
	const char *why = string_at(policy, "why"), *line = string_at(receipt, "command");
	AUTO(free) char *always = always_describe(receipt);

	if (!line_show("workfs: this command needs approval: ", why, strlen(why)))
		return false;
	while (*line) {
		size_t size = strcspn(line, "\n");

		if (!line_show("  | ", line, size))
			return false;
		line += size + (line[size] != 0);
	}
	if (offers_always && (!always || fputs(always, stderr) < 0))
		return false;
	return fputs(offers_always ? "Approve and run it? (a: always, in this context) [y/N] "
				   : "Approve and run it? [y/N] ",
		     stderr) >= 0;
}

/* A byte at a time, since what follows the line may be the job's input. */
static enum answer answer_read(int fd, bool offers_always)
{
	char line[ANSWER_MAX + 1], word[ANSWER_MAX + 1], more, byte;
	size_t used = 0;

	for (;;) {
		int size = channel_is_signaled() ? 0 : errno_result(read(fd, &byte, 1));

		if (size == -EINTR)
			continue;
		if (size <= 0) {
			fputc('\n', stderr);
			return ANSWER_NONE;
		}
		if (byte == '\n' || byte == '\r')
			break;
		if (used < ANSWER_MAX)
			line[used++] = byte;
	}
	line[used] = 0;
	if (used == ANSWER_MAX || sscanf(line, "%16s %c", word, &more) != 1)
		return ANSWER_NO;
	if (offers_always && (strcasecmp(word, "a") == 0 || strcasecmp(word, "always") == 0))
		return ANSWER_ALWAYS;
	return strcasecmp(word, "y") == 0 || strcasecmp(word, "yes") == 0 ? ANSWER_YES : ANSWER_NO;
}

enum answer approval_ask(const struct client *client, const json_t *receipt)
{
	AUTO(close) int fd = terminal_open(client);
	bool offers_always = !client->args.options[OPTION_STATELESS];

	if (fd < 0 || channel_is_signaled() || !question_show(receipt, offers_always))
		return ANSWER_NONE;
	return answer_read(fd, offers_always);
}

void approvals_print(const json_t *approvals)
{
	for (size_t i = 0; i < json_array_size(approvals); i++) {
		if (i > 0)
			putchar('\n');
		print_fields(json_array_get(approvals, i));
	}
}
