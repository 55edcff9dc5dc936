"""workfs shell, exec --tty and job attach, typed at through a real pseudo-terminal."""

import json
import signal

import pytest

from harness import wait_until
from jobs import hold, release
from terminalkit import DETACH, Terminal

PROMPT = r"demo:\w+\$ "


def shell(node, **size):
    terminal = Terminal(node, "shell", "demo", **size)
    terminal.job = terminal.expect(r"job (\w{12}) \(Ctrl-\] d detaches\)")[1]
    terminal.expect(PROMPT)
    return terminal


def test_a_shell_has_a_terminal_with_signals_and_job_control(node):
    with shell(node, rows=30, columns=100) as terminal:
        terminal.ask("tty; stty size; echo $TERM ${PAGER-no}pager\r",
                     r"/dev/pts/0\s+30 100\s+xterm-256color nopager")
        terminal.ask("python3 -c 'print(6 * 7)\rwhile True: pass'\r", "42")
        terminal.ask("\x03", f"(?s)KeyboardInterrupt.*{PROMPT}")
        terminal.ask("python3 -c 'print(7 * 7); print(input().upper())'\r", "49")
        terminal.ask("\x1a", f"(?s)Stopped.*{PROMPT}")
        terminal.ask("fg\r", "python3")
        terminal.ask("héllo\r", "HÉLLO")
        terminal.type("echo done >f; exit 7\r")
        assert terminal.status() == 7
    receipt = node.show(terminal.job)
    assert (receipt["tty"], receipt["background"], receipt["changes"]["created"]) == (True, True, ["f"])
    assert "HÉLLO\r\n" in receipt["stdout"]


def test_a_change_of_size_reaches_the_program(node):
    # Without its trap, bash takes a Ctrl-C as handled when a child exits normally just then.
    script = "trap 'stty size' WINCH; trap 'exit 130' INT; echo ready; while :; do sleep 0.05; done"
    with Terminal(node, "exec", "demo", "--tty", "-c", script) as terminal:
        terminal.expect("ready")
        terminal.resize(41, 133)
        terminal.expect("41 133")
        terminal.type("\x03")
        assert terminal.status() == 130


@pytest.mark.parametrize("leaving", ["key", "hangup"])
def test_a_shell_outlives_its_terminal_and_is_attached_to_from_another_node(node, leaving):
    with shell(node) as terminal:
        terminal.ask("x=kept; echo $((6 * 7))\r", "42")
        if leaving == "key":
            terminal.ask(DETACH, f"workfs job attach demo {terminal.job}")
            assert terminal.status() == 0
        else:
            terminal.hang_up()
            terminal.client.wait()
    with Terminal(node.second(), "job", "attach", "demo", terminal.job, rows=50, columns=120) as again:
        again.expect("42")
        again.ask("echo $x; stty size\r", r"kept\s+50 120")
        again.ask("echo $((2 * 4)); cat -v\r", "8")
        again.ask("\x1d\x1d\x1dx\r", r"(?s)\^\]\^\]x.*\^\]\^\]x")
        again.ask("\x04", PROMPT)
        again.type("exit 3\r")
        assert again.status() == 3


def test_two_terminals_share_a_shell(node):
    with shell(node) as one, Terminal(node, "job", "attach", "demo", one.job) as other:
        other.expect(PROMPT)
        other.ask("echo $((6 * 7))\r", "42")
        one.expect("42")
        node.run("job", "cancel", "demo", one.job)
        assert (one.status(), other.status()) == (130, 130)


def test_replay_is_recent_and_its_questions_are_not_answered(node):
    job = node.detach(r"stty -echo; seq 50000; printf '\033[6nready\n'; read -r line; echo got $line.",
                      "--tty")
    wait_until(lambda: "ready" in node.run("job", "logs", "demo", job).stdout)
    with Terminal(node, "job", "attach", "demo", job) as terminal:
        assert 30000 < int(terminal.expect(r"^(\d+)\r\n")[1]) < 49000
        terminal.expect("ready")
        terminal.until(lambda: terminal.type("typed\r") or
                       "got" in terminal.unmatched, "the input to be taken")
        terminal.expect(r"got typed\.")


def test_vim(node):
    node.exec("echo one >f")
    with Terminal(node, "exec", "demo", "--tty", "--", "vim", "-u", "NONE", "-N", "-n", "--cmd",
                  "set ruler", "f") as vim:
        vim.shows("one", 0)
        vim.type("otwo\x1b")
        vim.shows("two", 1)
        vim.shows("2,3", 23)
        vim.resize(40, 80)
        vim.shows("2,3", 39)
        vim.type(DETACH)
        assert vim.status() == 0
    with Terminal(node, "job", "attach", "demo", node.jobs()[-1]["id"], rows=10) as vim:
        vim.shows("2,3", 9)
        vim.until(lambda: vim.type("\x1b:wq\r") or vim.client.poll() is not None, "vim to end")
        assert vim.status() == 0
    assert (node.volume / "demo/f").read_text() == "one\ntwo\n"


def test_python(node):
    with Terminal(node, "exec", "demo", "--tty", "--", "python3", "-i") as python:
        python.expect(">>> ")
        python.ask("print(6 * 7); all(1 for _ in iter(int, 1))\r", "42")
        python.ask("\x03", "(?s)KeyboardInterrupt.*>>> ")
        python.ask("7 * 7\r", r"49\s+>>> ")
        python.type("\x04")
        assert python.status() == 0


