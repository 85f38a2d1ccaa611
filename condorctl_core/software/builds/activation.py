"""The bash that activates a conda environment on a node, and runs its packages' own scripts."""

import json
import re
import shlex
from collections.abc import Iterable, Mapping
from typing import Any

from condorctl_core.errors import SoftwareError
from condorctl_core.software.builds.tree import Tree

EXPORT_PYTHON = 'export CONDORSSH_PYTHON="$CONDORSSH_SOFTWARE/env/bin/python"'
EXPORT_PATH = 'export PATH="$CONDORSSH_SOFTWARE/env/bin:$PATH"'

_POST_DEPLOY = "conda-meta/post-deploy"

# Snakemake does this for a rule's own environment.
_ISOLATE = "unset PYTHONPATH PYTHONHOME R_LIBS PERL5LIB PERLLIB"
# What `job_setup` and the Snakefile have put in front of PATH stays there.
_GIVE_WAY = "PATH=${CONDORSSH_FIRST_PATH-}$PATH"

_ENTER = f"""{EXPORT_PATH}
export CONDA_PREFIX="$CONDORSSH_SOFTWARE/env" CONDA_DEFAULT_ENV="$CONDORSSH_SOFTWARE/env"
export CONDA_SHLVL=1"""

# The scripts may neither trip over the shell's options nor change them.
_SOURCE_SCRIPTS = """_conda_options=$-
for _conda_script in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do
  set +eu
  [[ ! -f $_conda_script ]] || . "$_conda_script"
done
set +eu
[[ $_conda_options != *e* ]] || set -e
[[ $_conda_options != *u* ]] || set -u
"""

_RUNNERS = """set +o pipefail
fail() {
  echo "$1 failed on the node. $2" >&2
  exit 1
}
post_link() {
  (activate && PREFIX=$CONDA_PREFIX PKG_NAME=$1 PKG_VERSION=$2 PKG_BUILDNUM=$3 \\
    "$BASH" "$CONDA_PREFIX/bin/.$1-post-link.sh") </dev/null && return
  [[ ! -e env/.messages.txt ]] || cat env/.messages.txt >&2
  fail "The link script of the package $1, in $name," \\
    "If it downloads, the node may have no internet: use a container image, or input files."
}
post_deploy() {
  (activate && "$@") </dev/null || fail "The post-deploy script of $name" \\
    "It has only the environment there: no project files, and perhaps no internet."
}"""


def activation_script(variables: str, has_python: bool, is_alone: bool) -> str:
    """An environment that is not `is_alone` is the one around Snakemake, not a rule's own."""
    enter = [_ISOLATE, _ENTER] if is_alone else [_ENTER, _GIVE_WAY]
    if has_python:
        enter.append(EXPORT_PYTHON)
    return "\n".join([*enter, variables, _SOURCE_SCRIPTS])


def export_line(name: str, value: str, folders: Mapping[str, str]) -> str:
    """`folders` has, for each folder of the laptop, what stands for it in bash."""
    parts = re.split(f"({'|'.join(map(re.escape, folders))})", value) if folders else [value]
    words = (folders.get(part) or shlex.quote(part) for part in parts)
    return f"export {shlex.quote(name)}={''.join(words)}"


def variable_lines(tree: Tree, variables: Mapping[str, str]) -> str:
    """Sets the packages' variables, and then these."""
    lines = []
    for path, file in tree.files(r"etc/conda/env_vars\.d/[^/]+\.json").items():
        try:
            values = dict(json.loads(tree.read(file)))
        except (TypeError, ValueError) as error:
            raise SoftwareError(f"{path} is malformed. Use another build of it.") from error
        folders = {file.placeholder: '"$CONDA_PREFIX"'} if file.placeholder else {}
        lines += [export_line(name, str(value), folders) for name, value in values.items()]
    return "\n".join([*lines, *(export_line(*pair, {}) for pair in variables.items())])


def finishing_script(
    tree: Tree,
    name: str,
    records: Iterable[Mapping[str, Any]],
    post_deploy: bytes | None,
    activate: str,
) -> str:
    """Runs the link scripts, and then the post-deploy script, which this adds to the tree."""
    steps = [
        shlex.join(["post_link", record["name"], record["version"], str(record["build_number"])])
        for record in records
        if f"bin/.{record['name']}-post-link.sh" in tree.entries
    ]
    if post_deploy:
        script = post_deploy.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
        tree.write(_POST_DEPLOY, script)
        shebang = re.match(rb"#!(.*\S)", script)
        interpreter = shebang[1].decode(errors="replace").split() if shebang else ["sh"]
        steps.append(shlex.join(["post_deploy", *interpreter, f"env/{_POST_DEPLOY}"]))
    if not steps:
        return ""
    start = [f"name={shlex.quote(name)}", f"activate() {{\n{activate}}}", _RUNNERS]
    return "\n".join([*start, *steps, ""])
