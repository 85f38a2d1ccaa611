"""Which files count as a login. All keys here are made up."""

import pytest

from condorctl_core.software.texts import credentials


@pytest.mark.parametrize(
    "name",
    [
        *("id_rsa", "hf_token.txt", "Secrets.yaml", "prod.env", "x509up_u1", "secrets/db"),
        *("token.pickle", "rootkey.csv", "rootkey (1).csv", "ada_accessKeys (2).csv", "prj_1.ngc"),
    ],
)
def test_credentials_are_known_by_name(name):
    assert credentials.has_a_credentials_name(f"/p/{name}")


@pytest.mark.parametrize("name", ["tokenizer.json", "tokens.txt", "secretome.fa", "id_rsa.pub"])
def test_data_with_a_similar_name_is_not(name):
    assert not credentials.has_a_credentials_name(f"/p/{name}")


@pytest.mark.parametrize(
    "text",
    [
        "PuTTY-User-Key-File-3: ssh-ed25519\r\nEncryption: none",
        "---- BEGIN SSH2 ENCRYPTED PRIVATE KEY ----",
        "-----BEGIN PGP PRIVATE KEY BLOCK-----",
        "AWSAccessKeyId=x\r\nAWSSecretKey=y",
        "\ufeffAccess key ID,Secret access key\r\nx,y",
        "[default]\naws_secret_access_key = " + "a" * 40,
        '{"refresh_token": "' + "a" * 30 + '"}',
        "users:\n- user:\n    client-key-data: abcd",
        "github: ghp_" + "a" * 36,
        "hf_" + "a" * 34,
        ".".join(["eyJ" + "a" * 20] * 3),
        "machine example.org\nlogin ada\npassword x",
    ],
)
def test_credentials_are_known_by_their_contents_under_any_name(tmp_path, text):
    for name in "notes.txt", "fetch.py":
        (tmp_path / name).write_text(text)
    assert credentials.is_credential(f"{tmp_path}/notes.txt")
    assert not credentials.is_credential(f"{tmp_path}/fetch.py")


@pytest.mark.parametrize(
    "text",
    [
        "-----BEGIN PUBLIC KEY-----",
        "aws_secret_access_key: ${AWS_SECRET_ACCESS_KEY}",
        '{"client_secret": ""}',
        "hf_model: bert\nmachine learning, login and password",
    ],
)
def test_text_that_only_speaks_of_logins_is_none(tmp_path, text):
    (tmp_path / "notes.txt").write_text(text)
    assert not credentials.is_credential(f"{tmp_path}/notes.txt")


def test_only_whole_words_make_a_name_doubtful():
    names = "my_keys.py", "auth/a.json", "Passwords 2020.xlsx", "monkey.csv", "authors.tsv"
    assert list(filter(credentials.might_be_private, names)) == list(names[:3])
