"""Writes docs/commands.md from the `dpdt` command itself.

python -m tools.command_page
"""

from pathlib import Path
from typing import Any

from typer.main import get_command

from dpdt.files import write_text
from dpdt.report.tables import markdown_text
from flows.cli import app


def _spelling(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return parameter.metavar or parameter.name.upper()
    value = "" if parameter.is_flag else f" {parameter.metavar or parameter.name.upper()}"
    return ", ".join(parameter.opts) + value


def _section(name: str, command: Any) -> str:
    arguments = [_spelling(each) for each in command.params if each.param_type_name == "argument"]
    lines = [f"## {name}", "", f"`{' '.join(['dpdt', name, *arguments])}`: {command.help}", ""]
    if command.params:
        lines += ["| | Meaning |", "|---|---|"]
    for each in command.params:
        default = "" if each.default is None or each.default is False or each.required else f" Default: {each.default}."
        lines.append(f"| `{_spelling(each)}` | {markdown_text((each.help or '') + default)} |")
    return "\n".join(lines).strip() + "\n"


def page() -> str:
    commands = get_command(app).commands  # type: ignore[attr-defined]
    head = "# Commands\n\n`python -m tools.command_page` writes this page from `dpdt --help`.\n"
    return "\n".join([head, *(_section(name, command) for name, command in commands.items())])


if __name__ == "__main__":
    write_text(Path(__file__).resolve().parents[1] / "docs/commands.md", page())
