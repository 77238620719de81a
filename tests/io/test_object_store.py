"""Against an S3 server on loopback. Each URI holds its own keys, region and endpoint."""

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from moto.server import ThreadedMotoServer
from pyarrow import fs

import fastanom as fa
from tests.reading import kept, numbers


@pytest.fixture(scope="module")
def uri():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    query = (
        f"region=us-east-1&scheme=http&endpoint_override=127.0.0.1:{server.get_host_and_port()[1]}"
    )

    def at(path):
        return f"s3://dummy:hush@bucket/{path}?{query}"

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("no_proxy", "127.0.0.1")
        store, _ = fs.FileSystem.from_uri(at("") + "&allow_bucket_creation=true")
        store.create_dir("bucket")
        for day in (1, 2):
            path = f"bucket/in/day={day}/part.parquet"
            pq.write_table(pa.table({"a": [day / 2]}), path, filesystem=store)
        store.open_output_stream("bucket/in/_SUCCESS").close()
        with store.open_output_stream("bucket/one.csv.gz") as stream:
            pyarrow.csv.write_csv(pa.table({"a": [7]}), stream)
        yield at
    server.stop()


@pytest.mark.parametrize("path", ["in", "in/", "in/*/*.parquet", "in/**/part.*", "in/day=*"])
def test_folders_and_globs(uri, path):
    assert numbers(uri(path)).tolist() == [[0.5], [1]]
    assert kept(uri(path), "day").to_pylist() == [1, 2]


def test_single_files(uri):
    assert numbers([uri("in/day=2/part.parquet"), uri("one.csv.gz")]).tolist() == [[1], [7]]


def test_a_message_does_not_show_the_secret(uri):
    with pytest.raises(fa.FastanomError, match=r"s3://bucket/gone\.parquet") as raised:
        numbers(uri("gone.parquet"))
    assert "hush" not in str(raised.value)


def test_a_file_uri(tmp_path):
    pq.write_table(pa.table({"a": [3]}), path := tmp_path / "a b.parquet")
    assert numbers(path.as_uri()).tolist() == [[3]]
