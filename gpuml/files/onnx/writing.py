"""One estimator as an ONNX file."""

import json
import os
from typing import Any

import numpy as np
from onnx import ModelProto, checker, helper

from gpuml import __version__
from gpuml.files.atomic import replacing
from gpuml.files.onnx import converters
from gpuml.files.onnx.graph import ML_DOMAIN, ML_OPSET, OPSET, Graph
from gpuml.files.onnx.inputs import declare_inputs, float_type, input_names


def write(model: Any, path: str | os.PathLike[str], dtype: Any = None) -> None:
    content = serialized(model, dtype)
    with replacing(path) as stream:
        stream.write(content)


def serialized(model: Any, dtype: Any = None) -> bytes:
    if dtype is not None and np.dtype(dtype) not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float32 or float64, not {np.dtype(dtype)}.")
    with converters.exporting(model):
        converters.require_converter(model)
        content: bytes = _model_proto(model, dtype).SerializeToString()
    checker.check_model(content, full_check=True)
    return content


def _model_proto(model: Any, dtype: Any) -> ModelProto:
    columns = model.columns_
    dtype, taken = np.dtype(dtype or float_type(columns)), input_names(columns)
    prefix = "gpuml_"
    while any(name.startswith(prefix) for name in taken):
        prefix += "_"
    graph = Graph(prefix, OPSET, dtype)
    inputs, names = declare_inputs(graph, columns, dtype), converters.output_names(model)
    outputs = converters.outputs_of(model, inputs, names)
    results = []
    for name, output in zip(names, outputs, strict=True):
        while any(name == value.name for value, _ in inputs):
            name = f"output_{name}"
        results.append(output._replace(value=graph.named(output.value, name)))
    nodes, constants = graph.parts(value for value, _ in results)

    opsets = [helper.make_opsetid("", OPSET)]
    if any(node.domain == ML_DOMAIN for node in nodes):
        opsets.append(helper.make_opsetid(ML_DOMAIN, ML_OPSET))
    # Filled in place: `make_graph` and `make_model` would each copy a large forest.
    proto = ModelProto(
        ir_version=helper.find_min_ir_version_for(opsets),
        opset_import=opsets,
        producer_name="gpuml",
        producer_version=__version__,
    )
    proto.graph.name = type(model).__name__
    proto.graph.input.extend(value.described(["N", width]) for value, width in inputs)
    proto.graph.output.extend(value.described(["N", *shape[1:]]) for value, shape in results)
    proto.graph.node.extend(nodes)
    proto.graph.initializer.extend(constants)
    metadata = {"feature_names": columns.names}
    if hasattr(model, "classes_"):
        metadata["classes"] = converters.labels_of(model).tolist()
    helper.set_model_props(proto, {key: json.dumps(own) for key, own in metadata.items() if own})
    return proto
