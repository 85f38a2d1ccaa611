# shellcheck shell=sh
# shellcheck disable=SC2154 # store.sh sets $stored
# Requests on what is left of a job that has not succeeded; see access_point.sh and node/checkpoints.py.

# Sets $checkpoint to the path of a job's newest whole one, and fails if it has none.
find_checkpoint() {
  checkpoint='' highest=0
  for file in "jobs/$1"/checkpoints/[ab] "jobs/$1/rescued"; do
    [ -f "$file" ] || continue
    line=$(tail -c 31 "$file" | tr -d '\0')
    case ${line#condorssh checkpoint } in '' | *[!0-9]*) continue ;; esac
    [ "${line##* }" -le "$highest" ] || checkpoint=$file highest=${line##* }
  done
  [ -n "$checkpoint" ]
}

print_those_with_checkpoints() {
  for job; do ! find_checkpoint "$job" || echo "$job"; done
}

send_checkpoint() {
  ! find_checkpoint "$1" || cat "$checkpoint"
}

# rescue_checkpoint SCHEDD JOB CLUSTER PROC: prints the job if its schedd's spool is out of reach.
rescue_checkpoint() {
  if [ "$1" = "${DEFAULTS% *}" ] && ! condor_config_val SCHEDD_HOST >/dev/null 2>&1 && find_spool; then
    shift && copy_from_spool "$@"
  else
    echo "$2"
  fi
}

find_spool() { spool=$(condor_config_val SPOOL) && [ -x "$spool" ]; }

# copy_from_spool JOB CLUSTER PROC: HTCondor deletes that checkpoint with the job.
copy_from_spool() {
  file=$spool/$(($2 % 10000))/$(($3 % 10000))/cluster$2.proc$3.subproc0/checkpoint.tar
  [ -s "$file" ] && [ -d "jobs/$1" ] || return 0
  part=$(make_temporary incoming/checkpoint.XXXXXXXX) || return
  cat "$file" >"$part" || { rm -f "$part"; return 1; }
  # The first releases did not number them.
  case $(tail -c 31 "$part" | tr -d '\0') in condorssh*) ;; *) printf '\ncondorssh checkpoint %09d\n' 1 >>"$part" ;; esac
  mv -f "$part" "jobs/$1/rescued"
}

# job_resume JOB PREDECESSOR [POSITION]: hands on that task's retry files, or else the checkpoint.
job_resume() {
  checkpoint=jobs/$2/out/${3-}-leftovers
  [ -f "$checkpoint" ] || find_checkpoint "$2" || return 0
  ln -f "$checkpoint" "jobs/$1/checkpoints/a" 2>/dev/null || cp "$checkpoint" "jobs/$1/checkpoints/a" || return
  echo "resumed $1"
}

# job_start_afresh JOB PREDECESSOR
job_start_afresh() {
  ! find_checkpoint "$2" || echo "afresh $1"
}

# Cuts folders down to what is kept. The store may then drop their inputs, if it needs the room.
job_keep() {
  for job; do
    ! [ -f "jobs/$job/needs" ] || mv -f "jobs/$job/needs" "jobs/$job/needed" || return
    rm -rf "jobs/$job/bundle.tar" "jobs/$job"/out/files* "jobs/$job/out/bundle.tar" "jobs/$job"/unpacked.* || return
  done
}

# job_print JOB DIGEST START: prints a file that the job has made, wherever it lies, as `tail -c` does.
job_print() {
  for file in "jobs/$1"/out/files*/"$2"; do
    ! [ -f "$file" ] || { tail -c "$3" "$file"; return; }
  done
  if store_find "$2"; then tail -c "$3" "$stored"; else tar -xOf "jobs/$1/out/bundle.tar" "$2" 2>/dev/null | tail -c "$3"; fi
}

### Debug jobs

# An empty line sets off the outputs that were pinned later.
print_needed() {
  cat "jobs/$1"/need* | while read -r digest && [ -n "$digest" ]; do echo "$digest"; done | only_digests | sort -u
}

# Prints the KB that earlier jobs of its DAG have given a job, and then what the store lacks for it.
describe_kept_folder() {
  size=$(du -skL --apparent-size "jobs/$1/made" 2>/dev/null)
  size=${size%%[!0-9]*} && echo "${size:-0}"
  # shellcheck disable=SC2046 # digests hold no spaces
  store_missing $(print_needed "$1")
}

# Prints "<size> <path>" for each of a job's files in the store.
print_inputs() {
  for digest in $(print_needed "$1"); do ! store_find "$digest" || echo "$stored"; done | in_batches stat -Lc '%s %n'
}

# send_job_folder JOB RUN_FOLDER: prints a tar of all else that its node would get.
send_job_folder() {
  find_checkpoint "$1"
  cd "jobs/$1" && set -- -C "$PWD/../../$2" runner.sh -C "$PWD" manifest.tar || return
  for name in own-runner.sh condorssh-python.tar pool-* made image.sif; do ! [ -e "$name" ] || set -- "$@" "$name"; done
  [ -z "$checkpoint" ] || set -- "$@" "${checkpoint#jobs/*/}"
  tar -chf - --hard-dereference --transform 's,^rescued$,checkpoints/a,' "$@"
}
