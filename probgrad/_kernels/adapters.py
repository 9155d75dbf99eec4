"""Build step: turn a family of plainly typed Cython functions into kernels with one calling convention.

Every ``cdef`` function in ``families/*.pyx`` whose name has no leading underscore is a kernel, and its
parameter list is its whole declaration. ``docs/architecture.md`` gives the rules. For each precision this
module writes an adapter ``int (void **operands, const Py_ssize_t *dims)``, which for an elementwise kernel
is also its loop, and it writes the table that tells Python what each kernel reads and writes.

``setup.py`` runs this file before the package can be imported, so it uses the standard library alone.
"""

import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass

INTEGERS = {f"{sign}int{bits}_t": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
DTYPES = {"float": "float32", "double": "float64", "boolean": "bool", **INTEGERS}
FUSED = {  # as in types.pxd
    "real": ["float", "double"],
    "number": ["float", "double", "int64_t"],
    "word": ["uint8_t", "uint16_t", "uint32_t", "uint64_t"],
    "anything": ["float", "double", *INTEGERS],
}

# The start of any function whose name has no leading underscore. It must go on as FUNCTION does.
PUBLIC = re.compile(r"^cdef [^#=:\n]*?\b(?!inline\b)([A-Za-z]\w*) *\(", re.M)
FUNCTION = re.compile(r"cdef (inline )?(\w+) ([a-z]\w*)\(((?:#.*\n|[^()#])*)\) noexcept nogil:(?: *# *(.*))?$", re.M)
REMARK = re.compile(r"#.*\b(?:scalars|ordinary|unrolled) *:.*")
PARAMETER = re.compile(r"(const )?(\w+)(\*?) (\w+)")
EXTENT = re.compile(r"\[(.*?)\](?: by \[(.*?)\])?(?: (scratch|updated))?")
VALUES = re.compile(r"(\w+)=(\d+)\.\.(\d+)")

# What one adapter is built for: a mask of an elementwise kernel's scalar inputs, or values of the unrolled dimensions.
Case = int | tuple[int, ...]


@dataclass
class Operand:
    name: str
    type: str
    role: str  # "in", "out", "updated", "scratch" or "generator"
    by_value: bool = False
    shape: tuple[str, ...] = ()
    strides: tuple[str, ...] | None = None


def _expressions(text: str) -> tuple[str, ...]:
    return tuple(part.strip() for part in re.split(r",(?![^(]*\))", text) if part.strip())


class Declaration:
    """One kernel, as read from its ``cdef`` line."""

    def __init__(self, inline: str, returns: str, name: str, parameters: str, remark: str) -> None:
        self.name, self.returns, self.elementwise = name, returns, bool(inline)
        self.parameters: list[str | Operand] = []  # a string names a dimension
        self.settings: list[str] = []  # inputs that are always one number
        for line in parameters.splitlines():
            code, _, comment = line.partition("#")
            self.parameters += [self._parameter(match, comment.strip()) for match in PARAMETER.finditer(code)]
        self.operands = [each for each in self.parameters if isinstance(each, Operand)]
        self.dims = [each for each in self.parameters if isinstance(each, str) and each != "ordinary"]
        if self.elementwise and returns != "void":
            self.operands.append(Operand("result", returns, "out"))
        self.inputs = [operand.name for operand in self.operands if operand.role == "in"]
        self.fused = next((operand.type for operand in self.operands if operand.type in FUSED), None)
        self.scalars: tuple[str, ...] = ()  # inputs that are often one number
        self.ordinary = ""  # a C condition, passed in as `bint ordinary`
        self.unrolled: dict[str, range] = {}  # dimensions, and the values for which each is a constant
        self._read_remark(remark)

    def _read_remark(self, remark: str) -> None:
        keyword, _, text = remark.partition(":")
        if keyword == "scalars":
            self.scalars = _expressions(text)
        elif keyword == "ordinary":
            self.ordinary = text.strip()
        elif keyword == "unrolled":
            self.unrolled = {name: range(int(low), int(high) + 1) for name, low, high in VALUES.findall(text)}
        understood = (self.scalars or self.ordinary) if self.elementwise else self.unrolled
        if remark and (not understood or REMARK.search(f"#{text}")):
            allowed = "one `scalars:` or `ordinary:`" if self.elementwise else "`unrolled: n=1..4`"
            raise self._fault(f"`# {remark}` would be ignored: this kind of kernel takes {allowed}")
        if self.unrolled and len(self.unrolled.keys() & self.dims) != len(_expressions(text)):
            raise self._fault("each part of `# unrolled:` gives a dimension and its values, as in n=1..4")
        if strangers := set(self.scalars) - (set(self.inputs) - set(self.settings)):
            raise self._fault(f"`# scalars:` names {', '.join(sorted(strangers))}, but takes only non-const inputs")
        if bool(self.ordinary) != ("ordinary" in self.parameters):
            raise self._fault("`bint ordinary` and the remark `# ordinary: <condition>` need each other")

    def _fault(self, problem: str) -> SyntaxError:
        return SyntaxError(f"kernel {self.name}: {problem}")

    def _parameter(self, match: re.Match[str], comment: str) -> str | Operand:
        const, kind, pointer, name = match.groups()
        if (kind == "Py_ssize_t" and not pointer) or (kind, name) == ("bint", "ordinary"):
            return name
        if kind == "bitgen_t":
            return Operand(name, kind, "generator")
        if const and not pointer:
            self.settings.append(name)
        if not pointer or self.elementwise:
            return Operand(name, kind, "out" if pointer else "in", by_value=not pointer)
        extent = EXTENT.match(comment)
        if extent is None:
            raise self._fault(f"give the shape of {name} in a comment, such as  # [rows, n]")
        shape, strides, role = extent.groups()
        steps = None if strides is None else _expressions(strides)
        return Operand(name, kind, "in" if const else role or "out", False, _expressions(shape), steps)

    def specialisations(self) -> list[str]:
        return FUSED[self.fused] if self.fused else [""]

    def masks(self) -> list[int]:
        """The sets of inputs, a bit each, for which a loop is built that reads one number in place of an array."""
        if not self.elementwise:
            return [0]
        choices: list[tuple[int, ...]] = [(0, 1 << self.inputs.index(name)) for name in self.scalars]
        choices += [(1 << self.inputs.index(name),) for name in self.settings]
        return sorted({*map(sum, itertools.product(*choices)), (1 << len(self.inputs)) - 1})

    def cases(self) -> list[Case]:
        return [*self.masks(), *(itertools.product(*self.unrolled.values()) if self.unrolled else ())]

    def concrete(self, kind: str, special: str) -> str:
        return special if kind == self.fused else kind

    def c_name(self, special: str) -> str:
        return f"pg_{self.name}_{special}"

    def adapter_name(self, special: str, case: Case) -> str:
        return f"{self.c_name(special)}_{case if isinstance(case, int) else 'at_' + '_'.join(map(str, case))}"

    def cython_wrapper(self, special: str) -> str:
        """One specialisation under a fixed C name, for the adapter to call."""
        names, typed = [], []
        for each in self.parameters:
            names.append(each if isinstance(each, str) else each.name)
            kind = "Py_ssize_t" if isinstance(each, str) else self.concrete(each.type, special)
            typed.append(f"{kind}{'' if isinstance(each, str) or each.by_value else '*'} {names[-1]}")
        name, returns = self.c_name(special), self.concrete(self.returns, special)
        call = f"{self.name}{f'[{special}]' if special else ''}({', '.join(names)})"
        header = f'cdef inline {returns} {name} "{name}"({", ".join(typed)}) noexcept nogil:'
        return f"{header}\n    {'' if returns == 'void' else 'return '}{call}\n"

    def c_adapter(self, special: str, case: Case) -> str:
        mask, constants = (case, {}) if isinstance(case, int) else (0, dict(zip(self.unrolled, map(str, case))))
        lines, values = [], {}
        for position, operand in enumerate(self.operands):
            kind, name = self.concrete(operand.type, special), f"p{position}"
            uniform = operand.role == "in" and mask >> self.inputs.index(operand.name) & 1
            if uniform or (operand.by_value and not self.elementwise):
                lines.append(f"const {kind} {name} = *({kind} *)operands[{position}];")
            else:
                lines.append(f"{kind} *{name} = ({kind} *)operands[{position}];")
                if self.elementwise:
                    name = f"{name}[i]" if operand.role == "in" else f"{name} + i"
            values[operand.name] = name
        values |= {name: f"dims[{position}]" for position, name in enumerate(self.dims)} | constants
        values["ordinary"] = "ORDINARY"
        arguments = [values[each if isinstance(each, str) else each.name] for each in self.parameters]
        call = f"{self.c_name(special)}({', '.join(arguments)})"
        if self.elementwise:
            statement = call if self.returns == "void" else f"*({values['result']}) = {call}"
            single = mask == (1 << len(self.inputs)) - 1
            loop = "const Py_ssize_t i = 0;" if single else "const Py_ssize_t n = dims[0]; PG_EACH(i, n)"
            if self.ordinary:
                condition = re.sub(r"\w+", lambda word: values.get(word[0], word[0]), self.ordinary)
                if not single:  # with the flag a constant, the rare case drops out and the loop vectorises
                    lines += [
                        f"Py_ssize_t count = 0; {{ {loop} count += {condition}; }}",
                        f"if (count == dims[0]) {{ {loop} {statement.replace('ORDINARY', '1')}; return 0; }}",
                    ]
                statement = statement.replace("ORDINARY", condition)
            lines += [f"{loop} {statement};", "return 0;"]
        else:
            lines.append(f"return {call};")
        header = f"static PG_FLATTEN int {self.adapter_name(special, case)}(void **operands, const Py_ssize_t *dims)"
        return header + " {\n    " + "\n    ".join(lines) + "\n}\n"

    def description(self) -> dict[str, object]:
        operands = [asdict(each) | {"type": DTYPES.get(each.type, each.type)} for each in self.operands]
        entries = [(DTYPES.get(special, ""), case) for special in self.specialisations() for case in self.cases()]
        described = {"elementwise": self.elementwise, "dims": self.dims, "operands": operands, "entries": entries}
        return described | ({"unrolled": list(self.unrolled)} if self.unrolled else {})


def _declarations(family: str, source: str) -> list[Declaration]:
    """The kernels of a source. What looks like a declaration and would have no effect is refused."""

    def fault(match: re.Match[str], problem: str) -> SyntaxError:
        line = source.count("\n", 0, match.start()) + 1
        return SyntaxError(f"{family}.pyx, line {line}: {problem}")

    headers = []
    for public in PUBLIC.finditer(source):
        header = FUNCTION.match(source, public.start())
        if header is None:
            form = f"cdef [inline] <type> {public[1].lower()}(...) noexcept nogil:"
            raise fault(public, f"declare a kernel as `{form}`, or begin a helper's name with an underscore")
        headers.append(header)
    read = {header.end() for header in headers if header[5]}
    for remark in REMARK.finditer(source):
        if remark.end() not in read:
            raise fault(remark, f"`{remark[0]}` would be ignored: it belongs after a kernel's `nogil:`, on that line")
    return [Declaration(*header.groups("")) for header in headers]


class Family:
    """The kernels of one ``.pyx`` file."""

    def __init__(self, name: str, source: str) -> None:
        self.name, self.source = name, source
        self.kernels = _declarations(name, source)
        self.vectorised = "# variants: baseline" not in source
        self.draws = "bitgen_t" in source

    def _entries(self) -> Iterator[tuple[Declaration, str, Case]]:
        for kernel in self.kernels:
            for special, case in itertools.product(kernel.specialisations(), kernel.cases()):
                yield kernel, special, case

    def cython_source(self) -> str:
        wrappers = [kernel.cython_wrapper(special) for kernel in self.kernels for special in kernel.specialisations()]
        table = json.dumps({kernel.name: kernel.description() for kernel in self.kernels})
        return "\n".join([
            self.source,
            f"from libc.stdint cimport {', '.join(INTEGERS)}",
            'cdef extern from *:\n    "static size_t pg_address(int);"\n    size_t pg_address(int)',
            *wrappers,
            f"TABLE = {table!r}",
            f"ADDRESSES = [pg_address(index) for index in range({len(list(self._entries()))})]\n",
        ])  # fmt: skip

    def c_source(self, variant: str) -> str:
        names = ", ".join(kernel.adapter_name(special, case) for kernel, special, case in self._entries())
        return "\n".join([
            f"#define PyInit_{self.name} PyInit_{self.name}_{variant}",
            f'#include "{self.name}.c"',
            '#include "compiler.h"',
            *(kernel.c_adapter(special, case) for kernel, special, case in self._entries()),
            f"static const pg_entry pg_entries[] = {{{names}}};",
            "static size_t pg_address(int index) { return (size_t)pg_entries[index]; }\n",
        ])  # fmt: skip
