"""Runs the commands of a page of the manual in one bash, as a reader would type them.

Every command of a block marked "sh" must succeed. In one marked "console", each command follows "$ " and must
print what is shown after it, where "..." is any text, JOB is any job's id, and HOME is the reader's home.
A block that begins with "# Not tested" is left out.
"""

import re
import subprocess
import tempfile
from pathlib import Path

from harness import PATIENCE_SECONDS, SOURCE

GUIDE = SOURCE / "docs/guide"
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)
JOB, HOME = "3f9c2a71b0de", "/home/you"
# A command goes on after a line that ends in a backslash.
EXCHANGE = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.M)


def read_steps(page, stand_ins=None):
    """(commands, what they print or None) for the whole page, with each key of stand_ins replaced."""
    text = page.read_text()
    for example, actual in (stand_ins or {}).items():
        text = text.replace(example, actual)
    steps = []
    for language, block in BLOCK.findall(text):
        assert language in ("sh", "console", "json"), f"{page.name} has a block that no test reads:\n{block}"
        if language == "console":
            assert block.startswith("$ "), block
            steps += EXCHANGE.findall(block)
        elif language == "sh" and not block.startswith("# Not tested"):
            steps.append((block, None))
    return steps


def is_as_shown(output, shown, home):
    pattern = re.escape(shown).replace(re.escape("..."), ".*").replace(JOB, "[0-9a-f]{12}")
    return re.fullmatch(pattern.replace(HOME, re.escape(home)), output, re.S)


def run_steps(node, steps, env=None, **options):
    """A server that a step starts in the background lives until the node is stopped."""
    assert steps
    folder = Path(tempfile.mkdtemp(dir=node.root))
    script = "set -o pipefail\n" + "".join(
        f"set {'-e' if shown is None else '+e'}\n{{\n{commands}\n}} >{folder}/{number} 2>&1\n"
        for number, (commands, shown) in enumerate(steps))
    shell = node.spawn(["bash", "-c", script + f"touch {folder}/{len(steps)}"], env,
                       stdout=subprocess.DEVNULL, stderr=None, **options)
    shell.wait(3 * PATIENCE_SECONDS)
    for number, (commands, shown) in enumerate(steps):
        output = (folder / str(number)).read_text(errors="replace")
        assert (folder / str(number + 1)).exists(), f"this failed:\n{commands}\n{output}"
        assert shown is None or is_as_shown(output, shown, node.env["HOME"]), \
            f"$ {commands}\n{output}--- but the page shows:\n{shown}"
