"""tools/lint-folders, on small trees of its own."""

import subprocess

import pytest
from harness import SOURCE

FULL = {f"base/{number}.c": "" for number in range(44)}


@pytest.mark.parametrize("files, complaint", [
    ({**FULL, "sched/judge/a.c": '#include <sys/stat.h>\n#include "sched/judge/a.h"\n#include "base/a.h"',
      "tests/unit/a.c": '#include "sched/judge/a.h"'}, None),
    ({"base/a.c": '#include "fs/volume/a.h"'}, "base/a.c:1: fs/volume/ is not below base/"),
    ({"sched/shell/a.h": '\n# include "sched/judge/a.h"'}, "a.h:2: sched/judge/ is not below sched/shell/"),
    ({"base/a.c": "#include <fs/pack/a.h>", "fs/pack/a.h": ""}, "fs/pack/ is not below base/"),
    ({"base/a.c": '#include "../fs/pack/a.h"'}, "../fs/pack/ is not below base/"),
    ({"tools/a.c": '#include "tests/unit/a.h"'}, "tests/unit/ is not below tools/"),
    ({"sched/new/a.c": ""}, "sched/new/ is not in the table"),
    ({**FULL, "base/a.h": ""}, "base/ has 45 files"),
])
def test_the_order_and_size_of_folders_are_checked(tmp_path, files, complaint):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    result = subprocess.run([SOURCE / "tools/lint-folders"], cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (1 if complaint else 0, "")
    assert complaint in result.stdout if complaint else not result.stdout
