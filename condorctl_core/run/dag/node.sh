# shellcheck shell=sh
# shellcheck disable=SC2154 # store.sh sets $shelf
# DAGMan's PRE and POST script, after remote/store.sh, job_folders.sh, kept_folders.sh, packs.sh
# and rows.sh. It runs in the work folder.
#
#   node.sh before DAG JOB [PACK]
#   node.sh after DAG JOB NODE_RETRIES RETRIES KEEP_GOING RETURN JOB_ID
#   node.sh before_pack DAG PACK
#   node.sh after_pack DAG PACK NODE_RETRIES KEEP_GOING RETURN
#
# Besides the usual, the folder of a DAG's job holds:
#   try-<n>/     the submit text and manifest to use once its command has failed n times
#   takers       "<job> <offer>" for each output that a later job waits for
#   made/        the offers and files of earlier jobs, and an earlier try's leftovers
#   expendable   the offers of its outputs that are deleted once they are used
#   spends       the digests of such outputs that it has made or takes
#   *.try        the transcripts of earlier tries
#   counts       how often the command has failed, and how often a node

action=$1 dag=$2 job=$3 folder=jobs/$3 ran_in=$3 failures=0
RETRY=1 GIVE_UP=2 SUBMIT_FAILED=-1001 REMOVED=-1002
JOBS_FOR_EACH_SECOND_BETWEEN_DROPS=200

# The laptop withdraws a job by deleting this file.
read_counts() { { read -r failures faults <"$folder/counts"; } 2>/dev/null || exit "$GIVE_UP"; }

# keep_transcripts TASK JOB: moves those whose paths start that way to where no try deletes them.
keep_transcripts() {
  for file in "$1".*.try; do ! [ -f "$file" ] || mv -f "$file" "jobs/$2/0.${file#"$1".}"; done
}

before() {
  [ $# = 0 ] || exit_if_settled "$1"
  read_counts && before_job
}

before_job() {
  ! [ -e "$dag/workflow.dag.halt" ] || exit "$GIVE_UP"
  ! [ -f "$folder/out/0-leftovers" ] || mv -f "$folder/out/0-leftovers" "$folder/made/leftovers.tar" || exit
  if find_checkpoint "$job" && [ "$checkpoint" = "$folder/rescued" ]; then
    mv -f "$checkpoint" "$folder/checkpoints/a" || exit
  fi
  keep_transcripts "$folder/out/0" "$job"
  rm -rf "$folder/out" "$folder"/unpacked.* || exit
  try=$failures
  until [ -d "$folder/try-$try" ]; do try=$((try - 1)); done
  ln -sf "try-$try/manifest.tar" "$folder/manifest.tar" || exit
  size=$(du -skL --apparent-size "$folder/made") || exit
  { echo "workdir = $PWD" && echo "made_kb = ${size%%[!0-9]*}" && cat "$folder/try-$try/job.sub"; } >"$folder/job.sub"
}

# One folder could not hold all of a job's inputs on AFS.
link_to_taker() {
  made=jobs/$taker/made/${shelf%?}
  mkdir -p "$made" && (cd "$made" && stat -- "$@" >/dev/null && ln -sf -t . -- "$@")
}

# Files are needed before they enter the store, so that nothing drops them.
admit_outputs() {
  { ls "$folder"/out/files* && { ! [ -f "$folder/out/bundle.tar" ] || tar -tf "$folder/out/bundle.tar"; }; } |
    only_digests >>"$folder/needs" && (job_admit_outputs "$job")
}

pass_on() {
  [ -s "$folder/takers" ] || [ -s "$folder/expendable" ] || return 0
  [ "$ran_in" != "$job" ] || admit_outputs || return
  offers=jobs/$ran_in/out/offers
  while read -r taker offer; do
    [ -d "jobs/$taker" ] || continue
    cp "$offers/$offer" "jobs/$taker/made/offer-$offer" || return
    [ -f "$offers/$offer.needs" ] || continue
    paths=$(only_digests <"$offers/$offer.needs" | sort -u | tee -a "jobs/$taker/needs" |
      while read -r digest; do find_shelf "$digest" && echo "../../../../store/$shelf/$digest"; done)
    # shellcheck disable=SC2086 # digests hold no spaces
    for_each_shelf link_to_taker $paths || return
  done <"$folder/takers"
}

words_in_result() { tr ':\0' '[\n*]' <"$folder/out/0.result"; }
digests_in_result() { words_in_result | only_digests; }

# Prints the digests of the job's expendable outputs, and tells their takers of them.
expendable_files() {
  [ -f "$folder/expendable" ] || return 0
  expendable=" $(tr '\n' ' ' <"$folder/expendable")"
  for offer in $expendable; do ! [ -f "$offers/$offer.own" ] || only_digests <"$offers/$offer.own"; done
  while read -r taker offer; do
    case $expendable in *" $offer "*) ;; *) continue ;; esac
    ! [ -f "$offers/$offer.own" ] || ! [ -d "jobs/$taker" ] || only_digests <"$offers/$offer.own" >>"jobs/$taker/spends"
  done <"$folder/takers"
}

