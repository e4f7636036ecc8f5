"""Writes this folder's ONNX files, and the outputs that Keras gives. It needs tensorflow and tf2onnx.

PYTHONPATH=tests python tests/offline/importing/keras/make.py
"""

import json
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import tf2onnx
from keras import layers

from marks import marked

SIZE = 96


def vgg16():
    """At a sixteenth of the width, with its own preprocessing. It learns to find the mark."""
    images = keras.Input((SIZE, SIZE, 3))
    x = keras.applications.vgg16.preprocess_input(images) / 64
    for width, count in [(4, 2), (8, 2), (16, 3), (32, 3), (32, 3)]:
        for _ in range(count):
            x = layers.Conv2D(width, 3, padding="same", activation="relu", kernel_initializer="he_normal")(x)
        x = layers.MaxPooling2D()(x)
    x = layers.Dense(16, activation="relu")(layers.Flatten()(x))
    model = keras.Model(images, layers.Dense(2, activation="softmax")(layers.Dropout(0.2)(x)))
    rng, labels = np.random.default_rng(0), np.arange(3200) % 2
    model.compile(keras.optimizers.Adam(5e-4), "sparse_categorical_crossentropy")
    model.fit(np.stack([marked(rng, SIZE, label)[0] for label in labels]), labels, batch_size=16, verbose=2)
    return model, tf.TensorSpec((None, SIZE, SIZE, 3))


def blocks():
    """A block each of ResNet, DenseNet, Inception and Xception; uint8, a fixed batch, and three findings."""

    def normed(x):
        spread = keras.initializers.RandomUniform(0.5, 1.5)
        return layers.ReLU()(
            layers.BatchNormalization(gamma_initializer=spread, moving_variance_initializer=spread)(x)
        )

    images = keras.Input((SIZE, SIZE // 2, 3), dtype="uint8")
    x = layers.ZeroPadding2D(3)(layers.Rescaling(1 / 127.5, -1)(images))
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(normed(layers.Conv2D(8, 7, 2)(x))))
    x = layers.Add()([x, layers.Conv2D(8, 3, padding="same")(x)])
    x = layers.Concatenate()([x, layers.Conv2D(4, 3, padding="same")(normed(x))])
    x = layers.AveragePooling2D(2)(normed(x))
    x = layers.Concatenate()(
        [layers.Conv2D(4, (1, 7), padding="same")(x), layers.AveragePooling2D(3, 1, "same")(x)]
    )
    separable = layers.MaxPooling2D(3, 2, "same")(normed(layers.SeparableConv2D(16, 3, padding="same")(x)))
    x = layers.Add()([separable, layers.Conv2D(16, 1, 2, "same")(x)])
    model = keras.Model(images, layers.Dense(3, activation="sigmoid")(layers.GlobalAveragePooling2D()(x)))
    return model, tf.TensorSpec((4, SIZE, SIZE // 2, 3), tf.uint8)


def vit():
    """Grey images, and one output."""
    images = keras.Input((SIZE, SIZE, 1))
    x = layers.Reshape((-1, 16))(layers.Conv2D(16, 16, 16)(layers.Rescaling(1 / 255)(images)))
    for _ in range(2):
        normed = layers.LayerNormalization()(x)
        x = x + layers.MultiHeadAttention(2, 8)(normed, normed)
        wide = layers.Dense(32)(layers.LayerNormalization()(x))
        x = x + layers.Dense(16)(keras.activations.gelu(wide, approximate=True))
    model = keras.Model(images, layers.Dense(1, activation="sigmoid")(layers.GlobalAveragePooling1D()(x)))
    return model, tf.TensorSpec((None, SIZE, SIZE, 1))


if __name__ == "__main__":
    folder, outputs = Path(__file__).parent, {}
    for make in (blocks, vit, vgg16):
        keras.utils.set_random_seed(0)
        model, signature = make()
        tf2onnx.convert.from_keras(model, [signature], output_path=folder / f"{make.__name__}.onnx")
        _, height, width, channels = signature.shape
        rng = np.random.default_rng(2)
        images = np.stack([marked(rng, SIZE, mark)[0][:height, :width, :channels] for mark in (0, 1)])
        outputs[make.__name__] = model.predict(images, verbose=0).tolist()
    (folder / "outputs.json").write_text(json.dumps(outputs, indent=1) + "\n")
