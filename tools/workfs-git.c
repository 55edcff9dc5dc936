/* The git helper. The daemon starts it, with the control socket as its standard input. */
#include "base/log.h"
#include "worktree/server/server.h"

int main(void)
{
	struct fault fault;

	log_setup("workfs-git", true);
	if (git_serve(STDIN_FILENO, &fault) < 0) {
		log_fault(&fault);
		return 1;
	}
	return 0;
}
