# shellcheck shell=sh
# shellcheck disable=SC2034,SC2154 # the variables are node.sh's
# The part of node.sh for a sweep's packs; see rows.py. Each step may be repeated after a restart.
#
#   node.sh await_scouts DAG RUN ROW_COUNT PACK_SIZE SUCCESSES SECONDS ROW...   succeeds if packs pay
#   node.sh claim_rows DAG PACK           keeps the jobs of the rows that still wait from matching
#   node.sh settle_rows DAG PACK RETURN   ends those that the pack has finished, and frees the others
#   node.sh renew_claims DAG RUN          until the last pack is over; fails if the DAG is of no more use
#   node.sh free_rows DAG RUN             at the DAG's end, however that comes
#
# A pack's folder has `members`, with "<job> <cluster>.<proc>" for each task, and `selection`, a
# constraint for these jobs. Claimed jobs are not held, since some sites remove held jobs.
# Claims and packs lapse unless they are renewed, so no row waits for a DAGMan that is held or gone.

# As in dag_file.py and condor/submit.py.
ASK_AGAIN=75 IS_CLAIMED=CondorsshIsInPack CLAIM_END=CondorsshClaimEnd
SCOUTING_SECONDS=300 MOST_KB_OF_A_SCOUT=10240
CLAIM_SECONDS=1200 RENEWAL_SECONDS=300 CHECK_SECONDS=60

await_scouts() {
  row_count=$1 pack_size=$2 enough=$3 short_seconds=$4 successes=0
  shift 4
  for row; do
    [ -s "jobs/$row/out/0.result" ] || continue
    size=$(du -sk "jobs/$row/out") && [ "${size%%[!0-9]*}" -le "$MOST_KB_OF_A_SCOUT" ] || exit 1
    records=$(tr '\0' ' ' <"jobs/$row/out/0.result")
    case $records in *' measured '*' exit 0 '*) seconds=${records#* measured } ;; *) continue ;; esac
    [ "${seconds%%.*}" -lt "$short_seconds" ] || exit 1
    successes=$((successes + 1))
  done
  rows_left=$((row_count - $(grep -c '^00[59] ' "${dag%/*}/events.log")))
  if [ "$successes" -ge "$enough" ]; then
    has_a_pack_for_each_slot
    exit
  fi
  # Give up once all rows have ended or were removed, or some time after the first has started.
  [ "$rows_left" -gt 0 ] || exit 1
  if [ -s "$dag/first-start" ]; then
    [ $(($(date +%s) - $(cat "$dag/first-start"))) -lt "$SCOUTING_SECONDS" ] || exit 1
  elif grep -q '^001 ' "${dag%/*}/events.log"; then
    date +%s >"$dag/first-start" || exit 1
  fi
  exit "$ASK_AGAIN"
}

