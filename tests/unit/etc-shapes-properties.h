/* A sample of each shape of /etc that is read as text. The unit test and the fuzz target share them. */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "base/cleanup.h"
#include "sched/system/etc-shapes.h"

#define CERTIFICATE "-----BEGIN CERTIFICATE-----\nMIIB\n-----END CERTIFICATE-----"

/* The shape keeps all of the first text, and none of the second, which is much like it. */
static const struct shape_sample {
	const char *path, *kept, *dropped;
} shape_samples[] = {
	{ "ld.so.conf.d/a.conf", "/opt/lib", "/SECRET words" },
	{ "os-release", "VERSION_ID=\"12\"", "NAME=a:SECRET@b" },
	{ "services", "http\t80/tcp\twww", "SECRET tcp" },
	{ "mime.types", "text/html\thtml htm", "text/html; curl a:SECRET@b" },
	{ "inputrc", "set input-meta on", "\"\\C-p\": \"SECRET\"" },
	{ "ssl/certs/a.pem", CERTIFICATE, "-----BEGIN CERTIFICATE-----\nMIIB\nSECRET" },
	{ "ssl/openssl.cnf", "MinProtocol = TLSv1.2", "input_password = SECRET" },
	{ "ssl/openssl.cnf", "CipherString = DEFAULT:@SECLEVEL=1", "CipherString = a:SECRET@b" },
	{ "java-17/security/java.security", "jdk.tls.disabledAlgorithms=SSLv3, \\\n  RC4",
	  "policy.url.3=\\\n  https://a:SECRET@b/" },
	{ "java-17/net.properties", "jdk.http.auth.tunneling.disabledSchemes=Basic",
	  "http.proxyPassword=SECRET" },
	{ "java-17/security/java.policy", "permission java.util.PropertyPermission\n  \"os.name\", \"read\";",
	  "keystore \"SECRET\";" },
	{ "java-17/jvm-amd64.cfg", "-server KNOWN", "-server SECRET" },
	{ "java-17/security/blocked.certs", "Algorithm=SHA-256", "00SECRET" },
	{ "maven/m2.conf", "load ${maven.home}/lib/*.jar", "set password SECRET" },
	{ "php/8.2/cli/php.ini", "memory_limit = 1G", "mysqli.default_pw = SECRET" },
	{ "perl/XML/SAX/ParserDetails.ini", "[XML::SAX::PurePerl]", "http://SECRET/ = 1" },
	{ "R/Renviron", "R_LIBS_USER=${R_LIBS_USER:-'%U'}", "GITHUB_PAT=SECRET" },
	{ "R/ldpaths", ": ${JAVA_HOME=/usr/lib/jvm/default-java}", "export KEY=SECRET" },
	{ "R/Makeconf", "CFLAGS = -g -O2", "KEY = SECRET" },
	{ "mono/config", "<dllmap dll=\"libc\"\n  target=\"libc.so.6\"/>", "<add key=\"SECRET\"/>" },
	{ "fonts/fonts.conf", "<dir prefix=\"xdg\">fonts</dir>", "<!-- <dir>/SECRET</dir> -->" },
	{ "ImageMagick-6/policy.xml", "<policy domain=\"coder\" rights=\"none\" pattern=\"PS\" />",
	  "<policy domain=\"cache\" name=\"shared-secret\" value=\"SECRET\"/>" },
	{ "texmf/web2c/texmf.cnf", "main_memory = 5000000", "% main_memory = SECRET" },
	{ "sgml/catalog", "CATALOG /etc/sgml/a.cat", "CATALOG http://SECRET/" },
	{ "xml/catalog", "<nextCatalog catalog=\"file:///a.xml\"/>",
	  "<nextCatalog catalog=\"//a:SECRET@b\"/>" },
};

/* What stands between these marks is not in force, or not everywhere. Each path is one of the samples'. */
static const struct enclosure {
	const char *reason, *path, *before, *after;
} enclosures[] = {
	{ "a block comment", "java-17/security/java.policy", "/* off\n", "\n*/" },
	{ "one after a statement", "java-17/security/java.policy", "keystore \"a\"; /*\n", "\n*/" },
	{ "an unknown grant", "java-17/security/java.policy", "grant signedBy \"a\" {\n", "\n};" },
	{ "a continued property", "java-17/security/java.security", "site=a\\\r\n", "" },
	{ "a continued line", "ssl/openssl.cnf", "site = a\\\n", "" },
	{ "a continued comment", "R/Makeconf", "# off \\\n", "" },
	{ "a continued variable", "R/Renviron", "SITE=a\\\n", "" },
	{ "a continued entry", "mime.types", "site/a; \\\n", "" },
	{ "a continued path", "texmf/web2c/texmf.cnf", "SITE = a\\\n", "" },
	{ "an unknown section", "ssl/openssl.cnf", "[ a site ]\n", "" },
	{ "another realm", "maven/m2.conf", "[site]\n", "" },
	{ "one folder's section", "php/8.2/cli/php.ini", "[PATH=/srv]\n", "" },
	{ "a string of several lines", "php/8.2/cli/php.ini", "site = \"a\n", "\n\"" },
	{ "one in the shell", "os-release", "SITE='a\n", "\n'" },
	{ "here-text", "R/ldpaths", ": <<END\n", "\nEND" },
	{ "a function", "R/ldpaths", "unused() {\n", "\n}" },
	{ "a condition", "R/Makeconf", "ifdef SITE\n", "\nendif" },
	{ "a definition", "R/Makeconf", "define SITE =\n", "\nendef" },
	{ "one program's keys", "inputrc", "$if Bash\n", "\n$endif" },
	{ "a comment in SGML", "sgml/catalog", "-- off\n", "\n--" },
	{ "an unknown element", "xml/catalog", "<group xml:base=\"a/>\"><a/>", "</group>" },
	{ "character data", "fonts/fonts.conf", "<![CDATA[ > ", "]]>" },
	{ "an instruction", "mono/config", "<?off > ", "?>" },
	{ "an entity", "ImageMagick-6/policy.xml", "<!DOCTYPE a [<!ENTITY off '", "'>]>" },
};

static inline const struct shape_sample *sample_find(const char *path)
{
	const struct shape_sample *sample = shape_samples;

	while (strcmp(sample->path, path) != 0)
		sample++;
	return sample;
}

/* Whether each line of the parts stands in the text, and in the same order. */
static inline bool parts_come_from(const struct buffer *parts, const char *text)
{
	const char *at = buffer_front(parts), *end = at + buffer_size(parts);

	while (at < end) {
		const char *line_end = memchr(at, '\n', end - at);

		text = line_end ? memmem(text, strlen(text), at, line_end - at) : NULL;
		if (!text)
			return false;
		text += line_end - at;
		at = line_end + 1;
	}
	return true;
}
