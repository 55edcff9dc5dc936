#include "sched/system/etc-shapes.h"

#include <regex.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/glob.h"
#include "sched/system/pem.h"

enum shape_kind {
	LINES,        /* what the expression matches at the start of a line, after any blanks */
	ELEMENTS,     /* what it matches at a "<" that is in no comment */
	CERTIFICATES, /* in PEM */
	KEYSTORE,     /* all of one of Java's, if that has no key */
	WHOLE,        /* one fact about the machine, or what a tool compiled */
};

#define PATTERNS_MAX 7

struct etc_shape {
	const char *patterns[PATTERNS_MAX]; /* as in base/glob.h; each starts with a plain character */
	enum shape_kind kind;
	const char *expression;
};

/* No value has an "@", so none is an address with a password. A comment after one is cut off at its mark. */
#define VALUE "[ \t]*=[^#;@]*([#;]|$)"
#define CIPHERS_VALUE "[ \t]*=([^#;@]|@SECLEVEL=[0-5]|@STRENGTH)*([#;]|$)"
#define JAVA_VALUE "[ \t]*=([^\\@]|\\\\[\n:=])*$"
#define PATH "[-+:/._${}*A-Za-z0-9]*"
#define NAME "[-+._A-Za-z0-9]+"
#define REST "[._A-Za-z0-9]*"

