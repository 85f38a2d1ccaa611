"""Which programs a text calls."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from condorctl_core.software.texts.commands import (
    calls_in,
    in_script,
    in_shell,
    in_source,
    optional_programs,
)


def programs(uses):
    return [call[0] for call in uses.calls]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a x | b >out 2>&1 && c; d &\ne", "a b c d e"),
        ("LANG=C N=2 a", "a"),
        (">out a <in", "a"),
        ("a 'b; c' \"d | e\" f\\;g", "a"),
        ("a # b\n# c\nd", "a d"),
        ("a \\\n  b", "a"),
        ("x=$(a | b); c `d` \"$(e)\" '$(f)'", "a b d e c"),
        ("a <(b) >(c)", "b c a"),
        ("(a; b) | { c; }", "a b c }"),
        ("if a; then b; else c; fi", "a b c fi"),
        ("case $x in one) a;; two) b;; esac", "a b esac"),
        ("a <<'END'\nb\nEND\nc", "a c"),
        ("n=$((1 + 2)); list=(b c); [[ -e d ]] && a", "a"),
        ("timeout 5m nice -n 3 a", "timeout nice a"),
        ("xargs -I{} -P 4 a {}", "xargs a"),
        ("parallel 'a {} | b'", "parallel a b"),
        ("bash -c 'a; b'", "bash a b"),
        ("find . -exec a {} +", "find a"),
    ],
)
def test_the_programs_of_shell_text(text, expected):
    assert programs(in_shell(text)) == expected.split()


def test_a_program_is_optional_only_if_nothing_of_it_is_kept():
    text = """a || true; b -v 2>log >/dev/null || :; c >out || true; echo $(d || true) "$(e)"
        e || true; f || echo none; g || true; g; h | i || true; j >>log || true"""
    assert optional_programs(text) == {"a", "b", "i"}


def test_a_call_has_its_words_without_quotes():
    assert list(calls_in("""uv run "my script.py" a\\ b >log""")) == [
        ("uv", "run", "my script.py", "a b")
    ]


@pytest.mark.parametrize(
    "code",
    [
        "subprocess.run(['jq', '.'])",
        "subprocess.check_output(f'jq . {name}', shell=True)",
        'os.system("jq .")',
        "shell('''\n jq .\n''')",
        'system2("jq", "-n")',
        'system(paste("jq", name))',
    ],
)
def test_code_that_starts_a_program(code):
    assert programs(in_source(code)) == ["jq"]


def test_a_word_in_code_counts_only_if_that_starts_processes():
    assert in_source("tool = 'jq'").words == set()
    assert in_source("import subprocess\ntool = 'jq'").words == {"jq"}


def test_a_comment_line_names_no_program():
    text = (
        "# shellcheck shell=bash\n  # or mlr\ncat >fit <<E\n#!/usr/bin/env Rscript\nE\nrun '#' jq"
    )
    assert in_shell(text).words & {"shellcheck", "mlr", "Rscript", "jq"} == {"Rscript", "jq"}


def test_a_scripts_interpreter_counts_if_path_decides_on_it():
    assert programs(in_script("fit", "#!/usr/bin/env Rscript\nx")) == ["/usr/bin/env", "Rscript"]
    assert programs(in_script("fit", "#!/bin/bash\njq .")) == ["jq"]


@given(st.text(alphabet="ab $()`'\"\\<>|;&#=\n{}[]-", max_size=60))
def test_any_text_can_be_read(text):
    assert all(call for call in calls_in(text))
