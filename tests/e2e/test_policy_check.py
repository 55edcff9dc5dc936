"""workfs policy check: the shell rules' decisions, and how the daemon follows the policy's files."""

import json
import shutil
from pathlib import Path

import pytest

TESTS = Path(__file__).parent.parent
BROAD = {
    "allow": ["git:*", "rm:*", "ls:*", "find:*", "make test", "npm run test:unit", "./run.sh:*", "source:*"]
    + ["sudo:*", "tar:*", "shutdown:*", "say 'a b'", "seq:*", "date:*"],
    "deny": ["git push:*", "rm -rf /:*", "shutdown", "kill:*", "nohup:*"],
}


def write_rules(node, **lists):
    permissions = {name: [f"shell({rule})" for rule in rules] for name, rules in lists.items()}
    (node.config / "settings.json").write_text(json.dumps({"permissions": permissions}, indent=1))


def use_examples(node, names=("settings.json", "sources.json")):
    for name in names:
        shutil.copy(TESTS / "examples" / name, node.config)


def decide(node, script, *flags):
    return node.run("policy", "check", *flags, script).stdout.split()[0]


def wrong_decisions(node, table):
    lines = (TESTS / "cases" / table).read_text().splitlines()
    cases = [line.split("\t", 1) for line in lines if not line.startswith("#")]
    assert len(cases) > 30
    answers = [(decide(node, script.replace("\\n", "\n")), wanted, script) for wanted, script in cases]
    return "\n".join(f"{got}, not {wanted}: {script}" for got, wanted, script in answers if got != wanted)


@pytest.mark.parametrize("table", ["policy.tsv", "policy-kinds.tsv"])
def test_decisions_under_the_examples(node, table):
    use_examples(node)
    assert not (wrong := wrong_decisions(node, table)), wrong


def test_decisions_where_deny_rules_cut_into_allow_rules(node):
    write_rules(node, **BROAD)
    assert not (wrong := wrong_decisions(node, "policy-broad.tsv")), wrong


def test_decisions_under_one_rule(node):
    lines = (TESTS / "cases/policy-rules.tsv").read_text().splitlines()
    wrong = []
    for kind, rule, wanted, script in (line.split("\t") for line in lines if not line.startswith("#")):
        write_rules(node, **{"allow": ["*"], kind: [rule]})
        if (got := decide(node, script)) != wanted:
            wrong.append(f"{kind} {rule}: {got}, not {wanted}: {script}")
    assert len(lines) > 200 and not wrong, "\n".join(wrong)


def write_permissions(node, **lists):
    (node.config / "settings.json").write_text(json.dumps({"permissions": lists}))


def test_decisions_under_one_rule_in_claude_codes_syntax(node):
    lines = (TESTS / "cases/policy-claude.tsv").read_text().splitlines()
    wrong = []
    for kind, rule, wanted, script in (line.split("\t") for line in lines if not line.startswith("#")):
        write_permissions(node, **{"allow": ["Bash"], kind: [rule]})
        if (got := decide(node, script.replace("\\n", "\n"))) != wanted:
            wrong.append(f"{kind} {rule}: {got}, not {wanted}: {script}")
    assert len(lines) > 80 and not wrong, "\n".join(wrong)


@pytest.mark.parametrize("script, advice, rewritten", [
    ("PG=/opt/bin; $PG/initdb", "quote the expansion", 'PG=/opt/bin; "$PG"/initdb'),
    ("$(pg_config --bindir)/initdb", "quote the expansion", '"$(pg_config --bindir)"/initdb'),
    ("${CC:-cc} a.c", "spell the program's name out", "cc a.c"),
    ("for t in test_*; do ./$t; done", "spell the program's name out", "./test_a; ./test_b"),
    ("n=$(cat n); echo $((n+1))", 'n=$(expr "$n" + 1)', 'n=$(cat n); n=$(expr "$n" + 1)')])
def test_a_question_about_what_is_unknown_says_how_to_avoid_it(node, script, advice, rewritten):
    write_permissions(node, allow=["Bash"], ask=["Bash(git push:*)"])
    answer = node.json("policy", "check", script)
    assert answer["decision"] == "ask" and advice in answer["why"]
    assert decide(node, rewritten) == "allow"


def test_deny_comes_before_ask_and_ask_before_allow(node):
    write_rules(node, allow=["git push origin:*", "git:*"], ask=["git push:*"], deny=["git push -f:*"])
    scripts = "git log", "git push origin", "git push origin -f"
    assert [decide(node, script) for script in scripts] == ["allow", "ask", "deny"]


