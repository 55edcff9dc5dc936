/* JKS, since Java trusts a certificate in PKCS #12 only with an attribute that OpenSSL 3.0 can't write. */
#include "sched/egress/keystore.h"

#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/pem.h>
#include <stdio.h>
#include <string.h>

#include "base/cleanup.h"

#define MAGIC 0xfeedfeed
#define VERSION 2
#define TRUSTED_CERTIFICATE 2
#define SHA1_SIZE 20

/* The checksum begins with the password in UTF-16, and a phrase that is part of the format. */
static const char checksum_start[] = "\0c\0h\0a\0n\0g\0e\0i\0t"
				     "Mighty Aphrodite";

static int put_number(struct buffer *out, uint64_t number, size_t size)
{
	uint64_t big = htobe64(number);

	return buffer_append(out, (char *)&big + sizeof(big) - size, size);
}

static int put_bytes(struct buffer *out, const void *data, size_t size, size_t size_size)
{
	return put_number(out, size, size_size) ?: buffer_append(out, data, size);
}

static int put_entry(struct buffer *out, unsigned number, const unsigned char *der, size_t size)
{
	char alias[24];
	int r = put_number(out, TRUSTED_CERTIFICATE, 4);

	r = r ?: put_bytes(out, alias, snprintf(alias, sizeof(alias), "workfs-%u", number), 2);
	r = r ?: put_number(out, 0, 8); /* when it was added */
	r = r ?: put_bytes(out, "X.509", strlen("X.509"), 2);
	return r ?: put_bytes(out, der, size, 4);
}

/* Returns their number. */
static int put_entries(struct buffer *out, const char *pem)
{
	BIO *text = BIO_new_mem_buf(pem, -1);
	int count = 0, r = text ? 0 : -ENOMEM;
	unsigned char *der;
	long size;

	while (r == 0 && PEM_bytes_read_bio(&der, &size, NULL, PEM_STRING_X509, text, NULL, NULL)) {
		r = put_entry(out, count++, der, size);
		OPENSSL_free(der);
	}
	BIO_free(text);
	ERR_clear_error();
	return r ?: count;
}

int keystore_from_pem(const char *pem, struct buffer *out)
{
	AUTO(buffer_clear) struct buffer entries = { 0 };
	AUTO(buffer_clear) struct buffer summed = { 0 };
	const size_t skipped = sizeof(checksum_start) - 1;
	unsigned char sum[SHA1_SIZE];
	int count = put_entries(&entries, pem);
	int r = count < 0 ? count : buffer_append(&summed, checksum_start, skipped);

	r = r ?: put_number(&summed, MAGIC, 4) ?: put_number(&summed, VERSION, 4) ?: put_number(&summed, count, 4);
	r = r ?: buffer_append(&summed, buffer_front(&entries), buffer_size(&entries));
	if (r < 0 || !EVP_Digest(buffer_front(&summed), buffer_size(&summed), sum, NULL, EVP_sha1(), NULL))
		return -ENOMEM;
	r = buffer_append(out, buffer_front(&summed) + skipped, buffer_size(&summed) - skipped);
	return r ?: buffer_append(out, sum, sizeof(sum));
}
