/* Process 1 of a job. */
#include <string.h>

#include "sched/init/init.h"
#include "sched/init/oci.h"

int main(int argc, char **argv)
{
	return init_main(argc == 2 && !strcmp(argv[1], OCI_INIT_ARGUMENT));
}
