"""Packs a tree as a bundle: its pieces, the program that unpacks them, and the steps to do so."""

from pathlib import Path

from condorctl_core.model.task import Bundle
from condorctl_core.software.builds.cache import cached_build
from condorctl_core.software.builds.pieces import groups_of, joined, pieces_of
from condorctl_core.software.builds.relocation import PREAMBLE
from condorctl_core.software.builds.target import Target
from condorctl_core.software.builds.tree import File, Tree
from condorctl_core.software.packing import signs
from condorctl_core.software.registries import channels
from condorctl_core.software.registries.linking import link

_UNPACKER = ("bin/zstd", "lib/libzstd.so.1", "lib/libz.so.1")

# Manuals, terminals that no job has, and libraries' own tests. A node pays for each file.
_UNUSED = (
    r"(share/(man|info|gtk-doc)|man)/.*"
    r"|share/terminfo/\w+/(?!(ansi|dumb|linux|screen|unknown|vt100|xterm|xterm-256color)$).*"
    r"|lib/python[^/]+/site-packages/.*/tests/(.*/)?test_[^/]*\.pyc?"
)

# The zero bytes end the archive.
_UNPACK = """set -o pipefail
if ! {{ unpacker/bin/zstd -dcq {stem}/* && head -c 1024 /dev/zero; }} | tar -xf -; then
  echo "The software could not be unpacked. It needs disk space, and {machine} with glibc." >&2
  exit 1
fi
(
cd env || exit
LC_ALL=C
set -- "$CONDORSSH_SOFTWARE/env"
{preamble}
for script in ../relocate/*; do
  [[ ! -f $script ]] || . "$script"
done
)
# After `||`, bash would ignore the `set -e` above.
(($? == 0)) || exit 1
rm -rf relocate
"""


def pack(
    tree: Tree,
    target: Target,
    activate: str,
    finish: str = "",
    stem: str = "pieces",
    in_one_piece: bool = False,
) -> Bundle:
    """The tree becomes $CONDORSSH_SOFTWARE/env. `finish` is bash that runs once it is there.

    Bundles with different `stem`s can be installed over each other.
    """
    files = dict(_unpacker(target).files)
    tree.drop(_UNUSED)
    pieces = pieces_of(tree, in_one_piece)
    for number, group in enumerate(groups_of({name: one.size for name, one in pieces.items()})):
        files[f"{stem}/{number}.tar.zst"] = joined([pieces[name] for name in group])
    install = _UNPACK.format(stem=stem, machine=target.machine, preamble=PREAMBLE) + finish
    size = sum(one.unpacked_bytes for one in pieces.values())
    prerequisites = signs.in_tree(tree, target.machine)
    return Bundle(files, install, activate, size, prerequisites=prerequisites)


def _unpacker(target: Target) -> Bundle:
    """conda-forge's zstd. All bundles send the same files, so the store holds them once."""

    def build(folder: Path) -> Bundle:
        files = {}
        with Tree(folder) as tree:
            link(tree, channels.newest_of("zstd >=1.5.7", target))
            for path in _UNPACKER:
                if isinstance(file := tree.entries.get(tree.resolve(path)), File):
                    copy = files[f"unpacker/{path}"] = folder / "unpacker" / path
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    copy.write_bytes(tree.read(file))
                    copy.chmod(0o755)
        return Bundle(files, "", "")

    return cached_build("zstd", "zstd", Target(target.machine, "2.17"), build, is_quiet=True)