static const struct etc_shape shapes[] = {
	{ { "ld.so.cache", "localtime", "timezone", "papersize", "debian_version" }, WHOLE, NULL },
	{ { "ld.so.conf", "ld.so.conf.d/*.conf", "ld.so.preload", "ld-musl-*.path", "shells" },
	  LINES,
	  "(include |/)" PATH "$" },
	{ { "os-release" },
	  LINES,
	  "((PRETTY_|CPE_)?NAME|ID(_LIKE)?|(VERSION|VARIANT|PLATFORM|BUILD)(_ID)?|[A-Z]+_CODENAME)" VALUE },
	{ { "protocols", "services" }, LINES, NAME "[ \t]+[0-9]+(/[a-z]+)?([ \t]+" NAME ")*[ \t]*(#|$)" },
	{ { "mime.types", "mailcap" },
	  LINES,
	  "(application|audio|font|image|message|model|text|video)/(" NAME "|\\*)([ \t]+" NAME
	  ")*(;[^@]*)?$" },
	{ { "inputrc" }, LINES, "set [-a-z]+ [a-z]+$|\"[^\"]+\": [-a-z]+$|\\$(if [-=a-z]+|else|endif)$" },

	{ { "ssl/certs/java/cacerts", "pki/**/java/cacerts", "java*/**/cacerts",
	    "ca-certificates/extracted/java-cacerts.jks" },
	  KEYSTORE,
	  NULL },
	{ { "ssl/certs/*", "ssl/cert.pem", "pki/tls/cert.pem", "pki/tls/certs/*", "pki/ca-trust/**/*",
	    "ca-certificates/extracted/**/*" },
	  CERTIFICATES,
	  NULL },
	{ { "ssl/openssl.cnf", "ssl/fipsmodule.cnf", "pki/tls/openssl.cnf",
	    "crypto-policies/back-ends/openssl*.config" },
	  LINES,
	  "\\[ *" NAME " *]|\\.include[ =]+" PATH "$|(openssl_conf|providers|ssl_conf|alg_section|"
	  "system_default|default(_properties|_bits|_md)?|base|legacy|fips|activate|(module|install)-[a-z]+|"
	  "(D?TLS\\.)?M(in|ax)Protocol|Ciphersuites|Options|Groups|SignatureAlgorithms|string_mask|"
	  "distinguished_name|x509_extensions|commonName|(subject|authority)KeyIdentifier|basicConstraints|"
	  "keyUsage)" VALUE "|CipherString" CIPHERS_VALUE },

	{ { "java*/**/java.security", "crypto-policies/back-ends/java.config" },
	  LINES,
	  "((security|fips)\\.provider\\.[0-9]+|security\\.(override|useSystem)PropertiesFile|crypto\\."
	  "policy|"
	  "login\\.configuration\\.provider|ssl\\.[A-Za-z]+\\.algorithm|jceks\\.key\\.serialFilter|"
	  "(keystore\\.type|securerandom|policy|package|networkaddress|(sun\\.security\\.)?krb5|"
	  "jdk\\.(certpath|disabled|io|jar|sasl|security|tls|xml))" REST ")" JAVA_VALUE },
	{ { "java*/**/logging.properties", "java*/**/net.properties",
	    "maven/logging/simplelogger.properties" },
	  LINES,
	  "(handlers|" REST "\\.level|(java\\.util\\.logging|org\\.slf4j\\.simpleLogger|jdk\\.net)" REST
	  "|jdk\\.http\\.auth\\.[a-z]+\\.disabledSchemes)" JAVA_VALUE },
	{ { "java*/**/default*.policy", "java*/**/exempt_local.policy", "java*/**/java.policy" },
	  LINES,
	  "grant( codeBase \"(jrt|file):" PATH
	  "\")? \\{|};|permission (java|jdk|com\\.sun|sun)([^;@]|\n)*;" },
	{ { "java*/**/jvm*.cfg" }, LINES, "-[a-z]+ (KNOWN|IGNORE|ERROR|WARN|ALIASED_TO -[a-z]+)" },
	{ { "java*/**/blocked.certs", "java*/**/blacklisted.certs" },
	  LINES,
	  "Algorithm=SHA-256$|[0-9A-F]+$" },
	{ { "maven/m2.conf" },
	  LINES,
	  "main is " NAME " from " NAME "|set maven\\.(conf|home) default " PATH "|\\[plexus\\.core]|"
	  "(load|optionally) +" PATH "$" },

	{ { "php*/**/*.ini", "php.ini" },
	  LINES,
	  "((zend_)?extension(_dir)?|include_path|memory_limit|max_(execution|input)_time|date\\.timezone|"
	  "error_reporting|(display|display_startup|log)_errors|short_open_tag|disable_(functions|classes)|"
	  "(variables|request)_order|(serialize_)?precision|default_charset|post_max_size|upload_max_"
	  "filesize|"
	  "zend\\.assertions|phar\\.readonly|xdebug\\.mode|apc\\.enable_cli|opcache\\." REST ")" VALUE },
	{ { "perl/XML/SAX/ParserDetails.ini" },
	  LINES,
	  "\\[XML::[:A-Za-z]+]|http://xml\\.org/sax/features/[-a-z]+ = [01]" },
	{ { "R/Renviron" },
	  LINES,
	  "(R_(PLATFORM|SYSTEM_ABI|PAPERSIZE(_USER)?|[A-Z0-9]+CMD|RD4PDF|BROWSER|PDFVIEWER|STRIP_[A-Z]+_LIB|"
	  "LIBS(_USER|_SITE)?)|EDITOR|PAGER|LN_S|MAKE|SED|TAR)" VALUE },
	{ { "R/ldpaths" },
	  LINES,
	  "(: \\$\\{)?(JAVA_HOME|(R_|R_JAVA_)?LD_LIBRARY_PATH)=\"?" PATH "\"?$|if test -[nz] \"" PATH
	  "\"; then|else$|fi$|export LD_LIBRARY_PATH" },
	{ { "R/Makeconf" },
	  LINES,
	  "([A-Z0-9_]*(FLAGS|LIBS|_VISIBILITY)|(SHLIB|DYLIB|MAIN_L|JAVA|LIB|OBJC|CXX|LTO|STRIP_|STATIC_|"
	  "ECHO)" REST "|AR|CC|FC|F77|FCLIBS_XTRA|JAR|MKINSTALLDIRS|NM|RANLIB|SED|SHELL|YACC|R_ARCH)" VALUE
	  "|include \\$\\(R_SHARE_DIR\\)" PATH
	  "|\\.[.A-Za-z0-9]+:( \\.[A-Za-z0-9]+)*$|@?\\$\\([A-Z]+\\) [^#]*" },
	{ { "mono/config", "mono/*/machine.config" },
	  ELEMENTS,
	  "</?(configuration|configSections|sectionGroup|system\\.net|webRequestModules)>|"
	  "<(dllmap dll|section name|add prefix)=([^<>@]|\n)*/>|<sectionGroup name=([^<>@]|\n)*>" },

	{ { "fonts/**/*.conf" },
	  ELEMENTS,
	  "</?(fontconfig|alias|prefer|accept|default)( binding=\"[a-z]+\")?>|<family>[^<@]*</family>|"
	  "<(dir|cachedir|include)( [_a-z]+=\"[a-z]+\")*>~?" PATH "</[a-z]+>" },
	{ { "ImageMagick-*/policy.xml" },
	  ELEMENTS,
	  "</?policymap>|<policy domain=\"(coder|delegate|filter|module|path|resource)\"[^<>]*/>" },
	{ { "texmf/web2c/texmf.cnf" },
	  LINES,
	  "(VARTEXFONTS|TEXMF[A-Z]*|[A-Z]+INPUTS|OSFONTDIR|main_memory|extra_mem_(top|bot)|[_a-z]+_size|"
	  "max_[_a-z]+|shell_escape(_commands)?|open(in|out)_any)(\\.[a-z]+)?[ \t]*=[^%@]*(%|$)" },
	{ { "sgml/*.cat", "sgml/catalog" }, LINES, "CATALOG \"?/" PATH "\"?$" },
	{ { "xml/catalog", "xml/*.xml" },
	  ELEMENTS,
	  "<catalog xmlns=\"urn:oasis:" PATH
	  "\">|</catalog>|<(delegate(Public|System|URI)|rewrite(System|URI)|"
	  "public|system|uri|nextCatalog)( [A-Za-z]+=\"[^\"@]*\")+ ?/>" },
};

