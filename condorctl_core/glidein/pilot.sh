#!/bin/bash
# shellcheck disable=SC2154 # launch.sh writes the settings
# pilot.sh SCRATCH: runs HTCondor's daemons until they are idle, time is up, or SCRATCH/stop exists.
# A user's start script runs in their place, and may call this again with a second argument.
# The last line that starts with "[pilot" is what `glidein list` shows.

JOIN_SECONDS=300

say() {
  echo "[pilot $(date '+%F %T')] $*"
}

fail() {
  say "Failed: $*"
  exit 1
}

setting() {
  "$release/bin/condor_config_val" "$1" 2>/dev/null
}

find_condor() {
  local root=$condor candidate
  [ -n "$condor" ] || fail "the start script runs the usual pilot, which needs --condor."
  if [ "$condor" = condor.tar ]; then
    root=$work/unpacked
    { mkdir "$root" && tar -xf "$folder/condor.tar" -C "$root"; } ||
      fail "HTCondor's tarball cannot be unpacked in $work. Check --condor and the free space."
  fi
  for candidate in "$root" "$root/usr" "$root"/* "$root"/*/usr; do
    # Through a link, since HTCondor's configuration cannot carry every path.
    [ -x "$candidate/sbin/condor_master" ] && ln -s "$candidate" "$release" && break
  done
  [ -e "$release" ] || fail "$condor has no sbin/condor_master on $HOSTNAME. Correct --condor."
  libexec=$release/libexec
  [ ! -d "$libexec/condor" ] || libexec+=/condor
  "$release/sbin/condor_master" -version ||
    fail "the HTCondor in $condor does not run on $HOSTNAME. Give --condor a build for this system."
}

measure() {
  local free
  # nproc would obey these variables.
  [ "${cpus:-0}" != 0 ] || cpus=$(OMP_NUM_THREADS='' OMP_THREAD_LIMIT='' nproc)
  if [ "${memory:-0}" = 0 ]; then
    read -r _ memory _ </proc/meminfo
    memory=$((memory / 1024))
  fi
  memory=$((memory - memory * margin_percent / 100 - margin_mb))
  [ "$memory" -gt 0 ] || fail "--memory-margin leaves no memory on $HOSTNAME. Lower it."
  free=$(($(stat -f -c '%a * %S' .) / 1048576))
  if [ "${disk:=$free}" -gt "$free" ]; then
    say "${work%/*} has only $free MB free, so that is advertised in place of $disk MB."
    disk=$free
  fi
}

configure() {
  mkdir execute spool lock tokens
  if $keep_logs; then
    mkdir -p "$folder/debug/$index" && ln -s "$folder/debug/$index" log
  else
    mkdir log
  fi
  # A link, so that a pilot that is killed leaves no token behind.
  chmod 600 "$folder/token" && ln -s "$folder/token" tokens/token
  cat - "$folder/condor_config" >"$CONDOR_CONFIG" <<CONFIG
RELEASE_DIR = $release
LIBEXEC = $libexec
LOCAL_DIR = $work
STARTD_NAME = pilot-$glidein-$index
CondorsshPilot = "$glidein.$index"
CondorsshPilotLeaves = $leaves
PILOT_STARTED = $(date +%s)
NUM_CPUS = $cpus
MEMORY = $memory
DISK = $((disk * 1024))
CONFIG
  "$release/bin/condor_config_val" START >/dev/null ||
    fail "HTCondor refuses the configuration, as it says above. Correct --condor-setting."
}

# Nothing tells which of too many cards are ours, and the others may be in use.
check_gpus() {
  local found
  # shellcheck disable=SC2046 # the setting holds several arguments
  found=$("$libexec/condor_gpu_discovery" $(setting GPU_DISCOVERY_EXTRA) | sed -n 's/^DetectedGPUs="\(.*\)"/\1/p' | wc -w)
  [ "$found" -ge "$gpus" ] ||
    fail "HTCondor finds $found of the $gpus GPUs on $HOSTNAME. Load their driver's libraries with --setup."
  [ "$found" = "$gpus" ] || $whole_node ||
    fail "$found GPUs are visible on $HOSTNAME, and $gpus were asked for. Set CUDA_VISIBLE_DEVICES to the pilot's with --setup."
  gpus=$found
}

cause_to_leave() {
  if [ -e stop ]; then
    echo "the batch system told it to"
  else
    [ "$(date +%s)" -ge "$leaves" ] && echo "its walltime is nearly over"
  fi
}

check_time() {
  local cause
  ! cause=$(cause_to_leave) || leave "$cause"
}

# The daemons would try forever. A collector that only restarts is waited for.
check_collector() {
  local collector answer patience
  patience=$(setting STARTD_NOCLAIM_SHUTDOWN)
  patience=$((SECONDS + (patience < 60 ? patience : 60)))
  while :; do
    for collector in ${collectors//,/ }; do
      answer=$(timeout 30 "$release/bin/condor_ping" -verbose -type collector -pool "$collector" ADVERTISE_STARTD 2>&1) && return
      case $answer in *DENIED* | *AUTHENTICATE:*) break 2 ;; esac
    done
    [ "$SECONDS" -lt "$patience" ] || break
    sleep 2
    check_time
  done
  echo "$answer"
  case $answer in
    *DENIED*) fail "$collector knows the token, but does not let it add nodes. Ask the pool's administrator to add its identity to ALLOW_ADVERTISE_STARTD." ;;
    *AUTHENTICATE:*) fail "$collector refuses the token. It has expired, was revoked or is another pool's: get a new one." ;;
    *) fail "$collectors cannot be reached from $HOSTNAME. Check --collector, and that nodes may connect to outside hosts." ;;
  esac
}

