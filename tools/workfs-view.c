/* The view server. The daemon starts one for each mount, and drives it as fs/view/control.h describes. */
#include "base/log.h"
#include "fs/view/control.h"
#include "fs/view/server.h"

int main(void)
{
	log_setup("workfs-view", true);
	_exit(server_run(VIEW_CONTROL_FD));
}
