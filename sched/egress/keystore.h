/* Java reads no PEM bundle, so jobs get the same certificates as a key store too. */
#pragma once

#include "base/buffer.h"

/* Appends a JKS file that trusts each certificate in pem, with Java's usual password, "changeit". Or -ENOMEM.
 */
int keystore_from_pem(const char *pem, struct buffer *out);
