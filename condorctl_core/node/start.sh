#!/bin/sh
# The start of every job: unpacks the small Python and the runner, and hands over to main.py.
# run/prepare/runner.py appends the runner as a tar.gz. With arguments, this is a visitor; see visits.py.
# Variables start with an underscore, because the job's own may have any other name.

_python=condorssh-python _disk_full=@DISK_FULL_EXIT_CODE@
export PATH="${PATH%:.}:/usr/local/bin:/usr/bin:/bin" LANG="${LANG:-C.UTF-8}"

# give_up STATUS KIND DETAIL: ends the first task with that record.
give_up() {
  _now=$(date +%s)
  printf '%s\0%s\0%s\0' start "$_now" "$PWD" host "$(uname -n)" '' "$2" "$3" '' exit "$1" "$_now" >out/0.result
  exit "$1"
}

lacks() {
  echo "This node or image has no $1, which every job needs. Use an image that has it." >&2
  give_up 127 lacks "$1"
}

# A full disk has its own exit code; see disk.py.
cannot_unpack() {
  echo "$_complaint" >&2
  case $_complaint in *'No space left'* | *[Qq]'uota exceeded'*) exit "$_disk_full" ;; esac
  [ -d out ] || exit 1
  command -v gzip >/dev/null || lacks gzip
  _digest=$(cat manifest/python)
  [ "$(sha256sum <$_python.tar)" = "$_digest  -" ] || give_up 1 damaged "$_digest"
  give_up 1 fault 'could not unpack its runner'
}

unpack() {
  export LC_ALL=C
  tar -xmf manifest.tar && tar -xmof $_python.tar && tar -xmozf $_python/first.tar.gz &&
    tail -c +@TAR_START@ "$0" | tar -xmozf - -C $_python/modules || return
  if [ -e "$_loader" ]; then
    LD_PRELOAD='' "$_loader" --library-path $_python/lib $_python/bin/gzip -d \
      $_python/bin/python.gz $_python/lib/libm.so.6.gz || return
  fi
  rm $_python.tar $_python/first.tar.gz
}

_machine=$(uname -m)
_loader=$_python/$_machine
if [ $# != 0 ]; then
  :
elif [ -e $_python.tar ]; then
  _complaint=$(unpack 2>&1) || cannot_unpack
else
  # After a checkpoint on this node.
  rm -rf out && mkdir -p out/files || exit
fi
_bash=$(command -v bash) || lacks bash
[ -e "$_loader" ] || give_up 1 fault "was built for another processor than the node's $_machine (see \`required_arch\`)"

# The loader is our own, so this runs in any image. It takes no locale or library from the node.
set -- "$0" "$_bash" "${LC_ALL-}" "${LD_PRELOAD-}" "$@"
export LC_ALL=C LD_PRELOAD=''
exec "$_loader" --library-path $_python/lib "$PWD/$_python/bin/python" -I -S -B -X utf8 \
  -c "import sys; sys.path.insert(0, '$_python/modules'); from condorctl_core.node.main import main; main()" "$@"
