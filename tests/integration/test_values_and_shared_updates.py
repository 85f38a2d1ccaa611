"""Values that Snakemake leaves unknown for a pool job, and an `update()` file that nodes share."""

from support.workflow import GATED


def test_a_group_may_read_the_resources_that_are_known(project):
    project.write(
        """
        rule second:
            input: "first"
            output: "second"
            group: "together"
            resources: mem_mb=200
            run: shell("cat first >second; echo {resources.mem_mb} >>second")
        rule first:
            output: "first"
            group: "together"
            resources: mem_mb=200
            params: lambda wildcards, **others: others["resources"].tmpdir
            shell: "test -d '{params}'; echo made >first"
        """
    )
    project.run("--default-resources")
    assert (project / "second").read_text() == "made\n200\n"


def test_an_adopted_job_that_fails_leaves_a_shared_file_as_it_was(project, tmp_path):
    shared = project.pool.folder / "shared"
    file = shared / tmp_path.name
    file.write_text("old\n")
    file.chmod(0o666)
    project.configure(shared_paths=["/mnt"])
    project.write(
        f"""
        rule add:
            output: update("/mnt/{file.name}")
            resources: {GATED}
            shell: "echo half >{{output}}; false"
        """
    )
    mount = f'mount --bind {shared} /mnt && exec snakemake "$@"'
    like_a_node = "unshare", "--mount", "sh", "-c", mount, "sh"
    with project.start("--force", launcher=like_a_node) as snakemake:
        snakemake.await_text(" is job ")
    with project.start("--force", launcher=like_a_node) as snakemake:
        snakemake.await_text("adopts job")
        project.let_go()
        assert snakemake.wait(90) == 1, snakemake.output()
    assert file.read_text() == "old\n"
