"""Real build tools in jobs, with no network."""

import json
import zipfile


def write(node, files):
    node.run("context", "create", "demo")
    for name, text in files.items():
        path = node.volume / "demo/data" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def run(node, script):
    return node.exec(f"set -e; cd data; {script}", timeout=100).stdout


def test_venv_and_pip(node):
    write(node, {})
    with zipfile.ZipFile(node.volume / "demo/data/greet-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("greet.py", "def main(): print('hello')")
        for name, text in {"METADATA": "Metadata-Version: 2.1\nName: greet\nVersion: 1\n", "RECORD": "",
                           "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
                           "entry_points.txt": "[console_scripts]\ngreet = greet:main\n"}.items():
            wheel.writestr(f"greet-1.dist-info/{name}", text)
    run(node, "/usr/bin/python3 -m venv ../.venv; pip install --no-index *.whl")
    assert run(node, "greet; command -v greet") == f"hello\n{node.volume}/demo/.venv/bin/greet\n"


def test_npm(node):
    write(node, {"greet/package.json": json.dumps({"name": "greet", "version": "1.0.0", "bin": "cli.js"}),
                 "greet/cli.js": "#!/usr/bin/env node\nconsole.log('hello')", "app/package.json": "{}"})
    run(node, "cd app; npm install --offline --no-audit --install-links ../greet; rm -r ../greet")
    assert run(node, "app/node_modules/.bin/greet") == "hello\n"


def test_make_rebuilds_only_what_changed(node):
    write(node, {"Makefile": "app: app.o value.o\n", "value.c": "int value = 1;",
                 "app.c": "extern int value; int main(void) { return value; }"})
    assert run(node, "make -sj2; make -q; ./app || echo $?") == "1\n"
    changes = node.receipt("cd data; echo 'int value = 2;' >value.c; make")["changes"]
    assert changes["modified"] == ["data/app", "data/value.c", "data/value.o"]
    assert run(node, "./app || echo $?") == "2\n"


def test_cargo(node):
    package = '[package]\nname = "{}"\nversion = "1.0.0"\n'.format
    write(node, {"Cargo.toml": package("app") + '[dependencies]\nvalue = { path = "value" }\n',
                 "src/main.rs": 'fn main() { println!("{}", value::VALUE) }',
                 "value/Cargo.toml": package("value"), "value/src/lib.rs": "pub const VALUE: u8 = 1;"})
    assert run(node, "cargo run -q --offline") == "1\n"
    assert run(node, "sed -i s/1/2/ value/src/lib.rs; cargo run -q --offline") == "2\n"


def test_sqlite_in_wal_mode_with_several_writers_and_a_crash(node):
    assert run(node, """sqlite3 db 'pragma journal_mode=wal; create table t(x)'
for writer in 1 2 3 4; do
    seq -f 'insert into t values(%g);' 25 | sqlite3 -bail -cmd '.timeout 30000' db &
done; wait
sqlite3 db 'insert into t values(0); begin; delete from t' '.system kill -9 $PPID' || test -s db-wal""") == \
        "wal\n"
    assert run(node, "sqlite3 db 'pragma integrity_check; select count(*) from t'") == "ok\n101\n"
