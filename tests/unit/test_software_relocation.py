import re
import subprocess
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from condorctl_core.software.builds.relocation import PREAMBLE, relocation_lines
from condorctl_core.software.builds.tree import File

PLACEHOLDER = b"/" + b"placehold_" * 12
NAME = "a 'b' $(c)"

pieces = st.sampled_from([PLACEHOLDER, b"\0", b"%s\\n'\x01\x7f\xff\n7", b"\0" * 9000, b"x" * 500])
contents = st.lists(pieces | st.binary(max_size=8), max_size=14).map(b"".join)
prefixes = st.sampled_from(["/a", "/sp ace/100%d/back\\n/&'é", "/" + "p" * 120])


def relocate(data, prefix, is_binary):
    file = File(0, len(data), placeholder=PLACEHOLDER.decode(), is_binary=is_binary)
    script = "\n".join([PREAMBLE, *relocation_lines(NAME, file, data)])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "env", NAME)
        path.parent.mkdir()
        path.write_bytes(data)
        done = subprocess.run(
            ["bash", "-s", prefix],
            input=script.encode(),
            cwd=path.parent,
            env={"LC_ALL": "C", "PATH": "/usr/bin:/bin"},
            capture_output=True,
        )
        return done.stderr if done.returncode else path.read_bytes()


@settings(max_examples=60)
@given(contents, prefixes)
def test_strings_in_a_binary_get_the_prefix_and_keep_their_place(data, prefix):
    strings = data.split(b"\0")
    changed = [one.replace(PLACEHOLDER, prefix.encode()).ljust(len(one), b"\0") for one in strings]
    assert relocate(data, prefix, True) == b"\0".join(changed)


@settings(max_examples=40)
@given(contents, prefixes)
def test_text_gets_the_prefix(data, prefix):
    assert relocate(data, prefix, False) == data.replace(PLACEHOLDER, prefix.encode())


def test_a_shebang_that_the_kernel_would_cut_searches_the_path():
    script = b"#!" + PLACEHOLDER + b"/bin/python\n"
    assert relocate(script, "/short", False) == b"#!/short/bin/python\n"
    for prefix in "/" + "long" * 30, "/a space":
        assert relocate(script, prefix, False) == b"#!/usr/bin/env python\n"


def test_a_prefix_that_does_not_fit_a_binary_is_refused():
    message = relocate(PLACEHOLDER, "/" + "p" * 121, True)
    assert re.search(rb"a 'b' \$\(c\) has room for a folder name of 121 bytes", message)
