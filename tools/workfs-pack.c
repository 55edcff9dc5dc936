/* Writes and reads the archive of a context. The daemon starts it, with a socket as its standard input. */
#include "fs/pack/serve.h"

int main(void)
{
	/* It is confined by then, so a sanitizer's checks at exit could not run. */
	_exit(pack_serve(STDIN_FILENO) < 0);
}
