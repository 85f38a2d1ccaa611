# shellcheck shell=bash
# shellcheck disable=SC2154 # the variables are runner.sh's
# The part of runner.sh that saves and restores a task's work.
#
# A checkpoint is a tar with a last line that numbers it. HTCondor overwrites a file in place, so one
# whose transfer was cut off lacks that line. It can come two ways:
#   checkpoint.tar     from HTCondor's spool, where it goes with each exit by the checkpoint code
#   checkpoints/{a,b}  from the job's folder, where it goes when the job leaves its node. The two
#                      take turns, so that the last whole one is never overwritten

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

# Sets _kept to the checkpoint's paths that exist.
find_checkpoint_files() {
  local _path
  _kept=()
  for _path in "${_checkpoint_paths[@]}"; do [[ ! -e $_root/$_path ]] || _kept+=("./$_path"); done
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

lacks_an_output() {
  local _path
  for _path in "${_outputs[@]}"; do [[ -e $_root/$_path ]] || return 0; done
  return 1
}

# For a task that has not exited with its checkpoint code. One that has such a code promises whole
# files only then. But after a crash it finds its files as a local job would, which has no outputs.
should_save() {
  local _path _has_work='' _kept
  [[ ! $_is_misled ]] && { ((_status != 0)) || lacks_an_output; } && find_checkpoint_files || return
  [[ ! $_checkpoint_code ]] || [[ ! $_stopped && $_status != 137 ]] || return
  for _path in "${_kept[@]#./}"; do
    [[ ! $_checkpoint_code ]] || ! is_among "$_path" "${_outputs[@]}" || return
    is_among "$_path" "${_watched_logs[@]}" || _has_work=1
  done
  [[ $_has_work ]]
}

# An exit with the code ends the job. HTCondor starts it again, here or elsewhere.
end_with_checkpoint() {
  if [[ $_status == "$_checkpoint_code" ]]; then
    save_checkpoint && [[ ! $_stopped ]] && exit "$_status"
    # A node that has put the job on hold would start it again for that code.
    _status=$((_checkpoint_code == 1 ? 2 : 1))
  elif should_save; then
    save_checkpoint
  elif ((_status == 0)) && ! lacks_an_output; then
    rm -f checkpoints/[ab] checkpoint.tar
  fi
  [[ ! -s checkpoint.tar ]] || record saved
}

# bash dies at once of SIGTERM. With this it waits for its program, which may be saving, and passes
# on that one's exit code.
wait_for_a_last_save() {
  trap : TERM
  printf 'trap "exit \\$?" TERM\n[[ ! -f %q ]] || . %q\n' "${BASH_ENV-}" "${BASH_ENV-}" >"$_private/bash-env"
  export BASH_ENV=$_private/bash-env
}

# A local retry would find the new files of the try before it. So that try hands them on, all or none.
keep_leftovers() {
  local _path _kept=() _size
  for _path in "${_leftovers[@]}"; do is_among "$_path" "${_outputs[@]}" || _kept+=("./$_path"); done
  ((${#_kept[@]} && _undeclared <= _most_undeclared)) || return 0
  _size=$(cd "$_root" && du -sck "${_kept[@]}" | tail -n 1)
  ((${_size%%[!0-9]*} * 1024 <= _by_product_bytes)) || return 0
  ! write_checkpoint "${_result%.result}-leftovers" 1 "${_kept[@]}" || record saved
}
