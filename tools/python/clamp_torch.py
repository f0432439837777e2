"""Takes a PyTorch model to libclamp, and the trained weights back. Needs torch, onnx, onnxscript
and safetensors.

    clamp_torch.export(model, {"x": x, "target": y}, "net.onnx", data="batch.npz")
    clamp_torch.load(model, "net.safetensors")
"""

import contextlib
import inspect
import itertools
import json
import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir
import safetensors.torch
import sympy
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import _pytree as pytree

Path = str | os.PathLike[str]


def save_data(arrays: Mapping[str, Any], path: Path) -> None:
    """Writes the tensors and NumPy arrays among `arrays`, examples first, as a .npz file for
    `--data`."""
    kept: dict[str, Any] = {}
    for name, x in arrays.items():
        if torch.is_tensor(x):
            kept[name] = (x.float() if x.dtype == torch.bfloat16 else x).numpy(
                force=True
            )
        elif isinstance(x, np.ndarray):
            kept[name] = x
    with open(path, "wb") as file:
        np.savez(file, **kept)


def export(
    model: torch.nn.Module,
    batch: Mapping[str, Any],
    path: Path,
    data: Path | None = None,
    training: bool = True,
) -> None:
    """Writes `model` as an ONNX file that libclamp can train, and `batch` to `data` if given.

    `batch` has the arguments of `forward` by name, and may have a `target` for `--loss`. Those
    that are not tensors, such as `use_cache=False`, are fixed. Every size may vary later unless the
    model fixes it or, but for the number of examples, it is 1 here.

    The model is traced as in `model.train()`, which keeps its dropout, unless `training` is false.
    If it is in training already, modules that were put in `eval()` stay so. It is left as it was.
    """
    state = model.state_dict(keep_vars=True)
    narrow = [
        name for name, x in state.items() if x.is_floating_point() and x.itemsize < 4
    ]
    if narrow:
        raise ValueError(
            f"{narrow[0]} is not fp32. Export model.float(): libclamp does the rounding"
        )
    signature = inspect.signature(model.forward)
    takes_target = "target" in signature.parameters
    arguments = {
        name: x for name, x in batch.items() if name != "target" or takes_target
    }
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise ValueError(
            f"the batch's keys {list(arguments)} do not fit forward{signature}: {error}"
        ) from None
    # The exporter builds a size of 1 into the graph, so a single example is taken twice. Copies
    # also keep apart one tensor under two names, such as input_ids and labels.
    is_single = all(
        len(x) == 1
        for x in pytree.tree_leaves(arguments)
        if torch.is_tensor(x) and x.dim()
    )
    arguments = pytree.tree_map_only(
        torch.Tensor,
        lambda x: torch.cat([x, x]) if is_single and x.dim() else x.clone(),
        arguments,
    )
    sizes = pytree.tree_map(_any_sizes, arguments)

    modes = {module: module.training for module in model.modules()}
    try:
        model.train(training)
        for module, mode in modes.items():
            module.training &= mode or not modes[model]
        # Otherwise the exporter's passes can disagree on the strides of attention's result.
        with sdpa_kernel(SDPBackend.MATH):
            program = torch.onnx.export(
                model,
                kwargs=arguments,
                dynamic_shapes=sizes,
                optimize=False,
                verbose=False,
            )
    finally:
        for module, mode in modes.items():
            module.training = mode
    assert program and program.exported_program

    _name_outputs(program.model.graph, program.exported_program.call_spec.out_spec)
    _describe_state(program.model, state)
    conditions = _size_conditions(program.exported_program, program.model.graph)
    program.model.metadata_props["clamp.conditions"] = json.dumps(conditions)
    program.model.metadata_props["clamp.training"] = json.dumps(training)
    program.save(path, external_data=True)
    if data is not None:
        save_data(batch, data)


def load(model: torch.nn.Module, path: Path) -> None:
    """Loads what `clamp train --save` wrote, without the optimizer's state."""
    tensors = safetensors.torch.load_file(path)
    kept = {
        name: x for name, x in model.state_dict().items() if not x.is_floating_point()
    }
    model.load_state_dict(
        kept | {k: x for k, x in tensors.items() if not k.startswith("clamp.")}
    )


def _any_sizes(x: Any) -> dict[int, Any] | None:
    if not torch.is_tensor(x):
        return None
    return {
        axis: torch.export.Dim.AUTO for axis, size in enumerate(x.shape) if size > 1
    }


