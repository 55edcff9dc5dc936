# shellcheck shell=bash
# Needs bash-completion. tools/cli/complete.h says what workfs answers.
_workfs() {
	# shellcheck disable=SC2034 # _init_completion sets them all.
	local cur prev words cword
	_init_completion -n =: || return

	words=("${words[@]//[\'\"\\]/}")
	mapfile -t COMPREPLY < <("${words[0]/#\~/$HOME}" __complete "$cur" "${words[@]:1:cword-1}" 2>/dev/null)
	[[ $cur != --*=* ]] || cur=${cur#*=}
	case ${COMPREPLY[0]:-} in
	:files) COMPREPLY=() && _filedir ;;
	:folders) COMPREPLY=() && _filedir -d ;;
	*) COMPREPLY=("${COMPREPLY[@]%%$'\t'*}") ;;
	esac
}
complete -F _workfs workfs
