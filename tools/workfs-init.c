/* Process 1 of a job. */
#include "sched/sandbox/init.h"

int main(void)
{
	return init_main();
}
