"""Writes each C block of some Markdown pages to a file of its own, ready to compile.

usage: examples.py FOLDER PAGE...

A block with a main function becomes PAGE-LINE.program.c as it is. Any other becomes
PAGE-LINE.fragment.c: the body of a function, in which the names of examples.h are known,
and any that a comment `<!-- given: int count; -->` just before the block declares.
"""

import re
import sys
from pathlib import Path

FENCE = r"^[ >]*(?P<fence>```+|~~~+) *(?P<language>\w*)[^\n]*\n(?P<code>.*?)^[ >]*(?P=fence) *$"
GIVEN = r"<!-- given:((?:(?!-->).)*)-->\s*\Z"


def as_function(code: str, given: str, position: str) -> str:
    """GNU C allows functions inside functions, as long as they are not static."""
    includes = re.findall(r"(?m)^ *#include.*\n", code)
    body = re.sub(r"(?m)^ *#include.*$|^static (inline )?(?=[^=;\n]*\()", "", code)
    return (
        f'#include "examples.h"\n{"".join(includes)}int example(void) {{ {given} {{\n'
        f"{position}{body}}} return 0; }}\n"
    )


def write_blocks(page: Path, folder: Path) -> None:
    text = page.read_text("utf-8")
    fence = re.compile(FENCE, re.MULTILINE | re.DOTALL)
    if re.search(r"```|~~~", fence.sub("", text)):
        sys.exit(f"{page}: a code fence is not closed, or does not start its line")

    for block in fence.finditer(text):
        code, language = block["code"], block["language"].lower()
        line = text.count("\n", 0, block.start("code")) + 1
        if not language and re.search(r"clamp_\w+\(.*;", code):
            sys.exit(f"{page}:{line}: this looks like C, so start it with ```c")
        if language != "c":
            continue

        position = f'#line {line} "{page}"\n'
        if re.search(r"\bint main\(", code):
            kind, source = "program", position + code
        else:
            given = re.search(GIVEN, text[: block.start()], re.DOTALL)
            kind = "fragment"
            source = as_function(code, given[1] if given else "", position)
        (folder / f"{page.stem}-{line}.{kind}.c").write_text(source, "utf-8")


if __name__ == "__main__":
    for name in sys.argv[2:]:
        write_blocks(Path(name), Path(sys.argv[1]))
