/* The forms in which a secret travels. Each returns a malloc'd text, or NULL for want of memory. */
#pragma once

enum encoding {
	ENCODING_QUERY,       /* %XX for all but letters, digits and "-._~". This is what we send. */
	ENCODING_QUERY_LOWER, /* the same with %xx */
	ENCODING_FORM,        /* "+" for a space */
	ENCODING_PATH,        /* "/" is left */
	ENCODING_JSON,        /* a backslash before each quote and backslash */
	ENCODING_JSON_SLASH,  /* and before each "/" */
	ENCODING_COUNT
};

char *encode_text(const char *text, enum encoding encoding);
char *encode_base64(const char *text);

/* Padding is optional. What is not base64, or holds a NUL, gives "". */
char *decode_base64(const char *text);
