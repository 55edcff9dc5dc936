#include "sched/egress/ca.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <string.h>

#define CA_DAYS 3650 /* longer than any daemon runs */
#define LEAF_DAYS 397
#define SERIAL_BITS 127
#define HOST_SIZE_MAX 253
#define HOST_BYTES "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."

struct ca {
	EVP_PKEY *key;
	X509 *certificate;
	char *pem;
};

struct extension {
	int nid;
	const char *value;
};

DEFINE_AUTO(x509_st, X509_free)
DEFINE_AUTO(evp_pkey_st, EVP_PKEY_free)
DEFINE_AUTO(bio_st, BIO_free)
DEFINE_AUTO(bignum_st, BN_free)
DEFINE_AUTO(asn1_string_st, ASN1_STRING_free)

int ca_fault(struct fault *fault, const char *action)
{
	const char *reason = ERR_reason_error_string(ERR_peek_last_error());

	ERR_clear_error();
	return fault_say(fault, -EIO, "%s: %s", action, reason ? reason : "OpenSSL failed");
}

static EVP_PKEY *key_new(void)
{
	return EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256");
}

static bool name_add(X509 *certificate, const char *field, const char *text)
{
	return X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), field, MBSTRING_ASC,
					  (const unsigned char *)text, -1, -1, 0);
}

/* The subject holds the serial number, so that no two authorities share a name in a client's store. */
static X509 *certificate_new(EVP_PKEY *key, const char *unit, int days)
{
	AUTO(X509_free) X509 *certificate = X509_new();
	AUTO(BN_free) BIGNUM *serial = BN_new();
	bool is_made;
	char *digits;

	if (!key || !certificate || !serial ||
	    !BN_rand(serial, SERIAL_BITS, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY))
		return NULL;
	digits = BN_bn2hex(serial);
	is_made = digits && X509_set_version(certificate, X509_VERSION_3) &&
		  BN_to_ASN1_INTEGER(serial, X509_get_serialNumber(certificate)) &&
		  X509_time_adj_ex(X509_getm_notBefore(certificate), -1, 0, NULL) &&
		  X509_time_adj_ex(X509_getm_notAfter(certificate), days - 1, 0, NULL) &&
		  X509_set_pubkey(certificate, key) && name_add(certificate, "O", "workfs") &&
		  name_add(certificate, "OU", unit) && name_add(certificate, "CN", digits);
	OPENSSL_free(digits);
	return is_made ? TAKE(certificate) : NULL;
}

static bool certificate_sign(X509 *certificate, const struct ca *ca, const struct extension *extensions)
{
	X509V3_CTX context = { 0 };

	if (!X509_set_issuer_name(certificate, X509_get_subject_name(ca->certificate)))
		return false;
	X509V3_set_ctx(&context, ca->certificate, certificate, NULL, NULL, 0);
	for (; extensions->value; extensions++) {
		X509_EXTENSION *made =
			X509V3_EXT_nconf_nid(NULL, &context, extensions->nid, extensions->value);
		bool is_added = made && X509_add_ext(certificate, made, -1);

		X509_EXTENSION_free(made);
		if (!is_added)
			return false;
	}
	return X509_sign(certificate, ca->key, EVP_sha256()) > 0;
}

static char *bio_text(BIO *bio)
{
	char *data = NULL;
	long size = BIO_get_mem_data(bio, &data);

	return size > 0 ? strndup(data, (size_t)size) : NULL;
}

/* Clients that verify strictly want every one of these extensions. */
int ca_new(struct ca **ret, struct fault *fault)
{
	static const struct extension extensions[] = {
		{ NID_basic_constraints, "critical,CA:TRUE,pathlen:0" },
		{ NID_key_usage, "critical,keyCertSign,cRLSign" },
		{ NID_subject_key_identifier, "hash" },
		{ 0 },
	};
	AUTO(ca_free) struct ca *ca = calloc(1, sizeof(*ca));
	AUTO(BIO_free) BIO *bio = BIO_new(BIO_s_mem());

	if (!ca || !bio)
		return fault_set(fault, -ENOMEM, "make the certificate authority");
	ca->key = key_new();
	ca->certificate = certificate_new(ca->key, "credentials authority", CA_DAYS);
	if (ca->certificate && certificate_sign(ca->certificate, ca, extensions) &&
	    PEM_write_bio_X509(bio, ca->certificate))
		ca->pem = bio_text(bio);
	if (!ca->pem)
		return ca_fault(fault, "make the certificate authority");
	*ret = TAKE(ca);
	return 0;
}

