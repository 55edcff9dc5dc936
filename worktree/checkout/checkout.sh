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
ACTION='workfs: sync'
REFUSED=3 # the status if no file has been changed

git() { command git "${settings[@]}" "$@"; }
warn() { printf '%s\n' "$*" >&2; }
fail() { warn "$@" && exit 1; }
refuse() { warn "$@" && exit "$REFUSED"; }

# Runs git with its output in a file, so that a failure is not taken for an empty list.
list() { git "${@:2}" >"$TMPDIR/$1" || exit; }

# A submodule that can't be had is only a warning, since the other files are of use without it. Without
# --require-init, git would write over whatever is in the folder of one that is lent but not checked out.
update_submodule() {
	local output
	output=$(GIT_REFLOG_ACTION=$ACTION git submodule --quiet update --init --require-init --recursive -- "$1" 2>&1) &&
		return
	[[ $output != *'No space left'* ]] || fail "$output"
	warn "submodule \"$1\" was not checked out: ${output%%$'\n'*}" \
		'(once that is mended, run in a job: git submodule update --init --require-init --recursive)'
}

# With checkout.workers, one process first looks up every name, and waits for the view each time. Separate
# processes keep the view busy. They leave the index without stat data, which the git helper then adds.
write_in_slices() {
	local slice path pid status=0
	local -a pids
	git read-tree HEAD &&
		GIT_LITERAL_PATHSPECS=0 list first ls-files -z -- ':(glob)**/.gitattributes' .lfsconfig &&
		GIT_LITERAL_PATHSPECS=0 list rest ls-files -z -- ':(exclude,glob)**/.gitattributes' ':(exclude).lfsconfig' &&
		git checkout-index -z --stdin <"$TMPDIR/first" || return
	split -t '\0' -n "l/$1" "$TMPDIR/rest" "$TMPDIR/slice." 2>/dev/null || mv "$TMPDIR/rest" "$TMPDIR/slice.all"
	# Git fails if another has just made a folder. The names are sorted, so slices share only those of a first name.
	for slice in "$TMPDIR"/slice.*; do
		IFS= read -rd '' path <"$slice"
		[[ $path != */* ]] || mkdir -p -- "${path%/*}" || return
	done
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
	if [[ ! -e $common/$carry ]]; then
		warn '--carry brought nothing: the last repo add or repo fetch saved no uncommitted changes'
		return
	fi
	if [[ $sparse ]]; then
		# Git takes a file that is there for part of the checkout.
		git apply --allow-empty --numstat -z "$common/$carry" | cut -zf 3- |
			git checkout-index -q --ignore-skip-worktree-bits -z --stdin
		git update-index --force-write-index
	fi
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
		[[ $status != A || ! ${holds_new[$path]} ]] || refuse "the context has staged a file in \"$path\""
		[[ ${dirty[$path]} || ($status == A && ! ${staged[$path]} && (-f $path || -L $path)) ]] || continue
		[[ $status != D || -e $path || -L $path ]] || continue
		[[ ! ${staged[$path]} && -f $path && ! -L $path && $(git hash-object -- "$path") == "$id" ]] ||
			refuse "the context has changed \"$path\""
		printf '%s %s\t%s\0' "$mode" "$id" "$path"
	done <"$TMPDIR/changes" >"$TMPDIR/written"
	[[ -s $TMPDIR/written ]] || return 0
	git update-index -z --index-info <"$TMPDIR/written" && refresh
}

refresh() { git update-index -q --unmerged --ignore-submodules --refresh || true; }

forward_files() {
	isolate "$stages"
	[[ $(git symbolic-ref -q HEAD) == "$branch" && $(git rev-parse HEAD) == "$from" ]] ||
		refuse 'the context has changed it'
	list changes diff-tree -r -z "$from" "$to"
	[[ $stages != *exempt* ]] || unshield || exit
	refresh
	check_files || exit
	# A merge that is refused has changed ORIG_HEAD all the same.
	git read-tree -n -m -u "$from" "$to" || exit "$REFUSED"
	GIT_REFLOG_ACTION=$ACTION git merge -q --ff-only --no-overwrite-ignore "$to"
}

# Whether the submodule at PATH is neither at the commit OLD, nor where an earlier sync has left it behind.
is_moved() {
	local head last
	head=$(git -C "$1" rev-parse HEAD) last=$(git -C "$1" log -g -1 --format='%H %gs' HEAD)
	[[ $head != "$2" && $last != "$head $ACTION" ]] || return
	# A first checkout leaves no reflog.
	[[ $last || ! $(git -C "$1" for-each-ref --count=1 --contains HEAD refs/borrowed refs/remotes) ]]
}

# Whether it holds anything that its commit OLD lacks. Git removes a submodule without looking inside.
has_work() {
	local status=(status --porcelain --ignored -unormal --ignore-submodules=none)
	is_moved "$1" "$2" || [[ $(exec 2>&1 && git -C "$1" "${status[@]}" &&
		git -C "$1" submodule -q foreach --recursive git "${status[@]}") ]]
}

# Prints the first path in the submodule at PATH whose work a move to COMMIT would lose, or stop at halfway.
find_obstacle() (
	local old_mode mode old id status path inner
	local -A dirty
	cd "./$1" || exit
	while IFS= read -rd '' path; do dirty[$path]=1; done < <(git diff -z --name-only --no-renames --ignore-submodules HEAD)
	while IFS=' ' read -rd '' old_mode mode old id status && IFS= read -rd '' path; do
		if [[ $old_mode == :160000 && -e $path/.git ]]; then
			if [[ $mode != 160000 ]]; then
				has_work "$path" "$old" || continue
			elif ! is_moved "$path" "$old"; then
				inner=$(find_obstacle "$path" "$id") && continue
				path=$inner
			fi
		elif [[ $status == A ]]; then
			# Git writes over an ignored file, also one that has the name of a new folder.
			inner=$path
			while [[ ! -e $inner && ! -L $inner && $inner == */* ]]; do inner=${inner%/*}; done
			[[ -f $inner || -L $inner || ($inner == "$path" && -d $path) ]] || continue
			[[ ${dirty[$inner]} || $(git ls-files -o -- "$inner") ]] || continue
		else
			[[ ${dirty[$path]} ]] || continue
		fi </dev/null
		printf '%s' "$1/$path"
		exit 1
	done < <(git diff-tree -r -z HEAD "$2" 2>/dev/null)
)

# Before any file changes: the submodules that the new commits remove, rename or replace.
check_leaving() {
	local old_mode mode old path
	while IFS=' ' read -rd '' old_mode mode old _ && IFS= read -rd '' path; do
		[[ $old_mode == :160000 && $mode != 160000 && -e $path/.git ]] || continue
		! has_work "$path" "$old" </dev/null ||
			refuse "the new commits take away submodule \"$path\", in which the context has work or ignored files"
		[[ $(git cat-file -t "$to:$path" 2>/dev/null) != tree ]] ||
			refuse "the new commits put files in place of submodule \"$path\" (first run git submodule deinit on it in a job)"
	done <"$TMPDIR/changes"
}

# One that the job has emptied, or has moved to another commit, stays as it is.
forward_submodules() {
	local old_mode mode old id path obstacle
	while IFS=' ' read -rd '' old_mode mode old id _ && IFS= read -rd '' path; do
		[[ $mode == 160000 && -d $path && ($old_mode != :160000 || -e $path/.git) ]] || continue
		if [[ ! -e $path/.git ]]; then
			(update_submodule "$path")
		elif [[ $(git -C "$path" rev-parse HEAD) == "$id" ]]; then
			continue
		elif is_moved "$path" "$old" || [[ $'\n'$(git -C "$path" submodule status --recursive) == *$'\n'[+U]* ]]; then
			warn "submodule \"$path\" stays where the context has moved it"
		elif obstacle=$(find_obstacle "$path" "$id"); then
			(update_submodule "$path")
		else
			warn "submodule \"$path\" stays as it is, since the context has changed \"$obstacle\""
		fi </dev/null
	done <"$TMPDIR/changes"
	return 0
}

forward() {
	branch=$1 from=$2 to=$3 stages=$4
	export GIT_OPTIONAL_LOCKS=0
	settings+=(-c core.hooksPath=/dev/null)
	[[ $stages != *leaving* && $stages != *submodules* ]] || list changes diff-tree -r -z "$from" "$to"
	[[ $stages != *leaving* ]] || check_leaving
	[[ $stages != *files* ]] || (forward_files) || exit
	[[ $stages != *submodules* ]] || forward_submodules
}

type -P git >/dev/null || fail 'jobs have no git (install it, or name its folder in sandbox.bin in workfs.json)'
lfs=$(type -P git-lfs)
cd -P "repos/$name" && [[ $PWD == "$volume"/*/repos/"$name" ]] || exit
"$@"
