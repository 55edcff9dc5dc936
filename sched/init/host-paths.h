/* The parts of the host that process 1 looks at while it builds a sandbox. */
#pragma once

static const char *const system_paths[] = { "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32" };

/*
 * What tools need of /etc. A final * stands for any ending of the name. Files that often hold credentials
 * (gitconfig, pip.conf, npmrc, Maven's settings.xml, ssl/private) are left out on purpose.
 */
static const char *const etc_entries[] = {
	"ImageMagick-*",
	"R",
	"alternatives",
	"ca-certificates/extracted",
	"crypto-policies",
	"debian_version",
	"fonts",
	"java*",
	"ld-musl-*",
	"ld.so.*",
	"localtime",
	"maven/logging",
	"maven/m2.conf",
	"mime.types",
	"mono",
	"os-release",
	"perl",
	"php",
	"pki/ca-trust",
	"pki/java",
	"pki/tls/cert.pem",
	"pki/tls/certs",
	"pki/tls/openssl.cnf",
	"protocols",
	"python3*",
	"services",
	"ssl/cert.pem",
	"ssl/certs",
	"ssl/openssl.cnf",
	"texmf",
	"timezone",
};

/* These, like each of sandbox.paths, may be a Java installation, or hold several. */
static const char *const java_folders[] = { "/usr/lib/jvm", "/usr/lib64/jvm", "/usr/java", "/usr/local" };

/* Within one: from Java 9 on, before that, and in a conda environment. */
static const char *const java_keystores[] = { "lib/security/cacerts", "jre/lib/security/cacerts",
					      "lib/jvm/lib/security/cacerts" };

/* Where denied programs are looked for. */
static const char *const system_folders[] = {
	"usr/bin",          "usr/sbin",        "bin",       "sbin",        "usr/local/bin",
	"usr/local/sbin",   "usr/local/*/bin", "usr/games", "usr/libexec", "usr/libexec/git-core",
	"usr/lib/git-core", "usr/lib/*/bin",
};

/* Within each of sandbox.paths. */
static const char *const extra_folders[] = { "", "bin", "sbin", "libexec", "*/bin", "*/sbin" };
