#include "api/calls/token-text.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <string.h>

#include "base/io.h"

#define HEX "0123456789abcdef"
#define PREFIX "wfs_"
#define ID_AT (sizeof(PREFIX) - 1)
#define ID_DIGITS (TOKEN_ID_SIZE - 1)
#define SECRET_AT (ID_AT + ID_DIGITS + 1)
#define SECRET_DIGITS (TOKEN_TEXT_SIZE - 1 - SECRET_AT)

int token_text_new(char text[TOKEN_TEXT_SIZE])
{
	int r = io_random_hex(text, TOKEN_TEXT_SIZE);

	memcpy(text, PREFIX, ID_AT);
	text[SECRET_AT - 1] = '_';
	return r;
}

int token_text_read(const char *text, char id[TOKEN_ID_SIZE], char hash[TOKEN_HASH_SIZE])
{
	unsigned char digest[SHA256_DIGEST_LENGTH];

	if (strnlen(text, TOKEN_TEXT_SIZE) != TOKEN_TEXT_SIZE - 1 || strncmp(text, PREFIX, ID_AT) != 0 ||
	    strspn(text + ID_AT, HEX) != ID_DIGITS || text[SECRET_AT - 1] != '_' ||
	    strspn(text + SECRET_AT, HEX) != SECRET_DIGITS)
		return -EINVAL;
	if (!SHA256((const unsigned char *)text, TOKEN_TEXT_SIZE - 1, digest))
		return -EIO;
	snprintf(id, TOKEN_ID_SIZE, "%.*s", ID_DIGITS, text + ID_AT);
	for (size_t i = 0; i < sizeof(digest); i++) {
		hash[2 * i] = HEX[digest[i] >> 4];
		hash[2 * i + 1] = HEX[digest[i] & 15];
	}
	hash[TOKEN_HASH_SIZE - 1] = '\0';
	return 0;
}

bool token_is_id(const char *text)
{
	return strspn(text, HEX) == ID_DIGITS && !text[ID_DIGITS];
}

bool token_hash_matches(const char hash[TOKEN_HASH_SIZE], const char *stored)
{
	return stored && strlen(stored) == TOKEN_HASH_SIZE - 1 &&
	       CRYPTO_memcmp(hash, stored, TOKEN_HASH_SIZE - 1) == 0;
}
