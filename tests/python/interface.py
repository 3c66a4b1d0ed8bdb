"""The C interface as lines of text, and the record of what has been released.

`python3 tests/python/interface.py` adds what is new to the record. It never removes a line.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

INCLUDE = Path(__file__).resolve().parents[2] / "include"
RECORD = Path(__file__).resolve().parents[1] / "interface.txt"
# Callers see these only through a pointer from Lamna, so they may grow without carrying a size.
OWNED_BY_LAMNA = {
    *("lamna_bench_case", "lamna_bench_report", "lamna_chat_info", "lamna_device_info"),
    *("lamna_hub_progress", "lamna_model_info", "lamna_picture", "lamna_progress", "lamna_reply"),
    "lamna_scheduler_info",
}


def spell(declaration):
    """In one spelling, without the names of parameters."""
    text = re.sub(r"(?<=[\w*])\s*\b\w+(?=\s*[,)])", "", " ".join(declaration.split()))
    return re.sub(r" ?([*(,]) ?", r"\1", text).replace(",", ", ").strip()


def members(body):
    """Each field's name and type."""
    for declaration in filter(str.strip, body.split(";")):
        if pointer := re.search(r"\(\*(\w+)\)", declaration):
            yield pointer[1], spell(declaration)
            continue
        base, names = re.fullmatch(r"\s*((?:const |unsigned )?\w+)(.*)", declaration, re.S).groups()
        for declarator in names.split(","):
            stars, name, dims = re.fullmatch(
                r"(.*?)(\w+)((?:\[.*])?)\s*", declarator, re.S
            ).groups()
            yield name, spell(base + stars + dims)


def describe(include=INCLUDE):
    """The facts that a compiled program relies on. The compiler gives the numbers."""
    headers = sorted((include / "lamna").glob("*.h"))
    text = re.sub(r"//.*", "", "".join(header.read_text() for header in headers))
    facts = [(f"macro {name}",) for name in re.findall(r"^#define (\w+) +\S", text, re.M)]
    text = re.sub(r'^(#.*|extern "C" {|})$', "", text, flags=re.M)

    def read_type(found):
        kind, body, name = found.groups()
        if kind == "enum":
            for constant in re.findall(r"(?:^|,)\s*(\w+)", body):
                facts.append((f"constant {name}.{constant} = %zu", constant))
        else:
            facts.append((f"size {name} %zu", f"sizeof({name})"))
            for field, type in members(body):
                facts.append((f"field {name}.{field} at %zu: {type}", f"offsetof({name}, {field})"))
        return ""

    text = re.sub(r"typedef (struct|enum) {(.*?)} (\w+);", read_type, text, flags=re.S)
    for declaration in map(str.strip, text.split(";")[:-1]):
        if declaration.startswith("typedef"):
            facts.append((spell(declaration),))
        else:
            result, name, rest = re.fullmatch(r"(.*?)(\w+)(\(.*)", declaration, re.S).groups()
            facts.append((f"function {name}: {spell(result + rest)}",))

    source = "".join(f'#include "{header}"\n' for header in headers)
    source += "#include <stdio.h>\nint main(void) {\n"
    for line, *numbers in facts:
        source += f'printf("{line}\\n"{"".join(f", (size_t){n}" for n in numbers)});\n'
    with tempfile.TemporaryDirectory() as folder:
        command = ["cc", "-I", include, "-x", "c", "-", "-o", f"{folder}/probe"]
        subprocess.run(command, input=source + "}", text=True, check=True)
        return set(subprocess.check_output(f"{folder}/probe", text=True).splitlines())


def recorded():
    return set(RECORD.read_text().splitlines())


def sizes(facts):
    """Each struct's largest size."""
    found = sorted((int(line.split()[2]), line.split()[1]) for line in facts if line[:5] == "size ")
    return {name: size for size, name in found}


def breaks(old, new):
    """How `new` would fail a program that was compiled against `old`."""
    found = [f"gone or changed: {line}" for line in old - new if not line.startswith("size ")]
    old_sizes, new_sizes = sizes(old), sizes(new)
    for line in new - old:
        field = re.match(r"field (\w+)\.\w+ at (\d+)", line)
        if field and int(field[2]) < old_sizes.get(field[1], 0) and field[1] not in OWNED_BY_LAMNA:
            found.append(f"within the old size, where callers leave padding unset: {line}")
    for name, size in old_sizes.items():
        grows = name in OWNED_BY_LAMNA or f"field {name}.struct_size at 0: size_t" in old
        if new_sizes.get(name) != size and not grows:
            found.append(f"{name} does not carry its size, so it cannot grow")
    return sorted(found)


def by_name_and_place(line):
    name = line.split()[-1 if line.startswith("typedef") else 1]
    number = re.search(r" (\d+)\b", line)
    return re.split(r"[.:]", name)[0], line.split()[0], int(number[1]) if number else 0, line


if __name__ == "__main__":
    old, new = recorded(), describe()
    if faults := breaks(old, new):
        sys.exit("\n".join(faults))
    RECORD.write_text("".join(f"{line}\n" for line in sorted(old | new, key=by_name_and_place)))
