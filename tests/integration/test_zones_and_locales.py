"""The laptop's time zone and locale, in a shell that stands for a node which lacks them."""

import os
import shutil
import subprocess

import pytest

from condorctl_core.software import locales
from condorctl_core.software.time_zone import zone_for

BERLIN = "/usr/share/zoneinfo/Europe/Berlin"


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("Europe/Berlin", "01 CET Europe/Berlin"),
        (":Europe/Berlin", "01 CET :Europe/Berlin"),
        (":{}/link", "01 CET Europe/Berlin"),
        ("{}/copy", "01 CET {}/zoneinfo/laptop"),
        ("EST5", "19 EST EST5"),
        ("{}/missing", "00 UTC UTC"),
    ],
)
def test_a_node_without_zone_files_tells_the_laptops_time(tmp_path, setting, expected):
    (tmp_path / "link").symlink_to(BERLIN)
    shutil.copy(BERLIN, tmp_path / "copy")
    value, zone_file = zone_for(setting.format(tmp_path))
    script = 'echo $(date -d @0 "+%H %Z") $TZ'
    if zone_file:
        bundle = zone_file.build("X86_64")
        [(name, file)] = bundle.files.items()
        (tmp_path / name).parent.mkdir(parents=True)
        shutil.copy(file, tmp_path / name)
        script = f"{bundle.activate}\n{script}"
    node = {"TZ": value, "TZDIR": "/missing", "CONDORSSH_SOFTWARE": str(tmp_path)}
    printed = subprocess.check_output(["bash", "-c", script], env=node, text=True)
    assert printed.strip() == expected.format(tmp_path)


def test_a_locale_is_taken_from_glibcs_archive(tmp_path, monkeypatch):
    folder = tmp_path / "usr/lib/locale"
    folder.mkdir(parents=True)
    compiler = "localedef", "-i", "sv_SE", "-f", "ISO-8859-1", f"--prefix={tmp_path}"
    subprocess.run([*compiler, "sv_SE.ISO-8859-1"], check=True)
    monkeypatch.setattr(locales, "_SYSTEM_FOLDER", folder)
    for name in (*locales.LOCALE_VARIABLES, "LOCPATH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("LANG", "xx_XX.UTF-8")
    assert locales.laptop_locale() == ({}, None)
    monkeypatch.setenv("LANG", "sv_SE.ISO-8859-1")
    bundle = locales.laptop_locale()[1].build("X86_64")
    shutil.copy(bundle.files["locales.tar.gz"], tmp_path / "locales.tar.gz")
    script = f"{bundle.install}\n{bundle.activate}\nprintf 'B\\na\\n' | sort; date -d @86400 +%A"
    node = {"CONDORSSH_SOFTWARE": str(tmp_path), "TZ": "UTC", "PATH": os.defpath}
    printed = subprocess.check_output(["bash", "-c", script], env=node, cwd=tmp_path, text=True)
    assert printed.split() == ["a", "B", "fredag"]
