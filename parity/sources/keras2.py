"""Rebuilds a model saved by Keras 2 out of Keras 3's layers.

Keras 3's own reader refuses most such files: for arguments that it dropped, slashes in names, nested models or
TensorFlow ops between layers. Where it does read one, it may change the meaning of `hard_sigmoid`.
"""

from __future__ import annotations

import inspect
from pathlib import Path
from typing import Any

import h5py
import keras
import numpy as np
import tensorflow as tf

# Dropped arguments, and the only value with which dropping them changes nothing.
NEUTRAL = {"groups": 1, "time_major": False, "renorm": False, "ragged": False, "sparse": False, "reduction": None}
# Arguments for training or speed, and shapes that are worked out again.
IDLE: tuple[str, ...] = (
    "_initializer",
    "_regularizer",
    "_constraint",
    "batch_input_shape",
    "input_length",
    "implementation",
    "fused",
)
IDLE += ("query_shape", "key_shape", "value_shape", "renorm_clipping", "renorm_momentum")
MODELS = ("Model", "Functional", "Sequential")
# Ops between layers are looked up by name, so only those that do arithmetic may be named.
OP_FAMILIES = ("math.", "nn.", "linalg.", "signal.", "image.resize", "__operators__.")
OPS = "cast clip_by_value concat convert_to_tensor einsum expand_dims gather identity ones_like pad repeat reshape "
OPS += "reverse shape slice split squeeze stack stop_gradient tile transpose unstack where zeros_like"


def text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def hard_sigmoid(x: Any) -> Any:
    return tf.clip_by_value(0.2 * x + 0.5, 0, 1)


def plain(value: Any) -> Any:
    """Undoes the encoding of what JSON lacks."""
    if isinstance(value, dict):
        if value.get("class_name") in ("__tuple__", "__ellipsis__"):
            return tuple(plain(value["items"])) if "items" in value else ...
        if value.keys() == {"start", "stop", "step"}:
            return slice(value["start"], value["stop"], value["step"])
        return {key: plain(part) for key, part in value.items()}
    return [plain(part) for part in value] if isinstance(value, list) else value


def op_layer(config: dict[str, Any]) -> Any:
    path = config["function"].removeprefix("compat.v1.")
    if path.count(".") > 1 or "._" in path or not (path.startswith(OP_FAMILIES) or path in OPS.split()):
        raise ValueError(f"the op tf.{config['function']} is not among those that are rebuilt")
    function = tf
    for name in config["function"].split("."):
        function = getattr(function, name)

    def apply(first: Any, **keywords: Any) -> Any:
        flat = tf.nest.flatten([first, keywords])
        places = [at for at, value in enumerate(flat) if keras.backend.is_keras_tensor(value)]

        def compute(tensors: list[Any]) -> Any:
            filled = dict(zip(places, tensors, strict=True))
            a, k = tf.nest.pack_sequence_as([first, keywords], [filled.get(at, v) for at, v in enumerate(flat)])
            return function(a, **k)

        return keras.layers.Lambda(compute, name=config["name"])([flat[at] for at in places])

    return apply


def layer(entry: dict[str, Any]) -> Any:
    kind, config = entry["class_name"], entry["config"]
    if kind in MODELS:
        return model(entry)
    config = config | {"name": config["name"].replace("/", "_")}
    if kind in ("TFOpLambda", "SlicingOpLambda"):
        return op_layer(config)
    made = getattr(keras.layers, kind, None)
    if kind == "Lambda" or not (inspect.isclass(made) and issubclass(made, keras.layers.Layer)):
        raise ValueError(f"the layer {config['name']} is a {kind}, which needs its author's code")
    accepted = {
        name for base in made.__mro__[:-1] for name in inspect.signature(vars(base).get("__init__", object)).parameters
    }
    arguments: dict[str, Any] = {"reset_after": False} if kind == "GRU" else {}  # the default before it was saved
    for name, value in config.items():
        if name.endswith(IDLE) or (name in NEUTRAL and value == NEUTRAL[name]):
            continue
        if name == "dtype" and isinstance(value, dict):
            value = value["config"]["name"]
        elif name == "axis" and isinstance(value, list) and len(value) == 1:
            value = value[0]
        elif name.endswith("activation") and value == "hard_sigmoid":
            value = hard_sigmoid
        elif name in ("layer", "backward_layer", "cell") and value:
            value = layer(value)
        elif name == "alpha" and name not in accepted:
            name = "negative_slope"
        arguments[name] = value
    if kind == "Embedding":
        arguments.pop("dtype", None)
    if "kwargs" not in (own := inspect.signature(made.__init__).parameters):  # as in the spatial dropouts
        arguments = {k: v for k, v in arguments.items() if k in own or k not in ("trainable", "dtype", "noise_shape")}
    return made(**arguments)


