"""Real build tools in jobs, with no network."""

import json
import shutil
import subprocess
import zipfile


def write(node, files):
    node.run("context", "create", "demo")
    for name, text in files.items():
        path = node.volume / "demo/data" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def run(node, script):
    return node.exec(f"set -e; cd data; {script}", timeout=100).stdout


def make_wheel(node, name, code="print('hello')"):
    """It has a program of the same name."""
    with zipfile.ZipFile(node.volume / f"demo/data/{name}-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", f"def main(): {code}")
        for file, text in {"METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n", "RECORD": "",
                           "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
                           "entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n"}.items():
            wheel.writestr(f"{name}-1.dist-info/{file}", text)


def test_pip_adds_to_the_images_packages(node):
    write(node, {"test_it.py": "def test_it(): import greet"})
    make_wheel(node, "greet", "import pytest; print('hello')")
    make_wheel(node, "own")
    run(node, "pip install --no-index greet*.whl; pip install --user --no-index own*.whl")
    home = node.volume / "demo"
    assert run(node, "greet; own; command -v greet own") == \
        f"hello\nhello\n{home}/.venv/bin/greet\n{home}/.home/.local/bin/own\n"
    assert "1 passed" in run(node, "/usr/bin/pytest -q")
    # A project's own venv gets none of this, and no variable leads its tools elsewhere.
    run(node, "test -z $VIRTUAL_ENV; python3 -m venv --without-pip env; ! env/bin/python -c 'import greet'")


def test_an_image_whose_python_is_a_venv_keeps_its_packages(node):
    image = node.site.folder("image")
    subprocess.run(["/usr/bin/python3", "-m", "venv", "--without-pip", image], check=True)
    (next(image.glob("lib/*/site-packages")) / "preinstalled.py").write_text("print('there')")
    node.configure(sandbox={"paths": [str(image)], "bin": [str(image / "bin")]})
    write(node, {})
    make_wheel(node, "greet", "import preinstalled")
    assert run(node, "pip install -q --no-index *.whl; greet") == "there\n"


def test_npm(node):
    write(node, {"greet/package.json": json.dumps({"name": "greet", "version": "1.0.0", "bin": "cli.js"}),
                 "greet/cli.js": "#!/usr/bin/env node\nconsole.log('hello')", "app/package.json": "{}"})
    run(node, "cd app; npm install --offline --no-audit --install-links ../greet")
    run(node, "npm install -g --offline --no-audit --install-links ./greet; rm -r greet")
    assert run(node, "app/node_modules/.bin/greet; greet") == "hello\nhello\n"


def test_npm_keeps_the_images_settings_and_prefers_the_users_prefix(node):
    image = node.site.folder("image")
    (image / "etc").mkdir()
    (image / "etc/npmrc").write_text("registry=https://mirror.test/")
    (image / "bin").mkdir()
    shutil.copy(shutil.which("node"), image / "bin")
    node.configure(sandbox={"paths": [str(image)], "bin": [str(image / "bin")]})
    done = node.exec("npm config get registry prefix; echo prefix=/tmp/own >~/.npmrc; npm prefix -g")
    assert done.stdout == f"registry=https://mirror.test/\nprefix={node.volume}/demo/.home/.local\n/tmp/own\n"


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
    assert run(node, "cargo install -q --offline --debug --path .; app") == "2\n"


def test_sqlite_in_wal_mode_with_several_writers_and_a_crash(node):
    assert run(node, """sqlite3 db 'pragma journal_mode=wal; create table t(x)'
for writer in 1 2 3 4; do
    seq -f 'insert into t values(%g);' 25 | sqlite3 -bail -cmd '.timeout 30000' db &
done; wait
sqlite3 db 'insert into t values(0); begin; delete from t' '.system kill -9 $PPID' || test -s db-wal""") == \
        "wal\n"
    assert run(node, "sqlite3 db 'pragma integrity_check; select count(*) from t'") == "ok\n101\n"


def test_ripgrep_searches_the_folder_unless_it_is_given_input(node):
    write(node, {"f": "needle\n"})
    assert run(node, "rg needle") == "f:needle\n"
    assert node.exec("cd data; rg needle", "--stdin", input="a needle\n").stdout == "a needle\n"
