"""A small language for vectors and loops, which writes LLVM's code as its expressions are run."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from llvmlite import ir

INT8, INT16, INT32, INT64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
FLOAT32, FLOAT64 = ir.FloatType(), ir.DoubleType()
ELEMENTS = {"bool": INT8, "uint8": INT8, "int8": INT8, "int32": INT32, "int64": INT64}
ELEMENTS |= {"float32": FLOAT32, "float64": FLOAT64}


def _operator(on_integers: str, on_floats: str = "") -> Any:
    def apply(self: "Value", other: Any) -> "Value":
        left, right = self.matched(other)
        method = getattr(self.code, on_floats if left.is_float else on_integers)
        return Value(self.code, method(left.raw, right.raw))

    return apply


class Value:
    """A number or a vector in the generated code. Numbers beside a vector are broadcast."""

    def __init__(self, code: "Code", raw: Any) -> None:
        self.code, self.raw = code, raw
        self.lanes: int | None = getattr(raw.type, "count", None)
        self.element = raw.type.element if self.lanes else raw.type
        self.is_float = self.element in (FLOAT32, FLOAT64)

    __add__ = __radd__ = _operator("add", "fadd")
    __mul__ = __rmul__ = _operator("mul", "fmul")
    __sub__, __truediv__ = _operator("sub", "fsub"), _operator("", "fdiv")
    __floordiv__ = _operator("sdiv")
    __and__, __or__, __xor__ = _operator("and_"), _operator("or_"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("lshr")

    def __lt__(self, other: Any) -> "Value":
        left, right = self.matched(other)
        compare = self.code.fcmp_ordered if left.is_float else self.code.icmp_signed
        return Value(self.code, compare("<", left.raw, right.raw))

    def is_number(self) -> "Value":
        """Mark the lanes that are not NaN."""
        return Value(self.code, self.code.fcmp_ordered("==", self.raw, self.raw))

    def matched(self, other: Any) -> tuple["Value", "Value"]:
        """Return both operands with the same type."""
        if not isinstance(other, Value):
            other = self.code.constant(other, self.element)
        return self.broadcast(other.lanes), other.broadcast(self.lanes)

    def broadcast(self, lanes: int | None) -> "Value":
        if self.lanes or not lanes:
            return self
        first = self.code.insert_element(
            ir.VectorType(self.element, lanes)(None), self.raw, INT32(0)
        )
        return Value(self.code, first).pick([0] * lanes)

    def pick(self, lanes: Any) -> "Value":
        order = ir.VectorType(INT32, len(lanes))(list(lanes))
        return Value(self.code, self.code.shuffle_vector(self.raw, self.raw, order))

    def to(self, element: Any) -> "Value":
        """Convert each lane. Floats are truncated to integers, and integers are only widened."""
        if element in (FLOAT32, FLOAT64):
            method = ("fpext" if element == FLOAT64 else "fptrunc") if self.is_float else "sitofp"
        else:
            method = "fptosi" if self.is_float else "sext"
        kind = ir.VectorType(element, self.lanes) if self.lanes else element
        return Value(self.code, getattr(self.code, method)(self.raw, kind))

    def sum(self) -> "Value":
        """Add up the lanes, by halves."""
        assert self.lanes
        if self.lanes == 1:
            return Value(self.code, self.code.extract_element(self.raw, INT32(0)))
        half = self.lanes // 2
        halved: Value = self.pick(range(half)) + self.pick(range(half, self.lanes))
        return halved.sum()

    def apply(self, name: str, *others: Any) -> "Value":
        """Apply one of LLVM's functions, such as sqrt, floor, fabs or fmuladd."""
        operands = [self.matched(other)[1].raw for other in others]
        return self.code.intrinsic(name, [self.raw.type], self.raw.type, self.raw, *operands)


def where(condition: Value, chosen: Value, otherwise: Any) -> Value:
    chosen, otherwise = chosen.matched(otherwise)
    return Value(chosen.code, chosen.code.select(condition.raw, chosen.raw, otherwise.raw))


def minimum(first: Value, second: Any) -> Value:
    return where(first < second, first, second)


def maximum(first: Value, second: Any) -> Value:
    first, second = first.matched(second)
    return where(second < first, first, second)