static const struct etc_shape *shape_search(const char *path, bool (*fits)(const char *, const char *))
{
	for (const struct etc_shape *shape = shapes; shape < shapes + COUNT_OF(shapes); shape++)
		for (size_t i = 0; i < PATTERNS_MAX && shape->patterns[i]; i++)
			if (shape->patterns[i][0] == path[0] && fits(shape->patterns[i], path))
				return shape;
	return NULL;
}

const struct etc_shape *etc_shape_find(const char *path)
{
	return shape_search(path, glob_matches);
}

bool etc_shapes_reach(const char *folder)
{
	return shape_search(folder, glob_meets);
}

static int append_line(struct buffer *parts, const char *start, const char *end)
{
	return buffer_append(parts, start, end - start) ?: buffer_append(parts, "\n", 1);
}

static int extract_matches(const struct etc_shape *shape, const char *text, struct buffer *parts)
{
	const char *end = text + strlen(text);
	regex_t expression;
	int r = 0;

	if (regcomp(&expression, shape->expression, REG_EXTENDED | REG_NEWLINE) != 0)
		return -ENOMEM;
	for (const char *at = text; r == 0 && at < end;) {
		const char *start = shape->kind == LINES ? at + strspn(at, " \t") : at;
		int size = *start == '#' ? 0 : re_match(&expression, start, (int)(end - start), 0, NULL);

		if (size > 0)
			r = append_line(parts, at, start + size);
		else if (size < -1)
			r = -ENOMEM;
		at = size > 0 ? start + size - 1 : start;
		if (shape->kind == LINES)
			at = strchrnul(at, '\n') + 1;
		else if (!strncmp(at, "<!--", strlen("<!--")))
			at = strstr(at, "-->") ?: end;
		else
			at = strchrnul(at + 1, '<');
	}
	regfree(&expression);
	return r;
}

/* Either format names the protection or the bag of each key in the clear, by an object identifier. */
static bool is_keyless_store(const char *data, size_t size)
{
	static const char *const key_marks[] = {
		"\x2b\x06\x01\x04\x01\x2a\x02\x11\x01\x01",     /* JKS */
		"\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x0a\x01\x01", /* PKCS #12: plain, */
		"\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x0a\x01\x02", /* shrouded */
		"\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x0a\x01\x05", /* and secret */
	};

	for (size_t i = 0; i < COUNT_OF(key_marks); i++)
		if (memmem(data, size, key_marks[i], strlen(key_marks[i])))
			return false;
	return !strncmp(data, "\xfe\xed\xfe\xed", 4) || !strncmp(data, "\x30\x82", 2) ||
	       !strncmp(data, "\x30\x83", 2);
}

int etc_shape_extract(const struct etc_shape *shape, const char *data, size_t size, struct buffer *parts)
{
	if (shape->expression)
		return extract_matches(shape, data, parts);
	if (shape->kind == CERTIFICATES)
		return pem_extract_certificates(data, parts);
	if (size == 0 || (shape->kind == KEYSTORE && !is_keyless_store(data, size)))
		return 0;
	return buffer_append(parts, data, size);
}
