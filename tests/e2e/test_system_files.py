"""What jobs see of /etc, /var, /run and /sys."""

import hashlib
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import isolation
from harness import Site, wait_until
from test_limits import needs_v1

KEY = "-----BEGIN PRIVATE KEY-----\nSECRET\n"
CERTIFICATE = "-----BEGIN CERTIFICATE-----\nMIIB\n-----END CERTIFICATE-----\n"


@pytest.fixture(autouse=True)
def copy_in_the_runtime_folder(monkeypatch):
    monkeypatch.setattr(Site, "memory", None)


@pytest.fixture
def host(make_node):
    """Until the test ends, what this worker writes to the system's folders goes to a layer of its own."""
    if os.geteuid() != 0:
        pytest.skip("needs root, to plant root's files")
    layers, folders = make_node().root, ["/etc", "/var/lib", "/usr/share"]
    isolation.mount("tmpfs", layers, "tmpfs")
    for number, folder in enumerate(folders):
        upper, work = layers / f"upper{number}", layers / f"work{number}"
        upper.mkdir()
        work.mkdir()
        subprocess.run(["mount", "-t", "overlay", "-o", f"lowerdir={folder},upperdir={upper},workdir={work}",
                        "overlay", folder], check=True)
    yield
    for folder in [*folders, layers]:
        isolation.unmount(folder)