def test_claude_codes_file_rules_hold_in_a_worktree_and_the_rest_is_reported(node):
    node.exec("mkdir -p repos/app/sub; echo marker | tee .env repos/app/{.env,sub/.env,lock}")
    permissions = {"allow": ["Bash", "WebSearch"], "ask": ["Edit(lock)"], "deny": ["Read(./.env)"]}
    (node.config / "settings.json").write_text(json.dumps({"model": "a", "permissions": permissions}))
    done = node.exec("cd repos/app; cat ../../.env .env sub/.env lock; echo >.env; echo >lock", status=1)
    assert (done.stdout, done.stderr.count("Permission denied")) == ("marker\n" * 2, 4)
    assert node.run("policy", "check", "ls").stderr.splitlines() == [
        'workfs: settings.json: the key "model" has no effect: it is no setting of workfs',
        "workfs: settings.json: Edit(lock) denies instead of asking: only a command can wait for approval",
        "workfs: settings.json: WebSearch has no effect: workfs has no such tool",
    ]


def test_a_host_that_the_proxy_enforces_asks_only_where_it_enforces_none(node):
    sources = {"package_managers": {"npm": {}}, "git": {"allowed_remotes": ["https://git.example/*"]}}
    (node.config / "sources.json").write_text(json.dumps(sources))
    scripts = "git submodule update", "git clone https://git.example/x && cd x && npm install", "$x git push"
    for lists, wanted in [
        ({"allow": ["shell(*)"]}, "allow"),
        ({"allow": ["shell(*)", "WebFetch(domain:*)"]}, "ask"),
        ({"allow": ["shell(*)", "WebFetch(domain:*)"], "deny": ["network(outbound:*)"]}, "allow"),
    ]:
        write_permissions(node, **lists)
        assert [decide(node, script) for script in scripts] == [wanted] * 3, lists


def test_rules_without_effect_are_named_until_they_go(node):
    use_examples(node)
    node.exec("ls")
    rules = [f"file({access}:${{WORKSPACE}}/**)" for access in ("read", "write", "delete")]
    rules.insert(0, "file(read:/proc/**:*)")
    found = node.json("status")["inert_rules"]
    assert [(entry["file"], entry["rule"]) for entry in found] == [("settings.json", rule) for rule in rules]
    assert node.json("policy", "check", "ls")["inert_rules"] == found
    for text in node.log(), node.run("status").stdout, node.run("policy", "check", "ls").stderr:
        for entry in found:
            assert text.count("{file}: {rule} has no effect: {why}".format(**entry)) == 1
    write_rules(node, allow=["ls *"])
    assert node.json("status")["inert_rules"] == []
    assert node.run("policy", "check", "ls").stderr == ""


def test_a_file_rule_with_no_slash_holds_at_any_depth(node):
    denied = [".env", "a/b/.env", "a/k.pem", "a/keys/x", "/tmp/.env", "top"]
    node.exec(f"mkdir -p a/b a/keys; echo marker | tee {' '.join(denied)} a/top")
    rules = [f"file(read:{path})" for path in (".env", "*.pem", "keys/", "./top")]
    permissions = {"allow": ["shell(*)"], "deny": rules}
    (node.config / "settings.json").write_text(json.dumps({"permissions": permissions}))
    done = node.exec(f"cat {' '.join(denied)} a/top", status=1)
    assert (done.stdout, done.stderr.count("Permission denied")) == ("marker\n", len(denied))
    for path in denied:
        assert "denied by the rule" in node.run("file", "read", "demo", path, status=1).stderr
    matches = node.json("file", "search", "demo", "marker")["matches"]
    assert [match["path"] for match in matches] == [f"{node.volume}/demo/a/top"]


def test_it_names_the_rule_and_the_part_and_leaves_nothing(node):
    use_examples(node)
    node.run("context", "list")
    node.stop()
    before = set(node.volume.rglob("*"))
    lines = node.run("policy", "check", "ls && curl '\x1b'").stdout.splitlines()
    assert lines == ["deny", "rule: shell(curl:*)", "part: curl '\\x1b'", "why:  a rule denies it"]
    answer = node.json("policy", "check", "ls; make all")
    del answer["inert_rules"]
    assert answer == {"decision": "ask", "rule": None, "part": "make all", "why": "no rule allows it"}
    assert "no context" in node.run("policy", "check", "--context", "demo", "ls", status=1).stderr
    node.stop()
    assert set(node.volume.rglob("*")) == before


def test_without_settings_only_sources_decide(node):
    assert decide(node, "npm install x") == "allow"
    use_examples(node, ["sources.json"])
    for script in ("curl x", "$TOOL", "PATH=. ls", "echo 'never closed"):
        assert decide(node, script) == "allow"
    assert decide(node, "env npm install x") == "deny"


def test_sources_alone_ask_about_what_they_cannot_read_if_it_names_their_programs(node):
    use_examples(node, ["sources.json"])
    for shape in (
        "$bin/%s install x",
        "$PYTHON -m %s install x",
        'eval "$prefix %s install x"',
        "env " * 40 + "%s install x",
        "{ " * 70 + "%s install x" + "; }" * 70,
    ):
        answers = [decide(node, shape % name) for name in ("pip3", "git", "pipe")]
        assert answers == ["ask", "allow", "allow"], shape
    assert decide(node, "$NPM install x") == "ask"
    assert decide(node, 'git -c user.name="$n" commit; "$GIT_ROOT"/run .git') == "allow"


