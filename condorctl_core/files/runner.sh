#!/bin/sh
# The one script that every job executes. It needs bash 4.2, tar and coreutils (or BusyBox).
#
# It sources manifest/job, which manifest.py writes as calls of the functions below, and leaves
# out/<task>.result for results.py, unless the disk is full. Forks are most of its cost, so it avoids them.
# Variables start with an underscore, because a command's own may have any other name.
# shellcheck disable=SC2329 # the manifest calls these functions
# shellcheck shell=bash

# An image may have its bash anywhere, and no /usr/bin/env to find it with.
if [ "${BASH_VERSINFO-}" ] && hash bash 2>/dev/null; then
  # On most nodes it is sh too, and need not start again.
  set +o posix
  BASH=${BASH_CMDS[bash]}
else
  command -v bash >/dev/null && exec bash "$0"
  echo 'This node or image has no bash, which every job needs. Use an image that has it.' >&2
  tar -xf manifest.tar
  mkdir -p out
  printf '%s\0%s\0%s\0' start "$(date +%s)" "$PWD" host "$(uname -n)" '' exit 127 "$(date +%s)" >out/0.result
  exit 127
fi

# HTCondor starts us with SIGPIPE ignored, so `yes | head` would not end as it does elsewhere.
# bash cannot undo that, and GNU env can.
if [[ ! ${_has_restarted-} ]]; then
  export PATH=${PATH%:.}:/usr/local/bin:/usr/bin:/bin LANG=${LANG:-C.UTF-8}
  ! env --default-signal=PIPE --version &>/dev/null || exec env --default-signal=PIPE _has_restarted=1 "$BASH" "$0" "$@"
fi
unset _has_restarted

# Names are bytes. In a UTF-8 locale, bash misreads those that are not valid text.
_locale=${LC_ALL-}
export LC_ALL=C
shopt -s nullglob dotglob
_scratch=$PWD _job_status=0 _stopped='' _groups=() _checkpoint_paths=() _is_packed='' _is_in_dag='' _is_over='' _swept=0 _sent=0
_files=() _file_paths=() _file_results=() _file_digests=() _endings=() _has_failed='' _is_unwritable=''
_pack_seconds=0 _task_seconds=0 _pack_began='' # a pack's manifest sets the limits
_chunk=1000        # names on one command line
_small=1048576     # outputs below this size are bundled if there are many
_most_undeclared=3000
_index_suffixes='' # the manifest sets them
_caches='/(\.snakemake|__pycache__)/'
_quiet_seconds=10  # stragglers that leave the outputs alone for this long are taken for daemons
_patience_seconds=60
_quick_seconds=5   # process ids do not come full circle in this time

# record KIND DETAIL PATH
record() { printf '%s\0%s\0%s\0' "$1" "${2-}" "${3-}" >>"$_result" || note_unwritable; }

now() { if [[ ${EPOCHREALTIME-} ]]; then _now=$EPOCHREALTIME; else printf -v _now '%(%s)T' -1; fi; }

