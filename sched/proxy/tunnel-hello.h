/* Finds the server's name in the first bytes that a job sends through a tunnel. OpenSSL reads them. */
#pragma once

#include <stddef.h>

#define HELLO_SIZE_LIMIT (64U << 10)
#define HELLO_NAME_SIZE 256

enum hello {
	HELLO_PARTIAL, /* call again with more */
	HELLO_UNNAMED, /* not TLS, or TLS without a name */
	HELLO_NAMED,
	HELLO_BROKEN, /* begins as TLS, but has no readable ClientHello within the limit */
};

enum hello hello_read(const void *data, size_t size, char name[HELLO_NAME_SIZE]);
