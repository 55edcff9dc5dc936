#include "sched/peers/peer-auth.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <string.h>

#include "base/cleanup.h"

/* Texts hold no NUL, so ending each with one keeps them apart. The body is there as its hash. */
static bool signature_make(const char *key, const char *const *texts, const char *body, size_t size,
			   char ret[SIGNATURE_SIZE])
{
	AUTO(buffer_clear) struct buffer message = { 0 };
	unsigned char digest[SHA256_DIGEST_LENGTH];

	for (; *texts; texts++) {
		if (buffer_append(&message, *texts, strlen(*texts) + 1) < 0)
			return false;
	}
	if (!SHA256((const unsigned char *)body, size, digest) ||
	    buffer_append(&message, digest, sizeof(digest)) < 0 ||
	    !HMAC(EVP_sha256(), key, (int)strlen(key), (const unsigned char *)buffer_front(&message),
		  buffer_size(&message), digest, NULL))
		return false;
	for (size_t i = 0; i < sizeof(digest); i++)
		snprintf(ret + 2 * i, 3, "%02x", digest[i]);
	return true;
}

bool peer_auth_sign_request(const char *key, const struct envelope *envelope, const char *body, size_t size,
			    char ret[SIGNATURE_SIZE])
{
	const char *texts[] = { "request", envelope->target, envelope->sender, envelope->serial, NULL };

	return signature_make(key, texts, body, size, ret);
}

bool peer_auth_sign_answer(const char *key, const char *request_signature, const struct buffer *body,
			   char ret[SIGNATURE_SIZE])
{
	const char *texts[] = { "answer", request_signature, NULL };

	return signature_make(key, texts, buffer_front(body), buffer_size(body), ret);
}

bool peer_auth_matches(const char *given, const char expected[SIGNATURE_SIZE])
{
	return given && strlen(given) == SIGNATURE_SIZE - 1 &&
	       CRYPTO_memcmp(given, expected, SIGNATURE_SIZE - 1) == 0;
}

static uint64_t *serial_word(struct serials *serials, uint64_t serial)
{
	return &serials->taken[serial % SERIALS_WINDOW / 64];
}

static uint64_t serial_bit(uint64_t serial)
{
	return UINT64_C(1) << serial % 64;
}

bool serials_take(struct serials *serials, uint64_t serial)
{
	if (serial > serials->highest) {
		for (uint64_t i = 0; i < serial - serials->highest && i < SERIALS_WINDOW; i++)
			*serial_word(serials, serial - i) &= ~serial_bit(serial - i);
		serials->highest = serial;
	}
	if (serials->highest - serial >= SERIALS_WINDOW ||
	    (*serial_word(serials, serial) & serial_bit(serial)))
		return false;
	*serial_word(serials, serial) |= serial_bit(serial);
	return true;
}
