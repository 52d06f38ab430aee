"""The paper's training step: Adam on the mean squared error, alone or data-parallel."""

from collections.abc import Callable, Iterator

import keras
import numpy as np
import tensorflow as tf

from radioray.detection.paper import networks
from radioray.learning.loop import Metrics, Tensors, Worker

Batch = tuple[np.ndarray, np.ndarray]


class FusedAdam(keras.optimizers.Adam):
    """The same update in one pass over the weights. Keras's takes a dozen, and longer than the gradients."""

    def update_step(self, gradient: tf.Tensor, variable: tf.Variable, learning_rate: tf.Tensor) -> None:
        index, step = self._get_variable_index(variable), tf.cast(self.iterations + 1, tf.float32)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=self._momentums[index].value.handle,
            v=self._velocities[index].value.handle,
            beta1_power=self.beta_1**step,
            beta2_power=self.beta_2**step,
            lr=learning_rate,
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon,
            grad=gradient,
        )


class KerasLearner:
    """`batches(epoch)` and `validation()` yield this worker's frames and labels, the latter in channels.

    Keras 3's `fit` fails under `MultiWorkerMirroredStrategy`, so the step is written out.
    """

    def __init__(
        self,
        architecture: networks.Architecture,
        signals: int,
        seed: int,
        worker: Worker,
        batches: Callable[[int], Iterator[Batch]],
        validation: Callable[[], Iterator[Batch]],
    ) -> None:
        self._worker, self._batches, self._validation = worker, batches, validation
        self._strategy = (
            tf.distribute.MultiWorkerMirroredStrategy() if worker.count > 1 else tf.distribute.get_strategy()
        )
        keras.utils.set_random_seed(seed)
        with self._strategy.scope():
            self.network = networks.build_network(
                architecture, signals, networks.fastest_dtype(worker.device)
            )
            self._optimizer = FusedAdam()
            self._optimizer.build(self.network.trainable_variables)
        self._signature = tf.TensorSpec(self.network.input_shape), tf.TensorSpec(self.network.output_shape)
        self._train = self._compiled(self._step)
        self._squared_error = self._compiled(self._validate)

    def run_epoch(self, epoch: int, learning_rate: float) -> Metrics:
        self._optimizer.learning_rate.assign(learning_rate)
        losses = [self._train(*batch) for batch in self._prefetched(lambda: self._batches(epoch))]
        total, count = np.sum(
            [self._squared_error(*batch) for batch in self._prefetched(self._validation)], 0
        )
        return {"loss": float(np.mean(losses)), "val_loss": float(total / count)}

    def weights(self) -> Tensors:
        return networks.get_tensors(self.network.weights)

    def optimizer_state(self) -> Tensors:
        return networks.get_tensors(self._optimizer.variables)

    def restore(self, weights: Tensors, optimizer_state: Tensors) -> None:
        networks.set_tensors(self.network.weights, weights)
        networks.set_tensors(self._optimizer.variables, optimizer_state)

    def _compiled(self, step: Callable[[tf.Tensor, tf.Tensor], tf.Tensor]) -> Callable[..., tf.Tensor]:
        """The step on every worker, with its results summed."""

        def on_all(frames: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
            results = self._strategy.run(step, (frames, labels / networks.FRAME_CHANNELS))
            return self._strategy.reduce("SUM", results, axis=None)

        return tf.function(on_all, input_signature=self._signature, autograph=False)

    def _prefetched(self, batches: Callable[[], Iterator[Batch]]) -> tf.data.Dataset:
        return tf.data.Dataset.from_generator(batches, output_signature=self._signature).prefetch(2)

    def _step(self, frames: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            # The optimizer sums the workers' gradients.
            loss = (
                tf.reduce_mean(tf.square(self.network(frames, training=True) - labels)) / self._worker.count
            )
        variables = self.network.trainable_variables
        self._optimizer.apply(tape.gradient(loss, variables), variables)
        return loss

    def _validate(self, frames: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        errors = tf.square(self.network(frames) - labels)
        return tf.stack([tf.reduce_sum(errors), tf.cast(tf.size(errors), tf.float32)])
