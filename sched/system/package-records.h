/* Reads lines of the files in which packages say what they installed. A line is cut up in place. */
#pragma once

#include <stdbool.h>

#define MD5_DIGITS 32
#define DPKG_FOLDER "/var/lib/dpkg"
#define DPKG_STATUS DPKG_FOLDER "/status"

struct package_record {
	const char *name;
	const char *md5; /* of the file as its package ships it */
};

/* " /etc/NAME MD5" in dpkg's status, or "MD5  /etc/NAME" in ucf's hashfile. False for any other line. */
bool conffile_parse(char *line, struct package_record *ret);

/* "MD5  var/NAME" in a package's md5sums. */
bool var_file_parse(char *line, struct package_record *ret);

/* "Package: NAME" in dpkg's status. The checksum is empty. */
bool package_name_parse(char *line, struct package_record *ret);

/* NAME, if the line of tmpfiles.d makes the folder /run/NAME for a user other than root; or NULL. */
char *tmpfiles_parse_service(char *line);
