# shellcheck shell=sh
# Requests that look into a running job, or enter it; see access_point.sh.

# Prints the end of a running job's stream. condor_tail waits for ever if the job has just ended.
peek() {
  schedd=$1
  shift
  [ "$schedd" = "${DEFAULTS% *}" ] || set -- -name "$schedd" "$@"
  timeout 5 condor_tail "$@" </dev/null
}

# settle_last_task SCHEDD JOB FILE FOLDER: prints the position of a pack's running task, if the pack
# will start no other. That goes into its manifest too, in case HTCondor starts the job anew.
settle_last_task() {
  said=$(peek "$1" -no-stdout "$2" "$3") || return
  case $said in [0-9]*last) ;; *) return 0 ;; esac
  cd "$4" && echo "${said%%[!0-9]*}" >last-task && tar -rf manifest.tar last-task && cat last-task
}

# join_job SCHEDD ARGUMENT...: condor_ssh_to_job, for as long as the laptop is heard of.
join_job() {
  schedd=$1
  shift
  [ "$schedd" = "${DEFAULTS% *}" ] || set -- -name "$schedd" "$@"
  folder=$(mktemp -d) && mkfifo "$folder/keys" || return
  exec 5<&0
  # timeout passes a signal on to the ssh that the tool starts.
  timeout 0 condor_ssh_to_job "$@" <"$folder/keys" 5<&- &
  visitor=$!
  { pass_keys; kill "$visitor"; } <&5 >"$folder/keys" 2>/dev/null &
  wait "$visitor"
  status=$?
  rm -r "$folder"
  return "$status"
}

# Reads lines of escaped bytes, or "end" for the end of the input. An empty one is a sign of life.
# shellcheck disable=SC2016 # for the inner shell
pass_keys() {
  while :; do
    timeout 45 sh -c 'read -r keys || exit 1; [ "$keys" != end ] || exit 3; printf %b "$keys"'
    case $? in 0) ;; 3) exec >/dev/null ;; *) return ;; esac
  done
}
