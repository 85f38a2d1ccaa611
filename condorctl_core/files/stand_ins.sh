# shellcheck shell=bash
# shellcheck disable=SC2004,SC2034,SC2154 # the variables are runner.sh's
# The part of runner.sh that notices what a task reads and changes without having declared it.
#
# Each watched file's access time is set to 1, so a read shows even if the command keeps quiet
# about it. Where the filesystem would not show one, stand-ins are made unreadable instead.
# Ordinary stand-ins may be thousands, so they have the table _needed. The rest are in _given.
# The functions here run in the tree's root.

_most_by_products=2000
_many_stand_ins=300 # from here on, sort finds a read one sooner than a loop does

# outlined KIND PATH...: the lists of outlines.py call this, the nearest outline's first.
outlined() {
  local _kind=$1 _name
  shift
  for _name; do
    if [[ ${_given[$_name]-}${_needed[$_name]-} ]]; then
      # A folder among the inputs can be listed like any other.
      [[ $_kind != folder || ${_given[$_name]-} != given ]] || _others+=("$_name")
      continue
    fi
    if [[ $_kind == needed ]]; then _needed[$_name]=1; else _given[$_name]=$_kind; fi
    case $_kind in
      unlisted) _unlisted+=("$_name") ;;
      given) [[ ! -L $_name ]] || _links+=("$_name") ;;
      private) _private_files+=("$_name") ;;
      optional | empty | folder) _others+=("$_name") ;;
    esac
  done
}

# held_by FOLDER PATH...: private stand-ins that a search through this folder would come across.
held_by() {
  local _name
  for _name in "${@:2}"; do _holders[$_name]=$1; done
  _others+=("$1")
}

# on_watched FROM TO COMMAND...: runs it on a part of _watched. The first $_guarded must not be read.
on_watched() {
  local _from _outcome=0
  for ((_from = $1; _from < $2; _from += _chunk)); do
    "${@:3}" -- "${_watched[@]:_from:$2 - _from < _chunk ? $2 - _from : _chunk}" || _outcome=1
  done
  return "$_outcome"
}

