#include "sched/egress/tls.h"

#include <string.h>

DEFINE_AUTO(x509_st, X509_free)
DEFINE_AUTO(evp_pkey_st, EVP_PKEY_free)

/* offer is a list of names, each after its length. A client that can't speak HTTP/1.1 learns so at once. */
static int choose_protocol(SSL *ssl, const unsigned char **ret, unsigned char *ret_size,
			   const unsigned char *offer, unsigned size, void *data)
{
	(void)ssl;
	(void)data;
	for (unsigned at = 0; at < size && offer[at] < size - at; at += 1U + offer[at]) {
		if (offer[at] == strlen("http/1.1") && !memcmp(offer + at + 1, "http/1.1", offer[at])) {
			*ret = offer + at + 1;
			*ret_size = offer[at];
			return SSL_TLSEXT_ERR_OK;
		}
	}
	return SSL_TLSEXT_ERR_ALERT_FATAL;
}

int tls_server_context(const struct ca *ca, const char *host, SSL_CTX **ret, struct fault *fault)
{
	AUTO(SSL_CTX_free) SSL_CTX *context = NULL;
	AUTO(X509_free) X509 *certificate = NULL;
	AUTO(EVP_PKEY_free) EVP_PKEY *key = NULL;

	if (ca_issue(ca, host, &certificate, &key, fault) < 0)
		return fault->code;
	context = SSL_CTX_new(TLS_server_method());
	if (!context || !SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION) ||
	    !SSL_CTX_use_certificate(context, certificate) || !SSL_CTX_use_PrivateKey(context, key))
		return ca_fault(fault, "set up TLS");
	SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
	SSL_CTX_set_num_tickets(context, 0);
	SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
	SSL_CTX_set_alpn_select_cb(context, choose_protocol, NULL);
	*ret = TAKE(context);
	return 0;
}