# Otherwise packs would leave slots idle that the rows can use.
has_a_pack_for_each_slot() {
  find_jobs "CondorsshRun == \"$job\" && JobStatus == 2 && JobUniverse != 7" || return
  # shellcheck disable=SC2086 # numbers
  set -- $ids
  [ $((rows_left - $#)) -ge $(($# * pack_size)) ]
}

# Sets $ids to those of the jobs that meet a constraint, each between spaces.
find_jobs() { ids=" $(condor_q -constraint "$1" -format %d ClusterId -format '.%d ' ProcId)"; }

# row_event ID TEXT: as model/progress.py reads it.
row_event() { printf '008 (%s.000) %s condorssh: %s\n...\n' "$1" "$now" "$2"; }

# With one write, since HTCondor writes there too.
log_row_events() { cat "$folder/events" >>"${dag%/*}/events.log"; }

# condor_qedit fails if it finds no job, so the queue has the last word.
free_jobs() {
  condor_qedit -constraint "($1) && $IS_CLAIMED" "$IS_CLAIMED" false >/dev/null 2>&1 && return
  find_jobs "($1) && $IS_CLAIMED && JobStatus != 3" && [ "$ids" = ' ' ] || exit "$ASK_AGAIN"
}

claim_rows() {
  selection=$(cat "$folder/selection") || exit "$SKIP"
  # Where these scripts cannot reach the schedd at all, nothing must wait for it to answer.
  if [ -f "$dag/has-claims" ] || { find_jobs "$selection" && touch "$dag/has-claims"; }; then
    try_to_claim && exit 0
    free_jobs "$selection"
  fi
  rm -rf "$folder"
  exit "$SKIP"
}

# A node checks a job's requirements once more, so one that was just matched does not start either.
try_to_claim() {
  unstarted="($selection) && JobStatus == 1 && (NumJobStarts ?: 0) == 0"
  condor_qedit -constraint "$unstarted" "$CLAIM_END" $(($(date +%s) + CLAIM_SECONDS)) \
    "$IS_CLAIMED" "time() < $CLAIM_END" >/dev/null 2>&1 || return
  find_jobs "$unstarted && $IS_CLAIMED" && [ "$ids" != ' ' ] || return
  now=$(date '+%Y-%m-%d %H:%M:%S') position=0 others=''
  while read -r _ id; do
    case $ids in
      *" $id "*) row_event "$id" "is task $position of the pack $job" ;;
      *) others="$others $position" ;;
    esac
    position=$((position + 1))
  done <"$folder/members" >"$folder/events" || return
  # shellcheck disable=SC2086 # numbers
  [ -z "$others" ] || leave_out_of_pack "$job" $others >/dev/null || return
  printf '%s\n' "workdir = $PWD" "+$CLAIM_END = QDate + $CLAIM_SECONDS" |
    cat - "$folder/pack.sub" >"$folder/job.sub" && echo "$ids" >"$folder/claimed" && log_row_events
}

# settle_row POSITION BYTES: makes the row's folder look as if its own job had run.
# A pack that was stopped may not have sent all its files.
settle_row() {
  from=jobs/$pack/out/$1 folder=jobs/$row
  [ "$(cat "$from.result" "$from".std??? 2>/dev/null | wc -c)" -eq "$2" ] || return
  mkdir -p "$folder/out" && cp "$from.result" "$folder/out/0.result" && digests=$(digests_in_result) || return
  for digest in $digests; do store_find "$digest" || [ "$returned" -ge 0 ] || return; done
  printf '\n%s\n' "$digests" >>"$folder/needs" || return
  for kind in stdout stderr; do
    ! [ -f "$from.$kind" ] || ln -f "$from.$kind" "$folder/$kind" 2>/dev/null ||
      cp "$from.$kind" "$folder/$kind" || return
  done
}

# Prints an event for each row that the pack has claimed. Sets $settled to the ids of those that are over.
settle_each() {
  now=$(date '+%Y-%m-%d %H:%M:%S') position=-1 settled='' claimed=$(cat "$folder/claimed")
  endings=''
  if [ -f "$folder/out/endings" ] && admit_outputs >&2; then
    endings=";$(tr -cd '0-9 ;' <"$folder/out/endings")"
  fi
  while read -r row id; do
    position=$((position + 1))
    case $claimed in *" $id "*) ;; *) continue ;; esac
    case $ids in *" $id "*) ;; *) row_event "$id" 'has left its pack' && continue ;; esac
    # As node/packs.py writes it: the exit code, the start, the end and the bytes.
    case $endings in *";$position "*";"*) ending=${endings#*";$position "} ;; *) ending='' ;; esac
    # shellcheck disable=SC2086 # numbers
    set -- ${ending%%;*}
    if [ $# = 4 ] && (settle_row "$position" "$4" </dev/null); then
      row_event "$id" "has ended with exit code $1, after seconds $2 to $3 of its pack"
      settled="$settled $id"
    else
      rm -f "jobs/$row/out/0.result"
      row_event "$id" 'has left its pack'
    fi
    for file in "$folder/out/$position".*.try; do
      ! [ -f "$file" ] || { mkdir -p "jobs/$row/out" && mv -f "$file" "jobs/$row/out/0.${file##*/"$position".}"; }
    done
  done <"$folder/members"
}

settle_rows() {
  pack=$job returned=$1
  [ -d "$folder" ] || exit 0
  # When DAGMan kills this script, its children go on. Where there are locks, its repeat waits for them.
  command exec 9>>"$folder/lock" && flock -w 60 9
  selection=$(cat "$folder/selection") || exit 0
  if ! [ -f "$folder/settled" ]; then
    find_jobs "($selection) && $IS_CLAIMED && (JobStatus == 1 || JobStatus == 5)" || exit "$ASK_AGAIN"
    { settle_each >"$folder/events" && echo "$settled" >"$folder/settled"; } || rm -f "$folder/settled"
  fi
  if [ -f "$folder/settled" ] && log_row_events && read -r settled <"$folder/settled" && [ -n "$settled" ]; then
    # shellcheck disable=SC2086 # numbers
    condor_rm -reason 'It has run in a pack' $settled >/dev/null 2>&1 ||
      { find_jobs "($selection) && JobStatus != 3" && has_none_of $settled; } || exit "$ASK_AGAIN"
  fi
  free_jobs "$selection"
  rm -rf "$folder"
}

has_none_of() {
  for id; do case $ids in *" $id "*) return 1 ;; esac; done
}