start_watching() {
  local _name _fresh=0 _unlisted=() _private_files=() _others=()
  for _name in "${!_given[@]}"; do
    if [[ -L $_name ]]; then
      _links+=("$_name")
    elif [[ -d $_name ]]; then
      _given_folders+=("$_name")
    elif [[ -f $_name ]]; then
      _others+=("$_name")
    fi
  done
  for _name in "${_absent[@]}"; do _given[$_name]=absent; done
  task_outlines || return
  for _name in "${!_given[@]}"; do unset '_needed[$_name]'; done
  for _name in "${_absent[@]}"; do _given[$_name]=''; done
  ((${#_links[@]} == 0)) || _link_targets=$(in_chunks describe_links "${_links[@]}")
  _watched=("${!_needed[@]}" "${_unlisted[@]}" "${_private_files[@]}" "${_others[@]}" . .outlines/probe .outlines/clock)
  _guarded=$((${#_needed[@]} + ${#_unlisted[@]}))
  [[ ! $_is_pinning ]] || { mkdir -p "$_private/pins" && in_chunks pin "${!_needed[@]}" "${_private_files[@]}"; } 2>/dev/null
  # GNU tar has set the access times of what it has unpacked, as the probe shows.
  if [[ -N .outlines/probe && ! ${_lineage-} && ! $_is_restored ]]; then
    _fresh=$((_is_all_unpacked ? ${#_watched[@]} : ${#_needed[@]}))
  fi
  on_watched "$_fresh" ${#_watched[@]} touch -a -c -d @1 && start_clock && shows_reads && return
  _is_blind=1
  record blind
  on_watched 0 $((_guarded + ${#_private_files[@]})) chmod a-r && start_clock
}

# A second name outlasts a stand-in that the task deletes, and shows whether it was read first.
pin() { cp -l --parents -- "$@" "$_private/pins"; }

was_only_removed() {
  [[ $_is_pinning && ! $1 -ef $_private/pins/$1 && $(stat -c '%X %h' -- "$_private/pins/$1" 2>/dev/null) == '1 1' ]]
}

# File times advance in ticks of some milliseconds, and a link made within this one would not show.
start_clock() {
  local _round
  : >.outlines/clock || return
  for ((_round = 0; _round < 500; _round++)); do
    : >.outlines/tick && [[ ! .outlines/tick -nt .outlines/clock ]] || break
  done
}

# On some filesystems, cp shares a file's blocks and reads nothing.
shows_reads() {
  local _text
  IFS= read -rd '' _text </proc/self/mounts
  if [[ $_text && ! $_text =~ \ (xfs|btrfs|zfs|bcachefs|ocfs2|overlay)\  ]]; then
    read -r <.outlines/probe
  else
    cp --reflink=auto .outlines/probe "$_private" || cp .outlines/probe "$_private"
  fi
  [[ ! -N .outlines/probe ]]
} 2>/dev/null

# stop_if_misled COMMAND: it must not go on for hours with what it has read from a stand-in.
stop_if_misled() {
  [[ ! $_is_blind && $(cd "$_root" && on_watched 0 "$_guarded" stat -c %X 2>&1) == *[!1$'\n']* ]] || return 0
  note_failure "$1" 1 || kill -USR1 $$
}

# Records what was read and changed. Fails if the task needs a file that it did not have.
finish_watching() {
  local _states _found _state _start _untouched _index=0 _name _rewritten=() _private_reads=() _listed_folders=()
  local -A _was_read=()
  TZ=UTC0 on_watched 0 ${#_watched[@]} stat -c '%X,%z,%y' >"$_private/states" 2>/dev/null
  mapfile -t _states <"$_private/states"
  _found=${#_states[@]}
  ((_found == ${#_watched[@]})) || note_gaps
  # The clock was written last. The state of a file that was neither read nor written sorts first.
  _start=${_states[${#_states[@]} - 1]#*,} && _start=${_start%,*} _untouched="1,$_start,$_start"
  if ((_guarded > _many_stand_ins && ${#_states[@]} == _found)); then
    read -r _state < <(head -n "$_guarded" "$_private/states" | sort -r 2>/dev/null)
    [[ ! $_state || ! $_state < $_untouched ]] || _index=$_guarded
  fi
  for _state in "${_states[@]:_index}"; do
    [[ $_state < $_untouched ]] || note_use "${_watched[_index]}" "$_state"
    ((++_index))
  done
  for _name in "${_private_reads[@]}"; do
    if was_searched "${_holders[$_name]}"; then record skipped '' "$_name"; else note_need "$_name"; fi
  done
  [[ ${_was_read[.]-} ]] && record walked
  in_chunks note_listed "${_listed_folders[@]}"
  in_chunks note_rewritten "${_rewritten[@]}"
  for _name in "${_given_folders[@]}"; do [[ -e $_name ]] || record deleted '' "$_name"; done
  ((${#_links[@]} == 0)) || [[ $(in_chunks describe_links "${_links[@]}") == "$_link_targets" ]] || note_changed_links
  [[ ! $_is_misled ]]
}

# HTCondor walks through all folders now and then, from the root on, to measure the disk in use.
# An access time shows only the first listing, so the task's own are those from before that.
note_listed() {
  local _times=() _index=0 _name
  [[ ! ${_was_read[.]-} ]] || mapfile -t _times <<<"$(TZ=UTC0 stat -c %x -- . "$@")"
  for _name; do
    ((++_index))
    [[ ${_times[0]-} && ! ${_times[_index]-} < ${_times[0]} ]] || record listed '' "$_name"
  done
}

describe_links() { stat -c %N -- "$@" 2>/dev/null || true; }

note_changed_links() {
  for _name in "${_links[@]}"; do
    if [[ ! -L $_name && ! -e $_name ]]; then
      record deleted '' "$_name"
    elif [[ ! -L $_name || $'\n'$_link_targets$'\n' != *$'\n'"$(describe_links "$_name")"$'\n'* ]]; then
      record changed '' "$_name"
    fi
  done
}

note_gaps() {
  local _lines=("${_states[@]}") _line=0
  _states=()
  for _name in "${_watched[@]}"; do
    if [[ -e $_name || -L $_name ]]; then _states+=("${_lines[_line++]}"); else _states+=(gone); fi
  done
  ((_line <= ${#_lines[@]})) || note_unwritable
}

# note_use PATH STATE. A file that was moved, linked or given another mode may be read under that guise.
note_use() {
  local _kind=${_given[$1]-} _times=${2#*,} _use=''
  [[ ! ${_needed[$1]-} ]] || _kind=needed
  [[ $_kind != folder ]] || _given[$1]=given
  [[ $2 == 1,* ]] || _use='read'
  if [[ ! -d $1 || -L $1 ]]; then
    if [[ ${_times%,*} == "${_times#*,}" ]]; then _use+=written; elif [[ ${_times%,*} > $_start ]]; then _use=readwritten; fi
  fi
  [[ $_use != read* || $_kind != @(needed|private) ]] || ! was_only_removed "$1" || _use=written
  [[ $_use != read* ]] || _was_read[$1]=1
  case $_kind:$_use in
    :*) return ;;
    private:read) _private_reads+=("$1") ;;
    needed:read* | unlisted:read* | private:readwritten) note_need "$1" && return ;;
    optional:read*) record skipped '' "$1" ;;
    *:read*) if [[ -d $1 ]]; then _listed_folders+=("$1"); elif [[ ${_guessed[$1]-} ]]; then record used '' "$1"; fi ;;
  esac
  [[ $_use == *written ]] || return 0
  if [[ $2 == gone ]]; then
    record deleted '' "$1"
  elif [[ ! -f $1 || -L $1 ]]; then
    record changed '' "$1"
  elif [[ ${_renewable[$1]-} && $_status == 0 ]]; then
    note_file "$_root/$1"
  else
    _rewritten+=("$1")
  fi
}

# A stand-in that still has its first characters was at most added to.
starts_as_a_stand_in() {
  local _start=''
  [[ ! -f $1 || ! -r $1 ]] || IFS= read -r -n 10 _start <"$1"
  [[ $_start == '#condorssh' || $_start == $'\1'* ]]
}

# Small inputs are copies, so their store files still have what the task was given.
starts_as_given() {
  local _original=$_scratch/${_given[$1]-none}
  [[ ! ${_needed[$1]-} ]] || { starts_as_a_stand_in "$1"; return; }
  [[ -f $_original && -s $_original && $(head -c "$(stat -c %s "$_original")" -- "$1" | sha256sum) == "${_given[$1]}"* ]]
}

note_need() {
  local _how=replaced
  if [[ -d $1 ]] || starts_as_a_stand_in "$1"; then _how='read'; fi
  record needed "$_how" "$1"
  _is_misled=1
}

# Whether the folder was listed and all its stand-ins were read, as by `grep -r`.
was_searched() {
  local _name
  [[ $_is_searching && ${_was_read[$1]-} ]] || return
  for _name in "$1"/*; do
    [[ ! ${_needed[$_name]-} && ${_given[$_name]-} != private || ${_was_read[$_name]-} ]] || return
  done
}

note_rewritten() {
  local _name _index=0
  for _name; do [[ -r $_name ]] || chmod u+r -- "$_name"; done
  digest "${@/#/"$_root"/}" || _digests=()
  _unreturned+=("$@")
  for _name; do
    if [[ ${_digests[_index]-} != "${_given[$_name]-none}" ]]; then
      record changed "${_digests[_index]-}" "$_name"
      ! starts_as_given "$_name" || record extended '' "$_name"
    fi
    ((++_index))
  done
}

# Later jobs get stand-ins of the right size and mode for the files that stay here.
note_shapes() {
  local _shapes _index=0 _name
  mapfile -t _shapes <<<"$(stat -Lc %a:%s "${@/#/"$_root"/}")"
  ((${#_shapes[@]} == $#)) || return 0
  for _name; do record shape "${_shapes[_index++]}" "$_name"; done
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