# Jobs would inherit the signals that are ignored here. Only a newer GNU env can undo that.
become() {
  if env --default-signal true 2>/dev/null; then set -- env --default-signal "$@"; fi
  # shellcheck source=/dev/null
  . ./environment
  exec "$@"
}

is_alive() {
  kill -0 "$1" 2>/dev/null
}

has_joined() {
  [ -n "$(timeout 30 "$release/bin/condor_status" -constraint "CondorsshPilot == \"$glidein.$index\"" -af Name 2>/dev/null)" ]
}

# Gives jobs time to hand back their files, then stops them.
stop_daemons() {
  local signal patience
  [ -n "$master" ] || return 0
  for signal in TERM QUIT KILL; do
    kill -"$signal" "$master" 2>/dev/null
    patience=$((SECONDS + 5))
    [ $signal != TERM ] || patience=$((SECONDS + $(setting PILOT_STOP_SECONDS)))
    while is_alive "$master" && [ "$SECONDS" -lt "$patience" ]; do sleep 0.2; done
    is_alive "$master" || return 0
  done
}

leave() {
  say "Left, because $*."
  stop_daemons
  exit 0
}

give_up() {
  stop_daemons
  tail -n 20 log/{Master,SharedPort,Start}Log
  fail "$* The end of the daemons' logs is above, and --keep-logs keeps them whole."
}

# The master would restart a broken startd until the walltime is over.
watch() {
  local joined=false startd='' patience=$((SECONDS + JOIN_SECONDS)) next_look=0
  while sleep 1; check_time; is_alive "$master"; do
    [ -n "$startd" ] || startd=$(cat lock/startd.pid 2>/dev/null)
    [ -z "$startd" ] || is_alive "$startd" || break
    if ! $joined && [ "$SECONDS" -ge "$next_look" ]; then
      next_look=$((SECONDS + 1 + (SECONDS + JOIN_SECONDS - patience) / 5))
      if has_joined; then
        # Where an older startd would stop, a newer one advertises a slot that takes no job.
        ! grep -qs 'New broken' log/StartLog ||
          give_up "HTCondor's slot broke before the node had joined. Check --condor-setting."
        joined=true
        say "Joined $collectors (CPUs: $cpus, memory: $memory MB, disk: $disk MB, GPUs: $gpus)."
      elif [ "$SECONDS" -ge "$patience" ]; then
        give_up "$collectors does not list this node. If it refuses to be its CCB, try --no-ccb."
      fi
    fi
  done
  $joined || give_up "HTCondor stopped before the node had joined."
  if grep -qsi 'no resources have been claimed' log/StartLog{,.old}; then
    leave "no job of $(setting PILOT_OWNER) came for $(setting STARTD_NOCLAIM_SHUTDOWN) seconds"
  fi
  check_time
  grep -qs 'EXITING WITH STATUS 0' log/StartLog || give_up "HTCondor's startd died."
  leave "HTCondor was shut down"
}

# Once the script has started the usual pilot, that one minds the time and has the last word.
run_start_script() {
  local script status cause=''
  measure
  export PILOT_ID=$glidein.$index PILOT_COLLECTOR=$collector PILOT_TOKEN_FILE=$folder/token \
    PILOT_CPUS=$cpus PILOT_MEMORY_MB=$memory PILOT_DISK_MB=$disk PILOT_GPUS=$gpus PILOT_LEAVES=$leaves
  chmod 700 "$folder/start"
  become "$folder/start" bash "$0" "$work" usual &
  script=$!
  while is_alive "$script"; do
    if [ -z "$cause" ] && [ ! -e usual ] && cause=$(cause_to_leave); then kill "$script"; fi
    sleep 1
  done
  wait "$script"
  status=$?
  [ -z "$cause" ] || leave "$cause"
  [ ! -e usual ] || exit "$status"
  [ "$status" = 0 ] || fail "the start script ended with status $status."
  leave "the start script ended"
}

work=$1 release=$1/condor master=
cd "$work" && : >began || exit
# shellcheck source=/dev/null
. ./settings
# These arrive only if a wrapper such as srun has stopped ignoring them.
trap ': >"$work/stop"' HUP INT TERM USR2 XCPU
[ "$(id -u)" != 0 ] || fail "it runs as root, and so would HTCondor. Submit it from an ordinary account."
[ -n "$2" ] || [ ! -e "$folder/start" ] || run_start_script
: >usual
export CONDOR_CONFIG=$work/condor_config
find_condor
measure
configure
collectors=$(setting COLLECTOR_HOST)
[ "$gpus" = 0 ] || check_gpus
check_collector
become "$release/sbin/condor_master" -f &
master=$!
watch
