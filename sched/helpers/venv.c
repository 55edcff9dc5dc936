#include "sched/helpers/venv.h"

#include <string.h>

#include "sched/init/command.h"

#define PIECE_SIZE 100000 /* the kernel takes 128 KiB in one argument */

/*
 * The venv is built in scratch, corrected for the path that it will have, and renamed. So .venv is whole
 * or absent, whenever the job dies. The lock saves parallel jobs the work, and lets leftovers be removed.
 *
 * It sees the image's packages, even if those are in a venv of the image's. The image's programs, such as
 * pytest, which pip won't install again, see its packages in turn, through a file in the user's own.
 */
static const char maker[] =
	"import fcntl, os, shutil, site, subprocess, sys, sysconfig, tempfile\n"
	"def packages(base):\n"
	"    return sysconfig.get_path('purelib', 'venv' if 'venv' in sysconfig.get_scheme_names()\n"
	"                              else 'posix_prefix', {'base': base})\n"
	"def refer(folder, condition, other):\n"
	"    os.makedirs(folder, exist_ok=True)\n"
	"    with open(folder + '/workfs.pth', 'w') as file:\n"
	"        file.write('import site, sys; %s and site.addsitedir(%a)\\n' % (condition, other))\n"
	"def make(final, yard):\n"
	"    os.makedirs(yard, exist_ok=True)\n"
	"    fcntl.flock(os.open(yard + '.lock', os.O_RDWR | os.O_CREAT, 0o600), fcntl.LOCK_EX)\n"
	"    if os.path.lexists(final):\n"
	"        return\n"
	"    for name in os.listdir(yard):\n"
	"        shutil.rmtree(os.path.join(yard, name), ignore_errors=True)\n"
	"    with tempfile.TemporaryDirectory(dir=yard) as folder:\n"
	"        new = folder + '/.venv'\n"
	"        done = subprocess.run([sys.executable, '-I', '-m', 'venv', '--system-site-packages', new],\n"
	"                              stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors='replace')\n"
	"        if done.returncode:\n"
	"            said = ' '.join(done.stdout.split())[-600:]\n"
	"            raise OSError(said + ' (it needs the package python3-venv, and 30 MB free within'\n"
	"                          ' the quota and max_install_size_mb)')\n"
	"        for name in ['pyvenv.cfg'] + ['bin/' + name for name in os.listdir(new + '/bin')]:\n"
	"            if not os.path.islink(new + '/' + name) and os.path.isfile(new + '/' + name):\n"
	"                with open(new + '/' + name, 'r+b') as file:\n"
	"                    text = file.read().replace(os.fsencode(new), os.fsencode(final))\n"
	"                    file.seek(0)\n"
	"                    file.write(text)\n"
	"                    file.truncate()\n"
	"        if sys.prefix != sys.base_prefix:\n"
	"            refer(packages(new), True, packages(sys.prefix))\n"
	"        refer(site.getusersitepackages(), 'sys.prefix != %a' % final, packages(final))\n"
	"        if not os.path.lexists(final):\n"
	"            os.rename(new, final)\n"
	"try:\n"
	"    make(os.path.abspath('.venv'), os.path.abspath('.scratch/.workfs-venv'))\n"
	"except OSError as error:\n"
	"    sys.exit('workfs: create .venv with %s: %s' % (sys.executable, error))\n";

/* $1 is the interpreter, and $2 the maker. */
#define PRELUDE                                                                                              \
	"if [[ ! -e .venv && ! -L .venv ]]; then\n"                                                          \
	"  type -P -- \"$1\" >/dev/null || { printf 'workfs: create .venv: the sandbox has no %s (install "  \
	"python3 and python3-venv, or set runtime.interpreters.python in sources.json)\\n' \"$1\" >&2; "     \
	"exit 125; }\n"                                                                                      \
	"  \"$1\" -I -c \"$2\" </dev/null >&2 || exit 125\n"                                                 \
	"fi\n"                                                                                               \
	"shift 2\n"

static const char run_program[] = PRELUDE "exec -- \"$@\"";
static const char run_script[] =
	PRELUDE "(($# > 2)) || exec -a bash \"$BASH\" -c -- \"$2\"\n"
		"exec -a bash \"$BASH\" -c \"$1\" 3< <(printf %s \"${@:2}\"; printf '\\0')";

int venv_wrap(struct sandbox_command *command, const char *python, struct names *words)
{
	/* With -p, BASH_ENV is left for the command's own shell. */
	const char *head[] = { "/bin/bash", "-p",
			       "-c",        command->script ? run_script : run_program,
			       "workfs",    python ?: "python3",
			       maker };
	size_t size = command->script ? strlen(command->script) : 0;
	int r = 0;

	for (size_t i = 0; r == 0 && i < COUNT_OF(head); i++)
		r = names_add(words, "%s", head[i]);
	if (r == 0 && command->script)
		r = names_add(words, "%s", LONG_SCRIPT_LOADER);
	for (size_t at = 0; r == 0 && at < size; at += PIECE_SIZE)
		r = names_add(words, "%.*s", PIECE_SIZE, command->script + at);
	for (char *const *word = command->argv; r == 0 && !command->script && *word; word++)
		r = names_add(words, "%s", *word);
	if (r < 0)
		return r;
	command->script = NULL;
	command->argv = words->items;
	return 0;
}
