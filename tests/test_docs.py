"""The manual's commands and examples work as written."""

import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import mapflat
from mapflat.cli import COMMANDS
from mapflat.config import ColumnRule, Config, Settings
from tests.support.lake import cli

PROJECT = Path(__file__).parents[1]
PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_readmes_commands_and_the_python_example_run(tmp_path):
    lines = [line for block in blocks(PAGES[0], "sh") for line in block.splitlines()]
    commands = [line for line in lines if line.startswith(("mapflat", "echo"))]
    assert len(commands) > 5
    # `make demo` comes first in the README. `ui` serves until stopped, and has tests of its own.
    program = f'set -o pipefail; mapflat() {{ {shlex.quote(sys.executable)} -m mapflat "$@"; }}'
    assert cli("demo", cwd=tmp_path).returncode == 0
    shutil.copytree(tmp_path / "mapflat-demo", tmp_path / "python/mapflat-demo", symlinks=True)
    for command in (each for each in commands if " ui " not in each):
        shell = ["bash", "-c", f"{program}\n{command}"]
        done = subprocess.run(shell, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, (command, done.stdout, done.stderr)
    assert not list(tmp_path.glob("mapflat-demo/source/**/*.parquet"))
    examples = "\n".join(blocks(PROJECT / "docs/python.md", "python"))
    subprocess.run([sys.executable, "-c", examples], cwd=tmp_path / "python", check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_configurations_load(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
    for block in blocks(page, "toml"):
        assert isinstance(mapflat.parse_config(tomllib.loads(block)), Config)


def test_every_setting_and_command_is_documented():
    configuration = (PROJECT / "docs/configuration.md").read_text()
    names = {
        name for section in (Config, Settings, ColumnRule) for name in section.__struct_fields__
    }
    for name in names - {"tuning"}:
        assert re.search(rf"[`\[]{name}\b", configuration), name
    commands = (PROJECT / "docs/commands.md").read_text()
    assert [name for name in COMMANDS if f"`mapflat {name}" not in commands] == []