# A drop reads what every job needs. So the more jobs there are, the more of them share one.
drop_spent_files() {
  now=$(date +%s)
  if { read -r due <"$dag/next-drop" && [ "$now" -lt "$due" ]; } 2>/dev/null; then
    cat "$folder/spends" >>"$dag/spends"
    return
  fi
  set -- jobs/*
  echo $((now + $# / JOBS_FOR_EACH_SECOND_BETWEEN_DROPS)) >"$dag/next-drop"
  mv "$dag/spends" "$folder/spends-of-others" 2>/dev/null
  # shellcheck disable=SC2046 # digests hold no spaces
  store_drop $(sort -u "$folder"/spends*)
}

# From now on the job needs only its lasting outputs. The store keeps what another job needs, so an
# expendable file goes when its last taker gets here. A link among the outputs may lead to one.
spend() {
  [ -f "$folder/expendable" ] || [ -f "$folder/spends" ] || return 0
  words_in_result >"$folder/words" || return
  while read -r word; do [ "$word" != link ] || return 0; done <"$folder/words"
  expendable_files | sort | tee -a "$folder/spends" >"$folder/own" &&
    only_digests <"$folder/words" | sort | comm -23 - "$folder/own" >"$folder/lasting" &&
    mv "$folder/lasting" "$folder/needs" || return
  if [ "$ran_in" = "$job" ]; then drop_spent_files; else cat "$folder/spends" >>"jobs/$ran_in/spends"; fi
}

write_event() {
  printf '008 (000.000.000) %s condorssh: %s\n...\n' "$(date '+%Y-%m-%d %H:%M:%S')" "$1" >>"$dag/events.log"
}

# The laptop leaves a job alone until this event says that its last try is over.
announce() {
  case $code in '' | *[!0-9]*) code=1 ;; esac
  if [ "$ran_in" = "$job" ]; then where=''; else where=", with exit code $code in $ran_in"; fi
  write_event "$job is over after $1 retries$where"
}

after() {
  read_counts
  if [ "$4" = "$REMOVED" ] && [ -d "$folder/checkpoints" ] && find_spool; then
    copy_from_spool "$job" "${5%.*}" "${5#*.}"
  fi
  after_try "$@"
}

after_try() {
  node_retries=$1 retries=$2 keep_going=$3 returned=$4 verdict='' code='' earlier=$failures
  ! [ -f "$folder/out/0-verdict" ] || read -r verdict code <"$folder/out/0-verdict"
  if [ "$returned $verdict" = "0 succeeded" ] && pass_on; then
    spend
    announce "$earlier"
    exit 0
  elif [ "$verdict" = misled ]; then
    # Only the laptop can give it the file. That is no failure, so other jobs go on.
    announce "$earlier"
    exit "$GIVE_UP"
  elif [ "$verdict" = failed ] || [ "$returned" = "$REMOVED" ]; then
    failures=$((failures + 1))
  else
    faults=$((faults + 1))
  fi
  if [ "$returned" != "$SUBMIT_FAILED" ] && [ "$failures" -le "$retries" ] && [ "$faults" -le "$node_retries" ]; then
    echo "$failures $faults" >"$folder/counts" && exit "$RETRY"
  fi
  [ "$keep_going" = yes ] || { : >"$dag/workflow.dag.halt" && halt_queued_packs; }
  [ "$returned" = "$SUBMIT_FAILED" ] || announce "$earlier"
  exit "$GIVE_UP"
}

umask 077
export PATH="${PATH:+$PATH:}/usr/bin:/bin"
shift 3
"$action" "$@"
