"""The parser on damaged output. tests/integration/test_check.py feeds it the real tool's."""

from hypothesis import given
from hypothesis import strategies as st

from condorctl_core.condor.collector import STATUS_ARGUMENTS, parse_machines

COLUMNS = len(STATUS_ARGUMENTS) - 1
FIELDS = [
    "undefined",
    "error",
    "",
    "true",
    "p",
    "d",
    "2",
    "-1",
    "nan",
    "1e99",
    "Unclaimed",
    "8|1|x",
]


def test_no_output_is_no_machine():
    assert parse_machines(b"") == []


def test_a_stray_line_is_reported_and_the_rest_is_read(caplog):
    row = "\t".join(["slot1@a\x1b[2J", *["undefined"] * (COLUMNS - 1)])
    [machine] = parse_machines(f"Welcome\n{row}\n".encode())
    assert machine.name == r"a\x1b[2J"
    assert "Left out 1 line" in caplog.text


@given(st.lists(st.lists(st.sampled_from(FIELDS), min_size=COLUMNS, max_size=COLUMNS), max_size=4))
def test_any_values_give_sane_amounts(rows):
    machines = parse_machines("\n".join("\t".join(row) for row in rows).encode())
    assert bool(machines) == bool(rows)
    assert all(min(*machine.idle[:3], *machine.total[:3]) >= 0 for machine in machines)