# Prints those that are not over.
packs_left() {
  sed -n 's/^JOB pack_\([^ ]*\) .*/\1/p' "$dag/workflow.dag" | while read -r pack; do
    ! [ -d "jobs/$pack" ] || echo "$pack"
  done
}

renew_claims() {
  [ -n "$(packs_left)" ] || exit 0
  now=$(date +%s) of_the_run="CondorsshRun == \"$job\" && JobStatus != 3"
  { read -r due <"$dag/next-check"; } 2>/dev/null || due=''
  [ "$now" -ge "${due:-0}" ] || exit "$ASK_AGAIN"
  echo $((now + CHECK_SECONDS)) >"$dag/next-check" || exit 1
  [ -n "$due" ] || exit "$ASK_AGAIN"
  # No row is claimed after a `condor_rm` of them all, and no pack is queued if the site refuses them.
  is_pack='DAGManJobId =!= undefined'
  for kind in "$IS_CLAIMED" "$is_pack"; do
    find_jobs "$of_the_run && $kind" || exit "$ASK_AGAIN"
    [ "$ids" = ' ' ] || continue
    # A failure would now stop free_rows.
    [ -f "$dag/is-ending" ] && exit 0
    exit 1
  done
  end=$((now + CLAIM_SECONDS))
  is_due="$CLAIM_END > time() && $CLAIM_END < $((end - RENEWAL_SECONDS))"
  condor_qedit -constraint "$of_the_run && ($IS_CLAIMED || $is_pack) && $is_due" "$CLAIM_END" "$end" >/dev/null 2>&1
  exit "$ASK_AGAIN"
}

free_rows() {
  touch "$dag/is-ending"
  # Rows that have finished must not run again because DAGMan has stopped before their pack's script.
  for pack in $(packs_left); do
    ! [ -f "jobs/$pack/out/endings" ] || sh "$0" settle_rows "$dag" "$pack" "$REMOVED" || exit
  done
  if [ -f "$dag/has-claims" ]; then
    find_jobs "CondorsshRun == \"$job\" && $IS_CLAIMED && JobStatus != 3" || exit "$ASK_AGAIN"
    now=$(date '+%Y-%m-%d %H:%M:%S') folder=$dag
    for id in $ids; do row_event "$id" 'has left its pack'; done >"$folder/events" && log_row_events
    free_jobs "CondorsshRun == \"$job\""
  fi
  packs_left | sed 's,^,jobs/,' | in_batches rm -rf --
}
