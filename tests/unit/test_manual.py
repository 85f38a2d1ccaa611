"""What the manual links to, and the commands, flags and keys that it shows, exist."""

import re

import pytest
import typer
import yaml
from snakemake.cli import get_argument_parser

from condorctl_core import cli
from condorctl_core.config_file import make_config
from condorctl_core.model.config import Config
from support.manual import CHECKOUT, PAGES, blocks

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
FENCED = re.compile(r"```.*?```", re.DOTALL)
FLAG = re.compile(r"(?<!\S)--?[a-z][\w-]*")
CORE = typer.main.get_command(cli.app)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text()), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def calls(page, program):
    """What follows the program's name in examples, without quoted text and other commands."""
    text = page.read_text()
    shell = "".join(blocks(page, "(?:sh|console)")).replace("\\\n", " ").splitlines()
    indented = re.findall(r"^    (\S.*)", FENCED.sub("", text), re.MULTILINE)
    inline = re.findall(r"`([^`]+)`", FENCED.sub("", text))
    for line in (*shell, *indented, *inline):
        plain = re.sub(r"""'[^']*'|"[^"]*"|\s""", " ", line)
        if found := re.match(rf" *(?:\$ |\w+=\$\()?{program} +(.*)", plain):
            yield re.split(r" -- | #|[|;&)]", found[1])[0]


def flags_of(command):
    own = (name for option in command.params for name in (*option.opts, *option.secondary_opts))
    return {*own, "-h", "--help"}


def test_examples_are_found():
    assert "logs -f train" in map(
        str.strip, calls(CHECKOUT / "docs/debugging.md", "condorctl-core")
    )


@each_page
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


@each_page
def test_our_commands_and_their_flags_exist(page):
    for call in calls(page, "condorctl-core"):
        command, words = CORE, call.split()
        while hasattr(command, "commands") and words and re.fullmatch("[a-z][a-z-]*", words[0]):
            assert words[0] in command.commands, call
            command = command.commands[words.pop(0)]
        assert set(FLAG.findall(call)) <= flags_of(command), call


def test_snakemakes_flags_exist():
    known = set(get_argument_parser()._option_string_actions)
    shown = (call for page in PAGES for call in calls(page, "snakemake"))
    flags = {flag for call in shown for flag in FLAG.findall(call)}
    assert "--condorssh-detach" in flags and flags <= known


def test_the_flags_on_the_page_about_pilots_exist():
    spans = re.findall(r"`(--[a-z-]+)", (CHECKOUT / "docs/glideins.md").read_text())
    commands = CORE.commands["glidein"].commands.values()
    assert spans and set(spans) <= {flag for command in commands for flag in flags_of(command)}


@each_page
def test_configs_are_valid(page):
    """Other YAML in the manual is a conda environment or a Snakemake profile."""
    for settings in map(yaml.safe_load, blocks(page, "yaml")):
        if not {"dependencies", "set-resources"} & set(settings):
            assert make_config({"host": "ap.example.org"} | settings).host


def test_the_page_about_configs_has_every_key_and_no_other():
    text = (CHECKOUT / "docs/configuration.md").read_text()
    first_cells = "".join(re.findall(r"^\|([^|]*)", text, re.MULTILINE))
    assert set(re.findall(r"`(\w+)`", first_cells)) == set(Config.model_fields)
