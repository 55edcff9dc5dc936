# shellcheck shell=bash
# The set-up that the scripts here share. Source it: it moves to the top of the checkout.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

BUILD_PACKAGES=(gcc libc6-dev meson ninja-build pkg-config libfuse3-dev fuse3 ripgrep libsqlite3-dev liburing-dev
	libjansson-dev libgit2-dev libseccomp-dev libssl-dev libxxhash-dev zlib1g-dev git python3
	libcurl4-openssl-dev libmicrohttpd-dev libgnutls28-dev libarchive-dev python3-markdown-it
	libwslay-dev libhttp-parser-dev libmd-dev libunistring-dev)
TEST_PACKAGES=(bindfs check default-jre-headless gdb make netbase openssl perl procps python3-pytest
	python3-jsonschema python3-pyte vim python3-pytest-timeout python3-pytest-xdist python3-venv shfmt sqlite3 strace
	bash-completion curl fish jq man-db zsh)
TEST_PACKAGES+=(chromium python3-websocket python3-websockets)
TEST_PACKAGES+=(dropbear-bin maven openssh-client python3-dnspython)
TEST_PACKAGES+=(crun runc runsc git-lfs xfsprogs zstd)
# Each is also its package's name. Debian's npm conflicts with other builds of Node.js, so one that is there stays.
TEST_PROGRAMS=(cargo npm)
SOFTWARE_PACKAGES=(libreoffice-writer pandoc texlive-latex-recommended groff ghostscript poppler-utils imagemagick
	graphviz aspell aspell-en docbook-xml libxml2-utils fonts-dejavu-core python3-matplotlib emacs-nox firefox-esr
	mariadb-server redis-server golang-go ghc gfortran default-jdk-headless ruby php-cli r-base-core pipx
	python3-poetry)
CLANG_PACKAGES=(clang libclang-rt-dev llvm)
LINT_PACKAGES=(clang-format clang-tidy shellcheck flake8 mypy)

# The python3 in PATH may be another, which does not see the distribution's packages.
PYTHON=${PYTHON:-/usr/bin/python3}

# The tests run a second git from here. Jobs can't be shown a folder in /tmp, nor one that only root can enter.
if ((EUID == 0)); then
	NEWEST_GIT=/var/cache/workfs-tests/git
else
	NEWEST_GIT=${XDG_CACHE_HOME:-$HOME/.cache}/workfs-tests/git
fi

