/* Asks the loop to run the library, or an exchange's next step. Everything else in the server calls these. */
#include "api/http/internal.h"

#define RUNS_PER_TURN 8

void server_turn(void *data)
{
	struct http_server *server = data;
	MHD_UNSIGNED_LONG_LONG wait_ms;

	/* A run moves one piece for each connection. Deadlines are ours, so a timeout means more work. */
	for (int run = 0; run < RUNS_PER_TURN; run++) {
		MHD_run(server->library);
		if (MHD_get_timeout(server->library, &wait_ms) == MHD_NO)
			return;
	}
	server_kick(server);
}

void server_kick(struct http_server *server)
{
	if (server->library && !loop_timer_is_running(&server->timer))
		loop_timer_start(&server->timer, server->loop, 0, server_turn, server);
}

void exchange_kick(struct exchange *exchange)
{
	if (!loop_timer_is_running(&exchange->timer))
		loop_timer_start(&exchange->timer, exchange->server->loop, 0, exchange->step, exchange);
}
