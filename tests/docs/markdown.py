import re
import textwrap
from pathlib import Path

import click

from trueup.cli import cli

ROOT = Path(__file__).parents[2]


def blocks(page, *languages):
    """The language and the text of each fenced block in one of these languages, in order."""
    found = re.findall(r"```(\w+)\n(.*?)```", page.read_text(), re.DOTALL)
    return [(language, textwrap.dedent(text).strip()) for language, text in found if language in languages]


def parse_command(words):
    command = cli
    while isinstance(command, click.Group):
        command = command.commands[words.pop(0)]
    command.make_context(command.name, words)
