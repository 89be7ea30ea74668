"""Shards as other tools write them."""

import io
import tarfile

import numpy as np

from tests.support import needs


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def write_tar(path, members, flavour=tarfile.PAX_FORMAT, mode="w"):
    with tarfile.open(path, mode, format=flavour) as tar:
        for name, content in members.items() if isinstance(members, dict) else members:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return path


def write_webdataset(path, samples):
    needs.extra("webdataset")
    import webdataset

    with webdataset.TarWriter(str(path)) as writer:
        for sample in samples:
            writer.write(sample)
    return path


def write_examples(path, examples, compression=""):
    """Each feature is a list of ints, floats or bytes."""
    needs.extra("tensorflow")
    import tensorflow as tf

    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for features in examples:
            example = tf.train.Example()
            for name, values in features.items():
                kind = {int: "int64_list", float: "float_list", bytes: "bytes_list"}[
                    type(values[0])
                ]
                getattr(example.features.feature[name], kind).value.extend(values)
            writer.write(example.SerializeToString())
    return path
