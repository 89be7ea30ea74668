"""Reading shards with the real webdataset, TensorFlow, DALI and FFCV, as docs/formats.md says to.

These use the manifest as plain JSON and none of shardkit's code. Each returns a list of samples.
"""

import io
import json
from urllib.parse import unquote

import numpy as np


def _described(folder):
    manifest = json.loads((folder / "manifest.json").read_text())
    fields = [(name, manifest["names"][name], field) for name, field in manifest["schema"].items()]
    return (
        [str(folder / shard["name"]) for shard in manifest["shards"]],
        fields,
        manifest["samples"],
    )


def with_webdataset(folder):
    import webdataset

    files, fields, _ = _described(folder)
    samples = []
    for found in webdataset.WebDataset(files, shardshuffle=False).decode("rgb8"):
        sample = {"__key__": found.get("key.txt", unquote(found["__key__"]))}
        for name, stored, _ in fields:
            (sample[name],) = (found[end] for end in stored.split(";") if end in found)
        samples.append(sample)
    return samples


def with_tensorflow(folder):
    import tensorflow as tf

    files, fields, _ = _described(folder)
    samples = []
    for record in tf.data.TFRecordDataset(files):  # This checks both CRCs.
        features = tf.train.Example.FromString(record.numpy()).features.feature
        sample = {"__key__": features["__key__"].bytes_list.value[0].decode()}
        for name, stored, field in fields:
            kind = features[stored].WhichOneof("kind")
            dtype = {"bytes_list": tf.string, "float_list": tf.float32, "int64_list": tf.int64}[
                kind
            ]
            parsed = tf.io.parse_single_example(record, {stored: tf.io.VarLenFeature(dtype)})
            value = parsed[stored].values.numpy()
            if field["kind"] == "image":
                value = tf.io.decode_jpeg(value[0], 3, dct_method="INTEGER_ACCURATE").numpy()
            elif "dtype" in field:
                value = np.frombuffer(value[0], field["dtype"]) if dtype == tf.string else value
                shape = features[f"{stored}/shape"].int64_list.value if "shape" in field else ()
                value = value.reshape(tuple(shape))
            else:
                value = value[0].decode() if field["kind"] == "text" else value[0]
            sample[name] = value
        samples.append(sample)
    return samples


def _dali_samples(define, count):
    from nvidia.dali import Pipeline

    pipeline = Pipeline(1, 1, None)
    with pipeline:
        nodes = define()
        pipeline.set_outputs(*nodes.values())
    runs = (pipeline.run() for _ in range(count))
    samples = [dict(zip(nodes, (np.array(out[0]) for out in run), strict=True)) for run in runs]
    assert pipeline.epoch_size("reader") == count
    return samples


def with_dali_tar(folder):
    from nvidia.dali import fn

    files, fields, count = _described(folder)

    def define():
        outputs = fn.readers.webdataset(
            paths=files,
            index_paths=[f"{file}.idx" for file in files],
            ext=[stored for _, stored, _ in fields],
            missing_component_behavior="error",
            name="reader",
        )
        return {
            name: fn.decoders.image(node) if field["kind"] == "image" else node
            for (name, _, field), node in zip(
                fields, outputs if fields[1:] else [outputs], strict=True
            )
        }

    samples = _dali_samples(define, count)
    for sample in samples:
        for name, stored, field in fields:
            content = sample[name].tobytes()
            if stored.endswith(".npy"):
                sample[name] = np.load(io.BytesIO(content))
            elif field["kind"] != "image":
                sample[name] = {"scalar": int, "text": bytes.decode, "bytes": bytes}[field["kind"]](
                    content
                )
    return samples


def _dali_features(fields):
    from nvidia.dali import tfrecord

    features = {"__key__": tfrecord.FixedLenFeature((), tfrecord.string, "")}
    for _, stored, field in fields:
        features[stored] = features["__key__"]
        if field.get("dtype") == "float32":
            features[stored] = tfrecord.VarLenFeature(tfrecord.float32, 0.0)
        elif field["kind"] == "scalar" and not field["dtype"].startswith("float"):
            features[stored] = tfrecord.VarLenFeature(tfrecord.int64, 0)
        if field["kind"] == "array":
            features[f"{stored}/shape"] = tfrecord.VarLenFeature(tfrecord.int64, 0)
    return features


def with_dali_tfrecord(folder):
    from nvidia.dali import fn

    files, fields, count = _described(folder)
    features = _dali_features(fields)

    def define():
        indexes = [f"{file}.idx" for file in files]
        nodes = fn.readers.tfrecord(
            path=files, index_path=indexes, features=features, name="reader"
        )
        images = (stored for _, stored, field in fields if field["kind"] == "image")
        return nodes | {stored: fn.decoders.image(nodes[stored]) for stored in images}

    samples = []
    for found in _dali_samples(define, count):
        sample = {"__key__": found["__key__"].tobytes().decode()}
        for name, stored, field in fields:
            value = found[stored]
            if "dtype" in field:
                if value.dtype == np.uint8:
                    value = np.frombuffer(value.tobytes(), field["dtype"])
                value = value.reshape(found[f"{stored}/shape"] if "shape" in field else ())
            elif field["kind"] != "image":
                value = value.tobytes().decode() if field["kind"] == "text" else value.tobytes()
            sample[name] = value
        samples.append(sample)
    return samples


def with_ffcv(folder, **options):
    import ffcv
    from ffcv.fields import JSONField

    files, fields, _ = _described(folder)
    samples = []
    for file in files:
        loader = ffcv.Loader(file, 3, num_workers=1, drop_last=False, seed=0, **options)
        for batch in loader:
            found = dict(zip(loader.pipeline_specs, batch, strict=True))
            shapes = iter(list(found.values())[len(fields) : -1])
            columns = {"__key__": JSONField.unpack(found["__key__"])}
            for name, stored, field in fields:
                columns[name] = _from_ffcv(found[stored].numpy().copy(), field, shapes)
            samples += [
                dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
            ]
    return samples


def _from_ffcv(values, field, shapes):
    if field["kind"] == "text":
        return [json.loads(row.tobytes().partition(b"\0")[0]) for row in values]
    if field["kind"] == "bytes":
        return [row[: size[0]].tobytes() for row, size in zip(values, next(shapes), strict=True)]
    if field["kind"] != "array":
        return values[:, 0] if field["kind"] == "scalar" else values
    if all(field["shape"]):
        return [row.view(field["dtype"]).reshape(field["shape"]) for row in values]
    return [
        np.frombuffer(row.tobytes(), field["dtype"], shape.prod()).reshape(shape)
        for row, shape in zip(values, next(shapes).numpy(), strict=True)
    ]
