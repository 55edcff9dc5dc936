#include "api/http/advertise.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <openssl/pem.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <string.h>

#define DIGITS "0123456789"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-_" DIGITS
#define HOST_SIZE 254
#define PIN_PREFIX "sha256//"

static bool is_ipv6(const char *text, size_t size)
{
	char copy[INET6_ADDRSTRLEN];
	struct in6_addr address;

	snprintf(copy, sizeof(copy), "%.*s", (int)size, text);
	return size < sizeof(copy) && inet_pton(AF_INET6, copy, &address) == 1;
}

/* The size of the name or address, brackets included, that text starts with. 0: there is none. */
static size_t host_size(const char *text)
{
	size_t size = text[0] == '[' ? strcspn(text, "]") : strspn(text, NAME_CHARACTERS);

	if (text[0] == '[')
		return text[size] && is_ipv6(text + 1, size - 1) ? size + 1 : 0;
	return size < HOST_SIZE ? size : 0;
}

static bool is_port(const char *text)
{
	long port = strtol(text, NULL, 10);

	return strlen(text) <= 5 && !text[strspn(text, DIGITS)] && port > 0 && port <= UINT16_MAX;
}

/* The first IPv4 address that leads out of this host, or else its name. */
static void host_guess(char host[HOST_SIZE])
{
	struct ifaddrs *all = NULL;

	gethostname(host, HOST_SIZE - 1);
	if (getifaddrs(&all) < 0)
		return;
	for (const struct ifaddrs *one = all; one; one = one->ifa_next) {
		if (one->ifa_addr && one->ifa_addr->sa_family == AF_INET &&
		    (one->ifa_flags & (IFF_RUNNING | IFF_LOOPBACK)) == IFF_RUNNING) {
			inet_ntop(AF_INET, &((const struct sockaddr_in *)one->ifa_addr)->sin_addr, host,
				  HOST_SIZE);
			break;
		}
	}
	freeifaddrs(all);
}

int advertise_url(const char *bound_url, const char *configured, struct node_address *address,
		  struct fault *fault)
{
	const char *variable = getenv(ADVERTISE_VARIABLE),
		   *given = variable && variable[0] ? variable : configured;
	const char *bound = strstr(bound_url, "//") + 2, *port = strrchr(bound, ':');
	bool is_any = strncmp(bound, "0.0.0.0:", 8) == 0 || strncmp(bound, "[::]:", 5) == 0;
	int scheme_size = (int)(bound - bound_url);
	size_t size = given ? host_size(given) : 0;
	char host[HOST_SIZE] = "";

	if (!given && !is_any) {
		snprintf(address->url, sizeof(address->url), "%s", bound_url);
	} else if (!given) {
		host_guess(host);
		snprintf(address->url, sizeof(address->url), "%.*s%s%s", scheme_size, bound_url, host, port);
	} else if (is_ipv6(given, strlen(given))) {
		snprintf(address->url, sizeof(address->url), "%.*s[%s]%s", scheme_size, bound_url, given,
			 port);
	} else if (size > 0 && (!given[size] || (given[size] == ':' && is_port(given + size + 1)))) {
		snprintf(address->url, sizeof(address->url), "%.*s%s%s", scheme_size, bound_url, given,
			 given[size] ? "" : port);
	} else {
		return fault_say(
			fault, -EINVAL, "%s must be HOST or HOST:PORT, such as 10.0.0.7, not \"%.300s\"",
			given == variable ? ADVERTISE_VARIABLE : "\"advertise_address\" in workfs.json",
			given);
	}
	return 0;
}

int advertise_pin(const char *certificate, struct node_address *address, struct fault *fault)
{
	BIO *text = BIO_new_mem_buf(certificate, -1);
	X509 *parsed = text ? PEM_read_bio_X509(text, NULL, NULL, NULL) : NULL;
	unsigned char *key = NULL, digest[SHA256_DIGEST_LENGTH];
	int size = parsed ? i2d_X509_PUBKEY(X509_get_X509_PUBKEY(parsed), &key) : -1;
	bool is_hashed = size > 0 && SHA256(key, size, digest);

	OPENSSL_free(key);
	X509_free(parsed);
	BIO_free(text);
	if (!is_hashed)
		return fault_say(fault, -EINVAL, "the public key of the TLS certificate can't be read");
	memcpy(address->pin, PIN_PREFIX, sizeof(PIN_PREFIX));
	EVP_EncodeBlock((unsigned char *)address->pin + strlen(PIN_PREFIX), digest, sizeof(digest));
	return 0;
}
