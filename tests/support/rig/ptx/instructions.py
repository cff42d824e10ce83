"""One PTX instruction as a C statement, by the meanings in NVIDIA's "PTX ISA".

An approximate instruction gives the exact result. One that is not listed here raises.
"""

from tests.support.rig.ptx.operands import TYPE_BYTES, c_name, c_type, elements, split_list

_TRANSLATORS = {}
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^"}
_RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_RELATIONS |= {"lo": "<", "ls": "<=", "hi": ">", "hs": ">="}

# Formulas of the source operands {1}, {2}, ...; {f} ends the name of a float32 function.
_FLOAT_FORMULAS = {
    **{name: f"{{1}} {_OPERATORS[name]} {{2}}" for name in ("add", "sub", "mul", "div")},
    **dict.fromkeys(("fma", "mad"), "__builtin_fma{f}({1}, {2}, {3})"),
    **{name: f"__builtin_{name}({{1}})" for name in ("sqrt", "sin", "cos", "tanh")},
    "min": "__builtin_fmin({1}, {2})",
    "max": "__builtin_fmax({1}, {2})",
    "copysign": "__builtin_copysign{f}({2}, {1})",
    "abs": "__builtin_fabs{f}({1})",
    "neg": "-{1}",
    "rcp": "1 / {1}",
    "rsqrt": "1 / __builtin_sqrt({1})",
    "ex2": "__builtin_exp2({1})",
    "lg2": "__builtin_log2({1})",
}
_INTEGER_FORMULAS = {
    **{name: f"{{1}} {_OPERATORS[name]} {{2}}" for name in ("add", "sub", "and", "or", "xor")},
    # A card does not trap on a divisor of 0 or -1.
    "div": "{2} == 0 ? -1 : {signed} && {2} == -1 ? -{1} : {1} / {2}",
    "rem": "{2} == 0 ? -1 : {signed} && {2} == -1 ? 0 : {1} % {2}",
    "min": "{1} < {2} ? {1} : {2}",
    "max": "{1} > {2} ? {1} : {2}",
    "abs": "{1} < 0 ? -{1} : {1}",
    "neg": "-{1}",
    "brev": "reverse_bits({1}, {bits})",
    "bfe": "extract_bits({1}, {2}, {3}, {bits}, {signed})",
    "bfi": "insert_bits({1}, {2}, {3}, {4}, {bits})",
    "prmt": "permute_bytes({1}, {2}, {3})",
    "lop3": "look_up_bits({1}, {2}, {3}, {4})",
}


class Instruction:
    """`@guard opcode.modifier.type operand, ...`, whose first operand is usually its result."""

    def __init__(self, text, scope):
        self.text, self.scope, self.guard = text, scope, None
        if text[0] == "@":
            self.guard, text = text[1:].split(None, 1)
        name, *rest = text.split(None, 1)
        self.opcode, *self.modifiers = name.split(".")
        self.operands = split_list(rest[0]) if rest else []
        self.types = [modifier for modifier in self.modifiers if modifier in TYPE_BYTES]
        self.type = self.types[-1] if self.types else None
        self.bits = 8 * TYPE_BYTES.get(self.type, 0)

    def to_c(self):
        try:
            if self.opcode in _TRANSLATORS and not self._is_float_arithmetic():
                code = _TRANSLATORS[self.opcode](self)
            else:
                code = _formula(self)
        except Exception as error:
            raise NotImplementedError(f"the PTX instruction {self.text!r}") from error
        condition = f"if ({self.scope.value(self.guard, 'pred')}) " if self.guard else ""
        return f"{condition}{{{code}}}"

    def _is_float_arithmetic(self):
        return self.opcode in _FLOAT_FORMULAS and self.type[0] == "f"

    def has(self, modifier):
        return modifier in self.modifiers

    def choice(self, options):
        """The value for the first modifier that is among the options' keys, or None."""
        return next((options[name] for name in self.modifiers if name in options), None)

    def source(self, index, kind=None):
        kind = kind or self.type
        return self._flushed(self.scope.value(self.operands[index], kind), kind)

    def assign(self, expression, kind=None, target=None):
        kind, target = kind or self.type, target or self.operands[0]
        if target == "_":
            return f"(void)({expression});"
        if self.has("sat") and kind[0] == "f":
            expression = f"__builtin_fmin(__builtin_fmax({expression}, 0), 1)"
        return f"{c_name(target)}.{c_type(kind)} = {self._flushed(expression, kind)};"

    def assign_extended(self, expression, kind, target):
        """Loads and conversions fill a register that is wider than their type."""
        if kind[0] == "f":
            return self.assign(expression, kind, target)
        widest = "s64" if kind[0] == "s" else "u64"
        return self.assign(f"({c_type(kind)})({expression})", widest, target)

    def assign_pair(self, value, predicate):
        """To a result `d` or `d|p`."""
        first, _, second = self.operands[0].partition("|")
        kind = "pred" if self.opcode == "setp" else self.type
        return self.assign(value, kind, first) + self.assign(predicate, "pred", second or "_")

    def pointer(self, index, count=1):
        """Declares `p`, for `count` values at the address in an operand."""
        address = self.scope.location(self.operands[index], is_shared=self.has("shared"))
        alignment = 1 if self.has("param") else count * self.bits // 8
        return f"{c_type(self.type)}* p = aligned({address}, {alignment});"

    def rounded(self, code):
        mode = self.choice({name: name for name in ("rm", "rp", "rz")})
        if mode is None:
            return code
        pins = "".join(f"PIN({c_name(name)});" for name in self.operands if name[0] == "%")
        return f"fesetround(ROUND_{mode}); {pins} {code} {pins} fesetround(ROUND_rn);"

    def _flushed(self, expression, kind):
        return f"ftz({expression})" if kind == "f32" and self.has("ftz") else expression


