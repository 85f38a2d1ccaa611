import subprocess

from support.workflow import needs_the_plugin_in_dry_runs

SNAKEFILE = """
rule a:
    input: "Snakefile"
    output: "a"
    params: heap=lambda wildcards, resources: resources.mem_mb
    shell: "echo {params.heap} >a"
"""


@needs_the_plugin_in_dry_runs
def test_default_resources_bring_no_warning_from_python(tmp_path):
    (tmp_path / "Snakefile").write_text(SNAKEFILE)
    command = "snakemake --executor condorssh --jobs 1 --dry-run --default-resources"
    done = subprocess.run(command.split(), cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Warning" not in done.stdout + done.stderr