def plant(path, text="SECRET", mode=0o644, owner=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    os.chmod(path, mode)
    if owner:
        os.chown(path, owner.pw_uid, owner.pw_gid)


def ship(path, text="shipped", **options):
    """As a package installs it."""
    plant(path, text, **options)
    with open("/var/lib/dpkg/status", "a") as status:
        status.write(f"Package: sample\nConffiles:\n {path} {hashlib.md5(text.encode()).hexdigest()}\n\n")


@pytest.mark.parametrize("kind", ["node", "user_node"])
def test_what_packages_shipped_is_shown_and_no_secret(host, request, kind):
    node = request.getfixturevalue(kind)
    user = node.site.user
    ship("/etc/tool/tool.conf")
    plant("/etc/tool/by-ucf.conf", "by ucf")
    plant("/var/lib/ucf/hashfile", hashlib.md5(b"by ucf").hexdigest() + "  /etc/tool/by-ucf.conf\n")
    ship("/etc/tool/edited.conf")
    for path in ["tool/edited.conf", "tool/added.conf", "site/db.yml", "wgetrc", "fonts/api_token",
                 "python3/Secrets.ini", "ssl/certs/server.key", "machine-id", "apt/auth.conf.d/x"]:
        plant(f"/etc/{path}")
    plant("/etc/ssl/certs/server.pem", KEY)
    plant("/etc/ssl/certs/signing.asc", "-----BEGIN PGP PRIVATE KEY BLOCK-----\nSECRET\n")
    plant("/etc/python3/own.conf", mode=0o600, owner=user)
    ship("/etc/tool/own.conf", "SECRET", mode=0o640, owner=user)
    ship("/etc/closed/tool.conf", "SECRET")
    os.chmod("/etc/closed", 0o750)
    for name in ["pip.conf", "npmrc", "gitconfig", "environment", "tool/credentials.json"]:
        ship(f"/etc/{name}", "# SECRET")
    os.symlink("edited.conf", "/etc/tool/link")
    done = node.exec("cat /etc/tool/{tool,by-ucf}.conf; grep -rlw SECRET /etc; cat /etc/tool/link", status=1)
    assert done.stdout == "shippedby ucf"


def test_a_secret_that_is_planted_while_a_job_runs_stays_hidden(host, node):
    ship("/etc/tool/tool.conf")
    job = node.detach("touch waits; until test -e go; do sleep 0.05; done; "
                      "grep -rlw SECRET /etc; ls /etc/tool", "--parallel")
    wait_until((node.volume / "demo/waits").exists)
    plant("/etc/tool/tool.conf")
    plant("/etc/fonts/password")
    ship("/etc/tool/new.conf")
    node.exec("touch go", "--parallel")
    assert node.wait(job)["stdout"] == "new.conf\n"


def test_the_next_job_follows_the_host(host, node):
    script = "cat /etc/tool /etc/tool/* /etc/timezone 2>/dev/null; :"
    Path("/etc/timezone").unlink(missing_ok=True)
    assert node.exec(script).stdout == ""
    for change, expected in [(lambda: ship("/etc/tool/a", "1"), "1"),
                             (lambda: plant("/etc/timezone", "2"), "12"),
                             (lambda: plant("/etc/timezone", "3"), "13"),
                             (lambda: os.chmod("/etc/timezone", 0o600), "1"),
                             (lambda: os.rename("/etc/tool", "/etc/old") or ship("/etc/tool", "4"), "4"),
                             (lambda: os.remove("/etc/tool") or ship("/etc/tool/b", "5"), "5")]:
        change()
        assert node.exec(script).stdout == expected


def test_an_edited_file_is_shown_on_request_and_a_denied_one_is_not(host, node):
    plant("/etc/tool/edited.conf", "edited ")
    ship("/etc/tool/tool.conf")
    ship("/etc/tool/denied.conf")
    node.configure(sandbox={"paths": ["/etc/tool/edited.conf"]})
    (node.config / "settings.json").write_text(json.dumps(
        {"permissions": {"allow": ["shell(*)"], "deny": ["file(read:/**/denied.conf)"]}}))
    done = node.exec("cd /etc/tool; cat *; touch new", status=1)
    assert done.stdout == "edited shipped"
    assert "Permission denied" in done.stderr and "Read-only" in done.stderr


def test_deny_rules_may_match_the_jobs_own_files_and_a_file_by_two_names(host, node):
    ship("/etc/tool/a.pem")
    os.symlink("a.pem", "/etc/tool/b.pem")
    (node.config / "settings.json").write_text(json.dumps(
        {"permissions": {"allow": ["shell(*)"], "deny": ["file(read:/**/?.pem)", "file(read:/etc/passwd)"]}}))
    done = node.exec("cd /etc; cat tool/* pass*; ls /proc | grep supplied", status=1)
    assert (done.stdout, done.stderr.count("Permission denied")) == ("", 3)


def test_sandbox_paths_may_lead_through_links_that_jobs_do_not_see(host, node):
    for path in ["/var/lib/tool-1/a", "/var/lib/tool-1/b", "/usr/share/tool/c", "/usr/share/tool/d"]:
        plant(path, path[-1])
    links = {"/var/lib/tool": "tool-1", "/etc/a": "/var/lib/tool/a", "/etc/tool": "/var/lib/tool",
             "/var/lib/shared": "/usr/share/tool", "/etc/shared": "/var/lib/shared"}
    for link, destination in links.items():
        os.symlink(destination, link)
    node.configure(sandbox={"paths": ["/etc/a", "/etc/tool/b", "/etc/shared/c"]})
    assert node.exec("cat /etc/a /etc/tool/* /etc/shared/*").stdout == "abcd"


def test_certificates_are_shown_where_ssl_is_a_mount(host, node):
    plant("/etc/ssl/certs/site.pem", CERTIFICATE)
    plant("/etc/ssl/site.conf")
    subprocess.run(["mount", "--bind", "/etc/ssl", "/etc/ssl"], check=True)
    try:
        assert node.exec("cat /etc/ssl/certs/site.pem /etc/ssl/site.conf", status=1).stdout == CERTIFICATE
    finally:
        isolation.unmount("/etc/ssl")


def ship_in_var(package, path, text):
    plant(path, text)
    with open(f"/var/lib/dpkg/info/{package}.md5sums", "a") as sums:
        sums.write(f"{hashlib.md5(text.encode()).hexdigest()}  {path[1:]}\n")


def test_var_has_only_what_belongs_to_usr(host, node):
    for name in ["generated", "unlinked", "guarded", "served", "keyed"]:
        ship_in_var(name, f"/var/lib/{name}/file", name)
        plant(f"/usr/share/{name}/1.0/other")
        if name != "unlinked":
            os.symlink(f"/var/lib/{name}/file", f"/usr/share/{name}/1.0/file")
    plant("/var/lib/guarded/key", mode=0o640)
    plant("/var/lib/keyed/conf/session.key")
    os.chown("/var/lib/served/file", 1, 1)
    assert node.exec("cat /var/lib/*/file; dpkg-query -Wf ' ${Package}' dpkg").stdout == "generated dpkg"


@pytest.mark.parametrize("kind", ["node", "user_node"])
def test_what_was_put_among_packages_files_in_var_stays_hidden(host, request, kind):
    node = request.getfixturevalue(kind)
    known = {"aspell/xx.rws": "aspell default speller rowl 1.10", "texmf/web2c/xx/xx.fmt": "W2TX",
             "dpkg/alternatives/xx": "auto\n/usr/bin/xx\n", "gems/0.0.0/cache/a-1.gem": "gem"}
    for path, text in known.items():
        plant(f"/var/lib/{path}", text)
    for package, path in [("libghc-xx-dev", "ghc/package.conf.d/xx.conf"), ("tool-data", "tool/db/xx")]:
        ship_in_var(package, f"/var/lib/{path}", "shipped")
        ship_in_var(package, f"/var/lib/{path}.edited", "shipped")
        known[path] = "shipped"
    plant("/usr/share/tool/other")
    os.symlink("/var/lib/tool/site", "/usr/share/tool/site")
    show = f"cd /var/lib; cat {' '.join(known)}; dpkg -S /usr/bin/env"
    shown = "".join(known.values()) + "coreutils: /usr/bin/env\n"
    assert node.exec(show).stdout == shown
    planted = """aspell/notes aspell/site.rws ghc/notes ghc/package.conf.d/site.conf
        ghc/package.conf.d/xx.conf.edited ghostscript/fonts/site ghostscript/CMap/site tool/site tool/db/site
        tool/db/xx.edited dpkg/status.txt dpkg/info/site.list dpkg/info/dpkg.txt dpkg/info/site/a
        dpkg/alternatives/site dpkg/triggers/site dpkg/updates/site dpkg/parts/site texmf/ls-R.txt
        texmf/web2c/site.cnf texmf/web2c/xx/site.log texmf/web2c/xx/site.fmt texmf/fonts/site
        texmf/tex/generic/config/site.tex gems/0.0.0/doc/a-1/ri/site""".split()
    for path in planted:
        plant(f"/var/lib/{path}")
    assert node.exec(f"{show}; cat {' '.join(planted)}", status=1).stdout == shown


def test_a_new_file_in_a_subfolder_of_var_is_hidden_from_the_next_job(host, node):
    for name in ["info/a", "alternatives/b"]:
        node.exec("true")
        plant(f"/var/lib/dpkg/{name}")
        assert node.exec(f"cat /var/lib/dpkg/{name}").stdout == ""


@pytest.mark.parametrize("has_dpkg", [True, False])
def test_runtimes_get_their_settings_without_what_was_added_to_them(host, node, has_dpkg):
    java = Path(shutil.which("java")).resolve().parents[1]
    security, store = (java / "conf/security/java.security").resolve(), "/etc/ssl/certs/java/cacerts"
    for folder in [security.parent, "fonts/conf.d", "php/8.2/cli", "python3", "ssl/certs", "xml", "R",
                   "ld.so.conf.d", "/var/lib/dpkg", "/var/lib/gems/3.1.0"]:
        for name in ["notes", "site.conf", "site.ini", "site.xml", "site.pem"]:
            plant(Path("/etc", folder, name), "# SECRET\nsite = SECRET\nSECRET\n")
    for path, text in [(security, "site=SECRET\npolicy.url.3=https://a:SECRET@b/\nkeystore.type=jks"),
                       (java / "conf/net.properties", "http.proxyPassword=SECRET"),
                       ("/etc/ssl/openssl.cnf", "input_password = SECRET"),
                       ("/etc/ssl/certs/ca-certificates.crt", "SECRET"),
                       ("/etc/fonts/fonts.conf", "<!-- <dir>/SECRET</dir> -->"),
                       ("/etc/php/8.2/cli/php.ini", "extension=intl ; SECRET\nmysqli.default_pw=SECRET")]:
        assert Path(path).resolve().is_relative_to("/etc")
        with open(path, "a") as file:
            file.write(f"\n{text}\n")
    os.makedirs("/etc/pki/java", exist_ok=True)
    Path("/etc/pki/java/cacerts").write_bytes(
        Path(store).read_bytes() + bytes.fromhex("2b060104012a02110101") + b" SECRET")
    if not has_dpkg:
        os.remove("/var/lib/dpkg/status")
    done = node.exec(f"""set -e; tail -1 /etc/php/8.2/cli/php.ini
        keytool -genseckey -keyalg AES -keysize 256 -storetype jceks -keystore k -storepass 123456 \\
            -keypass 123456
        grep ^keystore.type= {security} | tail -1; test -s {store}
        openssl req -x509 -newkey ed25519 -nodes -keyout key -subj /CN=a -out a.pem 2>/dev/null
        openssl x509 -noout -in /etc/ssl/certs/ca-certificates.crt; fc-list | grep -c /usr/share >/dev/null
        grep -rlw SECRET /etc /var/lib/gems /var/lib/dpkg/{{notes,site.*}} || ls /etc/manpath.config""",
                     status=0 if has_dpkg else 2)
    assert done.stdout == "extension=intl ;\nkeystore.type=jks\n" + "/etc/manpath.config\n" * has_dpkg
    assert "Fontconfig" not in done.stderr


def test_a_grant_that_is_commented_out_of_javas_policy_stays_so(host, node):
    policy = (Path(shutil.which("java")).resolve().parents[1] / "conf/security/java.policy").resolve()
    assert policy.is_relative_to("/etc")
    with open(policy, "a") as file:
        file.write('/*\ngrant {\npermission java.security.AllPermission;\n};\n*/\n'
                   'grant {\npermission java.util.PropertyPermission "user.name", "read";\n};\n')
    done = node.exec("""echo 'class A { public static void main(String[] names) {
        for (String name : names) System.out.println(System.getProperty(name)); } }' >A.java
        javac A.java && java -Djava.security.manager A user.name user.home""", status=1, timeout=100)
    assert done.stdout == "workfs\n" and "access denied" in done.stderr


def test_a_gem_is_shown_as_it_was_installed(host, node):
    gems = Path("/var/lib/gems/0.0.0")
    for name in ["gems/a-1/lib/a.rb", "gems/a-1/edited.rb", "specifications/a-1.gemspec"]:
        plant(gems / name, "a")
        os.utime(gems / name, (1, 1))
    script = f"cd {gems}; grep -rl . | sort"
    assert len(node.exec(script).stdout.split()) == 3
    for name in ["gems/a-1/edited.rb", "gems/a-1/site.yml", "gems/b/site.yml", "site/a", "site/b"]:
        plant(gems / name)
    assert node.exec(script).stdout == "gems/a-1/lib/a.rb\nspecifications/a-1.gemspec\n"
    node.configure(sandbox={"paths": [f"{gems}/gems", f"{gems}/site/a"]})
    node.stop()
    assert node.exec(f"cd {gems}; cat gems/b/* site/*").stdout == "SECRET" * 2


def test_a_damaged_copy_is_mended_at_the_next_start(node):
    listing = node.exec("ls -A /etc; cat /etc/hosts").stdout
    node.stop()
    copy = node.runtime / "workfs-system/etc"
    (copy / "hosts").write_text("wrong")
    (copy / "stray").mkdir()
    (copy / "group").unlink()
    assert node.exec("ls -A /etc; cat /etc/hosts").stdout == listing


def test_var_tmp_and_run_are_writable(placed_node):
    placed_node.exec("echo a >/var/tmp/f && echo t >/tmp/f && rm /tmp/f && "
                     "cat /var/tmp/f >/run/f && echo c >/var/lock/f")
    # It can't be a link into the context if the volume lies beneath it.
    lasts = not placed_node.volume.is_relative_to("/var/tmp")
    assert placed_node.exec("cat /var/tmp/f /run/f", status=1).stdout == "a\n" * lasts


def test_file_tools_find_var_tmp_where_jobs_do(make_node):
    node = make_node(parent="/tmp")
    node.exec("echo a >/var/tmp/f")
    node.run("file", "edit", "demo", "/var/tmp/f", "--old", "a", "--new", "b")
    assert node.exec("cat /var/tmp/f").stdout == "b\n"
    assert "leads out" in node.run("file", "list", "demo", "/var/lib", status=1).stderr


def test_file_tools_refuse_a_var_tmp_that_is_each_jobs_own(host, make_node):
    node = make_node(parent="/tmp")
    plant(shown := make_node().root / "shown", "shown")
    os.symlink(shown, "/etc/shown")
    node.configure(sandbox={"paths": ["/etc/shown"]})
    node.exec("test ! -L /var/tmp && mkdir ~/.var-tmp")
    assert "leads out" in node.run("file", "write", "demo", "/var/tmp/f", input="a", status=1).stderr


@pytest.mark.parametrize("damage, kept", [("echo kept >.var-tmp", "kept\n"), ("mkdir -m 0 .var-tmp", ""),
                                          ("echo kept >f; ln -s f .var-tmp", "kept\n")])
def test_var_tmp_is_repaired(make_node, damage, kept):
    node = make_node(parent="/tmp")
    node.exec(f"cd; rmdir .var-tmp; {damage}")
    done = node.exec("shopt -s nullglob; echo a >/var/tmp/f && cat ~/.var-tmp/f ~/.var-tmp.moved-*")
    assert done.stdout == "a\n" + kept


def test_debians_programs_find_their_files(node):
    page = "mkdir -p man/man1; printf '.TH X 1\\n.SH NAME\\nx - a sample\\n' >man/man1/x.1"
    done = node.exec(f"{page}; man -M man x && chromium --version")
    assert "a sample" in done.stdout and "Chromium" in done.stdout


def test_postgresql_starts_with_its_defaults_and_another_job_finds_its_socket(node):
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    node.exec(f"{programs}/initdb -N db && {programs}/pg_ctl -D db -l log start && psql -l && "
              f"{programs}/pg_ctl -D db -m immediate stop", timeout=100)
    assert not (node.volume / "demo/.scratch/.run").exists()
    node.exec(f"exec {programs}/postgres -D db -c fsync=off", "--background")
    wait_until(lambda: node.exec("psql -Atc 'select 6 * 7' postgres", status=None).stdout == "42\n")


@needs_v1
@pytest.mark.parametrize("mode", ["namespaces", "container"])
def test_runtimes_size_themselves_by_the_jobs_limits(node, mode):
    node.configure(isolation=mode, limits={"means": "cgroup1", "memory_bytes": "512M", "cpus": 1})
    done = node.exec("""cd /sys/fs/cgroup; cat memory/memory.limit_in_bytes; find memory/ -mindepth 1 -type d
        echo 1G >memory/memory.limit_in_bytes; java -XX:+PrintFlagsFinal -version""")
    assert done.stdout.startswith(f"{512 << 20}\n[") and "Read-only" in done.stderr
    assert re.search(r" MaxHeapSize += (\d+)", done.stdout)[1] == str(128 << 20)


def test_a_running_jobs_mask_outlasts_an_edit_on_the_host(host, node):
    plant("/etc/timezone", "old")
    (node.config / "settings.json").write_text(json.dumps(
        {"permissions": {"allow": ["shell(*)"], "deny": ["file(read:/etc/timezone)"]}}))
    job = node.detach("touch waits; until test -e go; do sleep 0.05; done; cat /etc/tim*ne",
                      "--parallel")
    wait_until((node.volume / "demo/waits").exists)
    plant("/etc/timezone")
    node.exec("touch go", "--parallel")
    assert "Permission denied" in node.wait(job)["stderr"]
