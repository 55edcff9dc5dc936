"""The shell parser against shfmt and bash. WORKFS_ALL_SCRIPTS=1 checks all scripts, not a sample."""
import json
import os
import random
import re
import subprocess
from collections import Counter
from pathlib import Path

from harness import PROGRAMS

FOLDERS = ["/usr/bin", "/usr/sbin", "/etc", "/usr/lib/git-core"]
ALL_FOLDERS = ["/usr", "/etc", "/opt", "/var/lib/dpkg/info"]
SHEBANG = re.compile(rb"#! ?/(usr/)?bin/(env )?(ba|da)?sh\s")
BASH_ENV = {"PATH": "/nonexistent", "LC_ALL": "C.UTF-8"}


def parse(paths):
    program = PROGRAMS.parent / "tests/unit/shell-dump"
    output = subprocess.run([program, *paths], capture_output=True, check=True).stdout
    return [json.loads(line) for line in output.splitlines()]


def parse_texts(folder, texts):
    for number, text in enumerate(texts):
        (folder / str(number)).write_text(text)
    return parse([folder / str(number) for number in range(len(texts))])


def machine_scripts(folders):
    for top in folders:
        for folder, _, names in os.walk(top):
            for path in (Path(folder, name) for name in names):
                if path.is_symlink() or not path.is_file() or not os.access(path, os.R_OK):
                    continue
                with path.open("rb") as file:
                    is_script = SHEBANG.match(file.read(32)) or path.suffix in (".sh", ".bash")
                if is_script and path.stat().st_size <= 1 << 20 and b"\0" not in path.read_bytes():
                    yield path


def literal(parts, quoted=False):
    """A word of shfmt's after quote removal, or None if it is computed or has braces or $'...'."""
    text = ""
    for part in parts:
        value = part.get("Value", "")
        if part["Type"] == "Lit" and (quoted or "{" not in value):
            value = re.sub(r'\\([$`"\\])' if quoted else r"\\(.)", r"\1", value.replace("\\\n", ""))
        elif part["Type"] == "DblQuoted" and not part.get("Dollar"):
            value = literal(part.get("Parts", []), True)
        elif part["Type"] != "SglQuoted" or part.get("Dollar"):
            return None
        if value is None:
            return None
        text += value
    return text


def shfmt_commands(path):
    """Each command's words, or None if shfmt refuses the script."""
    commands = []

    def visit(node):
        if node.get("Type") == "CallExpr" and node.get("Args"):
            commands.append([literal(word["Parts"]) for word in node["Args"]])
        elif node.get("Type") == "DeclClause":
            commands.append([node["Variant"]["Value"], None])
        elif node.get("Type") == "LetClause":
            commands.append(["let", None])
        return node

    result = subprocess.run(["shfmt", "-ln=bash", "--tojson"], input=path.read_bytes(), capture_output=True)
    if result.returncode:
        return None
    json.loads(result.stdout, object_hook=visit)
    return commands


def differences(ours, theirs):
    """The number of commands must match, and so must every name and every wholly literal command."""
    found = [command["words"] for command in ours["commands"] if command["words"]]
    if len(found) != len(theirs):
        return [f"{len(found)} commands, and shfmt has {len(theirs)}"]

    def plain(words):
        # shfmt leaves the extra backslashes of backquotes in, and the dump has a character for each byte.
        return all(word is not None and word.isascii() for word in words)

    def keys(commands):
        parts = [part for words in commands for part in (words[:1], words) if plain(part)]
        return Counter(tuple(word.replace("\\", "") for word in part) for part in parts)

    return list(keys(theirs) - keys(found))


