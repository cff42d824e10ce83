"""The structure of a PTX module: its variables, its functions and their statements."""

import re

from tests.support.rig.ptx.instructions import Instruction
from tests.support.rig.ptx.operands import TYPE_BYTES, Scope, c_name, c_type, elements, split_list

_IGNORED = re.compile(r"//.*|^\s*\.(?:version|target|address_size|loc|file)\b.*", re.MULTILINE)
_LINKAGE = r"(?:\.(?:visible|weak|extern)\s+)*"
_FUNCTION = re.compile(
    rf"""\s*(?P<linkage>{_LINKAGE}) \.(?P<kind>entry|func) \s* (?P<result>\([^)]*\))?
    \s* (?P<name>[\w$]+) \s* (?P<parameters>\([^)]*\))? (?P<directives>[^{{;]*) (?P<end>[{{;])""",
    re.VERBOSE,
)
_VARIABLE = re.compile(
    rf"""{_LINKAGE} \.(?P<space>shared|global|const|local|param) \s+
    (?:\.align\s+(?P<alignment>\d+)\s+)? \.(?P<kind>\w+) \s+
    (?:\.ptr\s+(?:\.\w+\s+)?\.align\s+\d+\s+)?
    (?P<name>[\w$%]+) (?:\[(?P<length>\d*)\])? \s* (?:=\s*(?P<values>.*))?""",
    re.VERBOSE | re.DOTALL,
)
_TOKEN = re.compile(r"\s*(?:(?P<brace>[{}])|(?P<label>[\w$]+):(?!:)|(?P<statement>[^;]+);)")
_BRACE = re.compile(r"[{}]")
_SYNCHRONISING = re.compile(r"\b(?:bar|barrier|shfl|vote|match|redux|mma)\.")


def translate(ptx):
    """The module as C."""
    text = _IGNORED.sub("", ptx).rstrip()
    scope, lines, position = Scope(), ['#include "prelude.h"'], 0
    callees_synchronise = False
    while position < len(text):
        header = _FUNCTION.match(text, position)
        if header is None:
            end = text.index(";", position)
            lines.append(_variable(text[position:end].strip(), scope))
            position = end + 1
            continue
        position = _end_of_body(text, header.end()) if header["end"] == "{" else header.end()
        body = text[header.end() : position - 1]
        own = Scope(dict(scope.addresses), dict(scope.shared))
        synchronises = callees_synchronise or bool(_SYNCHRONISING.search(body))
        if header["kind"] == "entry":
            lines += _kernel(header, body, own, synchronises)
        else:
            lines += _device_function(header, body, own)
            callees_synchronise = synchronises
    return "\n".join(lines)


def _end_of_body(text, start):
    depth = 1
    for brace in _BRACE.finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return brace.end()
    raise SyntaxError("a function does not end")


def _size(variable):
    return TYPE_BYTES[variable["kind"]] * int(variable["length"] or 1)


def _variable(declaration, scope):
    variable = _VARIABLE.fullmatch(declaration)
    name, kind, space = variable["name"], variable["kind"], variable["space"]
    alignment = int(variable["alignment"] or TYPE_BYTES[kind])
    if space == "shared":
        if variable["length"] == "":
            scope.addresses[name] = "thread->dynamic_start"
        else:
            scope.shared[name] = (alignment, _size(variable))
        return ""
    scope.addresses[name] = f"(u64){c_name(name)}"
    values = ""
    if variable["values"]:
        kind = kind.replace("f", "b")  # Floats are given by their bits.
        items = elements(re.sub(r"generic\(([^)]*)\)", r"\1", variable["values"]))
        values = f" = {{{', '.join(scope.value(item, kind) for item in items)}}}"
    storage = "static " if space in ("global", "const") else ""
    array = f"{c_name(name)}[{variable['length'] or 1}]"
    return f"{storage}{c_type(kind)} {array} __attribute__((aligned({alignment}))){values};"


def _parameters(header, scope):
    """A function's result and then its parameters, all of which it gets by address."""
    lists = filter(None, (header["result"], header["parameters"]))
    found = [_VARIABLE.fullmatch(item) for text in lists for item in elements(text)]
    scope.addresses |= {each["name"]: f"(u64){c_name(each['name'])}" for each in found}
    return found


def _kernel(header, body, scope, synchronises):
    name, parameters = header["name"], _parameters(header, scope)
    bound = re.search(r"\.maxntid\s+(\d+)", header["directives"])
    sizes = "".join(f"{_size(each)}, " for each in parameters)
    return [
        f"static void {c_name(name)}(const Thread* thread, u8** arguments) {{",
        *(f"u8* {c_name(each['name'])} = arguments[{i}];" for i, each in enumerate(parameters)),
        *_statements(body, scope),
        "}",
        f'const Kernel kernel_{name} = {{"{name}", {c_name(name)}, {scope.shared_bytes},',
        f"{bound[1] if bound else 1024}, {synchronises:d}, {len(parameters)},",
        f"(int[]){{{sizes}}}}};",
    ]


def _device_function(header, body, scope):
    parameters = "".join(f", u8* {c_name(each['name'])}" for each in _parameters(header, scope))
    signature = f"static void {c_name(header['name'])}(const Thread* thread{parameters})"
    if "extern" in header["linkage"]:
        return [f'{signature} {{ rig_fault("a call of {header["name"]}"); }}']
    if header["end"] == ";":
        return [f"{signature};"]
    lines = [f"{signature} {{", *_statements(body, scope), "}"]
    if scope.shared_bytes:
        raise NotImplementedError("static shared memory in a function that is not inlined")
    return lines


def _statements(body, scope):
    used, label = set(re.findall(r"[%\w$]+", body)), None
    yield "u64 carry = 0;"
    for token in _TOKEN.finditer(body):
        statement = (token["statement"] or "").strip()
        if token["brace"]:
            yield token["brace"]
        elif token["label"]:
            label = token["label"]
            yield f"{c_name(label)}:;"
        elif statement.startswith(".branchtargets"):
            scope.branch_targets[label] = split_list(statement.removeprefix(".branchtargets"))
        elif statement.startswith(".reg"):
            yield from _registers(statement, scope, used)
        elif not statement.startswith("."):
            yield Instruction(statement, scope).to_c()
        elif not statement.startswith(".pragma"):
            yield _variable(statement, scope)


def _registers(declaration, scope, used):
    kind, items = re.fullmatch(r"\.reg\s*\.(\w+)\s+(.*)", declaration, re.DOTALL).groups()
    for item in split_list(items):
        prefix, _, count = item.rstrip(">").partition("<")
        names = [f"{prefix}{i}" for i in range(int(count))] if count else [prefix]
        if names := [name for name in names if name in used]:
            scope.register_bytes |= dict.fromkeys(names, TYPE_BYTES[kind])
            yield f"Register {', '.join(map(c_name, names))};"
