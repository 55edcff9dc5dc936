/* Reads lines of the files in which packages say what they installed. A line is cut up in place. */
#pragma once

#include <stdbool.h>

#define MD5_DIGITS 32

struct conffile {
	char *path; /* beneath /etc, without that */
	char *md5;  /* of the file as its package ships it */
};

/* " /etc/PATH MD5" in dpkg's status, or "MD5  /etc/PATH" in ucf's hashfile. False for any other line. */
bool conffile_parse(char *line, struct conffile *ret);

/* NAME, if the line of tmpfiles.d makes the folder /run/NAME for a user other than root; or NULL. */
char *tmpfiles_parse_service(char *line);