void ca_free(struct ca *ca)
{
	if (!ca)
		return;
	EVP_PKEY_free(ca->key);
	X509_free(ca->certificate);
	free(ca->pem);
	free(ca);
}

const char *ca_certificate(const struct ca *ca)
{
	return ca->pem;
}

json_t *ca_to_json(const struct ca *ca)
{
	AUTO(BIO_free) BIO *bio = BIO_new(BIO_s_mem());
	char *key = NULL;
	long size;

	if (!bio || !PEM_write_bio_PrivateKey(bio, ca->key, NULL, NULL, 0, NULL, NULL))
		return NULL;
	size = BIO_get_mem_data(bio, &key);
	return json_pack("{s:s, s:s%}", "certificate", ca->pem, "key", key, (size_t)size);
}

int ca_from_json(const json_t *value, struct ca **ret, struct fault *fault)
{
	const char *certificate = json_string_value(json_object_get(value, "certificate"));
	const char *key = json_string_value(json_object_get(value, "key"));
	AUTO(BIO_free) BIO *certificate_bio = certificate ? BIO_new_mem_buf(certificate, -1) : NULL;
	AUTO(BIO_free) BIO *key_bio = key ? BIO_new_mem_buf(key, -1) : NULL;
	AUTO(ca_free) struct ca *ca = calloc(1, sizeof(*ca));
	char no_password[] = "";

	if (!certificate || !key)
		return fault_say(fault, -EINVAL, "the certificate authority lacks its certificate or key");
	if (!ca || !certificate_bio || !key_bio)
		return fault_set(fault, -ENOMEM, "read the certificate authority");
	ca->pem = strdup(certificate);
	ca->certificate = PEM_read_bio_X509(certificate_bio, NULL, NULL, no_password);
	ca->key = PEM_read_bio_PrivateKey(key_bio, NULL, NULL, no_password);
	if (!ca->pem || !ca->certificate || !ca->key || !X509_check_private_key(ca->certificate, ca->key))
		return ca_fault(fault, "read the certificate authority");
	*ret = TAKE(ca);
	return 0;
}

/* Writes "IP:..." or "DNS:...". Nothing else of OpenSSL's syntax, such as a comma, gets through. */
static bool alternative_name(const char *host, char *out, size_t out_size)
{
	AUTO(ASN1_STRING_free) ASN1_OCTET_STRING *address = NULL;
	size_t size = strlen(host);
	char bare[HOST_SIZE_MAX + 1];

	if (size > 2 && host[0] == '[' && host[size - 1] == ']') {
		host++;
		size -= 2;
	} else if (size > 0 && host[size - 1] == '.') {
		size--;
	}
	if (size == 0 || size > HOST_SIZE_MAX)
		return false;
	*(char *)mempcpy(bare, host, size) = 0;
	if (strspn(bare, "0123456789abcdefABCDEF.:") == size)
		address = a2i_IPADDRESS(bare);
	snprintf(out, out_size, "%s:%s", address ? "IP" : "DNS", bare);
	return address || strspn(bare, HOST_BYTES) == size;
}

int ca_issue(const struct ca *ca, const char *host, X509 **ret_certificate, EVP_PKEY **ret_key,
	     struct fault *fault)
{
	char name[sizeof("DNS:") + HOST_SIZE_MAX];
	const struct extension extensions[] = {
		{ NID_basic_constraints, "critical,CA:FALSE" },
		{ NID_key_usage, "critical,digitalSignature" },
		{ NID_ext_key_usage, "serverAuth" },
		{ NID_subject_key_identifier, "hash" },
		{ NID_authority_key_identifier, "keyid:always" },
		{ NID_subject_alt_name, name },
		{ 0 },
	};
	AUTO(EVP_PKEY_free) EVP_PKEY *key = NULL;
	AUTO(X509_free) X509 *certificate = NULL;

	if (!alternative_name(host, name, sizeof(name)))
		return fault_say(fault, -EINVAL, "make a certificate: \"%.300s\" is no host name or address",
				 host);
	key = key_new();
	certificate = certificate_new(key, "proxy", LEAF_DAYS);
	if (!certificate || !certificate_sign(certificate, ca, extensions))
		return ca_fault(fault, "make a certificate");
	*ret_certificate = TAKE(certificate);
	*ret_key = TAKE(key);
	return 0;
}
