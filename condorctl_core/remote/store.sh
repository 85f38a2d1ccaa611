# shellcheck shell=sh
# Requests on the store; see access_point.sh. All run in the work folder.
# Callers pass at most some thousand names at a time, to stay below the limit on arguments.

# in_batches COMMAND...: like xargs, which coreutils lack, for the generated names on stdin.
# shellcheck disable=SC2013,SC2086 # they hold no spaces
in_batches() (
  set -f
  count=0
  batches=$(for name in $(cat); do
    if [ $(((count += 1) % 2000)) = 0 ]; then echo "$name"; else printf '%s ' "$name"; fi
  done)
  IFS='
'
  for batch in $batches; do unset IFS && "$@" $batch || exit; done
)

overlooking_gone_files() { "$@" 2>/dev/null || true; }

### Shelves
#
# A folder on AFS holds about 21,400 digests, so the store has 32 folders. Shelf a0 has the digests
# that start with a0 to a7, and a8 those from a8 to af. More shelves would cost every batch more forks.
# Files may also lie in store/ itself, where the first release's jobs and DAGs put them and look for
# them. They stay there until they are dropped, and their shelf gets a link when it needs one.

# Sets $shelf for a digest.
find_shelf() {
  case $1 in ?[01234567]*) shelf=0 ;; *) shelf=8 ;; esac
  shelf=${1%"${1#?}"}$shelf
}

# Sets $stored to the path of a digest, and fails if the store lacks it.
store_find() {
  find_shelf "$1" && stored=store/$shelf/$1
  [ -f "$stored" ] || { stored=store/$1 && [ -f "$stored" ]; }
}

# for_each_shelf ACTION PATH...: calls the action with some paths of one $shelf at a time.
# The paths end in digests, and are in their order.
# shellcheck disable=SC2086 # generated names
for_each_shelf() {
  on_shelf=$1 previous='' count=0
  shift
  # Each line is a shelf and its paths. ${each##*/}, or a growing variable, would be much slower.
  groups=$(for each; do
    find_shelf "${each#"${each%/*}/"}"
    if [ "$shelf" != "$previous" ] || [ $((count += 1)) = 2000 ]; then count=0 && printf '\n%s' "$shelf"; fi
    printf ' %s' "$each"
    previous=$shelf
  done)
  IFS='
' && set -- $groups && unset IFS
  for group; do
    set -- $group && shelf=$1 && shift
    "$on_shelf" "$@" || return
  done
}

# If store/ itself has no room for another name, its oldest files give way.
make_shelf() {
  [ -d "store/$shelf" ] && return
  shelves=$(for digit in 0 1 2 3 4 5 6 7 8 9 a b c d e f; do echo "store/${digit}0 store/${digit}8"; done)
  # shellcheck disable=SC2012,SC2046,SC2086 # generated names
  mkdir -p $shelves 2>/dev/null ||
    { (store_drop $(ls -tr store | only_digests | head -n 100)) && mkdir -p $shelves; }
}

move_to_shelf() { make_shelf && mv -f -t "store/$shelf" -- "$@"; }

link_to_shelf() { make_shelf && ln -sf -t "store/$shelf" -- "$@"; }

### The store

# Makes a file or folder whose name tells `clean` which session works on it.
make_temporary() {
  mktemp --suffix=".$$.$(uname -n)" "$@"
}

only_digests() {
  while read -r name; do
    case $name in *[!0-9a-f]*) ;; *) [ ${#name} != 64 ] || echo "$name" ;; esac
  done
}

# Prints the digests that the store lacks. The others are on their shelf, and marked as just used.
# shellcheck disable=SC2046,SC2086 # digests hold no spaces
store_missing() {
  { found=$(for digest; do if store_find "$digest"; then echo "$stored"; else echo "$digest" >&5; fi; done); } 5>&1
  [ -z "$found" ] || touch -c -- $found
  for_each_shelf link_to_shelf $(for file in $found; do
    case $file in store/??/*) ;; *) echo "../${file#store/}" ;; esac
  done | sort)
}

prepare_for_store() { chmod 600 "$@" && touch "$@" && echo "$@"; }

# Moves the given files into the store if they are named by their digest.
store_admit() {
  sound=$(
    for file; do [ -f "$file" ] && ! [ -L "$file" ] && printf '%s\n' "$file"; done |
      in_batches sha256sum -- |
      while read -r digest file; do [ "$digest" != "${file##*/}" ] || echo "$digest $file"; done |
      sort -u -k 1,1 | cut -d ' ' -f 2 | in_batches prepare_for_store
  ) || return
  # shellcheck disable=SC2086 # generated names
  for_each_shelf move_to_shelf $sound
}

# tar names a file before it writes it, so each name is passed on when the next one comes.
list_for_checking() {
  read -r complete || return 0
  while read -r started; do echo "$complete  $complete" && complete=$started; done
  echo "$complete  $complete"
}

