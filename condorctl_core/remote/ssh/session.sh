# shellcheck shell=sh
# Serves one request after another on a single channel; session.py is the other side.
# Requests arrive on descriptor 3, so that nothing they start can swallow the next one.
#
#   request  "<script size> <payload size>" in 41 bytes, the script, the payload (its stdin)
#   reply    the script's stdout, the marker, "<status> <stderr>", the marker
#
# A payload size of -1 gives the script the channel itself as stdin, and is the last request.

answer() {
  (eval "$1") 3<&- 4>&-
  status=$?
  cat >/dev/null
  return "$status"
}

serve() {
  exec 4>&1 2>/dev/null
  printf '%s0 %s' "$1" "$1"
  # The time-out ends a session whose laptop has vanished.
  while sizes=$(timeout 900 head -c 41 <&3) && [ ${#sizes} -eq 41 ]; do
    script=$(head -c "${sizes% *}" <&3)
    case ${sizes#* } in
      -*) stderr=$( (eval "$script") <&3 2>&1 >&4 3<&- 4>&-) ;;
      *) stderr=$(head -c "${sizes#* }" <&3 | answer "$script" 2>&1 >&4) ;;
    esac
    printf '%s%s %s%s' "$1" $? "$stderr" "$1"
    case ${sizes#* } in -*) return ;; esac
  done
}
