#include "sched/proxy/tunnel-hello.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <string.h>

/* RFC 6066: the list's size in two bytes, the name's type in one, and its size in two. */
#define NAME_OFFSET 5

struct finding {
	enum hello result;
	char *name;
};

static enum hello take_name(const unsigned char *list, size_t size, char *name)
{
	size_t length = size - NAME_OFFSET;

	if (size <= NAME_OFFSET || length >= HELLO_NAME_SIZE || list[2] != TLSEXT_NAMETYPE_host_name ||
	    (size_t)(list[3] << 8 | list[4]) != length || memchr(list + NAME_OFFSET, 0, length))
		return HELLO_BROKEN;
	memcpy(name, list + NAME_OFFSET, length);
	name[length] = 0;
	return HELLO_NAMED;
}

static int on_hello(SSL *ssl, int *alert, void *data)
{
	struct finding *finding = data;
	const unsigned char *list;
	size_t size;

	if (SSL_client_hello_get0_ext(ssl, TLSEXT_TYPE_server_name, &list, &size))
		finding->result = take_name(list, size, finding->name);
	else
		finding->result = HELLO_UNNAMED;
	*alert = SSL_AD_USER_CANCELLED;
	return SSL_CLIENT_HELLO_ERROR;
}

static void start_handshake(SSL *ssl, const void *data, size_t size, struct finding *finding)
{
	BIO *in = BIO_new_mem_buf(data, (int)size), *out = BIO_new(BIO_s_null());

	SSL_set_bio(ssl, in, out);
	if (!in || !out)
		return;
	BIO_set_mem_eof_return(in, -1);
	if (SSL_get_error(ssl, SSL_accept(ssl)) == SSL_ERROR_WANT_READ && size < HELLO_SIZE_LIMIT)
		finding->result = HELLO_PARTIAL;
}

enum hello hello_read(const void *data, size_t size, char name[HELLO_NAME_SIZE])
{
	struct finding finding = { HELLO_BROKEN, name };
	const unsigned char *bytes = data;
	SSL_CTX *context;
	SSL *ssl;

	if (size && (bytes[0] < SSL3_RT_CHANGE_CIPHER_SPEC || bytes[0] > SSL3_RT_APPLICATION_DATA))
		return HELLO_UNNAMED;
	if (size < 2)
		return HELLO_PARTIAL;
	if (bytes[1] != SSL3_VERSION_MAJOR)
		return HELLO_UNNAMED;
	name[0] = 0;
	context = SSL_CTX_new(TLS_server_method());
	if (context)
		SSL_CTX_set_client_hello_cb(context, on_hello, &finding);
	ssl = context ? SSL_new(context) : NULL;
	if (ssl)
		start_handshake(ssl, data, size < HELLO_SIZE_LIMIT ? size : HELLO_SIZE_LIMIT, &finding);
	SSL_free(ssl);
	SSL_CTX_free(context);
	ERR_clear_error();
	return finding.result;
}
