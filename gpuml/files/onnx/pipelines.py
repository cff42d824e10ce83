"""The converters as skl2onnx calls them, so that its `to_onnx` takes pipelines.

`gpuml._skl2onnx_hook` imports this module while skl2onnx is being imported, or the reverse, so
each function imports what it needs of that package.
"""

from collections.abc import Iterator
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype
from sklearn.base import ClassifierMixin, ClusterMixin

from gpuml._persistence import saved_class
from gpuml.data.encoding.columns import Columns
from gpuml.files.onnx import converters
from gpuml.files.onnx.graph import ML_OPSET, OLDEST_OPSET, Graph, tensor_type
from gpuml.files.onnx.inputs import Input

_FLAG = [False, True]
_CLASSIFIER_OPTIONS = {
    "nocl": _FLAG,
    "output_class_labels": _FLAG,
    "raw_scores": _FLAG,
    "zipmap": [*_FLAG, "columns"],
}
_PARSED: WeakKeyDictionary[Any, set[int]] = WeakKeyDictionary()
"""By skl2onnx's scope, the classifiers that are steps. Its ensembles do not parse their members."""


def register() -> None:
    from skl2onnx import update_registered_converter

    for name in (*converters.CONVERTERS, *converters.REFUSALS):
        cls = saved_class(name)
        classifies = issubclass(cls, ClassifierMixin) or name == "PreparedModel"
        options = _CLASSIFIER_OPTIONS if classifies else {"score_samples": _FLAG}
        update_registered_converter(
            cls, f"Gpuml{name}", _set_shapes, _convert, parser=_parse, options=options
        )


def _parse(scope: Any, model: Any, inputs: list[Any], custom_parsers: Any = None) -> Any:
    """Declare a model's operator and its outputs."""
    from skl2onnx._parse import _parse_sklearn_classifier
    from skl2onnx.common.data_types import FloatTensorType

    with converters.exporting(model):
        converters.require_converter(model)
    if isinstance(model, ClassifierMixin):
        if not hasattr(model, "predict_proba") or getattr(model, "is_multilabel_", False):
            scope.add_options(id(model), {"zipmap": False})
        outputs = _parse_sklearn_classifier(scope, model, inputs, custom_parsers)
        _PARSED.setdefault(scope, set()).add(id(model))
        if hasattr(outputs[-1].type, "element_type"):  # ZipMap has only float32.
            outputs[-1].type.element_type.value_type = FloatTensorType()
        return outputs
    operator = scope.declare_local_operator(f"Gpuml{type(model).__name__}", model)
    operator.inputs = inputs
    for name in _output_names(model, scope.get_options(model)):
        operator.outputs.append(scope.declare_local_variable(name, FloatTensorType()))
    return operator.outputs


def _output_names(model: Any, options: dict[str, Any] | None) -> list[str]:
    names, options = converters.output_names(model), options or {}
    if options.get("raw_scores") and hasattr(model, "decision_function"):
        names[1] = "scores"
    return [*names, "score_samples"] if options.get("score_samples") else names


def _outputs(operator: Any, prefix: str, opset: int, options: Any) -> list[converters.Output]:
    model, variables = operator.raw_operator, list(operator.inputs)
    is_double = np.float64 in map(_dtype_of, variables)
    is_zipped = any(own.type == "SklearnZipMap" for own in operator.outputs[-1].operators_inputs_)
    graph = Graph(prefix, opset, np.float64 if is_double and not is_zipped else np.float32)
    with converters.exporting(model):
        if opset < OLDEST_OPSET:
            raise ValueError(f"it needs a target_opset of {OLDEST_OPSET} or more")
        model._require_fitted()
        inputs = list(_inputs(graph, variables, model.columns_))
        return converters.outputs_of(model, inputs, _output_names(model, options))


def _inputs(graph: Graph, variables: list[Any], columns: Columns) -> Iterator[Input]:
    """Matched by name if they have the table's names."""
    by_name = {variable.raw_name: variable for variable in variables}
    if columns.names and by_name.keys() >= set(columns.names):
        variables = [by_name[name] for name in columns.names]
    elif columns.names and len(variables) == columns.count:
        for variable, name in zip(variables, columns.names, strict=True):
            if variable.raw_name != name and variable.raw_name in columns.names:
                raise ValueError(
                    f"its input {variable.raw_name!r} would be read as the column {name!r}. Give "
                    "the inputs the names of its columns"
                )
    for variable in variables:
        value, shape = graph.value(_dtype_of(variable), variable.onnx_name), variable.type.shape
        if len(shape) == 1:
            yield Input(value.unsqueeze(1), 1)
        elif len(shape) == 2 and shape[1]:
            yield Input(value, shape[1])
        elif len(variables) == 1:
            yield Input(value, columns.count)
        else:
            raise ValueError(f"the number of columns in {variable.raw_name!r} is unknown")


def _dtype_of(variable: Any) -> Any:
    return tensor_dtype_to_np_dtype(variable.type.to_onnx_type().tensor_type.elem_type)


def _set_shapes(operator: Any) -> None:
    from skl2onnx.common.data_types import _guess_type_proto

    options = operator.scope_inst.get_options(operator.raw_operator)
    outputs = _outputs(operator, "shape_", OLDEST_OPSET, options)
    for variable, (value, shape) in zip(operator.outputs, outputs, strict=False):
        variable.type = _guess_type_proto(tensor_type(value.dtype), shape)
    if isinstance(operator.raw_operator, ClusterMixin):
        _pass_on_distances(*operator.outputs)


def _pass_on_distances(label: Any, distances: Any) -> None:
    """A step after k-means takes its `transform`, but skl2onnx would give it the label."""
    for reader in list(label.operators_inputs_):
        if reader.type not in ("SklearnCast", "SklearnIdentity"):  # These only name the outputs.
            given = (distances if own is label else own for own in reader.inputs)
            reader.inputs = list({own.onnx_name: own for own in given}.values())


def _convert(scope: Any, operator: Any, container: Any) -> None:
    prefix, opset = scope.get_unique_variable_name("gpuml") + "_", container.target_opset
    model = operator.raw_operator
    options = container.get_options(model) or {}
    is_member = isinstance(model, ClassifierMixin) and id(model) not in _PARSED.get(scope, ())
    if is_member and not (hasattr(model, "predict_proba") or options.get("raw_scores")):
        with converters.exporting(model):
            raise ValueError("skl2onnx's ensembles would take its scores for probabilities")
    outputs = _outputs(operator, prefix, opset, options)
    graph = outputs[0].value.graph
    pairs = zip(outputs, operator.outputs, strict=False)
    nodes, constants = graph.parts([graph.named(own.value, to.onnx_name) for own, to in pairs])
    container.initializers.extend(constants)
    for node in nodes:
        version = ML_OPSET if node.domain else opset
        inputs, results = list(node.input), list(node.output)
        container.add_node(node.op_type, inputs, results, node.domain, version, node.name)
        container.nodes[-1].attribute.extend(node.attribute)
