# shellcheck shell=bash
# shellcheck disable=SC2004,SC2034,SC2154 # the variables are runner.sh's
# The part of runner.sh that notices what a task reads and changes without having declared it.
#
# Each watched file's access time is set to zero, so a read shows even if the command keeps quiet
# about it. Where the filesystem would not show one, stand-ins are made unreadable instead.
# The functions here run in the tree's root.

_most_by_products=2000

# outlined KIND PATH...: the lists of outlines.py call this, the nearest outline's first.
outlined() {
  local _kind=$1 _name
  shift
  for _name; do
    [[ ! ${_given[$_name]-} ]] || continue
    _given[$_name]=$_kind
    case $_kind in
      needed | unlisted) _guarded+=("$_name") ;;
      private) _private_files+=("$_name") ;;
      optional | empty) _watched+=("$_name") ;;
    esac
  done
}

# held_by FOLDER PATH...: private stand-ins that a search through this folder would come across.
held_by() {
  local _name
  for _name in "${@:2}"; do _holders[$_name]=$1; done
  _watched+=("$1")
}

forget_reads() { touch -a -c -d @0 -- "$@"; }
print_states() { stat -c '%X|%i %h|%s %y' -- "$@" 2>/dev/null || true; }
print_reads() { stat -c %X -- "$@" 2>&1; }
make_unreadable() { chmod a-r -- "$@"; }

start_watching() {
  local _name _probe=$_private/probe _private_files=()
  for _name in "${!_given[@]}"; do [[ -L $_name || ! -f $_name ]] || _watched+=("$_name"); done
  for _name in "${_absent[@]}"; do _given[$_name]=absent; done
  task_outlines || return
  for _name in "${_absent[@]}"; do _given[$_name]=''; done
  _watched=("${_guarded[@]}" "${_private_files[@]}" "${_watched[@]}")
  echo probe >"$_probe"
  in_chunks forget_reads "${_watched[@]}" "$_probe" || _is_blind=1
  # On XFS and Btrfs, cp shares the blocks and reads nothing.
  cp --reflink=auto "$_probe" "$_probe.copy" 2>/dev/null || cp "$_probe" "$_probe.copy"
  in_chunks print_states "${_watched[@]}" "$_probe" >"$_private/states"
  mapfile -t _states <"$_private/states"
  ((${#_states[@]} == ${#_watched[@]} + 1)) || return
  [[ ${_states[${#_watched[@]}]} != '0|'* ]] || _is_blind=1
  [[ $_is_blind ]] || return 0
  record blind
  in_chunks make_unreadable "${_guarded[@]}" "${_private_files[@]}"
}

# stop_if_misled COMMAND: it must not go on for hours with what it has read from a stand-in.
stop_if_misled() {
  [[ ! $_is_blind && $(cd "$_root" && in_chunks print_reads "${_guarded[@]}") == *[!0$'\n']* ]] || return 0
  note_failure "$1" 1 || kill -USR1 $$
}

# Records what was read and changed. Fails if the task needs a file that it did not have.
finish_watching() {
  local _later _index=0 _line _name _state _rewritten=() _private_reads=()
  local -A _was_read=()
  in_chunks print_states "${_watched[@]}" >"$_private/states"
  mapfile -t _later <"$_private/states"
  [[ ${_states[*]::${#_guarded[@]}} != "${_later[*]::${#_guarded[@]}}" ]] || _index=${#_guarded[@]}
  for ((_line = _index; _index < ${#_watched[@]}; _index++)); do
    _name=${_watched[_index]} _state=''
    [[ ! -e $_name && ! -L $_name ]] || _state=${_later[_line++]}
    [[ $_state == "${_states[_index]}" ]] || note_use "$_name" "${_states[_index]}" "$_state"
  done
  for _name in "${_private_reads[@]}"; do
    if was_searched "${_holders[$_name]}"; then record skipped '' "$_name"; else note_need "$_name"; fi
  done
  in_chunks note_rewritten "${_rewritten[@]}"
  [[ ! $_is_misled ]]
}

# note_use PATH EARLIER_STATE STATE. What was linked, moved or replaced may have been read first.
note_use() {
  local _kind=${_given[$1]-} _is_read='' _is_written=''
  if [[ -d $1 && ! -L $1 ]]; then
    [[ ${2%%|*} == "${3%%|*}" ]] || _is_read=1
  else
    [[ ${2%|*} == "${3%|*}" ]] || _is_read=1
    [[ ${2##*|} == "${3##*|}" ]] || _is_written=1
  fi
  _was_read[$1]=$_is_read
  case $_kind:$_is_read:$_is_written in
    private:1:) _private_reads+=("$1") ;;
    needed:1:* | unlisted:1:* | private:1:1) note_need "$1" && return ;;
    optional:1:*) record skipped '' "$1" ;;
    *:1:*) [[ ! ${_guessed[$1]-} ]] || record used '' "$1" ;;
  esac
  [[ $_is_written ]] || return 0
  if [[ ! $3 ]]; then
    record deleted '' "$1"
  elif [[ -f $1 && ! -L $1 ]]; then
    _rewritten+=("$1")
  else
    record changed '' "$1"
  fi
}

# A stand-in that still has its first character was at most added to.
note_need() {
  local _start='' _how=replaced
  [[ ! -f $1 || ! -r $1 ]] || IFS= read -r -n 1 _start <"$1"
  [[ ! -d $1 && $_start != '#' ]] || _how='read'
  record needed "$_how" "$1"
  _is_misled=1
}

# Whether the folder was listed and all its stand-ins were read, as by `grep -r`.
was_searched() {
  local _name
  [[ ${_was_read[$1]-} ]] || return
  for _name in "$1"/*; do
    [[ ${_given[$_name]-} != needed && ${_given[$_name]-} != private || ${_was_read[$_name]-} ]] || return
  done
}

note_rewritten() {
  local _name _index=0
  for _name; do [[ -r $_name ]] || chmod u+r -- "$_name"; done
  digest "${@/#/"$_root"/}" || _digests=()
  for _name; do
    [[ ${_digests[_index]-} == "${_given[$_name]}" ]] || record changed "${_digests[_index]-}" "$_name"
    ((++_index))
  done
}

# Of the new files in folders that the task names, those go back that fit within its limit.
take_by_products() {
  local _sizes _index=0 _entry
  mapfile -t _sizes <<<"$(stat -c %s "$@")"
  for _entry; do
    if ((_sizes[_index] <= _by_product_bytes && _by_product_count++ < _most_by_products)); then
      ((_by_product_bytes -= _sizes[_index]))
      note_output "$_entry"
    else
      note_stayed "$_entry"
    fi
    ((++_index))
  done
}
