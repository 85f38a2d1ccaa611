# shellcheck shell=bash
# shellcheck disable=SC2034,SC2154,SC2317,SC2329 # the variables and the callers are runner.sh's
# The part of runner.sh that lets a user look into a task, and step into it.

### Watching
#
# condor_tail shows only files that are named as outputs, and follows links. So the manifest brings
# empty files watch-*, which are links while a task runs. The sampler makes them, so that a quick task
# pays nothing.

link_watched_files() {
  local _link _position=${_private##*private} _target
  for _link in "$_scratch"/watch-*; do
    case ${_link##*/watch-} in
      task) _target=private$_position/position && echo "$_position" >"$_private/position" ;;
      std*) _target=out/$_position.${_link##*-} ;;
      *) _target=tree$_position/${_watched_logs[${_link##*-}]-.none} ;;
    esac
    ln -sfn -- "$_target" "$_link"
  done
}

# As links they would travel a second time, or be missed. `ended` sends visitors away, for whom
# HTCondor would keep the result waiting.
end_job() {
  local _link
  for _link in watch-*; do [[ ! -L $_link ]] || { rm -f "$_link" && : >"$_link"; }; done
  [[ ! $_is_over ]] || : >ended
}

### Stepping in
#
# A visit is a copy of a job with the file `visit`, which sets _visited (a task's position), _entered
# (the number of its command), and _wish (a command line) or _is_here if no visitor is to be awaited.
# A visitor, to that or to a running job, starts a second runner by the file `enter`:
#
#   enter shell POSITION COMMAND TERMINAL ROWS COLUMNS WISH     the wish in hex, after an x
#   enter stages POSITION
#   enter checkpoint POSITION

_arrival_seconds=180
_absence_seconds=15
_prompting=()

# write_enter RUNNER. Some versions of HTCondor leave a visitor outside the job's container, where
# the first mount has another number. jobs/joining.py reads the two words.
# A checkpoint's files can be read from there too.
# shellcheck disable=SC2016 # for the visitor's shell
write_enter() {
  local _mount=''
  read -r _mount _ 2>/dev/null </proc/self/mountinfo
  {
    echo 'read -r mount _ </proc/self/mountinfo'
    printf 'if [ -S .docker_sock ] && [ "$mount" != %q ]; then\n' "$_mount"
    echo '[ "$1" = checkpoint ] || exec echo condorssh-is-outside'
    printf 'echo condorssh-has-arrived && exec bash %q "$@"; fi\n' "${1##*/}"
    echo '[ "$1" = stages ] || echo condorssh-has-arrived'
    printf 'cd %q && exec %q %q "$@"\n' "$_scratch" "$BASH" "$1"
  } >enter
}

is_visitor() { [[ $(tr '\0' '\n' <"$1/environ") == *CONDORSSH_VISITOR=* ]]; } 2>/dev/null

# Takes the place of `execute`, so all is set up as for the command.
start_shell() {
  local _input=''
  [[ /dev/stdin -ef /dev/fd/9 ]] || _input=$(readlink "/proc/$BASHPID/fd/0")
  export CONDORSSH_COMMAND=$_private/$_command
  if [[ -e $_scratch/visit ]]; then PATH=$_tools write_again "$1" "$_input" && PATH=$_private/bin:$PATH; fi
  [[ ! $_wish ]] || exec "$BASH" -c "$_wish" <&9 9<&-
  PROMPT_COMMAND='' PS1='(job) \h:\W\$ ' exec "$BASH" --noprofile --norc "${_prompting[@]}" <&9 9<&-
}

# write_again SHELL INPUT. As before a job, the outputs go first.
write_again() {
  local _path
  mkdir -p "$_private/bin" && {
    printf '#!%s\ncd %q || exit\n' "$BASH" "$_workdir"
    for _path in "${_outputs[@]}"; do [[ ${_given[$_path]-} ]] || printf 'rm -rf %q\n' "$_root/$_path"; done
    if declare -F command_1 >/dev/null; then
      printf 'exec %q %q stages %s\n' "$BASH" "$_scratch/enter" "$_visited"
    else
      printf 'exec %q %q %s\n' "${1/#bash/"$BASH"}" "$CONDORSSH_COMMAND" "${2:+<$(printf %q "$2")}"
    fi
  } >"$_private/bin/again" && chmod +x "$_private/bin/again"
}

step_in() {
  execute() { start_shell "$@"; }
  await() { :; }
  give_up() { echo "Setting up failed at: $1. The shell starts all the same." >&2; }
  _command=$_entered
  exec 9<&0
  set_up && "command_$_command"
}

# Tells the job that its visitor is there, and the visitor when the job is over.
attend() {
  cd / || return
  while kill -0 $$ && [[ ! -e $_scratch/ended ]]; do : >"$_scratch/attended" && sleep 1; done
  kill -0 $$ || return
  printf '\r\nThe job has ended.\r\n' >/dev/tty
  kill -HUP 0 $$
}

await_visitor() {
  local _patience=$_arrival_seconds
  while ((_patience-- > 0)) && [[ ! $_stopped ]]; do
    sleep 1
    [[ ! -e attended ]] || { rm attended && _patience=$_absence_seconds; }
  done
}

run_only_the_visited_task() { run_packed_task() { _task_seconds=0 && [[ $1 != "$_visited" ]] || run_task "$1"; }; }

be_a_visit() {
  # shellcheck disable=SC1091 # written by jobs/visiting.py
  . ./visit
  run_only_the_visited_task
  run_commands() {
    task_software
    trap : INT
    : >"$_private/equipped"
    if [[ $_wish || ${_is_here-} ]]; then (step_in); else await_visitor; fi
    exit
  }
  # Only a task that could not be laid out comes to its end.
  end_tasks() { echo "The job's files could not be laid out." >&2 && exit 1; }
}

be_a_visitor() {
  _purpose=$1 _visited=$2 _entered=${3-} _wish=''
  local _hex=${7-x} _at
  for ((_at = 1; _at < ${#_hex}; _at += 2)); do printf -v _wish '%s%b' "$_wish" "\\x${_hex:_at:2}"; done
  export CONDORSSH_VISITOR=1
  if [[ $_purpose == shell ]]; then
    attend </dev/null &>/dev/null &
    if [[ -t 0 ]]; then
      export TERM=$4 && stty rows "$5" cols "$6" 2>/dev/null
    elif (($5)); then
      _prompting=(--noediting -i) && exec 2>&1
    fi
    [[ -e private$_visited/equipped ]] || echo "Waiting for the job's files and software." >&2
    until [[ -e private$_visited/equipped ]]; do sleep 0.2; done
  fi
  [[ -e private$_visited/equipped ]] || exit
  run_only_the_visited_task
  receive() { :; }
  record() { :; }
  when_watching() { :; }
  prepare_task() { :; }
  run_commands() {
    case $_purpose in
      shell) step_in ;;
      stages) trap stop_job INT && rm -f "$_private/failures" && task_stages && _status=0 ;;
      checkpoint) find_checkpoint_files && tar -cf - -C "$_root" "${_kept[@]}" && _status=0 ;;
    esac
    exit "$_status"
  }
}
