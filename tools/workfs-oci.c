/* Builds a job's OCI bundle, and holds the runtime in its PID namespace. */
#include "sched/init/oci.h"

int main(void)
{
	return oci_main();
}
