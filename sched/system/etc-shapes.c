#include "sched/system/etc-shapes.h"

#include <regex.h>
#include <string.h>
#include <sys/param.h>

#include "base/cleanup.h"
#include "base/glob.h"
#include "sched/system/pem.h"

enum shape_kind {
	STATEMENTS, /* what the expression matches at the start of a statement */
	ELEMENTS,   /* what it matches at a "<", unless that is in a comment or in an element that is left out
		     */
	CERTIFICATES, /* in PEM */
	KEYSTORE,     /* all of one of Java's, if that has no key */
	WHOLE,        /* one fact about the machine, or what a tool compiled */
};

#define PATTERNS_MAX 7

struct etc_shape {
	const char *patterns[PATTERNS_MAX]; /* as in base/glob.h; each starts with a plain character */
	enum shape_kind kind;
	const char *syntax, *expression;
};

#define PATH "[-+:/._${}*A-Za-z0-9]*"
#define NAME "[-+._A-Za-z0-9]+"
#define REST "[._A-Za-z0-9]*"

/*
 * A syntax matches one whole statement or comment, known or not, with all its lines. It matches nothing that
 * would change the meaning of later statements by being left out, such as an unknown section, a condition or
 * a string that goes on. Reading ends there.
 */
#define LINE ".*"
#define JOINED "(.*\\\\[ \t\r]*\n)*.*"
#define SECTIONS(header, rest) header "|[^[]" rest
#define QUOTED "\"[^\"\\`]*\"|'[^']*'"
#define PROPERTIES "[#!].*|([^#!\\]|\\\\(.|\r?\n))([^\\]|\\\\(.|\r?\n))*"
#define PHP_INI "(\\[[- ._A-Za-z0-9]*][ \t\r]*|[^[;\"']([^;\"']|\"([^\"\\]|\\\\.)*\"|'[^']*')*)?(;.*)?"
#define SHELL_IF "if test -[nz] \"" PATH "\"; then$|else$|fi$"
#define SHELL                                                                                                \
	"#.*|" SHELL_IF "|export " NAME "|(export |: \\$\\{)?" NAME " ?=([^\"'\\`<;&|()]|" QUOTED ")*( "     \
	"#.*)?"
#define MAKE_RULE "\\.[.A-Za-z0-9]+:( \\.[A-Za-z0-9]+)*$"
#define MAKE MAKE_RULE "|([#@$]|-?include |(export )?" NAME "[ \t]*[:+?]?=)" JOINED
#define SGML "--([^-]|\n|-([^-]|\n))*--[ \t]*|(-?([^-\"']|" QUOTED "))*"
#define READLINE_IF "\\$(if [-=a-z]+|else|endif)$"
#define POLICY_STRING "\"[^\"@\\]*\""
#define POLICY_KNOWN                                                                                         \
	"grant( codeBase \"(jrt|file):" PATH                                                                 \
	"\")? \\{|};|permission (java|jdk|com\\.sun|sun)([^;@\"/{}]|\n|" POLICY_STRING ")*;"
#define POLICY                                                                                               \
	"(" POLICY_KNOWN                                                                                     \
	"|([^\"/{}]|\"([^\"\\]|\\\\.)*\")*)([ \t\r]|/\\*([^*]|\n|\\*+([^*/]|\n))*\\*+/)*(//.*)?"

/* No value has an "@", so none is an address with a password. A comment after one is cut off at its mark. */
#define VALUE_PART "[^#;@\"'\\]|\\\\\n|\"[^#@\"\\]*\"|'[^#@']*'"
#define VALUE(end) "[ \t]*=(" VALUE_PART ")*(" end ")"
#define CIPHERS_VALUE "[ \t]*=(" VALUE_PART "|@SECLEVEL=[0-5]|@STRENGTH)*(#|$)"
#define JAVA_VALUE "[ \t]*=([^\\@]|\\\\[\n:=])*$"

