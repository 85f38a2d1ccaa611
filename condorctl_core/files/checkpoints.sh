# shellcheck shell=bash
# shellcheck disable=SC2154 # the variables are runner.sh's
# The part of runner.sh that saves and restores a task's work.
#
# A checkpoint is a tar with a last line that numbers it. HTCondor overwrites a file in place, so one
# whose transfer was cut off lacks that line. It can come two ways:
#   checkpoint.tar     from HTCondor's spool, where it goes with each exit by the checkpoint code
#   checkpoints/{a,b}  from the job's folder, where it goes when the job leaves its node. The two
#                      take turns, so that the last whole one is never overwritten

_filters='tee cat grep sed awk gawk mawk tr cut ts gzip pv'
_saving_seconds=540 # HTCondor's default for a job that is asked to stop is 600

# Sets _number, to 0 if the file is not whole.
read_number() {
  _number=0
  [[ $(tail -c 31 "$1") =~ ^condorssh\ checkpoint\ ([0-9]{9})$ ]] && _number=$((10#${BASH_REMATCH[1]}))
} 2>/dev/null

# write_checkpoint FILE NUMBER PATH...
write_checkpoint() {
  tar -cf checkpoint.part -C "$_root" "${@:3}" && printf '\ncondorssh checkpoint %09d\n' "$2" >>checkpoint.part &&
    mv -f checkpoint.part "$1"
}

restore_checkpoint() {
  local _file _number _newest='' _highest=0 _slot=a
  # A DAG passes leftovers on in made/. The spool comes last: it counts only if it is newer.
  for _file in checkpoints/[ab] made/leftovers[.]tar checkpoint[.]tar; do
    read_number "$_file"
    ((_number > _highest)) || continue
    _newest=$_file _highest=$_number
    case $_file in */a) _slot=b ;; */b) _slot=a ;; esac
  done
  [[ $_newest || ${#_checkpoint_paths[@]} != 0 ]] || return 0
  echo "$_slot" >"$_private/slot"
  [[ $_newest ]] || { rm -f checkpoint.tar checkpoints/[ab] && return; }
  _is_restored=1
  tar -xpf "$_newest" -C "$_root" || return
  if [[ $_newest == checkpoint.tar ]]; then
    rm -f checkpoints/[ab] && send_checkpoint
  else
    mv "$_newest" checkpoint.tar && rm -f checkpoints/[ab]
  fi
}

# It then goes back with the job's outputs.
send_checkpoint() { [[ ! -d checkpoints ]] || ln -sf ../checkpoint.tar "checkpoints/$(<"$_private/slot")"; }

# Sets _kept to the checkpoint's paths that exist. One that does not may be a pattern.
find_checkpoint_files() {
  local _path _match IFS=''
  _kept=()
  for _path in "${_checkpoint_paths[@]}"; do
    [[ ! -e $_root/$_path ]] || { _kept+=("./$_path") && continue; }
    # shellcheck disable=SC2231 # the pattern is a glob
    for _match in "$_root"/$_path; do [[ ! -e $_match ]] || _kept+=(".${_match#"$_root"}"); done
  done
  ((${#_kept[@]}))
}

save_checkpoint() {
  local _kept _number
  # HTCondor would hold a job that exits with the code and has no such file.
  find_checkpoint_files || { : >>checkpoint.tar && return; }
  read_number checkpoint.tar
  write_checkpoint checkpoint.tar $((_number + 1)) "${_kept[@]}" && send_checkpoint
}

is_among() {
  local _other
  for _other in "${@:2}"; do [[ $1/ != "$_other"/* ]] || return 0; done
  return 1
}

has_succeeded() {
  local _path
  for _path in "${_outputs[@]}"; do [[ -e $_root/$_path ]] || return; done
  ((_status == 0))
}

# These two look at _kept.
has_more_than_logs() {
  local _path
  for _path in "${_kept[@]#./}"; do is_among "$_path" "${_watched_logs[@]}" || return 0; done
  return 1
}

includes_an_output() {
  local _path
  for _path in "${_kept[@]#./}"; do is_among "$_path" "${_outputs[@]}" && return; done
  return 1
}

# For a task that has failed or was stopped. One that has a checkpoint code promises whole files only
# with that. After a plain failure it finds them all the same, as a local job would, but for outputs.
are_files_worth_saving() {
  local _kept
  if [[ $_is_misled || $_is_torn ]] || ! find_checkpoint_files; then
    return 1
  elif [[ $_checkpoint_code ]] && { [[ $_stopped ]] || ((_status > 128)) || includes_an_output; }; then
    return 1
  fi
  has_more_than_logs
}

# An exit with the code ends the job. HTCondor starts it again, here or elsewhere.
end_with_checkpoint() {
  if [[ $_status == "$_checkpoint_code" ]]; then
    save_checkpoint && [[ ! $_stopped ]] && exit "$_status"
    # A node that has put the job on hold would start it again for that code.
    _status=$((_checkpoint_code == 1 ? 2 : 1))
  elif has_succeeded; then
    rm -f checkpoints/[ab] checkpoint.tar
  elif are_files_worth_saving; then
    save_checkpoint
  fi
  [[ ! -s checkpoint.tar ]] || record saved
}

### Stopping a command that may save first

is_shell() { [[ /proc/$1/exe -ef $BASH || /proc/$1/exe -ef /bin/sh ]]; }

catches_term() {
  local _key _value
  while read -r _key _value; do
    [[ $_key != SigCgt: ]] || return $((!(16#${_value: -4} & 16#4000)))
  done <"/proc/$1/status"
  return 1
} 2>/dev/null

# Signals the command's processes, but for two kinds. A filter such as tee ends with its input, and
# without it a program's last words would kill it. And with a checkpoint code, a shell must live to
# pass on the code of the program that saves.
ask_to_save() {
  local _pid _catchers=() _shells=() _others=()
  for _pid in "${!_stragglers[@]}"; do
    if [[ ! ${_is_in_group[_pid]-} ]]; then
      continue
    elif [[ " $_filters " == *" ${_stragglers[_pid]} "* && -p /proc/$_pid/fd/0 ]]; then
      continue
    elif [[ -$_pid != "${_groups[0]}" ]] && catches_term "$_pid"; then
      _catchers+=("$_pid")
    elif is_shell "$_pid"; then
      _shells+=("$_pid")
    else
      _others+=("$_pid")
    fi
  done
  [[ ! $_checkpoint_code || ${#_catchers[@]} == 0 ]] || _shells=()
  kill -TERM "${_shells[@]}" "${_catchers[@]}" "${_others[@]}" 2>/dev/null
}

# For processes that are about to be killed.
note_torn_files() {
  local _kept
  ! find_checkpoint_files || ! is_held_open "${_kept[@]#./}" || _is_torn=1
}

### Leftovers

# A local retry would find the new files of the try before it. So that try hands them on, all or none.
keep_leftovers() {
  local _path _kept=() _size
  for _path in "${_leftovers[@]}"; do is_among "$_path" "${_outputs[@]}" || _kept+=("./$_path"); done
  ((${#_kept[@]} && _undeclared <= _most_undeclared)) || return 0
  _size=$(cd "$_root" && du -sck "${_kept[@]}" | tail -n 1)
  ((${_size%%[!0-9]*} * 1024 <= _by_product_bytes)) || return 0
  ! write_checkpoint "${_result%.result}-leftovers" 1 "${_kept[@]}" || record saved
}