def test_a_blocked_package_holds_in_a_script_that_is_piped_or_put_together(node):
    write_rules(node, allow=["*"])
    (node.config / "sources.json").write_text('{"package_managers": {"pip": {"blocked_packages": ["bad"]}}}')
    for shape, wanted in [
        ("eval 'pip install NAME'", "deny"),
        ("echo -n pip install NAME | sudo bash -s", "deny"),
        ("printf 'cd /\\npip install %s\\n' a NAME | sh", "deny"),
        ("cat <<E | bash\npip install NAME\nE", "deny"),
        ("x='pip install NAME==1'; eval \"$x\"", "ask"),
        ("{ echo pip install NAME; } | tee log | bash", "ask"),
    ]:
        assert [decide(node, shape.replace("NAME", name)) for name in ("bad", "good")] == [wanted, "allow"]
    done = node.run("policy", "check", "cat f | bash")
    assert done.stdout.startswith("allow") and 'can\'t cover all that "bash" runs' in done.stderr


def test_a_rule_with_a_path_says_what_it_cannot_cover(node):
    write_rules(node, allow=["*"], deny=["rm -r data/raw", "git push origin a/b"])
    [note] = node.json("policy", "check", "git push; rm -r link/; rm a")["notes"]
    assert note.startswith("shell(rm -r data/raw) ") and "symbolic link" in note and "a file rule" in note
    assert node.run("policy", "check", "rm a").stderr == f"workfs: {note}\n"
    assert "a rule denies it" in node.exec("rm -r raw", "--cwd", "data", status=None).stderr


def test_what_can_be_read_of_a_computed_name_is_checked_against_sources(node):
    use_examples(node)
    for start in ('"$VENV/bin/pip"', "$(pwd)/pip3", '"$PYTHON" -m pip', "$d/python3 -I -m pip"):
        assert decide(node, f"{start} install pyautogui") == "deny", start
        assert decide(node, f"{start} install pandas") == "ask", start
    assert decide(node, "${x:-/pip} install pyautogui") == "ask"


def test_requirement_files_are_read_where_the_script_has_gone(node):
    use_examples(node)
    node.run("context", "create", "demo")
    (node.volume / "demo/r.txt").write_text("pandas\n")
    for name in "data", "-d", "-":
        (node.volume / "demo" / name).mkdir(exist_ok=True)
        (node.volume / "demo" / name / "r.txt").write_text("pyautogui\n")
    for start, wanted in [
        ("", "allow"),
        ("cd data;", "deny"),
        ("ls && cd data && ls &&", "deny"),
        ("cd data; cd ..;", "allow"),
        ("cd -- data;", "deny"),
        ("pushd -- data;", "deny"),
        ("cd -- -d;", "deny"),
        ("cd data; cd -- ..;", "allow"),
        ("cd -d;", "ask"),
        ("cd --;", "ask"),
        ("cd -- -;", "ask"),
        ("cd -- data data;", "ask"),
        ("cd -- $x;", "ask"),
        ("cd $x;", "ask"),
        ("ls || cd data;", "ask"),
    ]:
        assert decide(node, f"{start} pip install -r r.txt", "--context", "demo") == wanted, start


def test_a_variable_reaches_pip_however_it_is_set(node):
    use_examples(node)
    index = "PIP_INDEX_URL=https://other.example/simple"
    for script in (
        f"{index} pip install a",
        f"env {index} bash -c 'pip install a'",
        f"export {index}; pip install a",
        f"f() {{ pip install a; }}; export {index}; f",
    ):
        assert decide(node, script) == "deny", script


def test_a_malformed_edit_is_reported_once_and_a_good_one_takes_over(node):
    write_rules(node, allow=["ls:*"], deny=["cat:*"])
    assert decide(node, "ls") == "allow"
    write_rules(node, allow=["ls:*", "a | b"])
    for _ in range(2):
        assert "line 5" in node.run("policy", "check", "ls", status=1).stderr
    assert "shell(a | b)" in node.json("status")["policy_error"]
    assert node.log().count("keeping the last good policy") == 1
    write_rules(node, deny=["ls:*"])
    assert decide(node, "ls") == "deny"
    assert node.json("status")["policy_error"] is None


@pytest.mark.parametrize("name", ["settings.json", "sources.json"])
def test_a_malformed_file_stops_the_daemon_from_starting(node, name):
    (node.config / name).write_text('{\n"a" 1}')
    error = node.exec("touch ran", status=125).stderr
    assert name in error and "line 2" in error
    assert not (node.volume / "demo").exists()