def model(entry: dict[str, Any]) -> Any:
    config = entry["config"] if isinstance(entry["config"], dict) else {"layers": entry["config"]}
    name, entries = config.get("name", "sequential").replace("/", "_"), config["layers"]

    def placeholder(about: dict[str, Any], suffix: str = "") -> Any:
        name = about["name"].replace("/", "_") + suffix
        return keras.Input(batch_shape=about["batch_input_shape"], dtype=about.get("dtype"), name=name)

    layers = {one["config"]["name"]: layer(one) for one in entries if one["class_name"] != "InputLayer"}
    if entry["class_name"] == "Sequential":
        first, declared = entries[0]["config"], entries[0]["class_name"] == "InputLayer"
        start = [placeholder(first, "" if declared else "_input")] if "batch_input_shape" in first else []
        built = keras.Sequential([*start, *layers.values()], name=name)
    else:
        made = {(one["name"], 0): [placeholder(one["config"])] for one in entries if one["class_name"] == "InputLayer"}
        built = wire(config, layers, made, name)
    built.saved_layers = lambda: layers  # A function, so that Keras does not track them a second time.
    return built


def wire(config: dict[str, Any], layers: dict[str, Any], made: dict[tuple[str, int], list[Any]], name: str) -> Any:
    """Calls each layer once its inputs exist. A reference is [layer, which call of it, which result, keywords]."""

    def is_reference(value: Any) -> bool:
        return (
            isinstance(value, list) and len(value) in (3, 4) and isinstance(value[0], str) and isinstance(value[1], int)
        )

    def resolve(value: Any) -> Any:
        if is_reference(value):
            return value[2] if value[0] == "_CONSTANT_VALUE" else made[value[0], value[1]][value[2]]
        if isinstance(value, dict):
            return {key: resolve(part) for key, part in value.items()}
        return type(value)(map(resolve, value)) if isinstance(value, list | tuple) else value

    def keywords(node: Any) -> Any:
        if is_reference(node):
            return node[3] if len(node) == 4 else {}
        return keywords(next(iter(node.values() if isinstance(node, dict) else node)))

    waiting = []
    for one in config["layers"]:
        # A model that was built on inputs of its own counts that as its first call.
        own = one["class_name"] in MODELS and bool(getattr(layers[one["name"]], "built", False))
        waiting += [(one["name"], at + own, node) for at, node in enumerate(one["inbound_nodes"])]
    while waiting:
        for call in list(waiting):
            try:
                first, named = resolve(call[2]), resolve(keywords(call[2]))
            except KeyError:
                continue
            single = isinstance(first, list) and len(first) == 1 and not is_reference(call[2])
            made[call[:2]] = tf.nest.flatten(layers[call[0]](first[0] if single else first, **named))
            waiting.remove(call)
            break
        else:
            raise ValueError(f"the inputs of the layer {waiting[0][0]} are missing")
    ins, outs = (resolve(config[side]) for side in ("input_layers", "output_layers"))
    return keras.Model(
        *(side[0] if isinstance(side, list) and len(side) == 1 else side for side in (ins, outs)), name=name
    )


def weights(one: Any) -> tuple[list[Any], list[Any]]:
    """Trainable, then the others: the order in which Keras 2 saved them."""
    if hasattr(one, "saved_layers"):
        parts = [weights(inner) for inner in one.saved_layers().values()]
        return [w for part in parts for w in part[0]], [w for part in parts for w in part[1]]
    return list(getattr(one, "trainable_weights", [])), list(getattr(one, "non_trainable_weights", []))


def load(path: Path, layout: dict[str, Any]) -> Any:
    built = model(plain(layout))
    if path.suffix == ".keras":
        built.load_weights(path)
        return built
    with h5py.File(path) as file:
        for name, one in built.saved_layers().items():
            variables = [variable for part in weights(one) for variable in part]
            group = file["model_weights"].get(name)
            saved = [text(entry) for entry in group.attrs.get("weight_names", [])] if group is not None else []
            for variable, entry in zip(variables, saved, strict=True):
                # Batch norm's four vectors have one shape, so only their names show a slip in the order.
                if ("moving_" in variable.name) != ("moving_" in entry.rpartition("/")[2]):
                    raise ValueError(f"the weights of {name} are not in the usual order")
                variable.assign(np.asarray(group[entry]))
    return built