static const struct etc_shape shapes[] = {
	{ { "ld.so.cache", "localtime", "timezone", "papersize", "debian_version" }, WHOLE, NULL, NULL },
	{ { "ld.so.conf", "ld.so.conf.d/*.conf", "ld.so.preload", "ld-musl-*.path", "shells" },
	  STATEMENTS,
	  LINE,
	  "(include |/)" PATH "$" },
	{ { "os-release" },
	  STATEMENTS,
	  SHELL,
	  "((PRETTY_|CPE_)?NAME|ID(_LIKE)?|(VERSION|VARIANT|PLATFORM|BUILD)(_ID)?|[A-Z]+_CODENAME)" VALUE(
		  "$") },
	{ { "protocols", "services" },
	  STATEMENTS,
	  LINE,
	  NAME "[ \t]+[0-9]+(/[a-z]+)?([ \t]+" NAME ")*[ \t]*(#|$)" },
	{ { "mime.types", "mailcap" },
	  STATEMENTS,
	  JOINED,
	  "(application|audio|font|image|message|model|text|video)/(" NAME "|\\*)([ \t]+" NAME
	  ")*(;[^@\\]*)?$" },
	{ { "inputrc" },
	  STATEMENTS,
	  READLINE_IF "|([^$]|\\$include ).*",
	  "set [-a-z]+ [-a-z]+[ \t]*$|\"[^\"]+\": [-a-z]+$|" READLINE_IF },

	{ { "ssl/certs/java/cacerts", "pki/**/java/cacerts", "java*/**/cacerts",
	    "ca-certificates/extracted/java-cacerts.jks" },
	  KEYSTORE,
	  NULL,
	  NULL },
	{ { "ssl/certs/*", "ssl/cert.pem", "pki/tls/cert.pem", "pki/tls/certs/*", "pki/ca-trust/**/*",
	    "ca-certificates/extracted/**/*" },
	  CERTIFICATES,
	  NULL,
	  NULL },
	{ { "ssl/openssl.cnf", "ssl/fipsmodule.cnf", "pki/tls/openssl.cnf",
	    "crypto-policies/back-ends/openssl*.config" },
	  STATEMENTS,
	  SECTIONS("\\[ *" NAME " *].*", JOINED),
	  "\\[ *" NAME " *]|\\.include[ =]+" PATH "$|(openssl_conf|providers|ssl_conf|alg_section|"
	  "system_default|default(_properties|_bits|_md)?|base|legacy|fips|activate|(module|install)-[a-z]+|"
	  "(D?TLS\\.)?M(in|ax)Protocol|Ciphersuites|Options|Groups|SignatureAlgorithms|string_mask|"
	  "distinguished_name|x509_extensions|commonName|(subject|authority)KeyIdentifier|basicConstraints|"
	  "keyUsage)" VALUE("#|$") "|CipherString" CIPHERS_VALUE },

	{ { "java*/**/java.security", "crypto-policies/back-ends/java.config" },
	  STATEMENTS,
	  PROPERTIES,
	  "((security|fips)\\.provider\\.[0-9]+|security\\.(override|useSystem)PropertiesFile|crypto\\."
	  "policy|"
	  "login\\.configuration\\.provider|ssl\\.[A-Za-z]+\\.algorithm|jceks\\.key\\.serialFilter|"
	  "(keystore\\.type|securerandom|policy|package|networkaddress|(sun\\.security\\.)?krb5|"
	  "jdk\\.(certpath|disabled|io|jar|sasl|security|tls|xml))" REST ")" JAVA_VALUE },
	{ { "java*/**/logging.properties", "java*/**/net.properties",
	    "maven/logging/simplelogger.properties" },
	  STATEMENTS,
	  PROPERTIES,
	  "(handlers|" REST "\\.level|(java\\.util\\.logging|org\\.slf4j\\.simpleLogger|jdk\\.net)" REST
	  "|jdk\\.http\\.auth\\.[a-z]+\\.disabledSchemes)" JAVA_VALUE },
	{ { "java*/**/default*.policy", "java*/**/exempt_local.policy", "java*/**/java.policy" },
	  STATEMENTS,
	  POLICY,
	  POLICY_KNOWN },
	{ { "java*/**/jvm*.cfg" }, STATEMENTS, LINE, "-[a-z]+ (KNOWN|IGNORE|ERROR|WARN|ALIASED_TO -[a-z]+)" },
	{ { "java*/**/blocked.certs", "java*/**/blacklisted.certs" },
	  STATEMENTS,
	  LINE,
	  "Algorithm=SHA-256$|[0-9A-F]+$" },
	{ { "maven/m2.conf" },
	  STATEMENTS,
	  SECTIONS("\\[plexus\\.core]", LINE),
	  "main is " NAME " from " NAME "|set maven\\.(conf|home) default " PATH "|\\[plexus\\.core]|"
	  "(load|optionally) +" PATH "$" },

	{ { "php*/**/*.ini", "php.ini" },
	  STATEMENTS,
	  PHP_INI,
	  "((zend_)?extension(_dir)?|include_path|memory_limit|max_(execution|input)_time|date\\.timezone|"
	  "error_reporting|(display|display_startup|log)_errors|short_open_tag|disable_(functions|classes)|"
	  "(variables|request)_order|(serialize_)?precision|default_charset|post_max_size|upload_max_"
	  "filesize|"
	  "zend\\.assertions|phar\\.readonly|xdebug\\.mode|apc\\.enable_cli|opcache\\." REST
	  ")" VALUE(";|$") },
	{ { "perl/XML/SAX/ParserDetails.ini" },
	  STATEMENTS,
	  SECTIONS("\\[XML::[:A-Za-z]+]", LINE),
	  "\\[XML::[:A-Za-z]+]|http://xml\\.org/sax/features/[-a-z]+ = [01]" },
	{ { "R/Renviron" },
	  STATEMENTS,
	  JOINED,
	  "(R_(PLATFORM|SYSTEM_ABI|PAPERSIZE(_USER)?|[A-Z0-9]+CMD|RD4PDF|BROWSER|PDFVIEWER|STRIP_[A-Z]+_LIB|"
	  "LIBS(_USER|_SITE)?)|EDITOR|PAGER|LN_S|MAKE|SED|TAR)" VALUE("$") },
	{ { "R/ldpaths" },
	  STATEMENTS,
	  SHELL,
	  "(: \\$\\{)?(JAVA_HOME|(R_|R_JAVA_)?LD_LIBRARY_PATH)=\"?" PATH "\"?$|" SHELL_IF
	  "|export LD_LIBRARY_PATH$" },
	{ { "R/Makeconf" },
	  STATEMENTS,
	  MAKE,
	  "([A-Z0-9_]*(FLAGS|LIBS|_VISIBILITY)|(SHLIB|DYLIB|MAIN_L|JAVA|LIB|OBJC|CXX|LTO|STRIP_|STATIC_|"
	  "ECHO)" REST "|AR|CC|FC|F77|FCLIBS_XTRA|JAR|MKINSTALLDIRS|NM|RANLIB|SED|SHELL|YACC|R_ARCH)" VALUE(
		  "#|$") "|include \\$\\(R_SHARE_DIR\\)" PATH "|" MAKE_RULE "|@?\\$\\([A-Z]+\\) [^#\\]*$" },
	{ { "mono/config", "mono/*/machine.config" },
	  ELEMENTS,
	  NULL,
	  "</?(configuration|configSections|sectionGroup|system\\.net|webRequestModules)>|"
	  "<(dllmap dll|section name|add prefix)=([^<>@]|\n)*/>|<sectionGroup name=([^<>@]|\n)*>" },

	{ { "fonts/**/*.conf" },
	  ELEMENTS,
	  NULL,
	  "</?fontconfig>|<alias( binding=\"[a-z]+\")?>([ \t\n]|</?(prefer|accept|default)>|"
	  "<family>[^<@]*</family>)*</alias>|"
	  "<(dir|cachedir|include)( [_a-z]+=\"[a-z]+\")*>~?" PATH "</[a-z]+>" },
	{ { "ImageMagick-*/policy.xml" },
	  ELEMENTS,
	  NULL,
	  "</?policymap>|<policy domain=\"(coder|delegate|filter|module|path|resource)\"[^<>]*/>" },
	{ { "texmf/web2c/texmf.cnf" },
	  STATEMENTS,
	  JOINED,
	  "(VARTEXFONTS|TEXMF[A-Z]*|[A-Z]+INPUTS|OSFONTDIR|main_memory|extra_mem_(top|bot)|[_a-z]+_size|"
	  "max_[_a-z]+|shell_escape(_commands)?|open(in|out)_any)(\\.[a-z]+)?[ "
	  "\t]*=([^%#@\\]|\\\\\n)*([%#]|$)" },
	{ { "sgml/*.cat", "sgml/catalog" }, STATEMENTS, SGML, "CATALOG \"?/" PATH "\"?$" },
	{ { "xml/catalog", "xml/*.xml" },
	  ELEMENTS,
	  NULL,
	  "<catalog xmlns=\"urn:oasis:" PATH
	  "\">|</catalog>|<(delegate(Public|System|URI)|rewrite(System|URI)|"
	  "public|system|uri|nextCatalog)( [A-Za-z]+=\"[^\"@<>]*\")+ ?/>" },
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

/* Both return the size of the match, which may be 0, or -ENOMEM. */
static int match(regex_t *expression, const char *start, const char *end)
{
	int size = re_match(expression, start, (int)(end - start), 0, NULL);

	return size < -1 ? -ENOMEM : MAX(size, 0);
}

static int keep_match(regex_t *known, const char *indent, const char *end, struct buffer *parts)
{
	const char *start = indent + strspn(indent, " \t");
	int size = *start == '#' ? 0 : match(known, start, end);

	return size <= 0 ? size : append_line(parts, indent, start + size) ?: size;
}

static int extract_statements(const char *syntax, regex_t *known, const char *text, struct buffer *parts)
{
	const char *end = text + strlen(text);
	regex_t statement;
	int r = 0;

	if (regcomp(&statement, syntax, REG_EXTENDED | REG_NEWLINE) != 0)
		return -ENOMEM;
	for (const char *at = text; r >= 0 && at < end; at++) {
		const char *indent = at;

		at += strspn(at, " \t");
		if (*at == '\n')
			continue;
		r = match(&statement, at, end);
		if (r <= 0 || (at[r] && at[r] != '\n'))
			break;
		at += r;
		r = keep_match(known, indent, at, parts);
	}
	regfree(&statement);
	return MIN(r, 0);
}

/* Passes a tag, a comment or the like, and counts the elements that are open. NULL if it never ends. */
static const char *skip_markup(const char *at, int *depth)
{
	static const char *const brackets[][2] = { { "<!--", "-->" },
						   { "<![CDATA[", "]]>" },
						   { "<?", "?>" } };
	const char *end = at + 1;

	for (size_t i = 0; i < COUNT_OF(brackets); i++)
		if (!strncmp(at, brackets[i][0], strlen(brackets[i][0])))
			return strstr(at + strlen(brackets[i][0]), brackets[i][1]);
	while (end && (end = strpbrk(end, "\"'<>")) && (*end == '"' || *end == '\'')) {
		end = strchr(end + 1, *end);
		end = end ? end + 1 : NULL;
	}
	if (end && at[1] != '!' && end[-1] != '/')
		*depth += at[1] == '/' ? -1 : 1;
	return end;
}

static int extract_elements(regex_t *known, const char *text, struct buffer *parts)
{
	const char *end = text + strlen(text);
	int depth = 0; /* within elements that are left out */

	for (const char *at = text; at && depth >= 0 && (at = strchr(at, '<'));) {
		int size = depth == 0 ? keep_match(known, at, end, parts) : 0;

		if (size < 0)
			return size;
		at = size > 0 ? at + size : skip_markup(at, &depth);
	}
	return 0;
}

static int extract_matches(const struct etc_shape *shape, const char *text, struct buffer *parts)
{
	regex_t known;
	int r;

	if (regcomp(&known, shape->expression, REG_EXTENDED | REG_NEWLINE) != 0)
		return -ENOMEM;
	r = shape->kind == ELEMENTS ? extract_elements(&known, text, parts)
				    : extract_statements(shape->syntax, &known, text, parts);
	regfree(&known);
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
