/* Takes the certificates out of a text in PEM form, so that a key or a note in the same file stays behind. */
#pragma once

#include "base/buffer.h"

/* Appends each certificate, with a line feed after it. There may be none. 0 or -ENOMEM. */
int pem_extract_certificates(const char *text, struct buffer *out);