def _translates(*opcodes):
    def register(translator):
        _TRANSLATORS.update(dict.fromkeys(opcodes, translator))
        return translator

    return register


def _formula(it):
    sources = [None, *map(it.source, range(1, len(it.operands)))]
    if it.type[0] == "f":
        formula = _FLOAT_FORMULAS[it.opcode].format(*sources, f="f" * (it.type == "f32"))
        return it.rounded(it.assign(formula))
    if it.has("cc"):
        return _with_carry(it)
    assert it.modifiers == [it.type], "an unknown modifier"
    signed = int(it.type[0] == "s")
    return it.assign(_INTEGER_FORMULAS[it.opcode].format(*sources, bits=it.bits, signed=signed))


# Control


@_translates("ret", "exit")
def _return(it):
    return "return;"


@_translates("trap")
def _trap(it):
    return 'rig_fault("a trap");'


@_translates("membar", "fence", "prefetch")
def _nothing(it):
    return ""


@_translates("bra")
def _branch(it):
    return f"goto {c_name(it.operands[0])};"


@_translates("brx")
def _indexed_branch(it):
    labels = enumerate(it.scope.branch_targets[it.operands[1]])
    cases = "".join(f"case {index}: goto {c_name(label)};" for index, label in labels)
    return f"switch ({it.source(0, 'u32')}) {{{cases}}}"


@_translates("call")
def _call(it):
    (function,) = (operand for operand in it.operands if operand[0] != "(")
    names = [name for operand in it.operands if operand[0] == "(" for name in elements(operand)]
    return f"{c_name(function)}(thread{''.join(f', (u8*){c_name(name)}' for name in names)});"


# Memory


@_translates("ld", "ldu")
def _load(it):
    targets = elements(it.operands[0])
    loads = (it.assign_extended(f"p[{i}]", it.type, target) for i, target in enumerate(targets))
    return it.pointer(1, len(targets)) + "".join(loads)


@_translates("st")
def _store(it):
    values = [it.scope.value(operand, it.type) for operand in elements(it.operands[1])]
    stores = (f"p[{i}] = {value};" for i, value in enumerate(values))
    return it.pointer(0, len(values)) + "".join(stores)


@_translates("cvta")
def _convert_address(it):
    if not it.has("shared"):
        return it.assign(it.source(1))
    if it.has("to"):
        return it.assign(f"{it.source(1)} - (u64)thread->shared")
    return it.assign(f"(u64)thread->shared + (s32){it.source(1)}")


@_translates("atom", "red")
def _atomic(it):
    """One thread runs at a time."""
    if it.opcode == "red":
        it.operands.insert(0, "_")
    given, last = it.source(2), it.source(-1)
    updates = {name: f"old {_OPERATORS[name]} {given}" for name in ("add", "and", "or", "xor")}
    updates["min"] = f"{given} < old ? {given} : old"
    updates["max"] = f"{given} > old ? {given} : old"
    updates["exch"], updates["cas"] = given, f"old == {given} ? {last} : old"
    update = f"{c_type(it.type)} old = *p; *p = {it.choice(updates)};"
    return it.pointer(1) + update + it.assign("old")


# Moves, conversions and comparisons


