# shellcheck shell=bash
# shellcheck disable=SC2034,SC2154 # the variables are runner.sh's
# The part of runner.sh that notices a full disk.
#
# Nothing that was written to one can be trusted, since a command may ignore a write error. And no
# record can be written there. So the task gets no result, and the job's exit code tells why.

_disk_full_code=215 # as in model/holds.py
_least_room=4194304 # a write that has failed can leave up to 2 MB free

# By a signal, which needs no disk and also works from a subshell. It sets _is_unwritable.
note_unwritable() { kill -USR2 $$; }

# Sets _room to the free bytes. Fails if the filesystem does not tell.
measure_room() {
  local _facts
  _room=-1
  _facts=$(PATH=$_tools stat -f -c '%b > 0 ? %a * %S : -1' "$_scratch") && _room=$((_facts)) && ((_room >= 0))
} 2>/dev/null

# check_disk FILE. Only a write shows a user's quota, and only a new file a lack of inodes.
check_disk() {
  if measure_room && ((_room < _least_room)); then note_unwritable; else echo >"$1" || note_unwritable; fi
} 2>/dev/null

# After a failure it pays to find out whether a quota has only a little room left.
check_quota() {
  head -c "$_least_room" /dev/zero >"$_scratch/.quota" || note_unwritable
  : >"$_scratch/.quota"
} 2>/dev/null

# add_written PROCESS: adds to _written the bytes that it and its ended children have sent to a disk.
add_written() {
  local _key _value
  while IFS=' ' read -r _key _value; do
    [[ $_key != write_bytes: ]] || _written=$((_written + _value))
  done </proc/"$1"/io
} 2>/dev/null

# A program such as sort deletes its temporary files when it fails, and so leaves room. For that, the
# sampler notes at which count of written bytes the disk would be full.
note_write_limit() { ((_room < 0)) || echo $((_written + _room - _least_room)) >"$_private/$_command.limit"; }

has_reached_write_limit() {
  local _written=0 _limit='' _kept_kb
  add_written "$BASHPID"
  if ! IFS='' read -r _limit <"$_private/$_command.limit"; then
    # It has ended before the first sample. What it has left took some of the room that it had.
    _kept_kb=$(PATH=$_tools du -sk "$_root") && measure_room || return
    _limit=$((_room + 1024 * ${_kept_kb%%[!0-9]*} - _least_room))
  fi
  ((_written >= _limit))
} 2>/dev/null

# A disk that fails in another way is the node's fault, as a job with no result is.
exit_as_unwritable() {
  case $({ echo >"$_scratch/.probe"; } 2>&1) in
    '' | *'No space left'* | *[Qq]'uota exceeded'*) exit "$_disk_full_code" ;;
    *) exit 1 ;;
  esac
}