# What runtime/onnx/sizes.c works out, by SymPy's and PyTorch's names.
_OPERATIONS = {
    "Equality": "==", "Unequality": "!=", "Add": "+", "Mul": "*", "Max": "max", "Min": "min",
    "FloorDiv": "//", "CleanDiv": "//", "Mod": "%", "PythonMod": "%", "ToFloat": "+",
    "IntTrueDiv": "/", "FloatTrueDiv": "/", "Pow": "**", "PowByNatural": "**",
    "TruncToInt": "floor", "FloorToInt": "floor", "CeilToInt": "ceil",
}  # fmt: skip


def _as_tree(expression: Any, axes: Mapping[Any, tuple[int, int]]) -> Any:
    """A number, ["size", input, axis], or [operation, operands...]. Raises KeyError for more."""
    if expression.is_Number:
        return float(expression)
    if expression.is_Symbol:
        return ["size", *axes[expression]]
    operands = [_as_tree(operand, axes) for operand in expression.args]
    return [_OPERATIONS[type(expression).__name__], *operands]


def _size_conditions(program: Any, graph: ir.Graph) -> list[tuple[str, Any]]:
    """The equations of sizes that tracing took for granted, which the exporter leaves out. The
    other conditions are ranges, which it keeps, or only say that a size is not 1."""
    names = [value.name for value in graph.inputs]
    axes: dict[Any, tuple[int, int]] = {}
    env = None
    for node in program.graph.find_nodes(op="placeholder"):
        for axis, size in enumerate(
            node.meta["val"].shape if node.name in names else ()
        ):
            if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
                axes.setdefault(size.node.expr, (names.index(node.name), axis))
                env = size.node.shape_env
    if env is None:
        return []

    labels = {str(s): f"{names[i]}.shape[{axis}]" for s, (i, axis) in axes.items()}
    conditions = {}
    for check in itertools.chain(env.guards, *env.deferred_runtime_asserts.values()):
        condition = env.replace(check.expr)
        is_equation = isinstance(condition, sympy.Eq)
        if is_equation or (
            isinstance(condition, sympy.Ne) and "Mod(" in str(condition)
        ):
            sides = [
                re.sub(r"\bs\d+", lambda s: labels.get(s[0], s[0]), str(side))
                for side in condition.args
            ]
            with contextlib.suppress(KeyError):
                conditions[(" == " if is_equation else " != ").join(sides)] = _as_tree(
                    condition, axes
                )
    return sorted(conditions.items())


def _name_outputs(graph: ir.Graph, structure: pytree.TreeSpec) -> None:
    """After the keys of a dictionary; else `output`, or `output.0` and so on for a tuple."""
    places = structure.unflatten(range(structure.num_leaves))
    paths = [path for path, _ in pytree.tree_flatten_with_path(places)[0]]
    if len(paths) != len(graph.outputs):
        return
    values = [
        *graph.inputs,
        *graph.initializers.values(),
        *(y for n in graph for y in n.outputs),
    ]
    for i, path in enumerate(paths):
        keys = re.findall(r"\w+", pytree.keystr(path))
        name = ".".join(keys if keys and not keys[0].isdigit() else ["output", *keys])
        while any(value.name == name for value in values):
            name += "_"
        node = ir.node("Identity", [graph.outputs[i]])
        graph.append(node)
        result = node.outputs[0]
        result.name, result.type, result.shape = (
            name,
            graph.outputs[i].type,
            graph.outputs[i].shape,
        )
        graph.outputs[i] = result


def _describe_state(onnx_model: ir.Model, state: Mapping[str, torch.Tensor]) -> None:
    """Adds what the exporter leaves out: frozen flags, tied names, and what no op uses."""
    initializers = onnx_model.graph.initializers
    names_of: dict[int, list[str]] = {}
    for name, x in state.items():
        if x.is_floating_point():
            names_of.setdefault(id(x), []).append(name)

    frozen = []
    tied: dict[str, str] = {}
    for names in names_of.values():
        x = state[names[0]]
        is_parameter = isinstance(x, torch.nn.Parameter)
        stored = next((name for name in names if name in initializers), names[0])
        if stored not in initializers:
            kind = "PARAMETER" if is_parameter else "BUFFER"
            unused = ir.val(
                stored, const_value=ir.tensor(x.detach().cpu(), name=stored)
            )
            unused.metadata_props["pkg.torch.export.graph_signature.InputSpec.kind"] = (
                kind
            )
            onnx_model.graph.register_initializer(unused)
        tied |= {name: stored for name in names if name != stored}
        if is_parameter and not x.requires_grad:
            frozen.append(stored)
    onnx_model.metadata_props["clamp.frozen"] = json.dumps(frozen)
    onnx_model.metadata_props["clamp.tied"] = json.dumps(tied)
