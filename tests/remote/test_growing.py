"""Writing a stream to a bucket, and appending to it there."""

import shardkit


def test_a_stream_and_an_append_under_a_reader(bucket):
    output = bucket.url("grown")
    with shardkit.Writer(output, shard_samples=2) as writer:
        for number, value in enumerate([0, 1, 2.5]):
            writer.write({"__key__": f"k{number}", "value": value})
    opened_before = shardkit.open(output)

    more = [{"__key__": "k1", "value": 10}, {"__key__": "k3", "value": 3}]
    shardkit.convert(more, output, append=True, replace=True, workers=1)

    values = {sample["__key__"]: sample["value"] for sample in shardkit.open(output)}
    assert values == {"k0": 0, "k1": 10, "k2": 2.5, "k3": 3}
    assert [sample["value"] for sample in opened_before] == [0, 1, 2.5]
    assert not shardkit.verify(output, deep=True, workers=1).findings
