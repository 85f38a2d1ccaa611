"""Text that is hard to quote."""

import os

from hypothesis import strategies as st

awkward = st.sampled_from(
    [*" \t\n\r'\"\\$`*?[]{}();&|<>#!~=,-@%é\x1b\x01\x7f", "$(id)", "]=x", "\udcff"]
)
raw_text = st.binary(max_size=30).map(lambda data: os.fsdecode(data.replace(b"\0", b"")))
values = st.one_of(raw_text, st.lists(awkward, max_size=12).map("".join))
names = values.map(lambda name: name.replace("/", "_")).filter(lambda name: name.strip("."))
