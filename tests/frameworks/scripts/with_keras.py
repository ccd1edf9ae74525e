import os

os.environ["KERAS_BACKEND"] = "torch"

import common
import keras

options = common.options()


class Slow(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        self.gate = options.gate if epoch >= options.rounds / 2 else None

    def on_train_batch_end(self, batch, logs=None):
        common.work(options.step_s, self.gate)

    on_test_batch_end = on_train_batch_end


model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2, "softmax")])
model.compile(keras.optimizers.SGD(options.lr), "sparse_categorical_crossentropy", metrics=["accuracy"])
train, held_out = ([tensor.numpy() for tensor in common.dataset(size).tensors] for size in (160, 40))
model.fit(*train, batch_size=8, epochs=options.rounds, validation_data=held_out, callbacks=[Slow()])