# The npm packages of tests/clients. Checkouts with the same package.json share a folder.
NPM_CLIENTS=${NEWEST_GIT%/*}/clients-$(sha256sum <tests/clients/package.json | cut -c -12)

PROMTOOL=${NEWEST_GIT%/*}/promtool
NEW_FUSE=${NEWEST_GIT%/*}/fuse
NEW_LIBGIT2=${NEWEST_GIT%/*}/libgit2
KUBERNETES=${NEWEST_GIT%/*}/kubernetes
MANAGERS=${NEWEST_GIT%/*}/managers

say() {
	printf '\n== %s\n' "$*"
}

die() {
	printf '%s: %s\n' "$0" "$*" >&2
	exit 1
}

as_root() {
	if ((EUID == 0)); then
		"$@"
	elif command -v sudo >/dev/null; then
		sudo "$@"
	else
		die "there is no sudo, so run this as root first: $*"
	fi
}

is_installed() {
	dpkg-query -W -f '${db:Status-Status}\n' "$1" 2>/dev/null | grep -x installed >/dev/null
}

# Installs those of the Debian packages that are missing.
install_packages() {
	local package missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)

	if ! command -v apt-get >/dev/null; then
		echo "There is no apt-get here. Going on as if you had the equivalents of: $*" >&2
		return
	fi
	for package; do
		is_installed "$package" || missing+=("$package")
	done
	((${#missing[@]})) || return 0
	say "Installing ${missing[*]}"
	as_root "${apt[@]}" update || echo "apt-get update failed; trying the package lists that are here" >&2
	as_root "${apt[@]}" install -y --no-install-recommends "${missing[@]}"
}

# Debian starts a server as it installs it, unless policy-rc.d forbids that. The machine's own policy is put back.
install_without_starting() (
	local package missing=()

	for package; do
		is_installed "$package" || missing+=("$package")
	done
	((${#missing[@]})) || return 0
	policy=/usr/sbin/policy-rc.d
	if [[ -e $policy || -L $policy ]]; then
		as_root mv "$policy" "$policy.$$"
		trap 'as_root mv "$policy.$$" "$policy"' EXIT
	else
		trap 'as_root rm -f "$policy"' EXIT
	fi
	printf '#!/bin/sh\nexit 101\n' | as_root tee "$policy" >/dev/null
	as_root chmod 755 "$policy"
	install_packages "${missing[@]}"
)

install_for_building() {
	install_packages "${BUILD_PACKAGES[@]}" "$@"
}

# Without it, the tests that need it skip. Delete the folder to get a newer one.
install_newest_git() {
	[[ ! -x $NEWEST_GIT/bin/git ]] && command -v micromamba >/dev/null || return 0
	say "Installing conda-forge's git in $NEWEST_GIT"
	(umask 022 && micromamba create -q -y -p "$NEWEST_GIT" -c conda-forge git) ||
		echo "micromamba failed; going on with Debian's git alone" >&2
}

# install_new_library PREFIX PKG_CONFIG_NAME PACKAGE. Delete the folder to get a newer one.
install_new_library() {
	[[ ! -f $1/lib/pkgconfig/$2.pc ]] || return 0
	command -v micromamba >/dev/null ||
		die "conda-forge's $3 is not in $1 (put micromamba in PATH, which then installs it)"
	say "Installing conda-forge's $3 in $1"
	(umask 022 && micromamba create -q -y -p "$1" -c conda-forge "$3")
}

install_new_fuse() {
	install_new_library "$NEW_FUSE" fuse3 'libfuse3>=3.18'
}

install_new_libgit2() {
	install_new_library "$NEW_LIBGIT2" libgit2 'libgit2>=1.9'
}

# Delete the folder to get newer ones.
install_kubernetes() {
	[[ ! -x $KUBERNETES/bin/kube-apiserver || ! -x $KUBERNETES/bin/helm ]] || return 0
	command -v micromamba >/dev/null ||
		die "conda-forge's Kubernetes is not in $KUBERNETES (put micromamba in PATH, which then installs it)"
	say "Installing conda-forge's Kubernetes, etcd and Helm in $KUBERNETES"
	(umask 022 && micromamba create -q -y -p "$KUBERNETES" -c conda-forge \
		kubernetes-server=1.34 kubernetes-client=1.34 etcd kubernetes-helm=4)
}

# The folder appears whole or not at all, so a run that was cut short, or another at the same time, does no harm.
install_npm_clients() (
	[[ ! -d $NPM_CLIENTS ]] || return 0
	say "Installing the clients of tests/clients in $NPM_CLIENTS"
	umask 022
	staging=$NPM_CLIENTS.$$
	trap 'rm -rf "$staging"' EXIT
	mkdir -p "$staging"
	cp tests/clients/package.json "$staging"
	if npm install --prefix "$staging" --ignore-scripts --no-audit --no-fund --no-package-lock --loglevel error; then
		mv -T "$staging" "$NPM_CLIENTS" || [[ -d $NPM_CLIENTS ]]
	else
		echo "npm failed; the tests that need these clients will skip" >&2
	fi
)

# Only this program is taken out of Debian's package, which if installed would start a server at each boot.
install_promtool() (
	[[ ! -x $PROMTOOL ]] && ! command -v promtool >/dev/null && command -v apt-get >/dev/null || return 0
	say "Unpacking promtool as $PROMTOOL"
	umask 022
	staging=$PROMTOOL.$$
	trap 'rm -rf "$staging"' EXIT
	mkdir -p "$staging"
	cd "$staging"
	if apt-get -qq download prometheus || { as_root apt-get -qq update && apt-get -qq download prometheus; }; then
		dpkg -x prometheus_*.deb .
		mv usr/bin/promtool "$PROMTOOL"
	else
		echo "apt-get failed; the tests that need promtool will skip" >&2
	fi
)

install_software() (
	install_without_starting "${SOFTWARE_PACKAGES[@]}"
	[[ ! -e $MANAGERS/bin/yarn-berry ]] || return 0
	say "Installing package managers in $MANAGERS"
	umask 022
	micromamba create -q -y -p "$MANAGERS" -c conda-forge uv micromamba rust
	npm install --global --prefix "$MANAGERS/corepack" --loglevel error corepack@0.34
	npm install --global --prefix "$MANAGERS/berry" --loglevel error @yarnpkg/cli-dist@4
	npm install --global --prefix "$MANAGERS" --loglevel error yarn@1 pnpm@10
	ln -s ../corepack/bin/corepack "$MANAGERS/bin/corepack"
	ln -s ../berry/bin/yarn "$MANAGERS/bin/yarn-berry"
)

install_for_testing() {
	local program

	for program in "${TEST_PROGRAMS[@]}"; do
		[[ -x /usr/bin/$program || -x /usr/local/bin/$program ]] || set -- "$@" "$program"
	done
	install_for_building "${TEST_PACKAGES[@]}" "$@"
	install_without_starting postgresql
	install_promtool
	install_newest_git
	install_npm_clients
}

install_for_linting() {
	install_for_testing "${CLANG_PACKAGES[@]}" "${LINT_PACKAGES[@]}"
}

# configure FOLDER [OPTION...]: meson's output shows only if it fails. In CI, warnings are errors.
configure() {
	local output

	[[ ${CI:-} != true ]] || set -- "$@" -Dwerror=true
	[[ ! -f $1/build.ninja ]] || set -- "$@" --reconfigure
	output=$(meson setup "$@" 2>&1 && ninja -C "$1" build.ninja 2>&1) ||
		die "meson setup $* failed:"$'\n'"$output"
}

# build FOLDER [OPTION...]
build() {
	say "Building in $1"
	configure "$@"
	ninja -C "$1" --quiet
}

# The one configuration that holds every C file.
configure_fuzz() {
	CC=clang configure build-fuzz -Dtests=enabled -Dfuzz=true -Db_sanitize=address,undefined -Db_lundef=false
}
