/* The view server. The daemon starts one for each context, and drives it as fs/view/server/control.h
 * describes.
 */
#include "base/log.h"
#include "fs/view/server/control.h"
#include "fs/view/server/server.h"

int main(void)
{
	log_setup("workfs-view", true);
	_exit(server_run());
}
