"""Cases for random_projects.py, in which a job asks git or calls a program of the laptop."""

# Each in bash, with whether a job must get the answer.
QUESTIONS = {
    "git rev-parse HEAD": True,
    "git rev-parse --short=9 HEAD": True,
    "git -C . rev-parse --abbrev-ref HEAD": True,
    "git rev-parse --is-inside-work-tree --show-prefix": True,
    "git describe --tags": True,
    "git describe --always --long --dirty=+": True,
    "$(echo GIT | tr A-Z a-z) describe --tags --abbrev=0": True,
    "git log -1 --format=%H": True,
    "cat .git/HEAD": True,
    "git log --format=%s -- {mark}": False,
    "git config remote.{mark}.url": False,
}
CALLS = {
    "{mark}": False,
    "$(echo {MARK} | tr A-Z a-z)": False,
    "command -v {mark} >/dev/null && {mark}": False,
    "no-{mark}": True,
}
WAYS = "{} || echo none", "echo $({})", "({}) | cat || echo $?", "sh -c '{}' || echo none"


def tool_command(chance, mark, origin):
    """Gives a command that goes on whatever happens, and whether its job must succeed."""
    call, must_succeed = chance.choice([*(QUESTIONS if origin == "git" else CALLS).items()])
    # `sh` tells nobody of a program that no text names.
    way = chance.choice(WAYS[:-1] if "$(" in call else WAYS)
    return way.format(call.format(mark=mark, MARK=mark.upper())), must_succeed
