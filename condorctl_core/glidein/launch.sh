# shellcheck shell=bash disable=SC2154 # job.sh sets the pilot_* variables
# The part of a pilot outside the user's wrapper: set-up, scratch folder, signals and closing.
# The user's lines run in this shell, hence the prefix on every name.

pilot_say() {
  echo "[pilot $(date '+%F %T')] $*"
}

pilot_fail() {
  pilot_say "Failed: $*"
  exit 1
}

# shellcheck disable=SC2329 # a trap calls it
pilot_close() {
  local status=$? line
  cd "$pilot_folder" || true
  for line in "${pilot_closing[@]}"; do
    (eval "$line") || echo "A closing line failed: $line"
  done
  if [ -n "$pilot_work" ]; then
    # Jobs may leave folders that cannot be written to.
    chmod -R u+rwX "$pilot_work"
    rm -rf "$pilot_work" && rm -f "scratch.$pilot_index"
  fi
  exit "$status"
}

# Pilots that were killed leave folders on this node, which the login host cannot reach.
pilot_sweep() {
  local other
  for other in "$1"/condorssh-pilot-*; do
    if [ -O "$other" ] && [ ! -L "$other" ] && [ -n "$(find "$other/deadline" -mmin +60 2>/dev/null)" ]; then
      chmod -R u+rwX "$other"
      rm -rf "$other"
    fi
  done
}

pilot_make_scratch() {
  local base
  eval "base=$pilot_scratch"
  [[ $base =~ ^/[[:alnum:]_/.+=@-]*$ ]] ||
    pilot_fail "HTCondor cannot work in '$base'. Give --scratch a path without spaces."
  mkdir -p "$base" && pilot_sweep "$base"
  pilot_work=$(mktemp -d "$base/condorssh-pilot-$pilot_glidein.$pilot_index-XXXXXX") ||
    pilot_fail "no folder can be made in $base on $HOSTNAME. Give another --scratch."
  echo "$pilot_work" >"scratch.$pilot_index"
  touch -d "@$pilot_leaves" "$pilot_work/deadline"
}

pilot_folder=$PWD
pilot_work=
pilot_leaves=$(($(date +%s) + pilot_lifetime))
umask 077
if $pilot_shares_files; then exec >>"pilot.$pilot_index.log"; else mkdir -p debug; fi
exec 2>&1 </dev/null
trap pilot_close EXIT
pilot_say "Started on $HOSTNAME."

# These belong to an HTCondor that runs this pilot, and would configure ours. It finds its
# processes by the ancestors.
for pilot_name in "${!_CONDOR_@}" "${!_condor_@}" CONDOR_INHERIT CONDOR_PRIVATE_INHERIT CONDOR_PARENT_ID; do
  [[ $pilot_name = _CONDOR_ANCESTOR_* ]] || unset "$pilot_name"
done
export PATH=${PATH:-/usr/bin:/bin} "${pilot_environment[@]}"
for pilot_line in "${pilot_setup[@]}"; do
  eval "$pilot_line" || pilot_fail "a set-up line ended with status $?: $pilot_line"
done
set +eu
cd "$pilot_folder" || exit
pilot_make_scratch

# A wrapper may pass on neither signals nor variables, so both go by files.
for pilot_name in glidein index folder collector condor cpus memory margin_mb margin_percent gpus disk whole_node leaves keep_logs; do
  pilot_value=pilot_$pilot_name
  printf '%s=%q\n' "$pilot_name" "${!pilot_value}"
done >"$pilot_work/settings"
for pilot_name in "${pilot_environment[@]%%=*}"; do
  printf 'export %s=%q\n' "$pilot_name" "${!pilot_name}"
done >"$pilot_work/environment"
# Grid Engine announces a kill with USR2 and a suspension with USR1.
trap ': >"$pilot_work/stop"' HUP INT TERM USR2 XCPU
trap : USR1
(
  trap '' HUP INT TERM USR1 USR2 XCPU
  eval "$pilot_wrapper" 'bash "$pilot_folder/pilot.sh" "$pilot_work"'
) &
until wait $!; pilot_status=$?; ! kill -0 $! 2>/dev/null; do :; done
[ -e "$pilot_work/began" ] ||
  pilot_fail "the wrapper did not start the pilot (status $pilot_status). It must run the words that follow it, and see $pilot_folder and ${pilot_work%/*}."
exit "$pilot_status"
