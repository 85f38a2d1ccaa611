# shellcheck shell=sh
# Requests on job folders; see access_point.sh. All run in the work folder, after store.sh.

# Makes a path on the access point available to a job under a generated name, or says it is absent.
job_link() {
  job=$1 name=$2 source=$3
  rm -rf "jobs/$job/$name"
  [ -r "$source" ] || { echo "absent $job $name"; return; }
  # A link that leads nowhere is left out. Any other fault would hide data from the job.
  LC_ALL=C cp -RLs -- "$source" "jobs/$job/$name" 2>&1 | while IFS= read -r complaint; do
    # As GNU's cp and Rust's word it.
    case $complaint in
      'cp: cannot stat '*': No such file or directory') ;;
      'cp: IO error for operation on '*': No such file or directory'*) ;;
      *) echo "absent $job $name" ;;
    esac
  done
}

# Packs a job's small inputs. A file that has vanished is noticed by the runner.
job_bundle() {
  tar -cf "jobs/$1/bundle.tar" --dereference --transform 's,.*/,,' --ignore-failed-read -C store -T "$PWD/jobs/$1/bundle.list"
}

# Cuts the jobs' stdout and stderr to their last bytes, if the disk has room for that.
job_cut_streams() {
  keep=$1
  shift
  for job; do printf '%s\n' "jobs/$job"/std??? "jobs/$job"/out/[0-9]*.std???; done |
    in_batches overlooking_gone_files stat -c '%s %n' -- |
    while read -r size file; do
      [ "$size" -le "$keep" ] || { tail -c "$keep" "$file" >"${file%/*}/cut" && mv -f "${file%/*}/cut" "$file"; } ||
        rm -f "${file%/*}/cut"
    done
}

# Prints a tar of the jobs' results, streams and transcripts.
job_results() {
  for job; do
    for file in "jobs/$job"/stdout "jobs/$job"/stderr "jobs/$job"/*.try "jobs/$job"/out/[0-9]*.*; do
      ! [ -s "$file" ] || echo "$file"
    done
  done | tar -cf - --warning=no-file-changed -T -
  [ $? -le 1 ]
}

# Records that a job needs the given files, so that nothing drops them.
# A full disk may have cut the last line short, and only cat would name that cause.
job_pin() {
  job=$1
  shift
  ! [ -d "jobs/$job" ] || printf '%s\n' '' "$@" | cat >>"jobs/$job/needs"
}

# Prints the paths of the files that the jobs made, but for those in bundles.
job_outputs() {
  for job; do
    for file in "jobs/$job"/out/files*/* "jobs/$job"/unpacked.*/* "jobs/$job"/unpacked.*/??/*; do
      case ${file##*/} in *[!0-9a-f]*) ;; *) ! [ -f "$file" ] || echo "$file" ;; esac
    done
  done
}

# Moves the files that the jobs made into the store. Nothing from a node is taken on trust.
job_admit_outputs() {
  for job; do
    bundle=jobs/$job/out/bundle.tar
    [ -f "$bundle" ] || continue
    folder=$(mktemp -d "jobs/$job/unpacked.XXXXXXXX") || return
    tar -xf "$bundle" -C "$folder" --exclude='*[!0-9a-f]*' --transform 's,^..,&/&,' ||
      { rm -rf "$folder"; return 1; }
    rm "$bundle" || return
  done
  # shellcheck disable=SC2046 # only names made of hex digits get through
  store_admit $(job_outputs "$@")
}

# Prints tars of what the jobs made and the store has not admitted.
job_send_outputs() {
  job_outputs "$@" | tar -cf - -T - || return
  for job; do ! [ -f "jobs/$job/out/bundle.tar" ] || cat "jobs/$job/out/bundle.tar" || return; done
}

# Without these files, DAGMan gives a node up.
job_withdraw() {
  for job; do echo "jobs/$job/counts" "jobs/$job/job.sub"; done | in_batches rm -f --
}

# The folder of DAGMan's own job lists its packs. Those that have not run go with it.
job_packs() {
  for job; do
    ! [ -f "jobs/$job/packs" ] || while read -r pack; do ! [ -d "jobs/$pack" ] || echo "$pack"; done <"jobs/$job/packs"
  done
}

# leave_out_of_pack PACK POSITION...: for a sweep's pack that has yet to start. Prints it if it has no task left.
leave_out_of_pack() (
  pack=$1
  shift
  cd "jobs/$pack" 2>/dev/null || exit 0
  printf '%s\n' "$@" >>left-out && tar -rf manifest.tar left-out || exit
  [ "$(sort -u left-out | wc -l)" -lt "$(wc -l <members)" ] || echo "$pack"
)

job_delete() {
  # shellcheck disable=SC2046 # generated names
  set -- $(job_packs "$@") "$@" && cd jobs && rm -rf -- "$@" && cd ..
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

print_needs() {
  for job; do ! [ -f "jobs/$job/needs" ] || cat "jobs/$job/needs"; done
}

# print_transcripts JOB POSITION [all]: without `all`, not that of the try whose result is there.
print_transcripts() {
  for file in "jobs/$1/$2".*.try "jobs/$1/out/$2".*.try; do
    [ -f "$file" ] || continue
    if [ "${3-}" = all ] || ! grep -qsF ".${file#*.}" "jobs/$1/out/$2.result"; then cat "$file"; fi
  done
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
