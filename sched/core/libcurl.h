/* libcurl, loaded when it is first needed: linking it, and all that it links, would slow every daemon's
 * start. */
#pragma once

#define CURL_DISABLE_TYPECHECK
#include <curl/curl.h>

#include "base/fault.h"

#define LIBCURL_FUNCTIONS(X)                                                                                 \
	X(global_init)                                                                                       \
	X(easy_init)                                                                                         \
	X(easy_setopt)                                                                                       \
	X(easy_perform)                                                                                      \
	X(easy_getinfo)                                                                                      \
	X(easy_header)                                                                                       \
	X(easy_strerror)                                                                                     \
	X(easy_cleanup)                                                                                      \
	X(slist_append)                                                                                      \
	X(slist_free_all)                                                                                    \
	X(multi_init)                                                                                        \
	X(multi_setopt)                                                                                      \
	X(multi_add_handle)                                                                                  \
	X(multi_remove_handle)                                                                               \
	X(multi_assign)                                                                                      \
	X(multi_socket_action)                                                                               \
	X(multi_info_read)                                                                                   \
	X(multi_cleanup)

struct libcurl {
#define LIBCURL_MEMBER(name) __typeof__(curl_##name) *(name);
	LIBCURL_FUNCTIONS(LIBCURL_MEMBER)
};

/* Blocks. The library stays loaded. */
int libcurl_load(struct libcurl *ret, struct fault *fault);

/* For CURLOPT_OPENSOCKETFUNCTION: libcurl's own sockets stay open across exec. */
curl_socket_t libcurl_open_socket(void *data, curlsocktype purpose, struct curl_sockaddr *address);
