"""Making contexts expire, and comparing what they hold."""

import contextlib
import fcntl
import hashlib
import json
import os
import stat
from datetime import datetime, timedelta, timezone

ODD_FILES = r"""set -e; cd data
echo linked >a; mkdir -p deep/er; ln a deep/er/b; ln a ../.home/c; echo scratch >/tmp/t
truncate -s 40M holes; echo middle | dd of=holes bs=1M seek=20 conv=notrunc status=none; truncate -s 9M void
cp holes holes$(printf %0120d 0); truncate -s 1M void$(printf %0120d 0)
ln -s /etc/passwd out; ln -s missing dangling; mkfifo fifo; : >empty
echo x >$'\xff\n name'; echo x >$(printf %0255d 0); echo x >héllo
python3 -c 'import os; [os.setxattr(p, "user.note", b"\0\xff") for p in ("a", "deep")]'
touch -d '1960-01-01 00:00:00.123456789' empty; touch -hd 2001-02-03 out deep
mkdir shut; echo x >shut/file; chmod 0 shut/file shut; chmod 1777 deep/er; chmod 555 deep; chmod 751 a
"""

# Git state of every kind, for gitkit.job, and a script that shows it.
WORK = """set -e
save a 1; git branch topic; git tag -am one v1; git init -q nested; (cd nested; save n 1)
echo stashed >README; git stash -q; echo staged >b; git add b; echo changed >b
"""
WORK_STATE = "git status -s; git show :b; git rev-parse HEAD topic v1 stash; git -C nested rev-parse HEAD"


def age(node, context="demo", days=8, zone=0, **keys):
    """Makes the context if need be, as another tool would, and sets its last use back."""
    then = datetime.now(timezone(timedelta(hours=zone))) - timedelta(days=days)
    (node.volume / context).mkdir(exist_ok=True)
    path, draft = node.volume / context / ".context.json", node.volume / ".draft"
    with contextlib.ExitStack() as held:
        # After a write, the view may still be rewriting the file with the new disk usage.
        with contextlib.suppress(FileNotFoundError):
            lock = held.enter_context(open(node.volume / ".workfs/contexts" / context / "edit.lock", "r+"))
            fcntl.flock(lock, fcntl.LOCK_EX)
        known = json.loads(path.read_text()) if path.exists() else {"context_id": context, "ttl_days": 7}
        draft.write_text(json.dumps({**known, "last_accessed_at": str(then), **keys}))
        node.site.own(draft)
        draft.rename(path)


def gc(node, *flags, **options):
    """{context: why}"""
    report = node.json("gc", *flags, **options)
    return {entry["context_id"]: entry["why"]
            for name in ["packed", "removed", "kept"] for entry in report[name]}


def archive_of(node, context="demo"):
    return node.volume / ".workfs/contexts" / context / "pack.tar.zst"


def pack(node, *contexts):
    for context in contexts or ["demo"]:
        age(node, context)
    report = node.run("gc").stdout
    for context in contexts or ["demo"]:
        assert archive_of(node, context).is_file() and not (node.volume / context).exists(), report


def inventory(folder):
    """{path: all that must come back}, but for what workfs itself rewrites."""
    found, firsts = {}, {}
    for parent, folders, files, fd in os.fwalk(folder):
        for name in sorted(folders + files):
            path, status = os.path.relpath(f"{parent}/{name}", folder), os.lstat(name, dir_fd=fd)
            here = f"/proc/self/fd/{fd}/{name}"
            facts = [status.st_mode, status.st_uid, status.st_mtime_ns,
                     {key: os.getxattr(here, key, follow_symlinks=False)
                      for key in os.listxattr(here, follow_symlinks=False)}]
            if stat.S_ISLNK(status.st_mode):
                facts.append(os.readlink(here))
            elif stat.S_ISREG(status.st_mode):
                with open(here, "rb") as file:
                    facts += [hashlib.file_digest(file, "sha1").digest(), status.st_nlink,
                              status.st_blocks * 1024 < status.st_size]
            found[path] = facts
            firsts.setdefault(status.st_ino, []).append(path)
    for paths in firsts.values():
        for path in paths:
            found[path].append(min(paths))
    del found[".context.json"]
    return found
