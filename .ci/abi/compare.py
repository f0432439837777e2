"""Fails unless one folder from `describe` keeps every promise of another.

usage: compare.py RECORD CURRENT CHANGELOG

What may be appended is cut off the current types, and abidiff must then find no change at all.
A suppression for appended fields would also hide any other change to the same struct.
A default may change if the changelog names it, as in `CLAMP_SGD_DEFAULTS.lr`.
"""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

# The library never reads more of these than it wrote, and programs get them one by one, by pointer.
LIBRARY_OWNED = {
    "clamp_array",
    "clamp_audit",
    "clamp_audit_finding",
    "clamp_audit_gradient",
    "clamp_audit_plan",
    "clamp_audit_site",
    "clamp_audit_values",
    "clamp_counters",
    "clamp_device_info",
    "clamp_diagnosis",
    "clamp_op_call",
    "clamp_operand",
    "clamp_step_record",
    "clamp_train_stats",
    "clamp_weights_entry",
}


def fields(struct: Element) -> list[str]:
    return [field.attrib["name"] for field in struct.iter("var-decl")]


def named(abi: Element, tag: str) -> dict[str, Element]:
    return {element.attrib["name"]: element for element in abi.iter(tag)}


def pairs(old: Element, new: Element, tag: str) -> Iterator[tuple[Element, Element]]:
    before, after = named(old, tag), named(new, tag)
    return ((before[name], after[name]) for name in before if name in after)


def cut_appended(old: Element, new: Element) -> None:
    for before, after in pairs(old, new, "enum-decl"):
        known = named(before, "enumerator")
        last = max(int(enumerator.attrib["value"]) for enumerator in known.values())
        for name, enumerator in named(after, "enumerator").items():
            if name not in known and int(enumerator.attrib["value"]) > last:
                after.remove(enumerator)

    for before, after in pairs(old, new, "class-decl"):
        if fields(before)[:1] == ["size"] or before.attrib["name"] in LIBRARY_OWNED:
            size = before.attrib["size-in-bits"]
            for member in after.findall("data-member")[len(fields(before)) :]:
                if int(member.attrib["layout-offset-in-bits"]) >= int(size):
                    after.remove(member)
                    after.set("size-in-bits", size)


def binary_breaks(record: Path, current: Path) -> Iterator[str]:
    old, new = (ElementTree.parse(path).getroot() for path in (record, current))
    cut_appended(old, new)
    with tempfile.NamedTemporaryFile() as cut:
        ElementTree.ElementTree(new).write(cut.name)
        command = [
            "abidiff",
            "--no-default-suppression",
            "--harmless",
            "--no-added-syms",
        ]
        result = subprocess.run(
            [*command, record, cut.name], check=False, capture_output=True, text=True
        )
    if result.returncode:
        yield f"{record.name}: {result.stdout}{result.stderr}"


def read_macros(folder: Path) -> dict[str, str]:
    """Each macro's text, with the _DEFAULTS that it names written out."""
    macros = dict(re.findall(r"(?m)^(\w+) ?(.*)$", (folder / "macros.txt").read_text()))

    def expand(text: str) -> str:
        return re.sub(r"\w+_DEFAULTS\b", lambda name: expand(macros[name[0]]), text)

    return {
        name: expand(text) if name.endswith("_DEFAULTS") else text
        for name, text in macros.items()
    }


def defaults(text: str, of_fields: list[str]) -> dict[str, str]:
    given = re.findall(r"\.(\w+) ?= ?(.*?)(?=, ?\.\w+ ?=|$)", text)
    return {field: value for field, value in given if field in of_fields}


def macro_breaks(record: Path, current: Path, changelog: str) -> Iterator[str]:
    structs = named(ElementTree.parse(record / "libclamp.abi").getroot(), "class-decl")
    now = read_macros(current)
    for name, text in read_macros(record).items():
        same = text == now.get(name)
        struct = re.match(r"\.size = sizeof\((\w+)\)", text)
        if struct and name in now:
            recorded = [
                field
                for field in fields(structs[struct[1]])
                if f"`{name}.{field}`" not in changelog
            ]
            same = defaults(text, recorded) == defaults(now[name], recorded)
        if not same:
            yield f"{name} was\n  {text}\nand is now\n  {now.get(name, 'gone')}"


def main(record: Path, current: Path, changelog: Path) -> None:
    breaks = list(macro_breaks(record, current, changelog.read_text()))
    for abi in sorted(record.glob("*.abi")):
        breaks += binary_breaks(abi, current / abi.name)
    if breaks:
        sys.exit("\n".join([*breaks, "This breaks the promise in docs/linking.md."]))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3]))
