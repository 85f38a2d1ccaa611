"""Snakemake's dry run says what would leave the laptop, with no config and no pool."""

import os
import subprocess

from support.workflow import needs_the_plugin_in_dry_runs

SNAKEFILE = """
rule all:
    input: expand("out/{n}", n=range(30)), "late"

rule fit:
    input: "data.csv"
    output: "out/{n}"
    shell: "python fit.py $SEED $API_TOKEN > {output}"

rule late:
    input: "out/0"
    output: "late"
    params: first=lambda wildcards, input: open(input[0]).read()
    shell: "echo {params.first} > {output}"
"""


@needs_the_plugin_in_dry_runs
def test_each_rule_gets_a_summary_with_sizes_and_reasons(tmp_path):
    files = {
        "Snakefile": SNAKEFILE,
        "data.csv": "x" * 2048,
        "fit.py": "import yaml\nyaml.safe_load(open('settings.yaml'))\n",
        "settings.yaml": "rate: 1\n",
        "private.csv": "no job names this\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    done = subprocess.run(
        ["snakemake", "--executor", "condorssh", "--jobs", "1", "--dry-run"],
        cwd=tmp_path,
        env={**os.environ, "SEED": "7", "API_TOKEN": "hunter2"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=True,
    )
    summary = done.stdout.partition("Rule fit, the first 20 of 30 jobs:")[2]
    assert "1 file (2 KB), since you have named them as inputs: data.csv" in summary
    assert "since it runs or imports them: fit.py" in summary
    assert "1 file (8 bytes), since its command or script names them: settings.yaml" in summary
    assert "Software: pyyaml" in summary
    assert "Variables of your shell: SEED\n" in summary
    assert "look like secrets: API_TOKEN" in summary
    assert "Rule late, 1 job:" in summary
    assert "private.csv" not in summary
    assert not (tmp_path / "out").exists()
