# shellcheck shell=sh
# Requests about glideins, which come with the script that uses them; see cluster.py.
#
# glideins/<id>/ in the work folder:
#   record, receipt       what was submitted, and what the batch system answered
#   job.sh, job.sub, launch.sh, pilot.sh, condor_config, token, condor.tar, start
#   pilot.<n>.log         what a pilot says; batch.log* is what the batch system says
#   scratch.<n>           the path of its scratch folder, until it has deleted that
#   debug/<n>/            its daemons' logs, if they are kept

# Reads a tar of the glidein's files. Prints something only if the tarball is missing.
receive_glidein() {
  if [ -n "$2" ] && ! [ -f "$2" ]; then echo missing; return; fi
  mkdir -p "glideins/$1" && cd "glideins/$1" && tar -xmf - && chmod 700 job.sh || return
  [ -z "$2" ] || ln -s "$2" condor.tar
}

# Runs the command that submits, even if the laptop goes away. A refusal leaves no token behind.
submit_glidein() {
  trap '' HUP PIPE
  if (cd "glideins/$1" && eval "$2" </dev/null >receipt); then
    cat "glideins/$1/receipt"
  else
    cat "glideins/$1/receipt" >&2
    rm -rf "glideins/$1"
    return 1
  fi
}

# Prints each glidein's record, whether it may be on its way into the queue, and its pilots' words.
survey_glideins() {
  for folder in glideins/*; do
    [ -s "$folder/record" ] || continue
    echo "record $(cat "$folder/record")"
    [ -s "$folder/receipt" ] || [ -z "$(find "$folder/record" -mmin -10)" ] || echo submitting
    (cd "$folder" && grep -asH '^\[pilot ' pilot.*.log)
  done
  return 0
}

print_logs() {
  cd "glideins/$1" || return
  # shellcheck disable=SC2086 # the pilot's number may be *
  for log in pilot.$2.log batch.log batch.log-$2; do
    [ ! -s "$log" ] || tail -v -c 100000 "$log"
  done
  # shellcheck disable=SC2086
  for folder in debug/$2; do
    [ ! -d "$folder" ] || echo "The daemons' logs are in $PWD/$folder"
  done
}

# Prints the scratch folders that its pilots left and this host sees, then the glidein's own.
leftovers() {
  for note in "glideins/$1"/scratch.*; do
    scratch=$(cat "$note" 2>/dev/null)
    case ${scratch##*/} in
      "condorssh-pilot-$1".*) [ -L "$scratch" ] || [ ! -d "$scratch" ] || echo "$scratch" ;;
    esac
  done
  echo "$PWD/glideins/$1"
}

delete_leftovers() {
  leftovers "$1" | while IFS= read -r folder; do
    chmod -R u+rwX "$folder"
    rm -rf "$folder" && echo "$folder" || exit
  done
}
