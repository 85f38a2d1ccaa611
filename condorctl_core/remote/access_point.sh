# shellcheck shell=sh
# The requests that a session answers, with the others that access_point.py names. They may use only
# POSIX sh, coreutils, tar and HTCondor's tools, and each must be safe to repeat.
#
# The work folder, $WORKDIR, in format $FORMAT:
#   format                  the number of this layout
#   store/<shelf>/<sha256>  file contents; see remote/store.sh
#   incoming/               uploads that are not verified yet, and what else is unfinished
#   jobs/<submission id>/   a job's manifest, the digests that it needs, and its result.
#                           It is kept if it has not succeeded; see remote/kept_folders.sh
#   runs/<run id>/          a run's runner, event log, and the receipt of each submission
#   runs/<run id>/dag/      the DAG that the run handed over, with its own event log
#   glideins/<id>/          a glidein's pilot script, token and logs

# Runs the given script in the work folder. Status 90 reports another format, which is printed.
# Status 91 says that the folder is closed to us. That may begin at any time, and makes its files
# look absent. So it is checked last, and voids whatever the script has printed.
in_workdir() {
  enter_workdir_and_run "$1"
  set -- $?
  if [ "$1" = 0 ] && [ -r "$WORKDIR/format" ] && [ -x "$WORKDIR/jobs" ]; then return 0; fi
  [ "$1" != 90 ] || return 90
  denial=$(export LC_ALL=C; { cat "$WORKDIR/format" && ls -d "$WORKDIR/jobs/." && cat >>"$WORKDIR/format"; } 2>&1 >/dev/null </dev/null)
  # Rust's coreutils add the error's number.
  denial=${denial%' (os error '*}
  case $denial in
    *'Permission denied' | *'Key has '* | *'key not available') echo "${denial##*: }" >&2; return 91 ;;
  esac
  return "$1"
}

enter_workdir_and_run() {
  umask 077
  if ! [ -s "$WORKDIR/format" ]; then
    mkdir -p "$WORKDIR" && echo "$FORMAT" | cat >"$WORKDIR/format" || return
  fi
  cd "$WORKDIR" || return
  read -r found <format
  [ "${found:-$FORMAT}" = "$FORMAT" ] || { echo "$found" >&2; return 90; }
  [ -d store ] && [ -d incoming ] && [ -d jobs ] && [ -d runs ] ||
    mkdir -p store incoming jobs runs || return
  export CONDORSSH_WORKDIR="$PWD"
  eval "$1"
}

# Reads a tar.gz of job folders, and makes sure that the run's event log can be followed.
receive_jobs() {
  tar -xmzf - && : >>"$1"
}

# Prints "<inode> <size>", then the log's bytes from the offset on, as they are written.
follow_log() {
  log=$1 offset=$2 seconds=$3
  [ -e "$log" ] || { echo 0 0; [ "$seconds" = 0 ] || sleep 1; return 0; }
  stat -L -c '%i %s' -- "$log" || return 0
  if [ "$seconds" = 0 ]; then
    tail -c "+$((offset + 1))" -- "$log"
  else
    timeout "$seconds" tail -c "+$((offset + 1))" -s 0.2 -f -- "$log"
  fi
  return 0
}

describe_login() {
  echo "user=$(id -un)"
  echo "host=$(uname -n)"
  echo "condor=$(condor_version 2>/dev/null | head -n 1)"
  for module in htcondor2 htcondor; do
    python3 -c "import $module" >/dev/null 2>&1 && echo "bindings=$module" && break
  done
  return 0
}

describe_workdir() {
  probe=$(mktemp incoming/probe.XXXXXX) && echo probe >"$probe" && rm "$probe" || return
  stat -f -c '%a %S' . && pwd
}

# Prints the home folder, then "file" if the path, which starts there, is a file that can be sent.
probe_path() {
  cd && pwd && { ! [ -f "$1" ] || ! [ -r "$1" ] || echo file; }
}

# Prints a file from a byte on, as `tail -c` counts, or nothing if there is no such file.
print_from() {
  ! [ -f "$2" ] || tail -c "$1" -- "$2"
}

# Prints "<KB> <path>" for those of the paths that exist.
print_sizes() {
  du -sk -- "$@" 2>/dev/null
  return 0
}
