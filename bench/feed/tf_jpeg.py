"""Prints how many JPEGs a second tf.data decodes and resizes from a TFRecord file, at best of two passes."""

import sys
import time

import tensorflow as tf  # type: ignore[import-untyped,import-not-found,unused-ignore]


def load(record: tf.Tensor) -> tf.Tensor:
    features = tf.io.parse_single_example(record, {"image/encoded": tf.io.FixedLenFeature([], tf.string)})
    return tf.image.resize(tf.io.decode_jpeg(features["image/encoded"], channels=3), (224, 224))


def images_per_second(path: str) -> float:
    tuned = tf.data.AUTOTUNE
    batches = tf.data.TFRecordDataset(path).map(load, num_parallel_calls=tuned).batch(32).prefetch(tuned)
    start = time.perf_counter()
    return sum(len(batch) for batch in batches) / (time.perf_counter() - start)


print(max(images_per_second(sys.argv[1]) for _ in range(2)))
