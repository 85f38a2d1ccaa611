# shellcheck shell=sh
# shellcheck disable=SC3013 # every sh has -nt
# shellcheck disable=SC2154 # store.sh sets $shelf and $stored
# Requests for users' own submit files; see access_point.sh. All run in the work folder.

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
