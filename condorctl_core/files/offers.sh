# shellcheck shell=bash
# shellcheck disable=SC2004,SC2034,SC2154 # the variables are runner.sh's
# What runner.sh needs besides under DAGMan, where no laptop stands between two jobs.
#
# An offer lists one output and its side files, in the records of a result, with paths that start
# at the output's name. dag/node.sh carries it and its files to the later job's folder `made`.

### The job that makes

# Sets _owner to the offered output that a path lies in, or is a side file of.
find_owner() {
  _owner=$1
  until [[ ${_offers[$_owner]-} || ${_wanted[$_owner]-} || $_owner != */* ]]; do _owner=${_owner%/*}; done
  { [[ ${_wanted[$_owner]-} ]] || is_side_file "$1"; } && [[ ${_offers[$_owner]-} ]]
}

# offer KIND DETAIL PATH
offer() {
  local _result=out/offers/${_offers[$_owner]}
  record "$1" "$2" "${_owner##*/}/${3#"${_owner%"${_owner##*/}"}"}"
  [[ $1 != file ]] || echo "${2##*:}" >>"$_result.needs"
}

# A temp() output may be deleted, but not its side files.
offer_file() {
  offer file "$1" "$2"
  [[ $2/ != "$_owner"/* ]] || echo "${1##*:}" >>"out/offers/${_offers[$_owner]}.own"
}

# The later job would lack what a link leads to, so it gets a copy in the link's place.
offer_link() {
  local _real _copy=$_private/copy
  _real=$(readlink -f "$_root/$2" && echo .) _real=${_real%$'\n.'}
  if [[ ! -e $_root/$2 || $_real != "$_scratch"/* || ($_real == "$_root/$_owner"/* && $1 != /*) ]]; then
    offer link "$1" "$2"
  else
    rm -rf "$_copy" && cp -RLp "$_root/$2" "$_copy" && offer_copy "$_copy" "$2"
  fi
}

offer_copy() {
  local _entry
  if [[ -d $1 ]]; then
    offer folder 755 "$2"
    for _entry in "$1"/*; do offer_copy "$_entry" "$2/${_entry##*/}" || return; done
  elif [[ -f $1 ]]; then
    digest "$1" && offer file "$(stat -c %a:%s:%Y "$1"):${_digests[0]}" "$2" || return
    [[ ${_stored[${_digests[0]}]-} ]] || send_back "$1" "${_digests[0]}"
  fi
}

# A lineage has the kind, size and path of what a job has left, and then its own lineage.
offer_lineage() {
  local _kind _detail _path _top _lineage_of_this=()
  local -A _is_lost=()
  while IFS= read -rd '' _kind && IFS= read -rd '' _detail && IFS= read -rd '' _path; do
    _top=$_path
    until [[ ! $_top || ${_wanted[$_top]-} || $_top != */* ]]; do _top=${_top%/*}; done
    if [[ ! $_top || ${_temporary[$_top]-} ]] || is_cache "$_path"; then continue; fi
    case $_kind:$_detail in
      file:*) pass_on_file "$_detail" "$_path" ;;
      shape:*) [[ ! ${_is_lost[$_path]-} ]] || pass_on_file "$_detail" "$_path" ;;
      link:*) _lineage_of_this+=(link "${_detail/#"$_root"//__root__}" "$_path") ;;
      folder:* | undeclared:folder) _lineage_of_this+=(folder 0 "$_path") ;;
      undeclared:file | changed:?*) _is_lost[$_path]=1 ;;
      undeclared:* | changed:) _lineage_of_this+=(file 20 "$_path") ;;
      deleted:*) _lineage_of_this+=(deleted 0 "$_path") ;;
    esac
  done <"$_result"
  printf '%s\0' "${_lineage_of_this[@]}" "${_lineage[@]}" >"$1"
}

# pass_on_file MODE:SIZE[:...] PATH
pass_on_file() {
  local _rest=${1#*:} _kind=file
  ! ((8#${1%%:*} & 8#100)) || _kind=program
  _lineage_of_this+=("$_kind" "${_rest%%:*}" "$2")
}

# make_offers PATH NAME...: also tells node.sh how the task ended. No verdict means a node's fault.
make_offers() {
  local _kind _detail _path _owner _verdict=succeeded _code=$_status
  local -A _offers=()
  for (( ; $#; )); do _offers[$1]=$2 && shift 2; done
  if ((_status == 0 && ${#_offers[@]})); then
    [[ -d out/offers ]] || mkdir out/offers || return
    # a.bai goes with a.bam, and not with a.log.
    for _path in "${!_offers[@]}"; do [[ $_path == . ]] || _stems[${_path%.*}]=$_path; done
    while IFS= read -rd '' _kind && IFS= read -rd '' _detail && IFS= read -rd '' _path; do
      case $_kind in
        file) ! find_owner "$_path" || offer_file "$_detail" "$_path" ;;
        folder) ! find_owner "$_path" || offer folder "$_detail" "$_path" ;;
        link) ! find_owner "$_path" || offer_link "$_detail" "$_path" ;;
      esac || return
    done <"$_result"
    [[ ! ${_offers[.]-} ]] || offer_lineage "out/offers/${_offers[.]}" || return
  fi
  ((_status == 0)) || _verdict=failed
  if [[ $_is_misled ]]; then
    _verdict=misled
    echo 'It needs a file that its rule does not declare. The call that collects it runs it again.' >&2
  fi
  for _path in "${!_offers[@]}"; do [[ -f $_root/$_path || -d $_root/$_path ]] || _verdict=failed _code=$((_status ? _status : 1)); done
  ((_job_status != 0)) || _job_status=$_code
  [[ $_stopped ]] || echo "$_verdict $_code" >"${_result%.result}-verdict"
}

### The job that takes

receive_made() {
  local _name _names=(made/?/*)
  for _name in "${_names[@]}"; do _stored[${_name##*/}]=1; done
  [[ -e private0/ready ]] || in_chunks verify "${_names[@]}"
  # One time for all, so that no index looks older than its data.
  printf -v _made_time '%(%s)T' -1
}

# take NAME PATH: lays out an offer at that path in the tree.
take() {
  local _kind _detail _path _source _digest _target _made _mode _time
  while IFS= read -rd '' _kind && IFS= read -rd '' _detail && IFS= read -rd '' _path; do
    _source=${_path%%/*} _path=${_path#*/}
    if [[ $_path/ == "$_source"/* ]]; then _path=$2${_path#"$_source"}; else _path=${2%"${2##*/}"}$_path; fi
    _target=$_root/$_path _digest=${_detail##*:}
    [[ ! ${_given[$_path]-} || $_path == "$2" ]] || continue
    _given[$_path]=given
    [[ $_kind != file ]] || _given[$_path]=$_digest
    [[ -d ${_target%/*} ]] || mkdir -p "${_target%/*}" || return
    case $_kind in
      folder) mkdir -p "$_target" ;;
      link) ln -s -- "$_detail" "$_target" ;;
      *)
        _made=made/${_digest::1}/$_digest _mode=${_detail%%:*} _time=${_detail#*:*:}
        # Inside a folder, files keep their own times.
        [[ $_path == "$2"/* ]] || _time=$_made_time
        # A file that cannot be read could not be copied to its next place, and a pack's trees are deleted.
        if [[ -e $_made && ! $_is_packed ]] && ((8#$_mode & 8#400)); then
          place mv "$_made" "$_mode" "${_time%:*}" "$_target" && _placed[$_digest]=$_target
        else
          place cp "${_placed[$_digest]-$_made}" "$_mode" "${_time%:*}" "$_target"
        fi
        ;;
    esac || return
  done <"made/offer-$1"
}

# take_lineage OFFER...: puts stand-ins where earlier jobs have left files. Each parent gets a share.
take_lineage() {
  local _lists=("${@/#/"$_scratch"/made/offer-}") _list _left _kind _detail _path _spare_bytes=$((20 << 20))
  local _inherited=() _programs=()
  local -A _seen=()
  for _list in "${_lists[@]}"; do
    _left=$((20 + 20 * _most_undeclared / ${#_lists[@]}))
    while IFS= read -rd '' _kind && IFS= read -rd '' _detail && IFS= read -rd '' _path; do
      ((_left-- > 0 && ${#_seen[@]} < _most_undeclared)) || { record cut && break; }
      [[ ! ${_seen[$_path]-} ]] || continue
      _seen[$_path]=1 _lineage+=("$_kind" "$_detail" "$_path")
      [[ ${_given[$_path]-} ]] || inherit "$_kind" "$_detail" "$_path" || return
    done <"$_list"
  done
  in_chunks make_executable "${_programs[@]}" && in_chunks date_back "${_inherited[@]}"
}

make_executable() { chmod +x -- "$@"; }

# A file that was written within the clock's last tick would pass for one that the task wrote.
date_back() { touch -d "@$_made_time" -- "$@"; }

# inherit KIND DETAIL PATH.
inherit() {
  local _size=20 _kind=given _text='#condorssh-stand-in'
  [[ -d ${3%/*} ]] || mkdir -p -- "${3%/*}" || return
  [[ $1 == folder || (! -L $3 && ! -e $3) ]] || rm -rf -- "$3"
  case $1 in
    folder) [[ -d $3 ]] || mkdir -- "$3" ;;
    link) ln -s -- "${2/#\/__root__/"$_root"}" "$3" ;;
    deleted) _kind=absent _absent+=("$3") ;;
    file | program)
      (($2 > _spare_bytes)) || { _size=$2 && _spare_bytes=$((_spare_bytes - $2)); }
      if ((_size)); then _kind=needed; else _kind=empty; fi
      ((_size >= 10)) || _text=$'\1'
      printf "%-${_size}.${_size}s" "$_text" >"$3" && _inherited+=("$3") || return
      [[ $1 == file ]] || _programs+=("$3")
      ;;
  esac && outlined "$_kind" "$3"
}

_is_in_dag=1
declare -A _placed=()
