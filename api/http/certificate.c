#include "api/http/certificate.h"

#include <fcntl.h>
#include <string.h>

#define PEM_SIZE_MAX (1 << 20)

/* Appends the file and a NUL. */
static int pem_read(const char *path, const char *what, struct buffer *text, struct fault *fault)
{
	AUTO(close) int fd = errno_result(open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
	int r = fd < 0 ? fd : 1;

	while (r > 0)
		r = buffer_size(text) > PEM_SIZE_MAX ? -EFBIG : buffer_read(text, fd, 16384);
	if (r == 0)
		r = buffer_append(text, "", 1);
	return r < 0 ? fault_set(fault, r, "read the TLS %s \"%s\"", what, path) : 0;
}

static int certificate_parse(struct certificate *certificate)
{
	const char *chain = buffer_front(&certificate->chain), *key = buffer_front(&certificate->key);
	gnutls_datum_t chain_data = { (unsigned char *)chain, strlen(chain) };
	gnutls_datum_t key_data = { (unsigned char *)key, strlen(key) };
	int r = gnutls_certificate_allocate_credentials(&certificate->credentials);

	if (r < 0)
		return r;
	return gnutls_certificate_set_x509_key_mem(certificate->credentials, &chain_data, &key_data,
						   GNUTLS_X509_FMT_PEM);
}

int certificate_load(const char *chain_path, const char *key_path, struct certificate **ret,
		     struct fault *fault)
{
	AUTO(certificate_unref) struct certificate *certificate = calloc(1, sizeof(*certificate));
	int r;

	if (!certificate)
		return fault_set(fault, -ENOMEM, "read the TLS certificate");
	certificate->references = 1;
	if (!chain_path || !key_path)
		return fault_say(fault, -EINVAL, "TLS needs both a certificate and a key");
	if (pem_read(chain_path, "certificate", &certificate->chain, fault) < 0 ||
	    pem_read(key_path, "key", &certificate->key, fault) < 0)
		return fault->code;
	r = certificate_parse(certificate);
	if (r < 0) {
		fault_say(fault, -EINVAL, "use the TLS certificate \"%s\" with the key \"%s\": %s",
			  chain_path, key_path, gnutls_strerror(r));
		return fault_remedy(fault, "both must be PEM, and the key must have no password");
	}
	*ret = TAKE(certificate);
	return 0;
}

struct certificate *certificate_ref(struct certificate *certificate)
{
	certificate->references++;
	return certificate;
}

void certificate_unref(struct certificate *certificate)
{
	if (!certificate || --certificate->references > 0)
		return;
	if (certificate->credentials)
		gnutls_certificate_free_credentials(certificate->credentials);
	buffer_clear(&certificate->chain);
	buffer_clear(&certificate->key);
	free(certificate);
}
