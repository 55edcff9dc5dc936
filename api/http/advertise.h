/* What a node that listens tells the others, so that they can reach it. */
#pragma once

#include "fs/context/lease.h"

#define ADVERTISE_VARIABLE "WORKFS_ADVERTISE_ADDRESS"

/* Sets the url, from the variable, else from configured, which is optional, else from the URL that is bound.
 */
int advertise_url(const char *bound_url, const char *configured, struct node_address *address,
		  struct fault *fault);

/* Sets the pin, from the first certificate in this PEM text. */
int advertise_pin(const char *certificate, struct node_address *address, struct fault *fault);