in_chunks() {
  local _action=$1 _from
  shift
  for ((_from = 1; _from <= $#; _from += _chunk)); do "$_action" "${@:_from:_chunk}" || return; done
}

# Sets _digests, in the order of the files. A name with a line end may span several lines.
digest() {
  local _line
  _digests=()
  while IFS= read -r _line; do
    _line=${_line#\\}
    [[ ${_line:64:3} != '  /' ]] || _digests+=("${_line:0:64}")
  done <<<"$(sha256sum "$@")"
  ((${#_digests[@]} == $#))
}

### Inputs

# Notes in _damaged the store files that are missing or do not match their name.
verify() {
  local _name _present=() _index
  for _name; do if [[ -f $_name ]]; then _present+=("$_scratch/$_name"); else _damaged+=("$_name"); fi; done
  ((${#_present[@]})) || return 0
  digest "${_present[@]}" || return
  for _index in "${!_present[@]}"; do
    _name=${_present[_index]##*/}
    [[ ${_digests[_index]} == "$_name" ]] || _damaged+=("$_name")
  done
}

# splice FOLDER PIECE...: tar headers and store files, joined, are an archive with the real names.
# With -G, which only GNU tar has, the files get their access times too.
splice() { unpack -Gxopf "$@" || unpack -xopf "$@" || ! cat "$_scratch/tar.log" >&2; }

unpack() {
  (($# > 3)) || { tar "$1" "$_scratch/$3" -C "$2" 2>"$_scratch/tar.log"; return; }
  if (($# < _chunk)); then exec cat "${@:3}"; else in_chunks cat "${@:3}"; fi 2>/dev/null |
    tar "$1" - -C "$2" 2>"$_scratch/tar.log"
}

# place mv|cp NAME MODE MTIME PATH
place() {
  "$1" "$2" "$5" && chmod "$3" "$5" || return
  # BusyBox knows only whole seconds.
  touch -d "@$4" "$5" 2>/dev/null || touch -d "@${4%.*}" "$5" || true
}

write_text() { printf '%s' "$2" >"$1"; }
delete() { rm -rf "$@"; }
make_folders() { mkdir -p "$@"; }

install_software() {
  local _log=$1/../${1##*/}.log
  [[ ! -e $1/.installed ]] || return 0
  if (cd "$1" && CONDORSSH_SOFTWARE=$1 HOME=$_private/home TMPDIR=$_root/.tmp "$BASH" .install) >"$_log" 2>&1; then
    : >"$1/.installed"
  else
    _status=$?
    tail -n 50 "$_log" >&2
    record failed software
    return 1
  fi
}

### Commands. Each runs in a subshell, as a process group of its own.

await() {
  local _path
  for _path; do until [[ -e $_path ]]; do sleep 0.1; done; done
}

set_up() {
  shopt -u nullglob dotglob
  if [[ $_locale ]]; then LC_ALL=$_locale; else export -n LC_ALL; fi
  export TMPDIR=$_root/.tmp TMP=$_root/.tmp TEMP=$_root/.tmp TEMPDIR=$_root/.tmp
  [[ ! $_is_packed || ! ${_CONDOR_SCRATCH_DIR-} ]] || _CONDOR_SCRATCH_DIR=$TMPDIR
  if [[ $_workdir == "$_root"/* ]]; then HOME=$_private/home; else unset HOME && HOME=~; fi
  export HOME
  cd "$_workdir" || exit
}

name_user() { export USER=${USER:-$1} && export LOGNAME=${LOGNAME:-$USER}; }

# extend_path NAME BEFORE AFTER. An empty entry would stand for the working folder.
extend_path() {
  local _joined=$2 _part
  for _part in "${!1-}" "$3"; do [[ ! $_part ]] || _joined+=${_joined:+:}$_part; done
  export "$1=$_joined"
}

# give_up STEP, right after it has failed.
give_up() { _status=$? && record failed "$1" && exit "$_status"; }

job_setup() { eval "$1" || give_up job_setup; }

activate() {
  export CONDORSSH_SOFTWARE=$1 CONDORSSH_ROOT=${CONDORSSH_ROOT-$_root}
  # What job_setup and the command's variables have put in front of the node's own folders.
  [[ ${CONDORSSH_FIRST_PATH+set} || $PATH != *"$_tools"* ]] || export CONDORSSH_FIRST_PATH=${PATH%%"$_tools"*}
  # shellcheck disable=SC1091 # written by the manifest
  . "$1/.activate" || give_up software
}

# Adds the memory of a process's descendants to _memory: resident, virtual, private, proportional.
# What they have written is added to _written.
measure() {
  local _list _children _child _key _value
  for _list in /proc/"$1"/task/*/children; do
    # The process may have ended meanwhile.
    _children=()
    read -ra _children <"$_list"
    for _child in "${_children[@]}"; do
      [[ $_child != "$BASHPID" ]] || continue
      while read -r _key _value _; do
        case $_key in VmRSS:) ((_memory[0] += _value)) ;; VmSize:) ((_memory[1] += _value)) ;; esac
      done </proc/"$_child"/status
      ((_repeats == 0)) || while read -r _key _value _; do
        case $_key in Private_[CD]*) ((_memory[2] += _value)) ;; Pss:) ((_memory[3] += _value)) ;; esac
      done </proc/"$_child"/smaps_rollup
      add_written "$_child"
      measure "$_child"
    done
  done
}

# Sleeps without a fork if stdin is a pipe, as a here-string is from bash 5.1 on.
pause() { if [[ -p /dev/stdin ]]; then read -rt "$1" <>/dev/stdin; fi; (($? > 128)) || sleep "$1"; }

stop_as_late() {
  record late
  note_failure "$_command" 1 || kill -USR1 $$
  _task_seconds=0
}

sample() {
  local _pauses=(0.05 0.1 0.2 0.3 0.5 0.5 1 1 1 1 2 2 2 2 2 5 5 5 10) _round=$((_repeats ? 0 : 2))
  local _is_last='' _longest=15
  # The laptop gives the rest of a late pack other jobs, as soon as `position` says `last`.
  ((_pack_seconds == 0)) || _pauses=("${_pauses[@]::10}") _longest=2
  PATH=$_tools
  cd / || return # In the tree, it would pass for a straggler.
  read -r
  while pause "${_pauses[_round++]:-$_longest}" && kill -0 "$1"; do
    _memory=(0 0 0 0) _written=0
    add_written "$1"
    measure "$1"
    echo "memory ${_memory[*]}"
    check_disk "$_private/$_command.probe"
    note_write_limit
    ((_round != 4)) || (shopt -s nullglob && link_watched_files)
    if [[ ! $_is_last ]] && ((_round >= 4)) && is_pack_late; then echo last >>"$_private/position" && _is_last=1 _longest=15; fi
    ((_round < 12)) || stop_if_misled "$_command"
    ((_task_seconds == 0 || SECONDS - _task_began <= _task_seconds)) || stop_as_late
  done
}

note_usage() {
  now
  echo "$1 $_now"
  times
  # In one read, since each read changes the numbers, and so moves the later lines.
  local _counters=''
  read -rd '' _counters </proc/"$BASHPID"/io
  echo "$_counters"
} 2>/dev/null

# execute SHELL REPEATS
execute() {
  local _shell=$1 _repeats=$2 _self=$BASHPID _usage=$_private/$_command.usage _round _sampler
  [[ $_shell != bash ]] || _shell=$BASH
  for ((_round = 0; _round < _repeats || _round == 0; _round++)); do
    ((_repeats == 0)) || export CONDORSSH_REPEAT=$_round
    set -m
    sample "$_self" >>"$_usage" 2>/dev/null <<<'' &
    _sampler=$!
    set +m
    disown
    note_usage start >>"$_usage"
    "$_shell" "$_private/$_command"
    _status=$?
    note_usage end >>"$_usage"
    kill -KILL -- "-$_sampler" 2>/dev/null
    ((_status == 0)) && continue
    ! has_reached_write_limit || note_unwritable
    exit "$_status"
  done
  PATH=$_tools
}

# note_failure COMMAND STATUS. The file only has the details: _has_failed says that there is a failure.
note_failure() {
  (($2 != 0)) || return 0
  echo "$2 $1" >>"$_private/failures" || note_unwritable
  return 1
}

# Among several commands, one that fails must stop the others at once.
run_command() {
  local _command=$1
  (set_up && "command_$1")
  note_failure "$1" $? || kill -USR1 $$
}

stop_commands() { kill -TERM -- "${_groups[@]}" 2>/dev/null; }

fail_stage() { _has_failed=1 && stop_commands; }

stop_job() {
  _stopped=1
  if ((${#_groups[@]} && ${#_checkpoint_paths[@]})) && find_stragglers; then ask_to_save; else stop_commands; fi
}

# stage "COMMANDS" "SERVICES"
stage() {
  local _id _pid _ended _launched=$SECONDS _waited=() _services=()
  _groups=() _has_failed=''
  [[ ! $_stopped$_is_unwritable ]] || return
  set -m
  if [[ $1 && $1 != *' '* && ! $2 ]]; then
    (_command=$1 && set_up && "command_$1") </dev/null &
    _groups=("-$!") _waited[$1]=$!
  else
    for _id in $2; do run_command "$_id" </dev/null & _groups+=("-$!") _services+=("-$!") && disown; done
    for _id in $1; do run_command "$_id" </dev/null & _groups+=("-$!") _waited[_id]=$!; done
  fi
  set +m
  [[ ! $_has_failed$_stopped ]] || stop_commands
  # A signal cuts a wait short.
  for _id in "${!_waited[@]}"; do
    _pid=${_waited[_id]}
    while wait "$_pid"; _ended=$?; kill -0 "$_pid"; do :; done
    [[ $_has_failed$_stopped ]] || note_failure "$_id" "$_ended" || fail_stage
  done 2>/dev/null
  [[ ! $_stopped || $_ended != "$_checkpoint_code" ]] || _status=$_ended
  ((${#_services[@]} == 0)) || kill -TERM -- "${_services[@]}" 2>/dev/null
  await_stragglers || { _groups=() _status=1 && record failed background && return 1; }
  _groups=()
  check_disk "$_private/after-${1%% *}"
  [[ $_has_failed ]] || { [[ ! $_stopped ]]; return; }
  check_quota
  [[ ! $_is_unwritable ]] || return
  read -r _status _id <"$_private/failures" || _status=1 _id=${1%% *}
  record command "$_id"
  return 1
}

### Stragglers: what commands leave running, such as the reader in `tee >(...)`, or a daemon.

is_in_tree() {
  local _folder=$1
  until [[ $_folder -ef $_root ]]; do
    [[ -d $_folder/.. && ! $_folder -ef $_folder/.. ]] || return
    _folder+=/..
  done
}

# Looking at every process of a large node would cost more than a quick command does.
list_candidates() {
  local _pid=${_groups[0]#-} _newest=0
  read -r _ _ _ _ _newest 2>/dev/null </proc/loadavg
  if ((SECONDS - _launched < _quick_seconds && _pid <= _newest && _newest - _pid < _chunk)); then
    for (( ; _pid <= _newest; _pid++)); do [[ ! -O /proc/$_pid ]] || _candidates+=("/proc/$_pid"); done
  else
    _candidates=(/proc/[0-9]*)
  fi
}

# Sets _stragglers to names by process id. One that has left its group is known by its folder.
find_stragglers() {
  local _process _line _fields _candidates=()
  _stragglers=() _is_in_group=() _one_computes=''
  list_candidates
  for _process in "${_candidates[@]}"; do
    [[ -O $_process ]] || continue
    read -r _line <"$_process/stat" || continue
    # shellcheck disable=SC2206 # the state, the parent, the group and more numbers
    _fields=(${_line##*') '})
    # A thread has an id too, and -1 for its exit signal.
    [[ ${_fields[0]} != Z && ${_fields[35]} != -1 ]] || continue
    [[ " ${_groups[*]} " == *" -${_fields[2]} "* ]] || { is_in_tree "$_process/cwd" && ! is_visitor "$_process"; } || continue
    _line=${_line#*'('}
    _stragglers[${_process##*/}]=${_line%')'*}
    # `timeout` leaves the group with its program, and passes signals on.
    [[ " ${_groups[*]} " != *" -${_fields[2]} "* && ${_line%')'*} != timeout ]] || _is_in_group[${_process##*/}]=1
    [[ ${_fields[0]} != [RD] ]] || _one_computes=1
  done 2>/dev/null
  ((${#_stragglers[@]}))
}

# is_held_open PATH...: whether a straggler could still write to a file at or below a path.
is_held_open() {
  local _pid _line _path _top
  _top=$(cd "$_root" && pwd -P)
  while IFS= read -r _line; do
    [[ $_line == l?w* ]] || continue
    for _path; do [[ $_line/ != *" -> $_top/$_path/"* ]] || return 0; done
  done <<<"$(for _pid in "${!_stragglers[@]}"; do ls -ln "/proc/$_pid/fd"; done 2>/dev/null)"
  return 1
}

# watch_outputs PATH...: sets _active to now if stragglers work on them, and _is_open if they might.
watch_outputs() {
  local _earlier=$_listing
  _listing=$(cd "$_root" && in_chunks list_sizes "$@" | sha256sum) _is_open=''
  ! is_held_open "$@" || _is_open=1
  # A sorter writes nothing before its end. A daemon that only wakes now and then does not count.
  if [[ $_is_open && $_one_computes ]]; then ((_busy_rounds++)); else _busy_rounds=0; fi
  if [[ ${_earlier:-$_listing} != "$_listing" ]] || ((_busy_rounds > 3)); then _active=$SECONDS; fi
}

list_sizes() { ls -lnR -- "$@" 2>/dev/null || true; }

# Waits for them, and then stops them. Fails if that has surely cut a declared output short.
await_stragglers() {
  local _began=$SECONDS _active=$SECONDS _listing='' _is_open='' _busy_rounds=0 _one_computes
  local _paths=("${_outputs[@]}") _name
  ((${#_patterns[@]} == 0)) || _paths=("${_workdir#"$_root"/}")
  while find_stragglers || { ((SECONDS - _began < 5)) && kill -0 -- "${_groups[@]}" 2>/dev/null; }; do
    if ((SECONDS - _began < 2)); then sleep 0.05 && continue; fi
    if [[ $_stopped$_has_failed ]]; then
      # One that is told to stop may be saving a checkpoint.
      ((SECONDS - _began < (${#_checkpoint_paths[@]} && _stopped ? _saving_seconds : 5))) || break
    else
      watch_outputs "${_paths[@]}"
      ((SECONDS - _began <= _patience_seconds)) || break
      [[ $_is_open ]] || ((SECONDS - _active <= _quiet_seconds)) || break
    fi
    sleep 0.5
  done
  # They may have ended while their outputs were looked at.
  ((${#_stragglers[@]} == 0)) || find_stragglers
  ((${#_stragglers[@]} == 0)) || note_torn_files
  kill -KILL -- "${_groups[@]}" 2>/dev/null
  [[ ${#_stragglers[@]} != 0 && ! $_stopped$_has_failed ]] || return 0
  if ((${#_patterns[@]} == 0 && SECONDS - _active <= _quiet_seconds)); then
    echo "$_patience_seconds s after the command had ended, its background processes (${_stragglers[*]}) still" \
      "worked on an output. Let the command \`wait\` for them, or stop them." >&2
    return 1
  fi
  for _name in "${_stragglers[@]}"; do record straggler "$_name"; done
}

### Outputs

# Sets _owner to the output that a path is a side file of, by the rule of side_files.py.
is_side_file() {
  _owner=${_stems[${1%.*}]-}
  [[ $_owner && " $_index_suffixes " == *" .${1##*.} "* ]] && return
  _owner=$1
  while [[ ${_owner##*/} == ?*.* ]]; do
    _owner=${_owner%.*}
    [[ ${_wanted[$_owner]-} ]] && return
  done
  return 1
}

matches_pattern() {
  local _pattern
  [[ $_root/$1 == "$_workdir"/* ]] || return
  for _pattern in "${_patterns[@]}"; do
    # shellcheck disable=SC2053 # the pattern is a glob
    [[ $_root/$1 == "$_workdir"/$_pattern || $_root/$1 == "$_workdir"/$_pattern/* ]] && return
  done
  return 1
}

# walk FOLDER/ [inside] [open]: lists what goes back. Everything does, inside a wanted folder.
# In an open one, by-products do.
walk() {
  local _entry='' _path _inside _only_folders='' _skip=$((${#_root} + 1)) _in_open=${3:-${_open_folders[/$1]-}}
  [[ -r $_root/$1 && -x $_root/$1 ]] || chmod u+rx "$_root/$1" || [[ ! ${2-}${_patterns[*]} ]] || note_unreadable "$1"
  # In a folder of an outline that the task has left alone, only the folders can hold anything new.
  [[ ! $1 || ${2-}$_is_restored || ${_given[${1%/}]-} != folder ]] || _only_folders=/
  for _entry in "$_root/$1"*"$_only_folders"; do
    [[ ! ${_needed[${_entry:_skip}]-} ]] || continue
    _entry=${_entry%/} && _path=${_entry:_skip}
    _inside=${2:-${_wanted[$_path]-}}
    if [[ $_inside ]]; then
      note_output "$_entry"
    elif [[ ${_given[$_path]-} == transient || $_path == .tmp || $_path == .outlines ]]; then
      continue
    elif ((${#_patterns[@]})) && matches_pattern "$_path"; then
      [[ ${_given[$_path]-} && ! -f $_entry ]] || note_output "$_entry"
    elif [[ ! ${_given[$_path]-} && (-f $_entry || -L $_entry) ]]; then
      note_new_file "$_entry"
    fi
    if [[ -L $_entry || ! -d $_entry ]]; then
      continue
    elif [[ ${_entry##*/} == .* || ${_entry##*/} == __pycache__ ]]; then
      walk "$_path/" "$_inside"
    else
      walk "$_path/" "$_inside" "$_in_open"
    fi
  done
  [[ $_entry || ! $1 || ${2-} || ${_given[${1%/}]-} ]] || note_stayed "$_root/${1%/}"
}

note_new_file() {
  if [[ ! -L $1 ]] && is_side_file "$_path"; then
    note_file "$1"
  elif [[ $_in_open && $_status == 0 && ${1##*/} != .* ]]; then
    _by_products+=("$1")
  else
    note_stayed "$1"
  fi
}

# The project itself may lie in a cache folder.
is_cache() { [[ /${1#"${_workdir#"$_root"/}"/} =~ $_caches ]]; }

note_stayed() {
  local _path=${1:${#_root}+1} _kind=file
  ! is_cache "$_path" && ((_undeclared++ < _most_undeclared)) || return 0
  if [[ -d $1 && -L $1 ]]; then _kind='link'; elif [[ -d $1 ]]; then _kind=folder; elif [[ ! -f $1 ]]; then _kind=broken; fi
  record undeclared "$_kind" "$_path"
  _leftovers+=("$_path")
  [[ ! $_is_watching || ! -f $1 ]] || _unreturned+=("$_path")
}

note_output() {
  local _target
  if [[ -L $1 ]]; then
    _target=$(readlink "$1" && echo .)
    record link "${_target%$'\n.'}" "${1:${#_root}+1}"
  elif [[ -d $1 ]]; then
    _folders+=("$1")
  elif [[ -f $1 ]]; then
    note_file "$1"
  elif [[ -e $1 ]]; then
    record special '' "${1:${#_root}+1}"
  else
    note_unreadable "${1:${#_root}+1}"
  fi
}

note_unreadable() {
  echo "The output ${1::200} cannot be read, or its path is too long. Pack it into an archive." >&2
  _status=$((_status ? _status : 1))
}

list_folders() {
  local _modes _index=0 _folder
  # shellcheck disable=SC2207 # one number for each name
  _modes=($(stat -c %a "$@")) || return
  for _folder; do record folder "${_modes[_index++]}" "${_folder:${#_root}+1}"; done
}

link_or_copy() { ln "$1" "$2" 2>/dev/null || cp "$1" "$2"; }

# copy_short_text FROM TO SIZE: without a fork. Fails for what bash cannot hold, such as a zero byte.
copy_short_text() {
  local _text
  (($3 <= 4096)) && ! IFS= read -rd '' _text <"$1" && ((${#_text} == $3)) && write_text "$2" "$_text"
}

# bundle FILE DIGEST SIZE. HTCondor moves one archive much faster than many small files.
bundle() {
  [[ -d bundled ]] || mkdir bundled || return
  _stored[$2]=1
  copy_short_text "$1" "bundled/$2" "$3" || link_or_copy "$1" "bundled/$2" || return
  echo "$2" >>bundled/list
}

# send_back FILE DIGEST. The access point may have AFS, where a folder holds only so many names.
send_back() {
  local _folder=out/files
  ((_sent++ < _chunk)) || _folder+=-${2::2}
  [[ -d $_folder ]] || mkdir "$_folder" || return
  _stored[$2]=1
  link_or_copy "$1" "$_folder/$2"
}

# Notes a file for list_files. A pattern takes only what has changed.
note_file() {
  local _path=${1:${#_root}+1} _unchanged=''
  ((${#_patterns[@]} == 0)) || [[ ${_wanted[$_path]-} ]] || _unchanged=${_given[$_path]-}
  _files+=("$1") _file_paths+=("$_path") _file_results+=("$_result") _file_digests+=("$_unchanged")
}

list_files() {
  local _facts _fact _index _file _digest _size _result
  # Not every stat can add the fraction of a second to %Y. In %y, it follows the time of day.
  mapfile -t _facts <<<"$(stat -c '%a %s %Y %y' "$@")"
  ((${#_facts[@]} == $#)) && [[ ${_facts[0]} ]] || return
  for _file; do [[ -r $_file ]] || chmod u+r "$_file"; done
  digest "$@" || return
  for ((_index = 0; _index < $#; _index++, _listed++)); do
    _file=${_files[_listed]} _result=${_file_results[_listed]}
    # shellcheck disable=SC2206 # numbers, a date and a time
    _fact=(${_facts[_index]})
    _digest=${_digests[_index]} _size=${_fact[1]}
    [[ $_digest != "${_file_digests[_listed]}" ]] || continue
    record file "${_fact[0]}:$_size:${_fact[2]}${_fact[4]:8}:$_digest" "${_file_paths[_listed]}"
    [[ ! ${_stored[$_digest]-} ]] || continue
    if ((${#_files[@]} > 8 && _size < _small)); then
      bundle "$_file" "$_digest" "$_size"
    else
      send_back "$_file" "$_digest"
    fi || return
  done
}

list_noted_files() {
  local _listed=0
  in_chunks list_files "${_files[@]}"
  local _outcome=$?
  _files=() _file_paths=() _file_results=() _file_digests=()
  return "$_outcome"
}

hand_back() {
  local _path _folders=() _undeclared=0 _usage _text _by_products=() _by_product_count=0 _leftovers=()
  local -A _wanted=() _stems=()
  for _path; do
    _wanted[$_path]=1 _stems[${_path%.*}]=$_path
    [[ ${_given[${_path%/*}]-} != folder ]] || _given[${_path%/*}]=given
  done
  # A file must not change after its digest is taken.
  ((${#_stragglers[@]} == 0)) || kill -KILL "${!_stragglers[@]}" 2>/dev/null
  walk ''
  in_chunks take_by_products "${_by_products[@]}"
  [[ ! $_keeps_leftovers || $_status == 0 || $_is_misled$_stopped ]] || keep_leftovers
  in_chunks note_shapes "${_unreturned[@]}"
  in_chunks list_folders "${_folders[@]}" || return
  for _usage in "$_private"/*.usage; do
    IFS= read -rd '' _text <"$_usage"
    record usage "$_text" "${_usage##*/}"
  done
  [[ $_is_packed && ! $_is_in_dag ]] || { list_noted_files && task_offers; }
}

# Under DAGMan, the manifest replaces this.
task_offers() { :; }

### The other parts. runner.py puts each file in its line's place.

# shellcheck source=condorctl_core/files/disk.sh
. ./disk.sh
# shellcheck source=condorctl_core/files/stand_ins.sh
. ./stand_ins.sh
# shellcheck source=condorctl_core/files/checkpoints.sh
. ./checkpoints.sh
# shellcheck source=condorctl_core/files/packed_tasks.sh
. ./packed_tasks.sh
# shellcheck source=condorctl_core/files/visits.sh
. ./visits.sh

# when_watching FUNCTION
when_watching() {
  [[ $_is_watching ]] || return 0
  cd "$_root" && "$1"
  local _outcome=$?
  cd "$_scratch" && return "$_outcome"
}

### Tasks

prepare_task() {
  # After a checkpoint on this node, the tree is still there.
  [[ ! -e $_private/ready ]] || { _is_restored=1 && rm -f "$_private/failures" && return; }
  task_inputs && restore_checkpoint && : >"$_private/ready"
}

run_commands() {
  task_software && : >"$_private/equipped" || return
  _task_began=$SECONDS _pack_began=${_pack_began:-$SECONDS}
  task_stages
}

# A result is complete once it has its exit record.
end_tasks() {
  local _task _result _fault='' _tasks=("${!_endings[@]}")
  ((${#_tasks[@]})) || return 0
  [[ $_is_unwritable ]] || list_noted_files || _fault='could not pack the outputs'
  check_disk "$_scratch/.probe${_tasks[0]}"
  for _task in "${_tasks[@]}"; do
    _result=$_scratch/out/$_task.result
    [[ ! $_fault ]] || record_fault "$_fault"
    [[ $_is_unwritable ]] || record exit "${_endings[_task]% *}" "${_endings[_task]#* }"
  done
  [[ ! $_is_unwritable ]] || drop_results "${_tasks[@]}"
  _endings=()
}

# A fault may come from a full disk.
record_fault() {
  check_quota
  record fault "$1"
  _job_status=$((_job_status ? _job_status : 1))
}

# drop_results TASK...: an empty file also replaces that of an earlier try on the access point.
drop_results() {
  local _task _file
  for _task; do
    for _file in "$_scratch/out/$_task"{.result,-verdict,-leftovers}; do [[ ! -e $_file ]] || : >"$_file"; done
  done
}

finish_task() {
  when_watching finish_watching || _status=$((_status && _status != ${_checkpoint_code:-0} ? _status : 1)) _is_misled=1
  [[ ! $_checkpoint_code${_checkpoint_paths[*]} ]] || end_with_checkpoint
  ((_status != 0)) || _logs+=("${_outputs[@]}")
  hand_back "${_logs[@]}" || record_fault 'could not pack the outputs'
  halt_pack_if_failed
}

run_task() {
  local _root=$_scratch/tree$1 _private=$_scratch/private$1 _result=$_scratch/out/$1.result
  local _status=1 _workdir _outputs _logs _patterns _watched_logs=() _name
  local _checkpoint_code='' _checkpoint_paths=() _is_restored='' _is_torn='' _keeps_leftovers=''
  local _stragglers=() _is_watching='' _absent=() _guarded=0 _watched=() _is_blind='' _is_misled='' _by_product_bytes=0
  local _links=() _link_targets='' _given_folders=() _unreturned=() _is_searching='' _lineage=() _is_all_unpacked=''
  local -A _given=() _needed=() _guessed=() _renewable=() _holders=() _open_folders=() _temporary=()
  [[ ! $_stopped$_is_unwritable ]] || return
  now
  record start "$_now" "$_root"
  record host "$HOSTNAME"
  # shellcheck disable=SC1090 # written by manifest.py
  . "manifest/$1"
  if ((${#_damaged[@]})); then
    for _name in "${_damaged[@]}"; do record damaged "$_name"; done
  elif ! prepare_task || ! when_watching start_watching; then
    record_fault 'could not unpack the inputs'
  else
    run_commands && _status=0
    [[ $_is_unwritable ]] || finish_task
  fi
  now
  [[ ! $_stopped ]] || record stopped
  _endings[$1]="$_status $_now"
  [[ $_is_packed ]] || end_tasks
  ((_job_status != 0)) || _job_status=$_status
}

# receive DIGEST...: checks the store files that came with the job.
receive() {
  local _name
  for _name; do _stored[$_name]=1; done
  [[ ! -e private0/ready ]] || return 0
  if [[ -e bundle.tar ]]; then tar -xf bundle.tar && rm bundle.tar; fi
  in_chunks verify "$@"
}

_tools=$PATH _damaged=()
declare -A _stored=()
trap stop_job TERM
trap fail_stage USR1
trap '_is_unwritable=1 && fail_stage' USR2
if (($#)); then
  be_a_visitor "$@"
else
  # The manifest brings all folders. They are there already after a checkpoint on this node.
  if [[ -e manifest/job ]]; then rm -rf out bundled && mkdir -p out/files; else tar -xmpf manifest.tar; fi || exit
  write_enter "$0"
  trap end_job EXIT
  [[ ! -e visit ]] || be_a_visit
fi
# shellcheck disable=SC1091 # written by manifest.py
. manifest/job
[[ ! $_is_packed ]] || sweep
if [[ -d bundled ]]; then
  # Not every BusyBox has -T, and a command line has room for only some 25,000 digests.
  # shellcheck disable=SC2046
  (cd bundled && { tar -cf ../out/bundle.tar -T list 2>/dev/null || tar -cf ../out/bundle.tar $(<list); }) || {
    rm -f out/bundle.tar out/*.result out/*-verdict
    _is_unwritable=1
  }
fi
_is_over=1
[[ ! $_is_unwritable ]] || exit_as_unwritable
# The result has the command's own code.
((_job_status != _disk_full_code)) || _job_status=1
exit "$_job_status"
