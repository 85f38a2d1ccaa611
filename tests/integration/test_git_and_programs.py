"""Git can name the commit, and a program that only the laptop has is missed."""

import subprocess

from support.dags import await_dagman, nodes
from support.laptops import on_path
from support.leaks import Watch

PRIVATE = "private-5e1d"


def commit(project, *more):
    git = "git -c user.name=a -c user.email=a@b"
    script = "; ".join([f"{git} commit -q --allow-empty -m {PRIVATE}", *more])
    subprocess.run(["sh", "-ec", script], cwd=project.folder, check=True)


def test_git_answers_as_locally_and_the_rest_fails(project):
    project.write(
        """
        rule all:
            input: "shell.out", "python.out"
        rule shell:
            output: "shell.out"
            shell: "(git describe --tags --dirty || echo unknown; cat .git/HEAD; "
                   "nowhere-to-be-had || echo none) >{output}"
        rule python:
            output: "python.out"
            run:
                import subprocess
                words = "rev-parse --short HEAD".split()
                subprocess.run(["git", *words], stdout=open(output[0], "w"))
        rule history:
            output: "history.out"
            shell: "git log --oneline | wc -l >{output} || true"
        """,
        {"notes": "first"},
    )
    project.track("notes")
    commit(project, "git tag v1", f"git remote add origin https://me:{PRIVATE}@host/x")
    project.write(None, {"notes": "second"})
    with Watch(project, PRIVATE) as watch:
        output = project.run("all", "history", "--keep-going", succeeds=False)
    assert not watch.contents
    assert "called `git log --oneline`" in output and not (project / "history.out").exists()
    branch = (project / ".git/HEAD").read_text()
    assert (project / "shell.out").read_text() == f"v1-dirty\n{branch}none\n"
    short = subprocess.check_output(["git", "rev-parse", "--short", "HEAD"], cwd=project.folder)
    assert (project / "python.out").read_bytes() == short


def test_a_dag_waits_for_a_program_and_only_those_that_asked_git_run_again(project, tmp_path):
    (tool := tmp_path / "tool").touch(0o755)
    project.write("""
        rule all:
            input: "silent.out", "written.out", "computed.out", "after.out"
        rule silent:
            output: "silent.out"
            shell: "touch {output}"
        rule written:
            output: "written.out"
            shell: "git log -1 --format=%H >{output}"
        rule computed:
            output: "computed.out"
            shell: "g=gi; ${{g}}t rev-parse HEAD >{output}"
        rule lacking:
            output: "lacking.out"
            shell: "t=too; (${{t}}l || echo none) >{output} 2>/dev/null"
        rule after:
            input: "lacking.out"
            output: "after.out"
            shell: "cp {input} {output}"
        """)
    project.track("Snakefile")
    commit(project)
    project.run("--condorssh-detach", env=on_path(tool))
    await_dagman(project)
    assert not nodes(project, "after")
    commit(project)
    output = project.run("--keep-going", env=on_path(tool), succeeds=False)
    assert "went on without the command tool" in output and 'leave_out="tool"' in output
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=project.folder)
    assert [(project / f"{name}.out").read_bytes() for name in ("written", "computed")] == [
        head
    ] * 2
    assert len(project.ads()) == len(nodes(project)) + 1 + 2
