# shellcheck shell=sh
# shellcheck disable=SC3013,SC3067 # every sh has -O and -nt
# shellcheck disable=SC2154 # store.sh sets $shelf and $stored
# Requests of the command line; see access_point.sh. All run in the work folder.

# Prints the home folder, then "file" if the path, which starts there, is a file that can be sent.
probe_path() {
  cd && pwd && { ! [ -f "$1" ] || ! [ -r "$1" ] || echo file; }
}

# Prints a file from a byte on, as `tail -c` counts, or nothing if there is no such file.
print_from() {
  ! [ -f "$2" ] || tail -c "$1" -- "$2"
}

# print_transcripts JOB POSITION [all]: without `all`, not that of the try whose result is there.
print_transcripts() {
  for file in "jobs/$1/$2".*.try "jobs/$1/out/$2".*.try; do
    [ -f "$file" ] || continue
    if [ "${3-}" = all ] || ! grep -qsF ".${file#*.}" "jobs/$1/out/$2.result"; then cat "$file"; fi
  done
}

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

# Makes the folder of a job that repeats another, without what the other brought back.
job_copy() {
  mkdir -p "jobs/$2" || return
  for file in "jobs/$1"/*; do
    case ${file##*/} in
      out | stdout | stderr | unpacked.* | watch-* | checkpoints | rescued | visit) ;;
      needed) cp -- "$file" "jobs/$2/needs" || return ;;
      *) cp -RPT -- "$file" "jobs/$2/${file##*/}" || return ;;
    esac
  done
  [ -f "jobs/$2/bundle.tar" ] || ! [ -f "jobs/$2/bundle.list" ] || job_bundle "$2"
}

# job_take_runner JOB RUNNER: unless the job that it repeats had one of its own.
job_take_runner() {
  own=jobs/$1/own-runner.sh
  [ -f "$own" ] || ln "$2" "$own" 2>/dev/null || { cp "$2" "$own.part" && mv -f "$own.part" "$own"; }
}

# Prints a tar of the jobs' results, without their streams and files.
send_results() {
  for job; do ! [ -f "jobs/$job/out/0.result" ] || echo "jobs/$job/out/0.result"; done | tar -cf - -T -
}

# Prints the end of each job's stdout and of its stderr, with a NUL after each.
print_last_words() {
  for job; do
    for name in stdout stderr; do
      print_from 65536 "jobs/$job/$name" | tr -d '\0'
      printf '\0'
    done
  done
}

# Names the stderr of each job that may have gone on without a program.
print_missing_programs() {
  for job; do echo "jobs/$job/stderr"; done | in_batches grep -slE 'not found|env: ' || true
}

### Users' own submit files

# Arguments are the folder to submit from, the file, and then those of submit_once.
# shellcheck disable=SC2034 # submit_once reads them
submit_file_once() {
  submit_folder=$1 submit_file=$2
  shift 2
  submit_once "$@"
}

# Prints the ads of a submit file's jobs. On stdout, condor_submit would not keep them apart.
dry_run_file() {
  ads=$PWD/$1 folder=$2 file=$3
  shift 3
  rm -f "$ads" && cd "$folder" &&
    condor_submit -disable -dry-run "$ads" "$@" "$file" </dev/null >/dev/null && print_from +1 "$ads"
}

# store_copy DIGEST MODE PATH
store_copy() {
  store_find "$1"
  cp -- "$stored" "$3" && chmod -- "$2" "$3"
}

# Starts a result for a job that had no runner. Files count if they were written between the
# submission, which $2 dates, and the last event in the log $3.
gather_start() {
  out=$PWD/jobs/$1/out since=$PWD/$2 until=$PWD/jobs/$1/until
  rm -rf "$out" && mkdir -p "$out" && : >"$out/0.result" || return
  last=$(stat -c %Y "$3" 2>/dev/null || date +%s)
  touch -d "@$((last + 2))" "$until"
}

# gather PATH NAME: adds a file, a link or a whole folder to the result, under that name.
gather() {
  if [ -L "$1" ]; then
    printf 'link\0%s\0%s\0' "$(readlink -- "$1")" "$2" >>"$out/0.result"
  elif [ -d "$1" ]; then
    for entry in "$1"/* "$1"/.[!.]* "$1"/..?*; do gather "$entry" "$2/${entry##*/}" || return; done
  elif [ -f "$1" ] && [ -r "$1" ]; then
    cp -- "$1" "$out/part" && digest=$(sha256sum <"$out/part") && digest=${digest%% *} &&
      facts=$(stat -c %a -- "$1"):$(stat -c %s "$out/part"):$(stat -c %Y -- "$1") && find_shelf "$digest" &&
      mkdir -p "$out/files-$shelf" && mv -f "$out/part" "$out/files-$shelf/$digest" &&
      printf 'file\0%s\0%s\0' "$facts:$digest" "$2" >>"$out/0.result"
  fi
}

# gather_new FOLDER PREFIX DEEP NAME...: adds what was written there, except for the given names.
gather_new() (
  folder=$1 prefix=$2 is_deep=$3
  shift 3
  for new in "$folder"/*; do
    name=$prefix${new##*/}
    [ "$new" -nt "$since" ] || continue
    for known; do [ "$known" != "$name" ] || continue 2; done
    if [ -d "$new" ] && ! [ -L "$new" ]; then
      [ "$is_deep" = no ] || [ "$new" -ef "$CONDORSSH_WORKDIR" ] || gather_new "$new" "$name/" yes "$@" || exit
    elif ! [ "$new" -nt "$until" ]; then
      gather "$new" "$name" || exit
    fi
  done
)

### Cleaning

# Prints "<KB> <path>" for those of the paths that exist.
print_sizes() {
  du -sk -- "$@" 2>/dev/null
  return 0
}

print_needs() {
  for job; do ! [ -f "jobs/$job/needs" ] || cat "jobs/$job/needs"; done
}

# Prints "<KB><tab><last change>", or nothing if the path has gone.
measure_leftover() {
  if has_gnu_du; then
    du -skD --time --time-style=+%s -- "$1" | head -n 1 | cut -f 1,2
  elif size=$(du -skD -- "$1") && changed=$(newest_time -H "$1"); then
    printf '%s\t%s' "${size%%[!0-9]*}" "${changed%.*}"
  fi
}

# list_leftovers [STAGING]: what requests have left unfinished, unless their session is seen to live.
# Prints the time, then "<ended|unknown> <KB><tab><last change><tab><path>", each with a NUL.
list_leftovers() {
  printf '%s\0' "$(date +%s)"
  host=$(uname -n)
  for path in incoming/* ${1:+"$1"/.part.*}; do
    session=unknown pid=${path%".$host"}
    if [ "$pid" != "$path" ]; then
      kill -0 "${pid##*.}" 2>/dev/null && continue
      session=ended
    fi
    # Others may share the staging folder.
    case $path in incoming/*) ;; *) [ -O "$path" ] || continue ;; esac
    facts=$(measure_leftover "$path" 2>/dev/null)
    printf '%s %s\t%s\0' "$session" "${facts:-$(printf '0\t0')}" "$path"
  done
}

# A session may have ended before it took the needed files out of its trash.
delete_leftovers() {
  for path; do
    case $path in
      incoming/trash.*)
        # shellcheck disable=SC2046 # generated names
        (store_admit $(for digest in $(store_pins); do echo "$path/$digest"; done)) 2>/dev/null ;;
      incoming/placing.*)
        aside=$(readlink "$path")
        case ${aside##*/} in .condorssh-incoming.*) pool_remove "$aside" ;; esac ;;
    esac
    rm -rf -- "$path" || return
  done
}
