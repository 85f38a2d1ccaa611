# shellcheck shell=sh
# shellcheck disable=SC2154 # store.sh sets $shelf and $stored
# Requests on users' files; see access_point.sh. Paths are absolute.
#
# A listing is made of records that end in NUL:
#   "<mode in hex> <size> <mtime> <path>"   what a path leads to
#   "link 0 <mtime> <path>"                 the path's own time, where it may be a link
#   "listed 0 0 <folder>"                   all that the folder holds has been named
#   "skipped 0 0 <folder>"                  it cannot be read, or holds too much
#   "cut 0 0 /"                             further folders were left out

LOGIN_UMASK=$(umask)

pool_clock() {
  date +%s.%N && cd && pwd
}

stat_some() {
  stat -L --printf '%f %s %.9Y %n\0' -- "$@" 2>/dev/null
  for path; do
    ! [ -L "$path" ] || { stat --printf 'link 0 %.9Y %n\0' -- "$@" 2>/dev/null; break; }
  done
  return 0
}

pool_stat() {
  count=0
  for each; do
    [ "$count" != 0 ] || set --
    set -- "$@" "$each"
    count=$(((count + 1) % 200))
    [ "$count" != 0 ] || stat_some "$@"
  done
  [ "$count" = 0 ] || stat_some "$@"
}

# pool_list LIMIT FOLDER...: each folder counts as 20 entries, for the process that it costs.
pool_list() {
  room=$1
  shift
  for folder; do
    [ -d "$folder" ] || continue
    [ "$room" -gt 0 ] || { printf 'cut 0 0 /\0'; return; }
    set -- "${folder%/}"/* "${folder%/}"/.[!.]* "${folder%/}"/..?*
    if [ -r "$folder" ] && [ $# -le "$room" ]; then
      pool_stat "$@" && printf 'listed 0 0 %s\0' "$folder"
    else
      printf 'skipped 0 0 %s\0' "$folder"
    fi
    room=$((room - $# - 20))
  done
}

# Prints "<size><tab><newest time><tab><path>" and NUL for each folder, with all below it.
pool_measure() {
  if has_gnu_du; then
    du -slbL0 --time --time-style=+%s.%N -- "$@"
  else
    for folder; do
      size=$(du -slbL -- "$folder")
      [ -z "$size" ] || printf '%s\t%s\t%s\0' "${size%%[!0-9]*}" "$(newest_time -L "$folder")" "$folder"
    done
  fi 2>/dev/null
  return 0
}

# Some releases of Rust's du give a folder's own time, and so would hide a change to one of its files.
has_gnu_du() { case $(du --version) in *GNU*) ;; *) return 1 ;; esac; }

# newest_time -H|-L PATH. A system with Rust's coreutils has find.
newest_time() { find "$1" "$2" -printf '%T@\n' | LC_ALL=C sort -n | tail -n 1; }

# pool_walk LIMIT FOLDER: prints "<size><tab><path>" and NUL for all below the folder.
pool_walk() {
  # head has -z only from coreutils 8.25 on, so NUL and the line end change places for it.
  du -alD0 -- "$2" 2>/dev/null | tr '\0\n' '\n\0' | head -n "$1" | tr '\0\n' '\n\0'
}

pool_remove() {
  rm -rf -- "$@" 2>/dev/null || { chmod -Rf u+w -- "$@"; rm -rf -- "$@"; }
}

# Prints a tar of a file, or of what a folder holds.
pool_pack() {
  if [ -d "$1" ]; then set -- "$1" .; else set -- "${1%/*}/" "./${1##*/}"; fi
  # Status 1 is for a link that leads nowhere, which is left out.
  tar -chf - --hard-dereference -C "$1" "$2"
  [ $? -le 1 ]
}

### A path is assembled beside its place, from the store, and then renamed.

# The outputs of one task all get this time, so that none looks older than another.
place_at_this_time() {
  placed_at=$(date +%s.%N)
}

# A failure leaves nothing behind. After a kill, the link in incoming/ leads `clean` to what is left.
place_begin() {
  destination=$1 aside=${1%/*}/.condorssh-incoming.$2 signpost=incoming/placing.$2.$$.$(uname -n)
  trap '[ -e "$aside/old" ] || pool_remove "$aside" "$signpost"' EXIT
  (umask "$LOGIN_UMASK" && mkdir -p -- "${1%/*}/") && pool_remove "$aside" && mkdir -- "$aside" || return
  ln -sfT -- "$aside" "$signpost" 2>/dev/null || true
}

# set_time SECONDS.FRACTION PATH. An older Rust touch takes a fraction only in a date.
set_time() {
  touch -h -d "@$1" "$2" 2>/dev/null || touch -h -d "$(date -u -d "@${1%.*}" '+%F %T').${1#*.} +0000" "$2"
}

# Each takes the rest of a path below the destination last.
place_file() {
  store_find "$1"
  cp --reflink=auto -- "$stored" "$aside/new$4" && set_time "$3" "$aside/new$4" && chmod "$2" "$aside/new$4"
}
place_folder() { mkdir -m "$1" -- "$aside/new$2"; }
place_link() { ln -s -- "$1" "$aside/new$2"; }

# Only a file can be renamed over another.
place_end() {
  set_time "$placed_at" "$aside/new" || return
  if [ -e "$destination" ] && { [ -d "$destination" ] || [ -d "$aside/new" ]; }; then
    mv -T -- "$destination" "$aside/old" || return
  fi
  mv -fT -- "$aside/new" "$destination" && pool_remove "$aside" "$signpost" && trap - EXIT
}

# pool_publish FOLDER NAME PATH: like store_publish. An empty file in the store stands for the copy,
# so that it is dropped like any other.
pool_publish() {
  find_shelf "$2" && make_shelf && touch "store/$shelf/$2" || return
  ! [ -f "$1/$2" ] || return 0
  (umask 022 && mkdir -p "$1") || return
  case $(stat -L -c %a -- "$3") in *[4-7]) ln -L -- "$3" "$1/$2" 2>/dev/null && return ;; esac
  publish "$@"
}
