"""Windows' own ways with variables, programs and files. No job runs."""

import textwrap

from support import windows
from support.cli import write


def printed_by(script, folder, **options):
    return windows.python("-c", textwrap.dedent(script), cwd=folder, **options).stdout.splitlines()


def test_a_variable_goes_as_the_script_spells_it_and_those_of_windows_stay(folder):
    script = """
        from condorctl_core.project.shell_variables import choose
        print(choose(["Seed", "AppData", "USERPROFILE", "ComputerName"]).values)
        """
    assert printed_by(script, folder, env={"SEED": "7"}) == ["{'Seed': '7'}"]


def test_python3_is_the_environments_python_and_find_is_not_that_of_windows(folder):
    script = """
        import shutil
        from condorctl_core.software.laptop import find_program
        print(find_program("python3"), find_program("find"), bool(shutil.which("find")))
        """
    assert printed_by(script, folder) == [f"{windows.VENV}\\Scripts\\python.exe None True"]


def test_a_replacement_waits_for_a_program_that_soon_lets_go(folder):
    script = """
        import threading
        from pathlib import Path
        from condorctl_core.laptop import system
        old, new = Path("old"), Path("new")
        scanner = old.open()
        print(system.is_held_open(old))
        threading.Timer(0.5, scanner.close).start()
        system.replace(new, old)
        print(old.read_text())
        """
    write(folder, {"old": "old", "new": "new"})
    assert printed_by(script, folder) == ["True", "new"]


def test_the_copy_of_a_read_only_file_has_its_time_and_is_not_read_only(folder):
    script = """
        from pathlib import Path
        from condorctl_core.laptop import system
        system.copy_file(Path("data"), Path("copy"))
        """
    write(folder, {"data": "rows"})
    (folder / "data").chmod(0o444)
    printed_by(script, folder)
    data, copy = (folder / "data").stat(), (folder / "copy").stat()
    assert copy.st_mode & 0o200
    assert copy.st_mtime_ns // 100 == data.st_mtime_ns // 100
