#!/bin/bash
# Has git write a worktree's files, in the context's sandbox. checkout.c makes the arguments. It starts in the
# context's folder. After a success, whatever is on standard error is a warning.
#
#   NAME GITDIR ADMIN WORKERS add SLICES SPARSE CARRY [FOLDER...]
#   NAME GITDIR ADMIN WORKERS forward BRANCH FROM TO STAGES

name=$1 volume=${PWD%/*} common=${PWD%/*}/$2 admin=${PWD%/*}/$2/worktrees/$3
settings=(-c "checkout.workers=$4" -c core.fsmonitor=false -c index.skipHash=false -c submodule.recurse=false
	-c lfs.skipDownloadErrors=true -c advice.detachedHead=false)
shift 4

# The context's own programs come first in a job's PATH.
while [[ $PATH == "$PWD"/*:* ]]; do PATH=${PATH#*:}; done
export HOME=/dev/shm TMPDIR=/dev/shm GIT_CONFIG_GLOBAL=/dev/null GIT_LITERAL_PATHSPECS=1 GIT_NO_REPLACE_OBJECTS=1
export LC_ALL=C

git() { command git "${settings[@]}" "$@"; }
warn() { printf '%s\n' "$*" >&2; }
fail() { warn "$@" && exit 1; }

# Runs git with its output in a file, so that a failure is not taken for an empty list.
list() { git "${@:2}" >"$TMPDIR/$1" || exit; }

# A submodule that can't be had is only a warning, since the other files are of use without it.
update_submodule() {
	local output
	output=$(git submodule --quiet update --init --recursive --checkout -- "$1" 2>&1) && return
	[[ $output != *'No space left'* ]] || fail "$output"
	warn "submodule \"$1\" was not checked out: ${output%%$'\n'*}"
}

# With checkout.workers, one process first looks up every name, and waits for the view each time. Separate
# processes keep the view busy. They leave the index without stat data, which the git helper then adds.
write_in_slices() {
	local slice pid status=0
	local -a pids
	git read-tree HEAD &&
		GIT_LITERAL_PATHSPECS=0 list first ls-files -z -- ':(glob)**/.gitattributes' .lfsconfig &&
		GIT_LITERAL_PATHSPECS=0 list rest ls-files -z -- ':(exclude,glob)**/.gitattributes' ':(exclude).lfsconfig' &&
		git checkout-index -z --stdin <"$TMPDIR/first" || return
	split -t '\0' -n "l/$1" "$TMPDIR/rest" "$TMPDIR/slice." 2>/dev/null || mv "$TMPDIR/rest" "$TMPDIR/slice.all"
	for slice in "$TMPDIR"/slice.*; do
		git checkout-index -z --stdin <"$slice" &
		pids+=($!)
	done
	for pid in "${pids[@]}"; do wait "$pid" || status=1; done
	return "$status"
}

