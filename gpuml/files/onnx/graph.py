"""An ONNX graph under construction, written as array arithmetic."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
from onnx import AttributeProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from gpuml.runtime.backend import HostArray

ML_DOMAIN, ML_OPSET = "ai.onnx.ml", 3
OLDEST_OPSET, OPSET = 13, 17
_ML_OPERATORS = ("LabelEncoder", "TreeEnsembleRegressor")
_PREDICATES = ("Equal", "Greater", "GreaterOrEqual", "IsNaN", "Less")
_MAX_BYTES = 2**31 - 2**24  # of a protocol buffer, less room for the names and small nodes


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor in a graph. Numbers and arrays that meet it become constants of its dtype."""

    graph: "Graph"
    name: str
    dtype: Any

    __array_ufunc__ = None

    def apply(self, operator: str, *others: Any, **attributes: Any) -> "Value":
        """An operator whose inputs all have one dtype."""
        inputs = [self, *(self.graph.constant(other, self.dtype) for other in others)]
        dtype = bool if operator in _PREDICATES else self.dtype
        return self.graph.add(operator, inputs, [dtype], **attributes)[0]

    def __add__(self, other: Any) -> "Value":
        return self if _is_all(other, 0) else self.apply("Add", other)

    def __sub__(self, other: Any) -> "Value":
        return self if _is_all(other, 0) else self.apply("Sub", other)

    def __mul__(self, other: Any) -> "Value":
        return self if _is_all(other, 1) else self.apply("Mul", other)

    def __truediv__(self, other: Any) -> "Value":
        return self if _is_all(other, 1) else self.apply("Div", other)

    def __matmul__(self, other: Any) -> "Value":
        return self.apply("MatMul", other)

    def __gt__(self, other: Any) -> "Value":
        return self.apply("Greater", other)

    def __lt__(self, other: Any) -> "Value":
        return self.apply("Less", other)

    def __neg__(self) -> "Value":
        return self.apply("Neg")

    def astype(self, dtype: Any) -> "Value":
        if self.dtype == dtype:
            return self
        return self.graph.add("Cast", [self], [dtype], to=tensor_type(dtype))[0]

    def clip(self, low: Any, high: Any) -> "Value":
        with np.errstate(over="ignore"):
            return self.apply("Max", low).apply("Min", high)

    def where(self, chosen: Any, otherwise: Any) -> "Value":
        """For a mask. One of the two must be a `Value`."""
        dtype = (chosen if isinstance(chosen, Value) else otherwise).dtype
        sides = [self.graph.constant(side, dtype) for side in (chosen, otherwise)]
        return self.graph.add("Where", [self, *sides], [dtype])[0]

    def take(self, indices: Any, axis: int = 0) -> "Value":
        return self._indexed("Gather", indices, axis=axis)

    def columns(self, start: int, stop: int) -> "Value":
        return self.sliced([start], [stop], axis=1)

    def sliced(self, start: Any, stop: Any, axis: int) -> "Value":
        """The bounds are vectors of one integer."""
        return self._indexed("Slice", start, stop, [axis])

    def reshape(self, *shape: int) -> "Value":
        """A size of 0 keeps that axis as it is."""
        return self._indexed("Reshape", shape)

    def unsqueeze(self, axis: int) -> "Value":
        return self._indexed("Unsqueeze", [axis])

    def reduce(self, operator: str, axis: int, *, keepdims: bool = False) -> "Value":
        if operator == "ReduceSum" or self.graph.opset >= 18:
            return self._indexed(operator, [axis], keepdims=keepdims)
        return self.apply(operator, axes=[axis], keepdims=keepdims)

    def sum(self, axis: int, *, keepdims: bool = False) -> "Value":
        return self.reduce("ReduceSum", axis, keepdims=keepdims)

    def argmax(self) -> "Value":
        """In each row, the first of equals."""
        return self.graph.add("ArgMax", [self], [np.int64], axis=1, keepdims=0)[0]

    def _indexed(self, operator: str, *integers: Any, **attributes: Any) -> "Value":
        inputs = [self, *(self.graph.constant(item, np.int64) for item in integers)]
        return self.graph.add(operator, inputs, [self.dtype], **attributes)[0]

    def described(self, shape: Sequence[int | str | None] | None) -> ValueInfoProto:
        return helper.make_tensor_value_info(self.name, tensor_type(self.dtype), shape)


