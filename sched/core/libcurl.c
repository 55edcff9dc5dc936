#include "sched/core/libcurl.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdbool.h>

#define LIBRARY "libcurl.so.4"

int libcurl_load(struct libcurl *ret, struct fault *fault)
{
	void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
	struct libcurl curl;
	bool is_whole = true;

	if (!library)
		return fault_say(fault, -ELIBACC, "%s", dlerror());
#define LIBCURL_FIND(name) is_whole &= (curl.name = dlsym(library, "curl_" #name)) != NULL;
	LIBCURL_FUNCTIONS(LIBCURL_FIND)
	if (!is_whole)
		return fault_say(fault, -ELIBBAD, LIBRARY " is older than 7.84");
	if (curl.global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
		return fault_say(fault, -ELIBBAD, LIBRARY " could not be set up");
	*ret = curl;
	return 0;
}

curl_socket_t libcurl_open_socket(void *data, curlsocktype purpose, struct curl_sockaddr *address)
{
	(void)data;
	(void)purpose;
	return socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
}
