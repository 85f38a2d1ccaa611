# shellcheck shell=bash
# shellcheck disable=SC2004,SC2034,SC2154 # the variables are runner.sh's
# The part of runner.sh that runs the tasks of a pack, one after another.

# Ends the tasks that have run, and frees their disk.
sweep() {
  local _task _stream _spent=()
  for _task in "${!_endings[@]}"; do
    _spent+=("tree$_task" "private$_task")
    for _stream in "out/$_task".std{out,err}; do [[ -s $_stream ]] || _spent+=("$_stream"); done
  done
  end_tasks
  _swept=$SECONDS
  ((${#_spent[@]} == 0)) || rm -rf "${_spent[@]}" 2>/dev/null
}

is_pack_late() { ((_pack_seconds && SECONDS - ${_pack_began:-$SECONDS} > _pack_seconds)); }

# After a task. One that has read a stand-in gets a second try, so has not failed yet.
halt_pack_if_failed() { [[ ! ${_halts_pack-} || $_is_misled ]] || has_succeeded || _is_halted=1; }

# Tasks that share a job get streams of their own. Quick ones are ended together, to save forks.
run_packed_task() {
  _is_packed=1
  local _last=$1 _halts_pack=''
  # If this job has run before, the tasks after that one may have other jobs by now.
  [[ ! -e last-task ]] || read -r _last <last-task
  if [[ ${_is_halted-} ]] || is_pack_late || (($1 > _last)); then
    _result=out/$1.result record unstarted
    return
  fi
  run_task "$1" >"out/$1.stdout" 2>"out/$1.stderr"
  ((SECONDS - _swept < 2 && ${#_endings[@]} < 100)) || sweep
}
