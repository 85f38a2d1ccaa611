# shellcheck shell=sh
# Requests to the schedd; see access_point.sh.

# Prints "<schedd name> <arch>" as this login sees them.
read_defaults() {
  condor_config_val -dump -expand '^((TOOL.)?SCHEDD_HOST|SCHEDD_NAME|FULL_HOSTNAME|ARCH)$' 2>/dev/null | {
    while read -r key _ value; do
      case $key in
        SCHEDD_HOST | TOOL.SCHEDD_HOST) remote=$value ;;
        SCHEDD_NAME) name=$value ;;
        FULL_HOSTNAME) host=$value ;;
        ARCH) arch=$value ;;
      esac
    done
    case $name in '') name=$host ;; *@) name=$name$host ;; *@* | "$host") ;; *) name=$name@$host ;; esac
    echo "${remote:-$name} $arch"
  }
}
DEFAULTS=$(read_defaults)

print_defaults() {
  condor_version >/dev/null && echo "$DEFAULTS"
}

# Runs a tool on the named schedd, which need not be the default one after a new login.
on_schedd() {
  schedd=$1 tool=$2
  shift 2
  [ "$schedd" = "${DEFAULTS% *}" ] || set -- -name "$schedd" "$@"
  # A submission must be over, one way or the other, before await_receipt gives up on it.
  if [ "$tool" = condor_submit ]; then timeout -s KILL 280 "$tool" "$@"; else "$tool" "$@"; fi </dev/null
}

# Submits at most once however often it is asked, and prints the receipt: the exit status on a
# line, then the tool's output. Whoever creates the batch's folder has the right to submit.
submit_once() {
  batch=$1 schedd=$2 text=$3
  shift 3
  mkdir -p "${batch%/*}" || return
  if ! mkdir "$batch" 2>/dev/null; then
    [ -d "$batch" ] || { mkdir "$batch"; return 1; }
    await_receipt "$batch"
    return
  fi
  trap '' HUP PIPE TERM
  printf '%s' "$text" | cat >"$batch/jobs.sub" || { rm -r "$batch"; return 1; }
  output=$(cd "${submit_folder:-.}" 2>&1 &&
    on_schedd "$schedd" condor_submit -terse "$@" "${submit_file:-$batch/jobs.sub}" 2>&1)
  receipt=$(printf '%s\n%s' $? "$output")
  printf '%s\n' "$receipt" >"$batch/receipt"
  printf '%s\n' "$receipt"
}

# Prints a batch's receipt. If it has not been submitted, makes sure that it never will be.
settle_batch() {
  mkdir -p "${1%/*}" || return
  # On a full disk, a folder with no receipt would pass for a submission that is under way.
  if mkdir "$1" 2>/dev/null; then echo void | cat >"$1/receipt" || { rm -r "$1"; return 1; }; fi
  await_receipt "$1"
}

# Prints nothing if the submission was cut off, as by a crash of the access point.
await_receipt() {
  while ! [ -s "$1/receipt" ]; do
    started=$(stat -c %Y "$1") || return
    [ $(($(date +%s) - started)) -lt 300 ] || return 0
    sleep 1
  done
  cat "$1/receipt"
}

# Writes the submit file of DAGMan's own job, which differs from version to version.
dag_prepare() {
  dag=$1
  shift
  condor_submit_dag -no_submit -force "$@" "$dag" </dev/null >&2
}

# Fails if condor_submit would not accept a node's text. Its inputs are not there yet.
dag_try_node() {
  condor_submit -disable -dry-run /dev/null "workdir=$PWD" made_kb=0 "jobs/$1/try-0/job.sub" </dev/null >/dev/null
}
