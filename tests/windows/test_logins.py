"""Logins from Windows: its console, jump hosts, and what is refused."""

import pytest

from support import windows
from support.cli import write
from support.sshd import Sshd

CODE = "424242"
CONDORCTL = f"{windows.VENV}\\Scripts\\condorctl-core.exe"
# Stands for `ssh -W`.
PROXY = """
import os, socket, sys, threading
link = socket.create_connection((sys.argv[1], int(sys.argv[2])))
def up():
    while data := os.read(0, 65536):
        link.sendall(data)
threading.Thread(target=up, daemon=True).start()
while data := link.recv(65536):
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()
"""


def test_a_host_key_and_a_second_factor_are_asked_for_at_the_console(folder):
    (windows.HOME / ".ssh" / "known_hosts").unlink()
    config = folder / "condorctl.yaml"
    config.write_text(config.read_text().replace("alice", "carol"))
    with windows.console(CONDORCTL, "test-connection", cwd=folder) as console:
        console.expect("yes/no")
        console.send("yex\x7fs\r")
        console.expect("Password:")
        console.send(f"{CODE}\r")
    assert console.exitstatus == 0, console.logfile_read.getvalue()
    assert CODE not in console.logfile_read.getvalue()
    assert "no terminal" in windows.condorctl("test-connection", cwd=folder, check=False).stderr


def test_ctrl_c_ends_a_question(folder):
    config = folder / "condorctl.yaml"
    config.write_text(config.read_text().replace("alice", "carol"))
    with windows.console(CONDORCTL, "test-connection", cwd=folder) as console:
        console.expect("Password:")
        console.sendintr()
    assert "Traceback" not in console.logfile_read.getvalue()


@pytest.mark.parametrize("line", ["ProxyJump bob@jump", "ProxyCommand python D:\\proxy.py %h %p"])
def test_a_jump_host_or_a_command_carries_the_login(folder, running_pool, line):
    write(folder.parent, {"proxy.py": PROXY})
    (folder / "condorctl.yaml").write_text("host: ap\n")
    with Sshd(running_pool) as jump:
        with (windows.HOME / ".ssh" / "known_hosts").open("a") as known_hosts:
            known_hosts.write(jump.known_hosts.read_text())
        config = f"Host ap\n Port {running_pool.port}\n {line}\nHost jump\n Port {jump.port}\n"
        config += "Host *\n HostName 127.0.0.1\n User alice\n"
        (windows.HOME / ".ssh" / "config").write_text(config, newline="\r\n")
        assert "alice" in windows.condorctl("test-connection", cwd=folder).stdout
        assert jump.logins() == line.count("jump")


def test_what_cannot_work_points_to_wsl(folder):
    write(folder, {"Snakefile": 'rule a:\n    output: "a"\n    shell: "false | sort >{output}"\n'})
    init = "init", "--host", "ap", "--config", "other.yaml", "--transport"
    for arguments in (*init, "openssh"), (*init, "local"), ("shell",):
        done = windows.condorctl(*arguments, cwd=folder, check=False)
        assert (done.returncode, "WSL" in done.stderr) == (3, True), done.stderr
    workflow = "-m", "snakemake", "--executor", "condorssh", "--jobs", "1"
    done = windows.python(*workflow, cwd=folder, check=False)
    assert done.returncode and "WSL" in done.stderr and "Traceback" not in done.stderr, done.stderr
    assert not {"a", "other.yaml"} & {path.name for path in folder.iterdir()}
