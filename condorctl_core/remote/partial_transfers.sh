# shellcheck shell=sh
# shellcheck disable=SC3067 # every sh has -O
# Requests on what interrupted transfers have left; see access_point.sh. All run in the work folder.

# Prints "<KB><tab><last change>", or nothing if the path has gone.
measure_partial_transfer() {
  if has_gnu_du; then
    du -skD --time --time-style=+%s -- "$1" | head -n 1 | cut -f 1,2
  elif size=$(du -skD -- "$1") && changed=$(newest_time -H "$1"); then
    printf '%s\t%s' "${size%%[!0-9]*}" "${changed%.*}"
  fi
}

# list_partial_transfers [STAGING]: what requests have left unfinished, unless their session is seen to live.
# Prints the time, then "<ended|unknown> <KB><tab><last change><tab><path>", each with a NUL.
list_partial_transfers() {
  printf '%s\0' "$(date +%s)"
  host=$(uname -n)
  for path in incoming/* ${1:+"$1"/.part.*}; do
    session=unknown pid=${path%".$host"}
    if [ "$pid" != "$path" ]; then
      kill -0 "${pid##*.}" 2>/dev/null && continue
      session=ended
    fi
    # Others may share the staging folder.
    case $path in incoming/*) ;; *) [ -O "$path" ] || continue ;; esac
    facts=$(measure_partial_transfer "$path" 2>/dev/null)
    printf '%s %s\t%s\0' "$session" "${facts:-$(printf '0\t0')}" "$path"
  done
}

# A session may have ended before it took the needed files out of its trash.
delete_partial_transfers() {
  for path; do
    case $path in
      incoming/trash.*)
        # shellcheck disable=SC2046 # generated names
        (store_admit $(for digest in $(store_pins); do echo "$path/$digest"; done)) 2>/dev/null ;;
      incoming/placing.*)
        aside=$(readlink "$path")
        case ${aside##*/} in .condorssh-incoming.*) pool_remove "$aside" ;; esac ;;
    esac
    rm -rf -- "$path" || return
  done
}
