/* The daemon. People start it with "workfs serve", or let workfs start it. */
#include <getopt.h>

#include "api/daemon/daemon.h"
#include "api/daemon/reaper.h"
#include "base/log.h"

static bool options_read(int argc, char **argv, struct daemon_options *options)
{
	static const struct option known[] = {
		{ "volume", required_argument, NULL, 'v' },
		{ "config", required_argument, NULL, 'c' },
		{ "runtime", required_argument, NULL, 'r' },
		{ "on-demand", no_argument, NULL, 'd' },
		{ "listen", required_argument, NULL, 'l' },
		{ "tls-cert", required_argument, NULL, 'C' },
		{ "tls-key", required_argument, NULL, 'K' },
		{ "guest", no_argument, NULL, 'g' },
		{ 0 },
	};
	int option;

	opterr = 0;
	while ((option = getopt_long(argc, argv, "", known, NULL)) >= 0) {
		if (option == 'v')
			options->volume_path = optarg;
		else if (option == 'c')
			options->config_path = optarg;
		else if (option == 'r')
			options->runtime_path = optarg;
		else if (option == 'd')
			options->on_demand = true;
		else if (option == 'g')
			options->is_guest = true;
		else if (option == 'l')
			options->http.listen = optarg;
		else if (option == 'C')
			options->http.certificate_path = optarg;
		else if (option == 'K')
			options->http.key_path = optarg;
		else
			return false;
	}
	return optind == argc && options->volume_path && options->config_path && options->runtime_path;
}

static int serve(void *options, struct fault *fault)
{
	return daemon_run(options, fault);
}

int main(int argc, char **argv)
{
	struct daemon_options options = { 0 };
	struct fault fault;

	log_setup("workfsd", true);
	if (!options_read(argc, argv, &options)) {
		log_line("start the daemon with \"workfs serve\"");
		return 2;
	}
	if (reaper_run(serve, &options, &fault) >= 0)
		return 0;
	log_fault(&fault);
	return 1;
}