def test_agrees_with_shfmt_on_the_machines_scripts():
    everything = os.environ.get("WORKFS_ALL_SCRIPTS")
    paths = sorted(machine_scripts(ALL_FOLDERS if everything else FOLDERS))
    if not everything:
        paths = [path for path in paths if path.stat().st_size < 30000]
        paths = random.Random(1).sample(paths, min(len(paths), 80))
    assert len(paths) >= 20
    counts, wrong = Counter(), {}
    for path, ours in zip(paths, parse(paths)):
        theirs = shfmt_commands(path)
        if theirs is None or ours["error"]:
            accepted = subprocess.run(["bash", "-n", path], capture_output=True).returncode == 0
            counts["bash alone accepts" if accepted else "bash refuses"] += 1
            # Bash reports a bad ${...} only when it expands it.
            if accepted == bool(ours["error"]) and ours["error"] != "bad substitution":
                wrong[str(path)] = (ours["line"], ours["error"])
            continue
        counts.update(compared=1, commands=len(theirs))
        if found := differences(ours, theirs):
            wrong[str(path)] = found[:3]
    print(len(paths), "scripts:", dict(counts))
    assert not wrong, "\n".join(map(str, wrong.items()))


def test_literal_words_are_what_bash_makes(tmp_path):
    pieces = [
        "{", "{", "}", "}", ",", ",", "..", "a", "c", "1", "03", "-", "''", "','", '"}"', "\\,", "\\ ",
        "\\\n", '"\\a\\$"', "$'\\x41\\n'", "$'\\0z'", "$'\\cA\\u00e9\\q'", "{1..3}", "{a,b}", "=",
        "$'\\x{41}\\1011'",
    ]
    rng = random.Random(2)
    lines = ["p " + "".join(rng.choices(pieces, k=rng.randint(1, 8))) + " end\n" for _ in range(2000)]
    results = parse_texts(tmp_path, lines)
    known = [(line, result["commands"][0]["words"][1:]) for line, result in zip(lines, results)]
    known = [(line, words) for line, words in known if None not in words]
    assert len(known) > 1800
    script = "p() { printf '%s\\0' \"$@\"; }\n" + "".join(line for line, _ in known)
    output = subprocess.check_output(["/bin/bash"], input=script.encode(), env=BASH_ENV)
    for (line, words), made in zip(known, output.decode("latin-1").split("end\0")):
        assert words[:-1] == made.split("\0")[:-1], line


def test_a_command_that_bash_runs_is_never_missed(tmp_path):
    """Wraps a harmless command in syntax. If bash runs it, the parser lists it or reports a doubt."""
    nests = [
        "$(%s)", "`%s`", "'%s'", '"%s"', "${x:-%s}", "${PWD#%s}", "${PWD/a/%s}", "$((%s))", "((%s))",
        "(%s)", ": %s", ": %s", "<(%s)", ": <<E\n%s\nE\n", ": <<'E'\n%s\nE\n", ": <<-E\n\tE\n%s", "x[%s]=1",
        "x=(%s)", "[[ %s ]]", "[[ a =~ %s ]]", "[[ 1 -eq %s ]]", "#%s\n", "\\%s", "$'%s'", "$[%s]",
        "{ %s; }", "%s;:", "case %s in a) ;; esac", "case a in a) %s;; esac", ": <<<%s", "${x[%s]}",
        "\\\n%s", "$(%s)", "<&-%s",
    ]
    rng = random.Random(3)
    texts = []
    for _ in range(int(os.environ.get("WORKFS_SHELL_ROUNDS", 600))):
        text = "needle"
        for nest in rng.choices(nests, k=rng.randint(1, 5)):
            text = nest % text
        texts.append(text)
    quiet = 0
    for text, ours in zip(texts, parse_texts(tmp_path, texts)):
        words = [command["words"][:1] for command in ours["commands"]]
        if ours["error"] or ours["hazards"] or ["needle"] in words or [None] in words:
            continue
        quiet += 1
        script = "needle() { echo RAN >&9; }; exec 9>&1 >/dev/null\n" + text
        result = subprocess.run(["/bin/bash", "-c", script], capture_output=True, stdin=subprocess.DEVNULL,
                                env=BASH_ENV, cwd=tmp_path)
        assert b"RAN" not in result.stdout, text
    assert quiet > 50
