#include "sched/system/var-forms.h"

#include <fcntl.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/glob.h"
#include "sched/system/package-records.h"

#define START_SIZE 128

struct var_form {
	const char *pattern; /* as in base/glob.h */
	const char *start;   /* of the content, in which "*" is any text; NULL if the name says enough */
};

#define FORMS(...) ((const struct var_form[]){ __VA_ARGS__, { NULL, NULL } })

static const struct {
	const char *path;
	const struct var_form *forms;
} folders[] = {
	{ "/var/cache/fontconfig",
	  FORMS({ "CACHEDIR.TAG", NULL }, { "*-[bl]e[36][24]*.cache-[0-9]*", NULL }) },
	{ "/var/lib/aspell", FORMS({ "*.rws", "aspell default speller rowl *" }, { "*.compat", "0.60*" },
				   { "*.remove", "/usr/lib/aspell/*" }) },
	{ DPKG_FOLDER,
	  FORMS({ "arch", NULL }, { "arch-native", NULL }, { "available", NULL }, { "available-old", NULL },
		{ "cmethopt", NULL }, { "diversions", NULL }, { "diversions-old", NULL }, { "lock", NULL },
		{ "lock-frontend", NULL }, { "statoverride", NULL }, { "statoverride-old", NULL },
		{ "status", NULL }, { "status-old", NULL }, { "info/format", NULL },
		{ "updates/[0-9][0-9][0-9][0-9]", NULL }, { "alternatives/*", "auto\n/*" },
		{ "alternatives/*", "manual\n/*" }) },
	{ GEMS_FOLDER, FORMS({ "*/specifications/**/*.gemspec", NULL }, { "*/cache/*.gem", NULL },
			     { "*/plugins/*_plugin.rb", NULL }) },
	{ "/var/lib/ghc",
	  FORMS({ "package.conf.d/package.cache", NULL }, { "package.conf.d/package.cache.lock", NULL }) },
	{ "/var/lib/ghostscript", FORMS({ "fonts/Fontmap", NULL }, { "fonts/cidfmap", NULL },
					{ "CMap/*", "%!PS-Adobe-* Resource-CMap*" }) },
	{ "/var/lib/ispell", FORMS({ "*.hash", "\x02\x96*" }, { "*.hash", "\x96\x02*" }) },
	{ "/var/lib/sgml-base", FORMS({ "supercatalog", NULL }, { "supercatalog.old", NULL }) },
	{ "/var/lib/texmf",
	  FORMS({ "ls-R*", "% ls-R -- *" },
		{ "*.c[fn][fg]-[DT]*", "### This file was automatically generated *" },
		{ "dvipdfmx/dvipdfmx-paper.cfg", NULL }, { "dvips/config/config-paper.ps", NULL },
		{ "xdvi/XDvi-paper", NULL }, { "tex/generic/config/language.d[ae][tf]", NULL },
		{ "tex/generic/config/language.dat.lua", NULL }, { "tex/generic/*/pdftexconfig.tex", NULL },
		{ "tex/context/user/cont-sys-paper.tex", NULL },
		{ "fonts/map/*/updmap/*.map", "% /var/lib/texmf/fonts/map/*" },
		{ "web2c/*/*.fmt", "\x1f\x8b*" }, { "web2c/*/*.fmt", "W2TX*" }, { "web2c/*/*.base", "W2MF*" },
		{ "web2c/*/*.log", "This is *, Version *" }, { "web2c/updmap.log", "updmap version *" }) },
};

const struct var_form *var_forms_find(const char *folder)
{
	for (size_t i = 0; i < COUNT_OF(folders); i++)
		if (!strcmp(folder, folders[i].path))
			return folders[i].forms;
	return NULL;
}

bool var_forms_reach(const struct var_form *forms, const char *path)
{
	for (const struct var_form *form = forms; form && form->pattern; form++)
		if (glob_meets(form->pattern, path))
			return true;
	return false;
}

static bool file_starts_with(int dir_fd, const char *name, const char *pattern)
{
	AUTO(close) int fd = openat(dir_fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	char start[START_SIZE + 1] = "";

	return fd >= 0 && read(fd, start, START_SIZE) > 0 && glob_stars_match(pattern, start);
}

bool var_forms_match(const struct var_form *forms, int dir_fd, const char *path)
{
	for (const struct var_form *form = forms; form && form->pattern; form++)
		if (glob_matches(form->pattern, path) &&
		    (!form->start || file_starts_with(dir_fd, basename(path), form->start)))
			return true;
	return false;
}
