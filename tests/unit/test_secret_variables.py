import subprocess

import pytest

from condorctl_core.software.texts.secret_variables import without_secrets


@pytest.mark.parametrize(
    "line",
    [
        "export API_KEY=hunter2",
        "export API_KEY='hunter2 ; x' OTHER=1",
        'API_KEY="hunter2\n\\"more"; export API_KEY',
        'export "API_KEY=hunter2"',
        "declare -x API_KEY=$(echo hunter2)",
        "export API_KEY=${API_KEY:-hunter2}",
        ': "${API_KEY:=hunter2}"',
        "#export API_KEY=hunter2",
        "if true; then API_KEY=hunter2; fi",
        "export DATABASE=postgres://me:hunter2@host/db",
        "API_KEY=hunter2\nexport ADDRESS=https://host/$API_KEY",
        "if true; then true login hunter2abcdef0123456789; fi",
        "true login --token hunter2 && true --api-key='hunter2 x'",
        'true -H "Authorization: Bearer hunter2" https://me:hunter2@host/simple',
        "API_KEYS=(hunter2 'hunter2')",
        "true login ghp_hunter2" + "a" * 29,
    ],
)
def test_a_script_sets_all_but_its_secrets(line):
    cleaned = without_secrets(f"export A=1\n{line}\nexport B=2\n".encode())
    assert b"hunter2" not in cleaned.text
    script = cleaned.text + b"echo $A $B $API_KEY $ADDRESS"
    assert subprocess.check_output(["bash", "-ec", script], env={}) == b"1 2\n"


def test_what_only_looks_like_a_secret_stays():
    script = b"OLD_PWD=$PWD\nkey=$1\nexport TIKTOKEN_CACHE=$CONDA_PREFIX/cache\n[ $key = x ]\n"
    assert without_secrets(script) == (script, frozenset())
