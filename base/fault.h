/*
 * An error that gathers context on its way up, and reads as one sentence:
 *
 *     create context "demo": open ".workfs": Permission denied (choose another folder with --volume)
 *
 * Every function here returns the fault's negative errno, so that a caller can return it in the same line.
 */
#pragma once

#include "base/cleanup.h"

struct fault {
	int code; /* a negative errno; 0 while nothing is wrong */
	char text[1024];
	char remedy[384];
};

#define FAULT_MESSAGE_SIZE (1024 + 384 + 4)

/* Starts a fault with what was being done, and appends the text of code. */
PRINTF_LIKE(3) int fault_set(struct fault *fault, int code, const char *format, ...);

/* Starts a fault whose text is complete without that of code. */
PRINTF_LIKE(3) int fault_say(struct fault *fault, int code, const char *format, ...);

/* Puts the caller's own step in front. */
PRINTF_LIKE(2) int fault_wrap(struct fault *fault, const char *format, ...);

/* Says what the user can do about it. */
PRINTF_LIKE(2) int fault_remedy(struct fault *fault, const char *format, ...);

/* Writes the whole sentence, and returns buffer. */
const char *fault_message(const struct fault *fault, char buffer[FAULT_MESSAGE_SIZE]);

/* The whole sentence, valid until the end of the enclosing block. */
#define FAULT_MESSAGE(fault) fault_message((fault), (char[FAULT_MESSAGE_SIZE]){ 0 })
