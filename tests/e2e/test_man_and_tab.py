"""The man pages and the shells' completions, as meson install leaves them."""

import os
import re
import select
import subprocess

import pytest

import harness

PAGES = ["workfs.1", "workfs.json.5", "workfs-settings.json.5", "workfs-sources.json.5"]

# Each starts a shell in which Ctrl-T moves the line to the file "lines".
SHELLS = {
    "bash": (["bash", "--rcfile", "home/.bashrc", "-i"], ".bashrc", r"""
        source /usr/share/bash-completion/bash_completion
        bind -x '"\C-t": echo "$READLINE_LINE" >>lines; READLINE_LINE='
        PS1=ready"""),
    "zsh": (["zsh", "-d", "-i"], ".zshrc", """
        fpath=($XDG_DATA_DIRS/zsh/site-functions $fpath)
        autoload compinit; compinit -u -D
        keep() { print -r -- "$BUFFER" >>lines; BUFFER=; }
        zle -N keep; bindkey -e '^T' keep
        PS1=ready"""),
    "fish": (["fish", "-i"], ".config/fish/config.fish", r"""
        set fish_autosuggestion_enabled 0
        bind \ct 'commandline >>lines; commandline ""'
        function fish_prompt; echo ready; end"""),
}

# What is typed before Tab, and what Tab adds.
TABS = [
    ("workfs ex", "ec"),
    ("workfs workt", "ree"),
    ("workfs --json job ca", "ncel"),
    ("workfs exec al", "pha-1.x"),
    ("workfs exec --timeout 5 al", "pha-1.x"),
    ("workfs exec alpha --det", "ach"),
    ("workfs job list --det", ""),
    ("workfs exec alpha -- al", ""),
    ("workfs job show beta al", ""),
    ("workfs token create --context be", "ta"),
    ("workfs token create --context=be", "ta"),
    ("workfs worktree add beta a", "pi"),
    ("workfs --volume other context show ", "gamma"),
    ("workfs --volume=other context show ", "gamma"),
    ("workfs --volume 'with space' context show ", "delta"),
    ("workfs --volume ~/../other context show ", "gamma"),
    ("workfs --volume ot", "her/"),
    ("workfs --volume=ot", "her/"),
    ("workfs serve --tls-key ke", "y.pem"),
]


@pytest.fixture(scope="module")
def share(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    subprocess.run(["meson", "install", "-C", harness.PROGRAMS.parent, "--no-rebuild", "--quiet",
                    "--destdir", folder], check=True)
    return next(folder.rglob("share"))


def read_page(share, page):
    name, _, section = page.rpartition(".")
    done = subprocess.run(["man", "--warnings", "-M", share / "man", section, name], capture_output=True,
                          text=True, env={"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8", "MANWIDTH": "80"})
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def offers(node, partial, *words, **options):
    lines = node.run("__complete", partial, *words, **options).stdout.splitlines()
    return sorted(line.partition("\t")[0] for line in lines)


@pytest.mark.parametrize("page", PAGES)
def test_man_finds_each_page_and_shows_no_markup(share, page):
    text = read_page(share, page)
    assert not re.search(r"\]\(\S+\.md|```|\|---|\\f[BIR]", text)
    for name in re.findall(r"\[([\w./-]+\.md)\]", text):
        assert (share / "doc/workfs/reference" / name).is_file()


def test_each_file_of_the_policy_has_its_own_man_page(share):
    settings, sources = (read_page(share, f"workfs-{name}.json.5") for name in ["settings", "sources"])
    assert "SHELL RULES" in settings and "FILE RULES" in settings and "blocked_packages" not in settings
    assert "blocked_packages" in sources and "SHELL RULES" not in sources


def test_every_command_is_in_the_man_page_with_its_options_and_is_offered(share, node):
    source = "".join(path.read_text() for path in harness.SOURCE.glob("tools/cli/commands*.c"))
    commands = [name.split() for name in map(" ".join, re.findall(
        r'(?:\.group = "(\w+)",\s*)?\.name = "([\w-]+)"', source))]
    parts = dict(re.findall(r"^   (\w.*)\n((?:    .*\n|\n)*)", read_page(share, "workfs.1"), flags=re.M))
    common, seen = offers(node, "-"), set()
    assert ["job", "list"] in commands and ["exec"] in commands
    for words in commands:
        assert words[-1] in offers(node, "", *words[:-1])
        options = sorted(re.findall(r"\n\n {7}(-[\w-]+)", parts[" ".join(words)]) + common)
        assert options == offers(node, "-", *words)
        seen.update(options)
    assert seen == set(re.findall(r'\] = \{\s*(?:\.name = )?"(-[\w-]+)"',
                                  (harness.SOURCE / "tools/cli/options.c").read_text()))


def test_every_key_of_workfs_json_is_in_its_man_page(share):
    sources = "".join(path.read_text() for path in harness.SOURCE.glob("sched/config/config*.c"))
    keys = set(re.findall(r'\{ "(\w+)", read_', sources))
    roff = (share / "man/man5/workfs.json.5").read_text()
    assert {"sharing", "tls_key", "no_proxy"} <= keys
    assert not keys - set(re.findall(r"\w+", " ".join(re.findall(r"^\.TP\n(.*)", roff, flags=re.M))
                                     .replace(r"\fB", " ")))


def test_only_contexts_are_offered_and_nothing_is_started_or_made(node):
    for name in ["one", ".workfs", "lost+found", "$(touch x)", "a\nb", "-c"]:
        (node.volume / name).mkdir()
    (node.volume / "file").touch()
    assert offers(node, "", "exec") == ["one"]
    assert offers(node, "", "exec", "--nonsense", env={"WORKFS_CONFIG": "/missing"}) == ["one"]
    assert offers(node, "", "exec", "--volume", "missing") == []
    assert offers(node, "", "nonsense") == offers(node, "", "exec", *["word"] * 99) == []
    assert not node.runtime.exists() and not (node.root / "missing").exists()


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_in_a_real_shell(share, node, shell):
    argv, startup_file, startup = SHELLS[shell]
    # Without the last of these, fish would start to read every man page in the background.
    for name in ["volume/alpha-1.x", "volume/beta", "volume/.repos/api", "other/gamma", "with space/delta",
                 "home/.config/fish", "home/.local/share/fish/generated_completions"]:
        (node.root / name).mkdir(parents=True)
    (node.root / "key.pem").touch()
    (node.root / "home" / startup_file).write_text(startup + "\n")
    lines = node.root / "lines"
    lines.touch()
    master, terminal = os.openpty()
    shown = bytearray()

    def screen():
        while select.select([master], [], [], 0)[0]:
            shown.extend(os.read(master, 65536))
        return shown

    try:
        process = node.spawn(["setsid", "--ctty", *argv], stdin=terminal, stdout=terminal, stderr=terminal,
                             env={"PATH": f"{harness.PROGRAMS}:{node.env['PATH']}", "TERM": "xterm",
                                  "XDG_DATA_DIRS": str(share)})
        harness.wait_until(lambda: b"ready" in screen(), "the prompt")
        for count, (typed, _) in enumerate(TABS, 1):
            os.write(master, f"{typed}\t\x14".encode())
            harness.wait_until(lambda: screen() and lines.read_text().count("\n") == count, typed)
        process.kill()
    finally:
        os.close(master)
        os.close(terminal)
    assert [line.rstrip(" /") for line in lines.read_text().splitlines()] == \
        [(typed + added).rstrip("/") for typed, added in TABS]
