/* A token as its holder has it: "wfs_", 16 hex digits that are its public id, "_", and 64 secret ones. */
#pragma once

#include "sched/core/principal.h"

#define TOKEN_TEXT_SIZE 86
#define TOKEN_HASH_SIZE 65

int token_text_new(char text[TOKEN_TEXT_SIZE]);

/* Gives the id, and the SHA-256 of the whole text in hex. -EINVAL: it does not have the form. */
int token_text_read(const char *text, char id[TOKEN_ID_SIZE], char hash[TOKEN_HASH_SIZE]);

bool token_is_id(const char *text);

/* In constant time. stored may be NULL. */
bool token_hash_matches(const char hash[TOKEN_HASH_SIZE], const char *stored);
