#include <string.h>

#include "base/jsonx.h"
#include "sched/peers/peer-message.h"
#include "tests/fuzz/fuzz.h"

/* A message that was read says the same when it is written and read again. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO(json_decref) json_t *json = json_loadb((const char *)data, size, 0, NULL);
	AUTO(peer_message_clear) struct peer_message message = { 0 };
	AUTO(peer_message_clear) struct peer_message again = { 0 };
	AUTO(json_decref) json_t *written = NULL;
	struct peer_opening opening = { 0 };
	struct caller caller = { 0 };

	if (peer_message_read(json, &message) < 0)
		return 0;
	if (peer_opening_read(message.opening, &caller, &opening) >= 0 && caller.principal.role > ROLE_SOCKET)
		abort();
	json_decref(opening.params);
	caller_clear(&caller);
	written = peer_message_to_json(&message, "demo");
	if (!peer_message_is_ours(written) || peer_message_read(written, &again) < 0 ||
	    again.taken != message.taken || strcmp(again.call, message.call) != 0 ||
	    (message.input_serial && buffer_size(&again.input) != buffer_size(&message.input)))
		abort();
	return 0;
}
