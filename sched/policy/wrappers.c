#include "sched/policy/wrappers.h"

#include <string.h>

#include "base/cleanup.h"

static const struct wrapper wrappers[] = {
	{ "busybox", 0, 0, "", "", "list list-full help" },
	{ "chroot", NEEDS_RULE | MOVES, 1, "", "", "groups: userspec: skip-chdir" },
	{ "chrt", 0, 1, "pm", "abdfimoprRvT:P:D:",
	  "all-tasks batch deadline fifo idle other rr reset-on-fork verbose max=m pid=p sched-runtime: "
	  "sched-period: sched-deadline:" },
	{ "doas", NEEDS_RULE, 0, "CL", "C:Lnsu:", "" },
	{ "env", ASSIGNS, 0, "", "i0vu:C:S:a:",
	  "ignore-environment null debug unset=u chdir=C split-string=S argv0=a block-signal default-signal "
	  "ignore-signal list-signal-handling" },
	{ "fakeroot", NEEDS_RULE, 0, "", "ui:s:b:", "unknown-is-real fd-base:" },
	{ "flock", TAKES_SCRIPT, 1, "", "sexunoFw:E:",
	  "shared exclusive unlock nonblock nonblocking nb close no-fork verbose wait: timeout: "
	  "conflict-exit-code:" },
	{ "ionice", 0, 0, "pPu", "c:n:p:P:u:t", "class: classdata: ignore pid=p pgid=P uid=u" },
	{ "ltrace", NEEDS_RULE, 0, "", "bcCfiLrStTa:A:e:F:l:n:o:p:s:u:x:", "output:" },
	{ "nice", 0, 0, "", "n:0123456789", "adjustment:" },
	{ "nohup", 0, 0, "", "", "" },
	{ "nsenter", NEEDS_RULE | MOVES, 0, "", "at:m::u::i::n::p::C::U::T::S:G:r::w::W:FZ",
	  "all target: mount uts ipc net pid cgroup user time setuid: setgid: preserve-credentials root wd "
	  "no-fork" },
	{ "prlimit", 0, 0, "p", "c::d::e::f::i::l::m::n::q::r::s::t::u::v::x::y::p:o:",
	  "core data nice fsize sigpending memlock rss nofile msgqueue rtprio stack cpu nproc as locks "
	  "rttime pid=p" },
	{ "runuser", NEEDS_RULE | TAKES_SCRIPT | MOVES, 0, "", "u:g:G:c:flmpP",
	  "user: group: command=c login" },
	{ "script", NEEDS_RULE | ONLY_SCRIPT, 0, "",
	  "aefqc:E:B:I:O:T:m:o:t::", "append return flush quiet command=c" },
	{ "setpriv", NEEDS_RULE, 0, "d", "d",
	  "dump=d nnp no-new-privs clear-groups keep-groups init-groups reset-env groups: inh-caps: "
	  "ambient-caps: bounding-set: ruid: euid: reuid: rgid: egid: regid: securebits: pdeathsig:" },
	{ "setsid", 0, 0, "", "cfw", "ctty fork wait" },
	{ "stdbuf", 0, 0, "", "i:o:e:", "input: output: error:" },
	{ "strace", NEEDS_RULE, 0, "", "AcCdDfFiknqrtTvwxyYzZa:b:e:I:o:O:p:P:s:S:u:U:X:",
	  "follow-forks summary-only trace: output: string-limit:" },
	{ "su", NEEDS_RULE | ONLY_SCRIPT | MOVES, 0, "", "g:G:c:flmpP",
	  "group: command=c session-command=c login" },
	{ "sudo", NEEDS_RULE | ASSIGNS | MOVES, 0, "elvK", "AbBEeHiKklnNPSsvC:D:g:h:p:R:r:t:T:U:u:",
	  "background preserve-env set-home login shell non-interactive stdin edit=e list=l validate=v user: "
	  "group: chdir: prompt:" },
	{ "taskset", 0, 1, "p", "acp", "all-tasks cpu-list pid=p" },
	{ "time", 0, 0, "", "apqvf:o:", "append portability quiet verbose format: output:" },
	{ "timeout", 0, 1, "", "fpvk:s:", "foreground preserve-status verbose kill-after: signal:" },
	{ "toybox", 0, 0, "", "", "long" },
	{ "unshare", NEEDS_RULE | MOVES, 0, "", "muinpCTUfrcR:w:S:G:",
	  "mount uts ipc net pid cgroup time user fork kill-child mount-proc map-root-user map-current-user "
	  "map-auto keep-caps map-user: map-group: propagation: setgroups: root: wd: setuid: setgid:" },
	{ "valgrind", NEEDS_RULE, 0, "", "qvs",
	  "quiet verbose tool leak-check show-leak-kinds track-origins error-exitcode log-file" },
	{ "watch", JOINS, 0, "", "bcegptwxd::n:q:",
	  "beep color errexit chgexit precise no-title no-wrap differences exec=x interval: equexit:" },
	{ "xargs", 0, 0, "", "0oprtxa:d:E:e::I:i::L:l::n:P:s:",
	  "null open-tty interactive no-run-if-empty verbose exit show-limits eof max-lines=l replace=i "
	  "arg-file: delimiter: max-args: max-procs: max-chars:" },
};

const struct wrapper *wrapper_find(const char *name)
{
	for (size_t i = 0; i < COUNT_OF(wrappers); i++) {
		if (!strcmp(wrappers[i].name, name))
			return &wrappers[i];
	}
	return NULL;
}

int letter_colons(const char *shorts, char letter)
{
	const char *at = letter != ':' ? strchr(shorts, letter) : NULL;

	return at ? (int)strspn(at + 1, ":") : -1;
}
