/* The git helper. The daemon starts it, with the control socket as its standard input. */
#include "base/log.h"
#include "sched/config/credential.h"
#include "worktree/repo/source.h"
#include "worktree/server/server.h"

int main(void)
{
	struct fault fault;

	log_setup("workfs-git", true);
	source_use_finder(credentials_choose);
	if (git_serve(STDIN_FILENO, &fault) < 0) {
		log_fault(&fault);
		return 1;
	}
	return 0;
}