add() {
	local slices=$1 sparse=$2 carry=$3 entry
	shift 3
	# git-lfs installs its hooks as it runs, and the base's core.hooksPath may lead among the files.
	settings+=(-c "core.hooksPath=$common/hooks" -c core.splitIndex=false -c index.sparse=false)
	case $sparse in
	folders) git sparse-checkout set --cone --skip-checks -- "$@" ;;
	cone | no-cone) git sparse-checkout init "--$sparse" ;;
	esac || exit
	[[ $lfs ]] || settings+=(-c filter.lfs.required=false -c filter.lfs.process= -c filter.lfs.smudge= -c filter.lfs.clean=)
	if ((slices)); then write_in_slices "$slices"; else git read-tree -u --reset HEAD; fi || exit
	if [[ ! $lfs ]] &&
		GIT_LITERAL_PATHSPECS=0 git grep -qF --cached filter=lfs -- ':(glob)**/.gitattributes'; then
		warn 'its LFS files are only pointers, since jobs have no git-lfs (install it, and run git lfs pull in a job)'
	fi
	settings+=(-c core.hooksPath=/dev/null)
	if [[ -f .gitmodules ]]; then
		while IFS= read -rd '' entry; do
			[[ ! -d ${entry#*$'\n'} ]] || update_submodule "${entry#*$'\n'}" </dev/null
		done < <(git config -z -f .gitmodules --get-regexp '^submodule\..*\.path$')
	fi
	[[ $carry ]] || return 0
	git apply --allow-empty --whitespace=nowarn "$common/$carry" ||
		fail 'the changes that --carry brings do not apply to these files'
	rm "$common/$carry"
}

# From here on git has the worktree's HEAD, refs and index, but takes settings, hooks and objects from a folder that no
# job can reach. Of the job's settings it gets those that say how files are written, and that run nothing.
isolate() {
	local own=/dev/shm/git file key value
	command git init -q --bare --template= "$own" || exit
	printf '[core]\n\tlogAllRefUpdates = true\n\tcheckStat = minimal\n' >"$own/config"
	printf '%s\n' "$volume/.repos/.borrowed/$name/objects" >"$own/objects/info/alternates"
	for file in "$common/config" "$admin/config.worktree"; do
		[[ ! -f $file ]] || while IFS=$'\n' read -rd '' key value; do
			settings+=(-c "$key=${value:-true}")
		done < <(cd / && command git config -z -f "$file" --get-regexp \
			'^(core\.(autocrlf|eol|symlinks|filemode|ignorecase|sparsecheckout(cone)?)|index\.sparse)$')
	done
	settings+=(-c gc.auto=0 -c maintenance.auto=false)
	if [[ $lfs ]]; then
		settings+=(-c "lfs.storage=$common/lfs" -c filter.lfs.required=true)
		# The usual filter would keep a copy of a file that jobs may not read, where they can.
		if [[ $1 == *exempt* ]]; then
			settings+=(-c 'filter.lfs.smudge=git-lfs smudge -- %f')
			settings+=(-c 'filter.lfs.clean=git-lfs pointer --file=/dev/stdin 2>/dev/null')
		else
			settings+=(-c 'filter.lfs.process=git-lfs filter-process')
		fi
	fi
	export GIT_DIR=$admin GIT_COMMON_DIR=$own GIT_WORK_TREE=$PWD GIT_SHALLOW_FILE=$common/shallow
	export GIT_CONFIG_NOSYSTEM=1
}

# Git must look at the files that shield.h has told it to pass over, if it is to replace them.
unshield() {
	local path
	local -A changed
	while IFS= read -rd '' _ && IFS= read -rd '' path; do changed[$path]=1; done <"$TMPDIR/changes"
	list entries ls-files -v -z
	while IFS= read -rd '' path; do
		[[ $path != [sh]\ * || ! ${changed[${path:2}]} || ! -e ${path:2} ]] || printf '%s\0' "${path:2}"
	done <"$TMPDIR/entries" >"$TMPDIR/shielded"
	trap reshield EXIT
	git update-index -z --no-assume-unchanged --stdin <"$TMPDIR/shielded" &&
		git update-index -z --no-skip-worktree --stdin <"$TMPDIR/shielded"
}

# Within the sync's step, since a later change to the index would be in the way of undoing it.
reshield() {
	local path
	while IFS= read -rd '' path; do
		[[ ! -f $path ]] || printf '%s\0' "$path"
	done <"$TMPDIR/shielded" >"$TMPDIR/kept"
	git update-index -z --assume-unchanged --stdin <"$TMPDIR/kept" &&
		git update-index -z --skip-worktree --stdin <"$TMPDIR/kept"
}

# Git would bring back a file that the job has deleted, and drop one that is staged beneath the name of a new file.
# And it would refuse a file that an interrupted sync has written.
check_files() {
	local path mode id status
	local -A dirty staged holds_new
	list dirty diff-files -z --name-only --ignore-submodules
	list staged diff-index -z --name-status --cached "$from"
	while IFS= read -rd '' path; do dirty[$path]=1; done <"$TMPDIR/dirty"
	while IFS= read -rd '' status && IFS= read -rd '' path; do
		staged[$path]=1
		while [[ $status == A && $path == */* ]]; do path=${path%/*} && holds_new[$path]=1; done
	done <"$TMPDIR/staged"
	while IFS=' ' read -rd '' _ mode _ id status && IFS= read -rd '' path; do
		[[ $status != A || ! ${holds_new[$path]} ]] || fail "the context has staged a file in \"$path\""
		[[ ${dirty[$path]} || ($status == A && ! ${staged[$path]} && (-f $path || -L $path)) ]] || continue
		[[ $status != D || -e $path || -L $path ]] || continue
		[[ ! ${staged[$path]} && -f $path && ! -L $path && $(git hash-object -- "$path") == "$id" ]] ||
			fail "the context has changed \"$path\""
		printf '%s %s\t%s\0' "$mode" "$id" "$path"
	done <"$TMPDIR/changes" >"$TMPDIR/written"
	[[ -s $TMPDIR/written ]] || return 0
	git update-index -z --index-info <"$TMPDIR/written" && refresh
}

refresh() { git update-index -q --unmerged --ignore-submodules --refresh || true; }

forward_files() {
	isolate "$stages"
	[[ $(git symbolic-ref -q HEAD) == "$branch" && $(git rev-parse HEAD) == "$from" ]] ||
		fail 'the context has changed it'
	list changes diff-tree -r -z "$from" "$to"
	[[ $stages != *exempt* ]] || unshield || exit
	refresh
	check_files || exit
	# A merge that is refused has changed ORIG_HEAD all the same.
	git read-tree -n -m -u "$from" "$to" &&
		GIT_REFLOG_ACTION='workfs: sync' git merge -q --ff-only --no-overwrite-ignore "$to"
}

# One that the job has emptied, or has moved to another commit, stays as it is.
forward_submodules() {
	local old_mode mode old id path head
	settings+=(-c core.hooksPath=/dev/null)
	list changes diff-tree -r -z "$from" "$to"
	while IFS=' ' read -rd '' old_mode mode old id _ && IFS= read -rd '' path; do
		[[ $mode == 160000 && -d $path && ($old_mode != :160000 || -e $path/.git) ]] || continue
		if [[ -e $path/.git ]]; then
			head=$(git -C "$path" rev-parse HEAD)
			[[ $head != "$id" ]] || continue
			if [[ $head != "$old" || $'\n'$(git -C "$path" submodule status --recursive) == *$'\n'[+U]* ]]; then
				warn "submodule \"$path\" stays where the context has moved it"
				continue
			fi
		fi
		(update_submodule "$path") </dev/null
	done <"$TMPDIR/changes"
	return 0
}

forward() {
	branch=$1 from=$2 to=$3 stages=$4
	[[ $stages != *files* ]] || (forward_files) || exit
	[[ $stages != *submodules* ]] || forward_submodules
}

type -P git >/dev/null || fail 'jobs have no git (install it, or name its folder in sandbox.bin in workfs.json)'
lfs=$(type -P git-lfs)
cd -P "repos/$name" && [[ $PWD == "$volume"/*/repos/"$name" ]] || exit
"$@"
