#include "api/mcp/session-id.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <stdio.h>
#include <string.h>

#define NONCE_DIGITS (MCP_NONCE_SIZE - 1)
#define TERMS_SIZE (NONCE_DIGITS + 2) /* then a digit each for the version and for elicitation */
#define SIGNATURE_BYTES 16
#define ID_LENGTH (TERMS_SIZE + 2 * SIGNATURE_BYTES)

int session_id_write(const struct mcp_terms *terms, const char *token, char text[SESSION_ID_SIZE])
{
	unsigned char signature[EVP_MAX_MD_SIZE];

	snprintf(text, SESSION_ID_SIZE, "%s%d%d", terms->nonce, terms->version, terms->elicits);
	if (!HMAC(EVP_sha256(), token, (int)strlen(token), (unsigned char *)text, TERMS_SIZE, signature,
		  NULL))
		return -ENOMEM;
	for (size_t i = 0; i < SIGNATURE_BYTES; i++)
		snprintf(text + TERMS_SIZE + 2 * i, 3, "%02x", signature[i]);
	return 0;
}

int session_id_read(const char *text, const char *token, struct mcp_terms *ret)
{
	struct mcp_terms terms = { 0 };
	char expected[SESSION_ID_SIZE];

	if (strlen(text) != ID_LENGTH || strspn(text, "0123456789abcdef") != ID_LENGTH ||
	    text[NONCE_DIGITS] == '0' || text[NONCE_DIGITS] > '0' + MCP_LATEST)
		return -EINVAL;
	memcpy(terms.nonce, text, NONCE_DIGITS);
	terms.version = text[NONCE_DIGITS] - '0';
	terms.elicits = text[NONCE_DIGITS + 1] == '1';
	if (session_id_write(&terms, token, expected) < 0)
		return -ENOMEM;
	if (CRYPTO_memcmp(text, expected, ID_LENGTH) != 0)
		return -EINVAL;
	*ret = terms;
	return 0;
}