# Reads a tar of files that are named by their digest, and prints the names of those that are not.
store_receive() {
  folder=$(make_temporary -d incoming/batch.XXXXXXXX) || return
  (
    cd "$folder" && : >.unfinished || exit
    bad=$({ tar -xvmf - && rm .unfinished; } | list_for_checking | sha256sum -c --quiet 2>/dev/null) ||
      [ -n "$bad" ] || exit
    ! [ -e .unfinished ] || exit
    [ -z "$bad" ] || echo "$bad" | while IFS=: read -r name _; do rm -f "$name" && echo "$name"; done
    cd ../.. && set -- "$folder"/*
    ! [ -e "$1" ] || for_each_shelf move_to_shelf "$@"
  )
  status=$?
  rm -rf "$folder"
  return "$status"
}

# Prints how many bytes of a large file have arrived.
upload_offset() {
  store_find "$1" || stored=incoming/$1
  stat -L -c %s "$stored" 2>/dev/null || echo 0
}

# Writes at an offset instead of appending, so that two senders of one file do no harm.
# A lost link only ends dd's input. Status 1 is the disk's refusal, and the file must not block it.
upload_part() {
  dd of="incoming/$1" bs=1M seek="$2" oflag=seek_bytes conv=notrunc status=none
  status=$?
  [ "$status" != 1 ] || { stat -c '%s bytes fitted' "incoming/$1" >&2; rm -f "incoming/$1"; }
  return "$status"
}

upload_finish() {
  store_admit "incoming/$1" && rm -f "incoming/$1"
}

# Prints the files back to back, or nothing at all if one is missing or has the
# wrong size. Arguments are "<digest>:<size>".
# shellcheck disable=SC2086 # digests hold no spaces
store_send() {
  paths=$(for file; do store_find "${file%:*}" && echo "$stored"; done)
  sizes=$(stat -L -c %s -- $paths 2>/dev/null)
  [ "$sizes" != "$(for file; do echo "${file#*:}"; done)" ] || cat -- $paths
}

# Prints a file from an offset on, or nothing if it is gone.
store_send_from() {
  ! store_find "$1" || tail -c "+$(($2 + 1))" "$stored"
}

# Status 1 is for a file that is dropped meanwhile.
store_list() {
  ls -lnR --time-style=+%s --block-size=1 store
  [ $? -le 1 ]
}

# Prints the digests that some job needs. Jobs may vanish meanwhile, which tar can overlook.
store_pins() {
  printf '%s\n' jobs/*/needs | tar -cf - --ignore-failed-read -T - 2>/dev/null | tar -xOf - | sort -u
}

only_unneeded() {
  needed=$(store_pins) && printf '%s\n' "$needed" "$needed" "$@" | sort | uniq -u
}

# Deletes the given files unless a job needs them. No lock is needed: a job writes its needs and
# then looks for the files, and this takes the files away and then looks at the needs again.
# What cannot be taken away, as on a full disk, is deleted where it lies.
# shellcheck disable=SC2046,SC2086 # digests hold no spaces
store_drop() {
  # A file that is needed already may be in use, and must not be gone even for a moment.
  set -- $(only_unneeded "$@")
  [ $# != 0 ] || return 0
  paths=$(for digest; do
    find_shelf "$digest"
    ! [ -e "store/$shelf/$digest" ] || echo "store/$shelf/$digest"
  done)
  trash='' stuck=''
  if [ -n "$paths" ]; then
    trash=$(make_temporary -d incoming/trash.XXXXXXXX) && mv -f -t "$trash" -- $paths || stuck=yes
  fi 2>/dev/null
  for digest in $(only_unneeded "$@"); do
    find_shelf "$digest"
    echo "store/$digest" ${trash:+"$trash/$digest"} ${stuck:+"store/$shelf/$digest"}
  done | in_batches rm -f -- || return
  [ -z "$trash" ] || rmdir "$trash" 2>/dev/null || { for_each_shelf move_to_shelf "$trash"/* && rmdir "$trash"; }
}

# Deletes those of the given files that no longer match their name.
store_purge_damaged() {
  for digest; do ! store_find "$digest" || echo "$stored"; done |
    in_batches overlooking_gone_files sha256sum -- |
    while read -r digest file; do
      [ "$digest" = "${file##*/}" ] || rm -f -- "$file" "store/${file##*/}"
    done
}

# Copies a file to the staging folder, where a server must be able to read it.
store_publish() {
  ! store_find "${2%.sif}" || publish "$1" "$2" "$stored" || ! [ -f "$stored" ]
}

# publish FOLDER NAME PATH
publish() {
  ! [ -f "$1/$2" ] || return 0
  (umask 022 && mkdir -p "$1") && part=$(make_temporary "$1/.part.XXXXXXXX") &&
    cat -- "$3" >"$part" && chmod 644 "$part" && mv -f "$part" "$1/$2" && return
  rm -f "${part-}"
  echo "No copy in the staging folder." >&2
  return 1
}

# Deletes staged copies of the given files, unless the store still has them. "all" spares none.
store_unpublish() {
  folder=$1 which=$2
  shift 2
  for digest; do
    [ -e "$folder/$digest" ] || [ -e "$folder/$digest.sif" ] || continue
    if [ "$which" = all ] || ! store_find "$digest"; then rm -f "$folder/$digest" "$folder/$digest.sif"; fi
  done
}
