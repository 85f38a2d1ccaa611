# shellcheck shell=sh
# shellcheck disable=SC2034,SC2154 # the variables are node.sh's
# The part of node.sh for packs. A pack is one more node, ahead of its members' own. It has a first
# try at their tasks, and the node of a member runs only if that has settled nothing. So whatever
# goes wrong with a pack, its members still have all their retries.
#
# A pack's folder has `members`, with "<job> <retries>" for each task. The DAG's folder gets
# settled-<pack>, with "<job> <exit status for its PRE script>", which outlasts the members' folders,
# and queued-packs, with the packs that DAGMan has got to.

SKIP=77

before_pack() {
  # A task that the laptop has withdrawn may be running anew, and must not run here too.
  [ -f "$folder/members" ] || exit "$SKIP"
  members=''
  while read -r member _; do
    [ -f "jobs/$member/counts" ] || exit "$SKIP"
    cp -RPf "jobs/$member/made" "$folder" || exit "$SKIP"
    members="$members $member"
  done <"$folder/members"
  before_job && echo "$job" >>"$dag/queued-packs" && write_event "$job packs$members"
}

# After a failure, a pack that has yet to reach a node starts none of its tasks there.
halt_queued_packs() {
  [ -f "$dag/queued-packs" ] && mv "$dag/queued-packs" "$dag/halted-packs" || return 0
  while read -r queued; do
    (cd "jobs/$queued" && echo -1 >last-task && tar -rf manifest.tar last-task) 2>/dev/null
  done <"$dag/halted-packs"
}

# exit_if_settled PACK
exit_if_settled() {
  if line=$(grep -s "^$job " "$dag/settled-$1"); then exit "${line#* }"; fi
}

# Makes the member's folder look as if its own job had run, and ends that try.
settle_member() {
  from=jobs/$pack/out/$position folder=jobs/$job ran_in=$pack
  read_counts && rm -rf "$folder/out" && mkdir "$folder/out" || exit "$RETRY"
  for kind in .result -verdict -leftovers; do
    ! [ -f "$from$kind" ] || cp "$from$kind" "$folder/out/0$kind" || exit "$RETRY"
  done
  for kind in stdout stderr; do ! [ -f "$from.$kind" ] || mv -f "$from.$kind" "$folder/$kind" || exit "$RETRY"; done
  digests_in_result >>"$folder/needs" || exit "$RETRY"
  after_try "$node_retries" "$retries" "$keep_going" 0
}

# after_pack NODE_RETRIES KEEP_GOING RETURN. DAGMan repeats it if the access point restarts meanwhile.
after_pack() {
  pack=$job node_retries=$1 keep_going=$2 position=-1
  ! [ -f "$folder/members" ] || while read -r member _; do
    position=$((position + 1))
    keep_transcripts "$folder/out/$position" "$member"
  done <"$folder/members"
  position=-1
  # Only a job that has exited is sure to have sent all its files.
  if [ "$3" -ge 0 ] && [ -f "$folder/members" ] && : >"$folder/needs" && admit_outputs; then
    while read -r job retries; do
      position=$((position + 1))
      if ! [ -f "$folder/out/$position-verdict" ] || grep -qs "^$job " "$dag/settled-$pack"; then continue; fi
      (settle_member </dev/null)
      case $? in
        0) echo "$job $SKIP" ;;
        "$GIVE_UP") echo "$job $GIVE_UP" ;;
      esac >>"$dag/settled-$pack"
    done <"$folder/members"
    ! [ -f "$folder/spends" ] || drop_spent_files
  fi
  rm -rf "$folder"
  exit 0
}