class Graph:
    """Its names begin with `prefix`, and its outputs of real numbers will be `output_type`."""

    def __init__(self, prefix: str, opset: int, output_type: Any) -> None:
        self.output_type = np.dtype(output_type)
        self.opset, self._prefix, self._numbers, self._n_bytes = opset, prefix, count(), 0
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []
        self._checks: list[Value] = []

    def value(self, dtype: Any, name: str | None = None) -> Value:
        return Value(self, name or f"{self._prefix}{next(self._numbers)}", np.dtype(dtype))

    def constant(self, content: Any, dtype: Any = None) -> Value:
        if isinstance(content, Value):
            return content
        array = np.asarray(content, dtype)
        self.reserve(array.nbytes)
        value = self.value(array.dtype)
        self._constants.append(numpy_helper.from_array(array, value.name))
        return value

    def reserve(self, n_bytes: int) -> None:
        self._n_bytes += n_bytes
        if self._n_bytes > _MAX_BYTES:
            raise ValueError("it would take more than the 2 GiB that an ONNX file can hold")

    def add(
        self, operator: str, inputs: Iterable[Value], dtypes: Iterable[Any], **attributes: Any
    ) -> list[Value]:
        """A node with an output for each of `dtypes`."""
        outputs = [self.value(dtype) for dtype in dtypes]
        names = [value.name for value in inputs], [value.name for value in outputs]
        domain = ML_DOMAIN if operator in _ML_OPERATORS else ""
        node = helper.make_node(operator, *names, name=outputs[0].name, domain=domain)
        for name, content in attributes.items():
            _set_attribute(node.attribute.add(name=name), content)
        self._nodes.append(node)
        return outputs

    def map_rows(
        self, rows: Value, width: int, body: Callable[[Value], Sequence[Value]]
    ) -> list[Value]:
        """`body` of each row in turn, with its results stacked. The row belongs to a subgraph."""
        inner = Graph(f"{self.value(bool).name}_", self.opset, self.output_type)
        inner.reserve(self._n_bytes)
        results = body(row := inner.value(rows.dtype))
        nodes, constants = inner.parts(results)
        outputs = [result.described(None) for result in results]
        graph = helper.make_graph(nodes, "row", [row.described([width])], outputs, constants)
        dtypes = [result.dtype for result in results]
        # ONNX Runtime cannot scan an empty batch, so that gets a row of zeros.
        n_rows = self.add("Shape", [rows], [np.int64])[0].take([0])
        padding = self.constant(np.zeros((1, width)), rows.dtype).sliced(n_rows, [1], axis=0)
        rows = concatenate([rows, padding], axis=0)
        stacked = self.add("Scan", [rows], dtypes, body=graph, num_scan_inputs=1)
        return [result.sliced([0], n_rows, axis=0) for result in stacked]

    def refuse(self, is_bad: Value, message: str) -> None:
        """Make a run fail if any of a mask is set. ONNX has no assertion, but an index out of
        bounds is an error, and runtimes report the name of its node."""
        n_bad = is_bad.astype(np.int64).apply("ReduceSum", keepdims=0)
        self._checks.append(self.constant([0]).take(n_bad))
        self._nodes[-1].name = f"{message} ({self._checks[-1].name})"

    def checked(self, value: Value) -> Value:
        """The same numbers, once every `refuse` has passed."""
        for zero in self._checks:
            value += zero.astype(value.dtype)
        return value

    def named(self, value: Value, name: str) -> Value:
        self._nodes.append(helper.make_node("Identity", [value.name], [name], f"{value.name}_out"))
        return self.value(value.dtype, name)

    def parts(self, outputs: Iterable[Value]) -> tuple[list[NodeProto], list[TensorProto]]:
        """The nodes and constants on which these outputs depend."""
        needed = {value.name for value in outputs}

        def needed_nodes() -> Iterator[NodeProto]:
            for node in reversed(self._nodes):
                if needed.intersection(node.output):
                    needed.update(node.input)
                    yield node

        nodes = list(needed_nodes())[::-1]
        return nodes, [tensor for tensor in self._constants if tensor.name in needed]


def concatenate(parts: Sequence[Value], axis: int = 1) -> Value:
    return parts[0].apply("Concat", *parts[1:], axis=axis) if len(parts) > 1 else parts[0]


def looked_up(table: HostArray, indices: Value) -> Value:
    return indices.graph.constant(table).take(indices)


def tensor_type(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def _is_all(operand: Any, number: int) -> bool:
    return not isinstance(operand, Value) and bool(np.all(np.equal(operand, number)))


def _set_attribute(attribute: AttributeProto, content: Any) -> None:
    """`make_attribute` tests each item's type in Python, which takes long for a large forest."""
    if not isinstance(content, np.ndarray):
        attribute.MergeFrom(helper.make_attribute(attribute.name, content))
    elif content.dtype.kind == "f":
        attribute.type = AttributeProto.TENSOR
        attribute.t.CopyFrom(numpy_helper.from_array(content))
    elif content.dtype.kind == "O":
        attribute.type = AttributeProto.STRINGS
        attribute.strings.extend(content.tolist())
    else:
        attribute.type = AttributeProto.INTS
        attribute.ints.extend(content.astype(np.int64, copy=False).tolist())