def test_git_add_patch(node):
    node.exec(
        "git init -q r; cd r; seq 30 >f; git add f; git commit -qm f; sed -i '1s/.*/first/; 30s/.*/last/' f")
    with Terminal(node, "exec", "demo", "--tty", "--cwd", "r", "--", "git", "add", "-p") as git:
        git.expect(r"\(1/2\) Stage this hunk")
        git.ask("n\r", r"\(2/2\) Stage this hunk")
        git.type("y\r")
        assert git.status() == 0
    assert node.exec("git -C r diff --cached | grep '^+[a-z]'").stdout == "+last\n"


def test_gdb(node):
    with Terminal(node, "exec", "demo", "--tty", "--", "gdb", "-q", "--args", "sh", "-c",
                  "echo go$$; read x") as gdb:
        gdb.expect(r"\(gdb\) ")
        gdb.ask("run\r", r"go\d+")
        gdb.ask("\x03", r"(?s)received signal SIGINT.*\(gdb\) ")
        gdb.ask("quit\r", "Quit anyway")
        gdb.type("y\r")
        assert gdb.status() == 0


@pytest.mark.parametrize("program, typed", [("bash", "sleep 0.3; echo $((6 * 7))\n"), ("python3", "6 * 7\n"),
                                            ("cat", "42")])
def test_the_end_of_a_pipe_ends_a_terminals_input(node, program, typed):
    assert "42" in node.run("exec", "demo", "--tty", "--", program, input=typed).stdout


def test_a_long_line_arrives_whole(node):
    typed = "x" * 4000 + "\n" + "y" * 20000 + "\n"
    node.exec("cat >f", "--tty", input=typed)
    assert (node.volume / "demo/f").read_text() == typed


def test_all_output_comes_and_both_streams_are_one(node):
    done = node.exec("seq 300000; echo error >&2; exit 5", "--tty", status=5)
    assert (done.stdout.split(), done.stderr) == ([*map(str, range(1, 300001)), "error"], "")
    assert node.receipt("echo a", "--tty")["stdout"] == "a\r\n"
    assert "nothing: command not found" in \
        node.run("exec", "demo", "--tty", "--", "nothing", status=127).stdout


def test_ctrl_c_cancels_a_job_that_waits_for_its_turn(node):
    first = hold(node)
    with Terminal(node, "exec", "demo", "--tty", "-c", "touch ran") as terminal:
        wait_until(lambda: len(node.jobs()) == 2)
        terminal.type("\x03")
        assert terminal.status() == 130
    release(first)
    assert node.jobs()[1]["state"] == "canceled" and not (node.volume / "demo/ran").exists()


def test_ctrl_c_cancels_a_job_that_is_about_to_be_attached_to(node):
    first, program = hold(node), node.program
    node.program = "strace"
    terminal = Terminal(node, "-o/dev/null", "--inject=clone:signal=INT:when=1",
                        "-EASAN_OPTIONS=detect_leaks=0", program, "exec", "demo", "--tty", "-c", "touch ran")
    node.program = program
    with terminal:
        assert terminal.status() == 130
    release(first)
    assert node.jobs()[1]["state"] == "canceled"


def test_a_signal_cancels_exec_but_only_detaches_a_shell(node):
    with Terminal(node, "exec", "demo", "--tty", "-c", "echo ready; sleep 600") as terminal:
        terminal.expect("ready")
        terminal.client.send_signal(signal.SIGTERM)
        assert terminal.status() == 130
    with shell(node) as terminal:
        terminal.client.send_signal(signal.SIGTERM)
        assert terminal.status() == 143
    assert [job["state"] for job in node.jobs()] == ["canceled", "working"]


@pytest.mark.parametrize("is_elsewhere", [False, True])
def test_closing_the_terminal_cancels_exec_though_the_signal_is_late(node, is_elsewhere):
    node.exec("cat", "--background")
    caller = node.second() if is_elsewhere else node
    caller.run("context", "list")
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    terminal = Terminal(caller, "exec", "demo", "--tty", "-c", "echo ready; sleep 600")
    signal.pthread_sigmask(signal.SIG_SETMASK, before)
    with terminal:
        terminal.expect("ready")
    assert node.wait(node.jobs()[1]["id"])["state"] == "canceled"


def test_detaching_from_a_job_whose_input_has_ended(node):
    job = node.exec("echo ready; sleep 600", "--background", "--tty").stdout.strip()
    node.run("job", "input", "demo", job, "--end", input="")
    with Terminal(node, "job", "attach", "demo", job) as terminal:
        terminal.expect("ready")
        terminal.ask("x" * 2000 + DETACH, "detached")
        assert terminal.status() == 0


def test_the_terminal_is_restored_when_the_daemon_dies(node):
    with shell(node) as terminal:
        node.kill()
        terminal.expect(f"workfs job show demo {terminal.job}")
        assert terminal.status() == 125


@pytest.mark.parametrize("script",
                         ["bash", "sh -i", "env bash -s", "cat | bash", "bash </dev/tty", ". /dev/stdin",
                          'read x; eval "$x"'])
@pytest.mark.parametrize("flag", ["--tty", "--background"])
def test_under_rules_a_shell_that_takes_input_asks(node, script, flag):
    (node.config / "settings.json").write_text(json.dumps(
        {"permissions": {"allow": ["shell(bash:*)", "shell(sh:*)", "shell(cat:*)", "shell(.:*)"],
                         "deny": ["shell(rm:*)"]}}))
    assert node.receipt(script, flag, status=126)["state"] == "input_required"


def test_a_shell_is_approved_at_its_terminal(node):
    (node.config / "settings.json").write_text('{"permissions": {"deny": ["shell(rm:*)"]}}')
    with Terminal(node, "shell", "demo", rows=33) as terminal:
        terminal.expect(r"Approve and run it\?")
        terminal.ask("y\r", PROMPT)
        terminal.ask("stty size; exit\r", "33 80")
        assert terminal.status() == 0
