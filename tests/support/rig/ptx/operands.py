"""PTX's types, names and operands, as C expressions."""

import re
from dataclasses import dataclass, field

TYPE_BYTES = {"pred": 1} | {
    f"{kind}{8 * size}": size for kind in "busf" for size in (1, 2, 4, 8, 16)
}
_SPECIAL = {
    **{
        f"%{name}.{axis}": f"thread->{name}[{index}]"
        for name in ("tid", "ntid", "ctaid", "nctaid")
        for index, axis in enumerate("xyz")
    },
    "%laneid": "thread->lane",
    "%dynamic_smem_size": "thread->dynamic_bytes",
    "%lanemask_lt": "((1u << thread->lane) - 1)",
    "%lanemask_le": "((2u << thread->lane) - 1)",
    "%lanemask_ge": "(~0u << thread->lane)",
    "%lanemask_gt": "(~1u << thread->lane)",
    "WARP_SZ": "32",
}
_LIST_ITEM = re.compile(r"(?:\{[^}]*\}|\([^)]*\)|[^,])+")


def c_name(name):
    return "v_" + name.replace("%", "P").replace("$", "S").replace(".", "_")


def c_type(kind):
    return "u8" if kind == "pred" else kind.replace("b", "u")


def split_list(text):
    """At the commas that no bracket encloses."""
    return [item.strip() for item in _LIST_ITEM.findall(text) if item.strip()]


def elements(operand):
    """Of a vector `{a, b}` or a list `(a, b)`. Anything else is its own one element."""
    return split_list(operand[1:-1]) if operand[0] in "{(" else [operand]


@dataclass
class Scope:
    """The names that one function can see."""

    addresses: dict[str, str] = field(default_factory=dict)
    shared: dict[str, tuple[int, int]] = field(default_factory=dict)
    """The alignment and size of shared variables, which get an offset when first used."""
    shared_bytes: int = 0
    register_bytes: dict[str, int] = field(default_factory=dict)
    branch_targets: dict[str, list[str]] = field(default_factory=dict)

    def address_of(self, name):
        if name not in self.addresses and name in self.shared:
            alignment, size = self.shared[name]
            offset = -(-self.shared_bytes // alignment) * alignment
            self.addresses[name], self.shared_bytes = str(offset), offset + size
        return self.addresses.get(name)

    def value(self, operand, kind):
        cast = f"({c_type(kind)})"
        if operand[0] == "!":
            return f"!{self.value(operand[1:], kind)}"
        if operand in _SPECIAL:
            return cast + _SPECIAL[operand]
        if width := {"0f": 32, "0d": 64}.get(operand[:2].lower()):
            bits = f"0x{operand[2:]}ull"
            return f"F{width}({bits})" if kind[0] == "f" else cast + bits
        if operand[0] in "-0123456789":
            if kind == "pred":
                return str(int(operand != "0"))
            return f"{cast}({operand.rstrip('U')}{'' if '.' in operand else 'ull'})"
        name, plus, offset = operand.partition("+")
        if address := self.address_of(name.strip()):
            return f"{cast}({address}{plus}{offset})"
        return f"{c_name(operand)}.{c_type(kind)}"

    def location(self, operand, *, is_shared):
        """The host address that `[base+offset]` stands for."""
        base, _, offset = (part.strip() for part in operand[1:-1].partition("+"))
        kind = "u32" if self.register_bytes.get(base) == 4 else "u64"
        address = f"{self.value(base, kind)} + ({offset or 0})"
        return f"(u64)thread->shared + (s32)({address})" if is_shared else address
