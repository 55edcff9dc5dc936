/* What "workfs bench" becomes. */
#include "tools/bench/bench.h"

int main(int argc, char **argv)
{
	return bench_main(argc == 2 ? argv[1] : "");
}
