"""Prints clamp(1), made from the program's own help and its page of the manual.

usage: man_page.py CLAMP_PROGRAM CLI_MD
"""

import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path


def ask(program: Path, *words: str) -> str:
    # With a cache named, the program does not make one in the builder's home.
    env = {**os.environ, "POCL_CACHE_DIR": str(program.parent)}
    return subprocess.check_output([program, *words], env=env, encoding="utf-8")


def help_rows(text: str) -> list[tuple[str, str]]:
    return re.findall(r"^  (\S.*?)  +(.*)$", text, re.MULTILINE)


def literal(text: str) -> str:
    """Roff that shows the text as it is."""
    text = text.replace("\\", r"\e").replace("-", r"\-").replace("`", r"\(ga")
    text = re.sub(r"[^\0-~]", lambda match: rf"\[u{ord(match[0]):04X}]", text)
    return re.sub(r"^(?=[.'])", r"\\&", text, flags=re.MULTILINE)


def prose(markdown: str) -> str:
    """Code is set in bold, and links keep only their words."""
    parts = re.sub(r"\[([^]]*)\]\([^)]*\)", r"\1", markdown).split("`")
    return "".join(
        rf"\fB{literal(part)}\fR" if i % 2 else literal(part)
        for i, part in enumerate(parts)
    )


def table(lines: list[str]) -> Iterator[str]:
    """A list, as a terminal is too narrow for columns of sentences."""
    heads, _, *rows = (
        [cell.strip().replace(r"\|", "|") for cell in re.split(r"(?<!\\)\|", line)][
            1:-1
        ]
        for line in lines
    )
    for tag, *cells in rows:
        if len(cells) > 1:
            cells = [f"{head}: {cell}." for head, cell in zip(heads[1:], cells) if cell]
        yield from (".TP", prose(tag), prose(" ".join(cells)) or r"\&")


def section(markdown: str) -> Iterator[str]:
    blocks = re.findall(
        r"^```.*?^```$|(?:^[^\n]+\n)+", markdown, re.MULTILINE | re.DOTALL
    )
    for position, block in enumerate(blocks):
        lines = block.splitlines()
        if block.startswith("|"):
            yield from table(lines)
            continue
        if block.startswith("- "):
            for item in re.split(r"(?m)^- ", block)[1:]:
                yield from (r".IP \(bu 2", prose(" ".join(item.split())))
            continue
        if position > 0:
            yield ".PP"
        if block.startswith("```"):
            yield from (".EX", *map(literal, lines[1:-1]), ".EE")
        else:
            yield prose("\n".join(line.strip() for line in lines))


def options(program: Path) -> Iterator[str]:
    yield ".SH OPTIONS"
    for command, _ in help_rows(ask(program, "--help")):
        text = ask(program, command, "--help")
        yield ".SS " + literal(text.splitlines()[0].removeprefix("usage: "))
        for flag, meaning in help_rows(text):
            yield f".TP\n{prose(f'`{flag}`')}\n{literal(meaning)}"


def page(program: Path, source: Path) -> Iterator[str]:
    seconds = float(os.environ.get("SOURCE_DATE_EPOCH") or source.stat().st_mtime)
    date = time.strftime("%Y-%m-%d", time.gmtime(seconds))
    yield f'.TH CLAMP 1 {date} "{ask(program, "--version").strip()}"'
    yield ".nh\n.ad l"
    yield ".SH NAME\nclamp \\- train neural networks in mixed precision on OpenCL"
    yield ".SH SYNOPSIS\n" + prose("`clamp` COMMAND [FLAGS]")
    yield ".br\n" + prose("`clamp --help` | `--version`")

    _, _, opening, *rest = re.split(r"(?m)^#+ (.*)\n", source.read_text("utf-8"))
    yield ".SH DESCRIPTION"
    yield from section(opening)
    yield from options(program)
    for title, text in zip(rest[::2], rest[1::2]):
        yield ".SH " + prose(title.upper())
        yield from section(text)
    yield ".SH SEE ALSO\n" + prose("The manual, in `docs/` of libclamp's source.")


if __name__ == "__main__":
    print(*page(Path(sys.argv[1]).absolute(), Path(sys.argv[2])), sep="\n")