@_translates("mov")
def _move(it):
    targets, parts = map(elements, it.operands)
    width = it.bits // max(len(targets), len(parts))
    if len(targets) > 1:
        unpacked = (
            it.assign(f"whole >> {i * width}", f"u{width}", target)
            for i, target in enumerate(targets)
        )
        return f"u64 whole = {it.source(1)};" + "".join(unpacked)
    if len(parts) > 1:
        values = (it.scope.value(part, f"u{width}") for part in parts)
        return it.assign(" | ".join(f"(u64){each} << {i * width}" for i, each in enumerate(values)))
    return it.assign(it.source(1))


@_translates("cvt")
def _convert(it):
    to, origin = it.types
    value = it.source(1, origin)
    if whole := it.choice({"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}):
        value = f"__builtin_{whole}({value})"
    if to[0] == "f":
        return it.rounded(it.assign(f"({to}){value}", to))
    if origin[0] != "f" and not it.has("sat"):
        return it.assign_extended(value, to, it.operands[0])
    bits = 8 * TYPE_BYTES[to]
    low, high = (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if to[0] == "s" else (0, 2**bits - 1)
    for_nan = 2 ** (bits - 1) if origin == "f64" or bits == 64 else 0
    clamped = (
        f"x != x ? ({to}){for_nan}ull : x <= {low}.0L ? ({to}){low}ull"
        f" : x >= {high}.0L ? ({to}){high}ull : ({to})x"
    )
    return f"long double x = {value};" + it.assign_extended(clamped, to, it.operands[0])


@_translates("setp", "set")
def _compare(it):
    a, b, relation = it.source(1), it.source(2), it.modifiers[0]
    unordered = f"({a} != {a} || {b} != {b})"
    if relation in ("nan", "num"):
        holds = "!" * (relation == "num") + unordered
    elif relation.endswith("u"):
        holds = f"({a} {_RELATIONS[relation[:2]]} {b} || {unordered})"
    elif relation == "ne" and it.type[0] == "f":
        holds = f"({a} < {b} || {a} > {b})"
    else:
        holds = f"({a} {_RELATIONS[relation]} {b})"
    operator = it.choice(_OPERATORS)
    joined = f"{operator} {it.source(3, 'pred')}" if operator else ""
    if it.opcode == "set":
        truth = 1 if it.types[0][0] == "f" else -1
        return it.assign(f"({holds} {joined}) ? {truth} : 0", it.types[0])
    if "|" not in it.operands[0]:
        return it.assign(f"{holds} {joined}", "pred")
    return f"u8 yes = {holds} {joined}, no = !{holds} {joined};" + it.assign_pair("yes", "no")


@_translates("selp")
def _select(it):
    return it.assign(f"{it.source(3, 'pred')} ? {it.source(1)} : {it.source(2)}")


@_translates("testp")
def _classify(it):
    tests = {"finite": "!!__builtin_isfinite", "infinite": "!!__builtin_isinf"}
    tests |= {"number": "!__builtin_isnan", "notanumber": "!!__builtin_isnan"}
    return it.assign(f"{tests[it.modifiers[0]]}({it.source(1)})", "pred")


# Threads together


@_translates("bar", "barrier")
def _barrier(it):
    if it.has("warp"):
        return f"rig_warp(WARP_SYNC, {it.source(0, 'u32')}, 0, 0);"
    assert it.operands == ["0"], "only __syncthreads is known"
    return "rig_barrier();"


@_translates("shfl")
def _shuffle(it):
    lanes = {"up": "lane - b", "down": "lane + b", "bfly": "lane ^ b"}
    lanes["idx"] = "(lane & segment) | (b & ~segment)"
    return (
        f"int lane = thread->lane, b = {it.source(2)} & 31, c = {it.source(3)};"
        "int segment = c >> 8 & 31, bound = (lane & segment) | (c & 31 & ~segment);"
        f"int from = {it.choice(lanes)}, is_valid = from {'>=' if it.has('up') else '<='} bound;"
    ) + it.assign_pair(
        f"rig_warp(WARP_SHUFFLE, {it.source(4)}, {it.source(1)}, is_valid ? from : lane)",
        "is_valid",
    )


@_translates("vote")
def _vote(it):
    vote = "!" * it.has("all") + it.source(1, "pred")
    test = {"ballot": "", "any": "!= 0", "all": "== 0"}[it.modifiers[1]]
    return it.assign(f"rig_warp(WARP_BALLOT, {it.source(2, 'u32')}, {vote}, 0) {test}")


@_translates("match")
def _match(it):
    assert it.has("any")
    return it.assign(f"rig_warp(WARP_MATCH, {it.source(2, 'u32')}, {it.source(1)}, 0)", "u32")


@_translates("redux")
def _reduce(it):
    updates = {name: f"all {_OPERATORS[name]} one" for name in ("add", "and", "or", "xor")}
    updates |= {name: _INTEGER_FORMULAS[name].format(None, "all", "one") for name in ("min", "max")}
    return (
        f'if ({it.source(2, "u32")} != ~0u) rig_fault("redux is known only for whole warps");'
        f"{c_type(it.type)} all = {it.source(1)}; for (int step = 16; step; step /= 2) {{"
        f"{c_type(it.type)} one = rig_warp(WARP_SHUFFLE, ~0u, all, thread->lane ^ step);"
        f"all = {it.choice(updates)};}}"
    ) + it.assign("all")


@_translates("mma")
def _multiply_fragments(it):
    assert it.modifiers[3:] == ["row", "col", "f32", "f16", "f16", "f32"]
    a, b, sums = (
        ", ".join(it.scope.value(name, kind) for name in elements(operand))
        for operand, kind in zip(it.operands[1:], ("u32", "u32", "f32"), strict=True)
    )
    depth = {"m16n8k8": 8, "m16n8k16": 16}[it.modifiers[2]]
    code = f"u32 a[] = {{{a}}}, b[] = {{{b}}}; f32 c[] = {{{sums}}};"
    code += f"rig_multiply(c, a, b, {depth});"
    targets = enumerate(elements(it.operands[0]))
    return code + "".join(it.assign(f"c[{i}]", "f32", target) for i, target in targets)


@_translates("activemask")
def _active_mask(it):
    """Lanes may always run apart."""
    return it.assign("1u << thread->lane")


# Integers


def _product(it):
    doubled = f"{'s' if it.type[0] == 's' else 'u'}{2 * it.bits}"
    if it.has("lo"):
        return f"{it.source(1)} * {it.source(2)}", it.type
    product = f"({doubled}){it.source(1)} * {it.source(2)}"
    return (product, doubled) if it.has("wide") else (f"({product} >> {it.bits})", it.type)


@_translates("mul", "mad")
def _multiply(it):
    if it.has("cc"):
        return _with_carry(it)
    product, kind = _product(it)
    return it.assign(f"{product} + {it.source(3, kind)}" if it.opcode == "mad" else product, kind)


@_translates("addc", "subc", "madc")
def _with_carry(it):
    is_product = it.opcode.startswith("mad")
    a, b = (_product(it)[0], it.source(3)) if is_product else (it.source(1), it.source(2))
    sign = "-" if it.opcode.startswith("sub") else "+"
    carry = "carry" if it.opcode.endswith("c") else "0"
    total = f"u128 x = (u128)(u{it.bits})({a}) {sign} (u{it.bits}){b} {sign} {carry};"
    return total + it.assign("x") + (f"carry = x >> {it.bits} & 1;" if it.has("cc") else "")


@_translates("not")
def _not(it):
    return it.assign(("!" if it.type == "pred" else "~") + it.source(1))


@_translates("shl", "shr")
def _shift(it):
    value, count = it.source(1), it.source(2, "u32")
    keeps_sign = it.opcode == "shr" and it.type[0] == "s"
    past_width = f"{value} >> {it.bits - 1}" if keeps_sign else "0"
    operator = "<<" if it.opcode == "shl" else ">>"
    return it.assign(f"{count} >= {it.bits} ? {past_width} : {value} {operator} {count}")


@_translates("shf")
def _funnel_shift(it):
    pair, count = f"((u64){it.source(2)} << 32 | {it.source(1)})", it.source(3)
    count = f"({count} & 31)" if it.has("wrap") else f"({count} > 32 ? 32 : {count})"
    return it.assign(f"{pair} << {count} >> 32" if it.has("l") else f"{pair} >> {count}")


@_translates("popc")
def _count_ones(it):
    return it.assign(f"__builtin_popcountll({it.source(1)})", "u32")


@_translates("clz", "bfind")
def _highest_bit(it):
    assert it.type[0] != "s"
    zeros = f"(__builtin_clzll({it.source(1)}) - {64 - it.bits})"
    if it.opcode == "clz":
        return it.assign(f"{it.source(1)} ? {zeros} : {it.bits}", "u32")
    place = zeros if it.has("shiftamt") else f"{it.bits - 1} - {zeros}"
    return it.assign(f"{it.source(1)} ? {place} : -1", "u32")
