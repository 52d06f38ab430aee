"""The paper's two networks and its two normalizations."""

from collections.abc import Callable
from typing import Literal

import keras
import llvmlite.binding
import numpy as np
import tensorflow as tf
from keras import layers

Architecture = Literal["baseline", "final"]

FRAME_SAMPLES, FRAME_CHANNELS = 32, 1024
DROPOUT = 0.5
BATCH_FRAMES = 32


def build_network(architecture: Architecture, signals: int, dtype: str = "float32") -> keras.Model:
    """From frames [n, 32, 1024] as they are, to each signal's start and end channel, divided by 1024."""
    frames = keras.Input((FRAME_SAMPLES, FRAME_CHANNELS))
    features = {"baseline": _baseline, "final": _final}[architecture](frames, dtype)
    features = layers.Dropout(DROPOUT, dtype=dtype)(features)
    # Starting at the band's centre spares the wide dense layers a first jolt that kills most of their units.
    centre = keras.initializers.Constant(0.5)
    output = layers.Dense(2 * signals, kernel_initializer="zeros", bias_initializer=centre, dtype="float32")
    return keras.Model(frames, output(features))


def fastest_dtype(device: str) -> str:
    """bfloat16 arithmetic doubles the speed of a CPU that has it, and is slow on any other."""
    native = device == "cpu" and llvmlite.binding.get_host_cpu_features().get("avx512bf16", False)
    return "mixed_bfloat16" if native else "float32"


def normalize_frame(frames: tf.Tensor) -> tf.Tensor:
    return _standardize(frames, (1, 2))


def normalize_channels(frames: tf.Tensor) -> tf.Tensor:
    """Takes steady signals out, and so shows a faint drifting one beside them."""
    return _standardize(normalize_frame(frames), (1,))


def get_tensors(variables: list[keras.Variable]) -> dict[str, np.ndarray]:
    """By position, because Keras's own names depend on what else the process has built."""
    return {f"{index:03}.{variable.name}": variable.numpy() for index, variable in enumerate(variables)}


def set_tensors(variables: list[keras.Variable], tensors: dict[str, np.ndarray]) -> None:
    for variable, name in zip(variables, sorted(tensors), strict=True):
        variable.assign(tensors[name])


def build_locator(
    architecture: Architecture, signals: int, tensors: dict[str, np.ndarray], device: str = "cpu"
) -> Callable[[np.ndarray], np.ndarray]:
    """A function from frames [n, 32, 1024] to channels [n, signal, (start, end)]."""
    place = "/CPU:0" if device == "cpu" else "/GPU:0"
    with tf.device(place):
        network = build_network(architecture, signals, fastest_dtype(device))
    set_tensors(network.weights, tensors)
    predict = tf.function(network, input_signature=[tf.TensorSpec(network.input_shape)], autograph=False)

    def locate(frames: np.ndarray) -> np.ndarray:
        with tf.device(place):
            batches = [predict(frames[at : at + BATCH_FRAMES]) for at in range(0, len(frames), BATCH_FRAMES)]
        return np.concatenate(batches).reshape(len(frames), signals, 2) * FRAME_CHANNELS

    return locate


def _standardize(frames: tf.Tensor, axes: tuple[int, ...]) -> tf.Tensor:
    centred = frames - tf.reduce_mean(frames, axes, keepdims=True)
    # Scaled before squaring, which would overflow for the powers that some telescopes record.
    centred = tf.math.divide_no_nan(centred, tf.reduce_mean(tf.abs(centred), axes, keepdims=True))
    return tf.math.divide_no_nan(centred, tf.sqrt(tf.reduce_mean(tf.square(centred), axes, keepdims=True)))


def _planes(
    frames: keras.KerasTensor, *normalizations: Callable[[tf.Tensor], tf.Tensor]
) -> keras.KerasTensor:
    return layers.Lambda(lambda raw: tf.stack([normalize(raw) for normalize in normalizations], -1))(frames)


def _baseline(frames: keras.KerasTensor, dtype: str) -> keras.KerasTensor:
    x = layers.Conv2D(32, 3, activation="relu", dtype=dtype)(_planes(frames, normalize_frame))
    for filters in (32, 32, 64):
        x = layers.Conv2D(filters, 3, activation="relu", dtype=dtype)(x)
        x = layers.MaxPooling2D(dtype=dtype)(x)
    return _dense_pair(x, 64, dtype)


def _final(frames: keras.KerasTensor, dtype: str) -> keras.KerasTensor:
    x = _planes(frames, normalize_frame, normalize_channels)
    for _ in range(2):
        x = _residual(layers.Conv2D(32, 3, strides=2, activation="relu", dtype=dtype)(x), dtype)
    x = layers.Conv2D(64, 3, strides=2, activation="relu", dtype=dtype)(x)
    return _dense_pair(x, 1024, dtype)


def _residual(x: keras.KerasTensor, dtype: str) -> keras.KerasTensor:
    x = layers.Add(dtype=dtype)([x, layers.Conv2D(32, 3, padding="same", dtype=dtype)(x)])
    return layers.BatchNormalization(dtype=dtype)(layers.ReLU(dtype=dtype)(x))


def _dense_pair(x: keras.KerasTensor, units: int, dtype: str) -> keras.KerasTensor:
    x = layers.Dense(units, activation="relu", dtype=dtype)(layers.Flatten(dtype=dtype)(x))
    return layers.Dense(units, activation="relu", dtype=dtype)(x)
