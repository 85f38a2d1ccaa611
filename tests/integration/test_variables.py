"""A job gets the variables that the Snakefile sets, and no others of the laptop's."""

SNAKEFILE = """
    import os
    os.environ["DIGITS"] = "2"
    os.environ["SAME"] = "as before"
    os.environ.setdefault("CHOSEN", "by the workflow")
    os.environ.update(TABLES="tables", SETTINGS=os.path.abspath("settings.txt"))
    os.environ["PATH"] = os.path.abspath("bin") + os.pathsep + os.environ["PATH"] + ":late"
    os.environ.update(os.environ.copy())

    rule all:
        input: "out.txt"
    rule show:
        output: "out.txt"
        shell: '''
            (echo ${{DIGITS:-5}} $SAME $CHOSEN $USER $LOGNAME; tool; at-last; cat $TABLES/*) >{output}
            cat "$(env | sed -n s/^SETT.NGS=//p)" >>{output}'''
    rule secret:
        output: "secret.txt"
        shell: "echo $SECRET >{output}"
    """
FILES = {
    "bin/tool": "#!/bin/sh\nhelper\n",
    "bin/helper": "#!/bin/sh\necho helped\n",
    "late/at-last": "#!/bin/sh\necho last\n",
    "late/cat": "#!/bin/sh\necho not the system's\n",
    "tables/a.tsv": "table\n",
    "settings.txt": "settings\n",
}
LAPTOP = {"SAME": "as before", "CHOSEN": "mine", "SECRET": "x", "USER": "ada", "LOGNAME": "ada"}


def test_the_snakefiles_variables_reach_its_jobs(project):
    project.write(SNAKEFILE, FILES)
    project.compare(env=LAPTOP)
    expected = "2 as before mine ada ada\nhelped\nlast\ntable\nsettings\n"
    assert (project / "out.txt").read_text() == expected
    assert 'add `envvars: "SECRET"`' in project.run("secret.txt", env=LAPTOP, succeeds=False)


def test_python_finds_its_modules_and_a_place_for_its_cache(project):
    project.write(
        """
        import os
        os.environ["PYTHONPATH"] = "lib"
        os.environ["PATH"] = "bin:" + os.environ["PATH"]
        os.environ["TOOL_CACHE"] = "/home/ada/.cache/tool"
        os.environ["CUDA_VISIBLE_DEVICES"] = "7"
        rule greet:
            output: "out.txt"
            resources: gpus=1
            shell: "greet >{output}; mkdir -p $TOOL_CACHE; echo $CUDA_VISIBLE_DEVICES >>{output}"
        """,
        {
            "bin/greet": "#!/usr/bin/env python3\nimport words\nprint(words.HELLO)\n",
            "lib/words.py": "import yaml\nHELLO = yaml.safe_load('hello')\n",
        },
    )
    project.run()
    assert (project / "out.txt").read_text().startswith("hello\nGPU-")