def transposed(square: list[Value]) -> list[Value]:
    """Return the columns of as many vectors as each has lanes, by repeated perfect shuffles."""
    code, lanes = square[0].code, len(square)
    woven = [lane + side for lane in range(lanes) for side in (0, lanes)]
    halves = [ir.VectorType(INT32, lanes)(part) for part in (woven[:lanes], woven[lanes:])]
    for _ in range(lanes.bit_length() - 1):
        pairs = zip(square[: lanes // 2], square[lanes // 2 :], strict=True)
        square = [
            Value(code, code.shuffle_vector(a.raw, b.raw, half))
            for a, b in pairs
            for half in halves
        ]
    return square


def multiply_add(left: Value, right: Value, total: Value) -> Value:
    """Return ``left * right + total``. An int32 lane holds two int16, whose products are added.

    LLVM turns the latter into one instruction: pmaddwd, or with VNNI, vpdpwssd.
    """
    left, right = left.matched(right)
    if left.is_float:
        return left.apply("fmuladd", right, total)
    assert left.lanes
    code, halves = left.code, 2 * left.lanes
    left, right = (
        Value(code, code.bitcast(x.raw, ir.VectorType(INT16, halves))).to(INT32)
        for x in (left, right)
    )
    products = left * right
    result: Value = products.pick(range(0, halves, 2)) + products.pick(range(1, halves, 2)) + total
    return result


class Memory:
    """An array, or a variable, in the generated code. Indices count its elements."""

    def __init__(self, code: "Code", pointer: Any, element: Any, dtype: str = "") -> None:
        self.code, self.pointer, self.element, self.dtype = code, pointer, element, dtype

    def __add__(self, index: Any) -> "Memory":
        offset = self.code.constant(index).raw
        pointer = self.code.gep(self.pointer, [offset], source_etype=self.element)
        return Memory(self.code, pointer, self.element, self.dtype)

    def __getitem__(self, index: Any) -> Value:
        place: Memory = self + index
        return place.load()

    def load(self, lanes: int | None = None, mask: Value | None = None) -> Value:
        """Read one element, or a vector. Lanes outside the mask are not touched, and give 0."""
        code, kind = self.code, ir.VectorType(self.element, lanes) if lanes else self.element
        if mask is None:
            raw = code.load(self.pointer, typ=kind, align=1)
        else:
            arguments = self.pointer, INT32(1), mask.raw, kind(None)
            raw = code.intrinsic("masked.load", [kind, self.pointer.type], kind, *arguments).raw
        if self.dtype == "bool":  # Any byte but 0 is True, and Pillow's is 255.
            raw = code.icmp_unsigned("!=", raw, kind(None))
        unsigned = self.dtype in ("bool", "uint8")
        return Value(code, code.zext(raw, ir.VectorType(INT32, lanes)) if unsigned else raw)

    def store(self, value: Value) -> None:
        self.code.store(value.raw, self.pointer, align=1)

    def prefetch(self) -> None:
        """Start to bring this line into the cache. Any address is harmless."""
        for_reading, nearest_cache, data = INT32(0), INT32(3), INT32(1)
        arguments = self.pointer, for_reading, nearest_cache, data
        self.code.intrinsic("prefetch", [self.pointer.type], ir.VoidType(), *arguments)

    def add(self, value: Value) -> None:
        self.store(self.load(value.lanes) + value)


class Matrix(NamedTuple):
    """Contiguous rows that may lie any distance apart."""

    values: Memory
    n_rows: Value
    n_columns: Value
    row_step: Value

    def part(self, first: Value, length: int) -> "Matrix":
        """Return up to `length` rows, from `first` on."""
        n_rows = minimum(self.n_rows - first, length)
        return self._replace(values=self.values + first * self.row_step, n_rows=n_rows)

    def run(self, first: Value, length: int) -> tuple[list[Memory], list[Value]]:
        """Return some rows, and whether each exists. The last row stands in for those past it."""
        rows = [first + i for i in range(length)]
        starts = [self.values + minimum(row, self.n_rows - 1) * self.row_step for row in rows]
        return starts, [row < self.n_rows for row in rows]


class Code(ir.IRBuilder):  # type: ignore[misc]
    """One function being written, for vectors of `lanes` 32-bit values."""

    def __init__(self, name: str, dtypes: list[str | None], lanes: int) -> None:
        """Each parameter is an array of the given dtype, or else an integer."""
        kinds = [INT64 if dtype is None else ir.PointerType() for dtype in dtypes]
        function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), kinds), name)
        super().__init__(function.append_basic_block())
        self.lanes = lanes
        self.parameters: list[Any] = [
            Value(self, raw) if dtype is None else Memory(self, raw, ELEMENTS[dtype], dtype)
            for raw, dtype in zip(function.args, dtypes, strict=True)
        ]

    def constant(self, number: Any, element: Any = INT64, lanes: int | None = None) -> Value:
        if isinstance(number, Value):
            return number
        return Value(self, element(number)).broadcast(lanes)

    def variable(self, first: Value) -> Memory:
        with self.goto_entry_block():
            memory = Memory(self, self.alloca(first.raw.type), first.raw.type)
        memory.store(first)
        return memory

    def intrinsic(self, name: str, variant: list[Any], result: Any, *arguments: Any) -> Value:
        name = ".".join(["llvm", name, *map(_mangled, variant)])
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        function = self.module.globals.get(name) or ir.Function(self.module, signature, name)
        return Value(self, self.call(function, arguments))

    @contextmanager
    def loop(self, start: Any, stop: Any, step: Any = 1) -> Iterator[Value]:
        """Run the body for each index in ``range(start, stop, step)``."""
        counter = self.variable(self.constant(start))
        head, body, end = (self.append_basic_block() for _ in range(3))
        self.branch(head)
        self.position_at_end(head)
        index = counter.load()
        self.cbranch((index < stop).raw, body, end)
        self.position_at_end(body)
        yield index
        counter.store(index + step)
        self.branch(head)
        self.position_at_end(end)

    def vectors(self, length: Value, element: Any) -> Iterator[tuple[Value, Value | None]]:
        """Loop over `length` values by vectors. Yield each one's start, and the mask to load it.

        AVX2 cannot mask bytes quickly, so for those the body is also written without a mask.
        """
        unmasked = length // self.lanes * self.lanes if element == INT8 else 0
        if element == INT8:
            with self.loop(0, unmasked, self.lanes) as start:
                yield start, None
        with self.loop(unmasked, length, self.lanes) as start:
            places = Value(self, ir.VectorType(INT32, self.lanes)(list(range(self.lanes))))
            left = minimum(length - start, self.lanes)
            yield start, places < Value(self, self.trunc(left.raw, INT32))


def _mangled(kind: Any) -> str:
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{kind.element.intrinsic_name}"
    return str(kind.intrinsic_name)
