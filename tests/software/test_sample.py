"""Large Debian packages do in a job what they do for an unprivileged user on the host."""

import os
import pwd
import subprocess

import pytest

pytestmark = pytest.mark.timeout(900)

PAGE = "echo '<script>document.write(6 * 7)</script>' >a.html"
SCRIPTS = {
    "libreoffice": "echo words >a.txt; soffice --headless --convert-to pdf a.txt >/dev/null; "
                   "pdftotext a.pdf -",
    "latex": r"""echo '\documentclass{article}\usepackage{amsmath}
        \begin{document}words $x^2$\end{document}' >a.tex
        pdflatex -interaction=batchmode a.tex >/dev/null; pdftotext a.pdf -""",
    "pandoc": "echo '# words' | pandoc -o a.docx; pandoc -t plain a.docx",
    "groff and ghostscript": "echo words | groff -Tps | ps2pdf - a.pdf; pdftotext a.pdf -; "
                             "pdfinfo a.pdf | grep 'Page size'",
    "man": "printf '.TH X 1\\n.SH NAME\\nx - words\\n' >x.1; man -l x.1; manpath -g",
    "imagemagick": "convert label:words a.png; identify -format '%wx%h' a.png",
    "graphviz": "echo 'digraph {a -> b}' | dot -Tplain",
    "aspell": "echo wrods | aspell -l en list",
    "docbook": """echo '<!DOCTYPE para PUBLIC "-//OASIS//DTD DocBook XML V4.5//EN" "none"><para/>' |
        xmllint --nonet --valid -""",
    "matplotlib": "python3 -c 'import matplotlib.pyplot as p; p.title(1); p.savefig(\"a.png\")'; "
                  "identify -format '%wx%h' a.png",
    "emacs": "emacs --batch --eval '(princ (length load-path))'",
    "chromium": f"{PAGE}; chromium --headless --no-sandbox --dump-dom a.html 2>/dev/null",
    "firefox": f"{PAGE}; firefox-esr --headless --screenshot $PWD/a.png file://$PWD/a.html &>/dev/null; "
               "identify -format '%wx%h' a.png",
    "postgresql": """PATH=$(echo /usr/lib/postgresql/*/bin):$PATH; initdb -N db >/dev/null
        pg_ctl -s -D db -l log -o '-k /tmp -h ""' start; psql -h /tmp -Atc 'select 6 * 7' postgres
        pg_ctl -s -D db stop""",
    "mariadb": """mariadb-install-db --datadir=$PWD/db --auth-root-authentication-method=normal &>/dev/null
        mariadbd --datadir=$PWD/db --socket=$PWD/s --pid-file=$PWD/pid --skip-networking &>/dev/null &
        until mariadb -uroot -S s -Ne 'select 6 * 7, @@character_set_server' 2>/dev/null
        do kill -0 $!; sleep 1; done; kill $!; wait""",
    "redis": """redis-server --port 0 --unixsocket s >/dev/null &
        until redis-cli -s s ping 2>/dev/null; do kill -0 $!; sleep 1; done; kill $!; wait""",
    "gfortran": "echo 'print *, 42; end' >a.f90; gfortran a.f90; ./a.out",
    "ghc": "echo 'main = print 42' >a.hs; ghc -v0 a.hs; ./a",
    "go": "echo 'package main; func main() { println(42) }' >a.go; go run a.go 2>&1",
    "java": "echo 'class A { public static void main(String[] a) { System.out.println(42); } }' >A.java; "
            "javac A.java; java A; mvn -v | sed -n 1p",
    "ruby": "ruby -rjson -ropenssl -e 'puts Gem.path.size'; gem list | wc -l",
    "php": "php -m",
    "R": "Rscript -e 'pdf(\"a.pdf\"); plot(1); cat(mean(1:3), getOption(\"papersize\"))'",
    "dpkg": "dpkg -S /usr/bin/env; dpkg-buildflags --get LDFLAGS; dpkg-vendor --query vendor",
}


@pytest.mark.parametrize("daemon", ["node", "user_node"])
@pytest.mark.parametrize("name", SCRIPTS)
def test_a_job_does_what_the_host_does(request, name, daemon):
    node, user, script = request.getfixturevalue(daemon), pwd.getpwnam("daemon"), "set -e\n" + SCRIPTS[name]
    home = node.root / "plain"
    home.mkdir()
    os.chown(home, user.pw_uid, user.pw_gid)
    # With a /tmp of its own, as a job has.
    plain = subprocess.run(
        ["unshare", "-m", "sh", "-c", 'mount -t tmpfs tmp /tmp; exec "$@"', "sh",
         "setpriv", "--reuid", user.pw_name, "--regid", str(user.pw_gid), "--clear-groups",
         "bash", "-c", script],
        cwd=home, env={"PATH": "/usr/sbin:/usr/bin", "HOME": str(home), "LANG": "C.UTF-8", "TERM": "dumb"},
        stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert plain.returncode == 0 and plain.stdout.strip(), plain.stderr
    done = node.exec(script, "--timeout", "300", timeout=320)
    assert done.stdout == plain.stdout
    assert len([line for line in done.stderr.splitlines() if not line.startswith("workfs:")]) <= \
        len(plain.stderr.splitlines()), done.stderr
