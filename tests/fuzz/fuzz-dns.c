#include <string.h>

#include "sched/loopback/dns.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct dns_message message = { .size = size < NS_PACKETSZ ? size : NS_PACKETSZ };
	struct dns_question question;
	char again[HOST_SIZE];

	memcpy(message.data, data, message.size);
	if (!dns_read_query(&message, &question))
		return 0;
	if (question.host[0] && (!host_normalize(question.host, again) || strcmp(question.host, again) != 0))
		abort();
	dns_make_reply(&message, ns_r_noerror, &(struct in_addr){ 1 });
	if (message.size > sizeof(message.data) || dns_read_query(&message, &question))
		abort();
	return 0;
}
