"""Whatever the docs name exists: commands, options, Python names, pages and headings."""

import ast
import contextlib
import functools
import inspect
import json
import re
import shlex
import tomllib
from pathlib import Path
from pkgutil import resolve_name

import click
import pytest
from markdown_it import MarkdownIt

import samerun
from samerun.cli import main

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
RAISERS = {"SamerunError", "Damaged", "warn"}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@functools.cache
def tokens(page, *kinds):
    blocks = MarkdownIt().enable("table").parse(page.read_text())
    return [token for block in blocks for token in (block, *(block.children or ())) if token.type in kinds]


def blocks(page, language):
    return [token.content for token in tokens(page, "fence") if token.info == language]


def parse(line, is_whole):
    """A synopsis is read with all its optional parts. A mention in a sentence may stop anywhere."""
    words = shlex.split(re.sub(r"\[OPTIONS\]| {3}.*|(?<=\s)\[|\](?=\s|$|\.\.\.)| \|(?= --)", "", line), comments=True)
    words = words[1 : next((n for n, word in enumerate(words) if word in ("|", "&&", ">")), None)]
    commands = [main]
    while words and isinstance(group := commands[0], click.Group) and not words[0].startswith("-"):
        commands = [group.get_command(click.Context(group), name) for name in words.pop(0).split("|")]
        if not all(commands):
            raise click.UsageError(f"No such command in {line!r}")
    for command in commands:
        context = click.Context(command, **command.context_settings)
        with contextlib.suppress(*[] if is_whole else [click.BadOptionUsage]):
            _, extra, _ = command.make_parser(context).parse_args(list(words))
            if extra:
                raise click.UsageError(f"Extra words in {line!r}")


def check_python(source):
    """Names that the reader supplies, such as `model`, are left alone."""
    tree = ast.parse(source)
    parameters = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
    known = {} if "samerun" in parameters else {"samerun": samerun}  # The pytest fixture has that name too.

    def value_of(node):
        if isinstance(node, ast.Attribute) and (owner := value_of(node.value)):
            return resolve_name(f"{owner.__name__}.{node.attr}") if inspect.ismodule(owner) else None
        return known.get(node.id) if isinstance(node, ast.Name) else None

    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("samerun"):
            known |= {alias.name: resolve_name(f"{node.module}.{alias.name}") for alias in node.names}
    for node in ast.walk(tree):
        value_of(node)
        if isinstance(node, ast.Call) and (callee := value_of(node.func)):
            inspect.signature(callee).bind_partial(*node.args, **{word.arg: 0 for word in node.keywords if word.arg})


@each_page
def test_command_lines_parse(page):
    for block in tokens(page, "fence", "code_block"):
        for line in re.findall(r"^(?:\$ )?(samerun .*)", block.content.replace("\\\n", " "), re.MULTILINE):
            parse(line, is_whole=True)
    for span in tokens(page, "code_inline"):
        if span.content.startswith("samerun "):
            parse(span.content, is_whole=False)


@each_page
def test_code_is_well_formed_and_names_what_exists(page):
    for language, check in {"python": check_python, "toml": tomllib.loads, "json": json.loads}.items():
        for block in blocks(page, language):
            check(block)
    for span in tokens(page, "code_inline"):
        if name := re.match(r"samerun(\.\w+)+", span.content):
            resolve_name(name[0])


@each_page
def test_links_lead_to_a_file_and_a_heading(page):
    for link in tokens(page, "link_open", "image"):
        path, _, anchor = (link.attrs.get("href") or link.attrs["src"]).partition("#")
        if ":" not in path:
            target = page.parent / path if path else page
            assert target.exists()
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings], path


def test_every_error_slug_is_listed():
    calls = (node for path in ROOT.glob("src/**/*.py") for node in ast.walk(ast.parse(path.read_text())))
    slugs = {
        call.args[0].value
        for call in calls
        if isinstance(call, ast.Call) and ast.unparse(call.func) in RAISERS
        if call.args and isinstance(call.args[0], ast.Constant)
    }
    assert len(slugs) > 50
    assert slugs - {span.content for page in PAGES for span in tokens(page, "code_inline")} == set()


@pytest.mark.parametrize(
    "line",
    ["samerun chek", "samerun check --resum x -- job", "samerun store list|lost STORE", "samerun diff A B [--nope N]"],
)
def test_a_wrong_command_line_is_noticed(line):
    with pytest.raises(click.UsageError):
        parse(line, is_whole=False)


@pytest.mark.parametrize("source", ["samerun.chek()", "from samerun.rl import Nope", "samerun.Settings(stops=1)"])
def test_a_wrong_python_name_is_noticed(source):
    with pytest.raises((AttributeError, TypeError)):
        check_python(source)
