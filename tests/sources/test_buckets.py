import gc
import traceback
from unittest import mock

import pytest
from deltalake import write_deltalake
from pyarrow import fs

from raytune_xgb import Error, load_result, tune
from raytune_xgb.files import locate
from raytune_xgb.files.buckets import cloud_options, delta_options
from raytune_xgb.sources.delta import open_delta
from raytune_xgb.sources.opening import open_source
from tests import tables
from tests.sources.servers import SIGNATURE, TOKEN, Blobs, serving

SECRET = "c2VjcmV0LTYxZDA5ZTc3"
AZURE = "abfss://lake@acme.dfs.core.windows.net/shop"
S3_KEYS = {"aws_access_key_id": "key-id", "aws_secret_access_key": "private"}


def shown(error):
    return "".join(traceback.format_exception(error, limit=0))


@pytest.mark.parametrize(
    ("given", "path"),
    [
        ("dbfs:/mnt/shop", "/dbfs/mnt/shop"),
        ("dbfs:///mnt/shop", "/dbfs/mnt/shop"),
        ("dbfs:/Volumes/main/sales/runs", "/Volumes/main/sales/runs"),
        ("/Volumes/main/sales/runs/", "/Volumes/main/sales/runs"),
        ("file:/data/shop", "/data/shop"),
        ("file:///data/shop", "/data/shop"),
    ],
)
def test_databricks_paths_are_their_mounts(given, path):
    assert str(locate(given)) == path


@pytest.mark.parametrize(
    ("uri", "endpoint", "options", "proof"),
    [
        ("s3://lake/shop", "aws_endpoint_url", S3_KEYS | {"aws_session_token": SECRET}, SECRET),
        (AZURE, "azure_storage_endpoint", {"azure_storage_sas_token": f"sig={SECRET}"}, SECRET),
        (AZURE, "azure_storage_endpoint", {"azure_storage_account_key": SECRET}, "SharedKey acme:"),
        ("gs://lake/shop", "google_base_url", {"google_bearer_token": SECRET}, f"Bearer {SECRET}"),
    ],
)
def test_one_set_of_options_serves_pyarrow_and_deltalake(refusing, uri, endpoint, options, proof):
    options = options | {endpoint: refusing.url}
    location = locate(uri, options)
    assert str(location / "a") == f"{uri}/a"
    for attempt in (
        lambda: open_source(uri, storage_options=options),
        lambda: open_delta(location, (), None, options),
    ):
        refusing.requests.clear()
        with pytest.raises(Error, match="`storage_options`") as caught:
            attempt()
        assert SECRET not in shown(caught.value)
        assert refusing.requests
        assert all(proof in request and "lake" in request for request in refusing.requests)


@pytest.mark.parametrize(
    "host",
    [
        "acme.dfs.core.usgovcloudapi.net",
        "acme.dfs.core.chinacloudapi.cn",
        "onelake.dfs.fabric.microsoft.com",
    ],
)
def test_an_azure_uri_names_its_cloud(refusing, host):
    uri, options = f"abfss://lake@{host}/shop", {"azure_storage_sas_token": f"sig={SECRET}"}
    blob = host.replace(".dfs.", ".blob.")
    with mock.patch("pyarrow.fs.AzureFileSystem") as client:
        locate(uri, options)
    (name,), settings = client.call_args
    assert [name + settings[f"{s}_storage_authority"] for s in ("blob", "dfs")] == [blob, host]
    assert delta_options(uri, options)["azure_storage_endpoint"] == f"https://{blob}"

    options["azure_storage_endpoint"] = refusing.url
    with pytest.raises(Error, match="403"):  # deltalake takes the URI
        open_delta(locate(uri, options), (), None, options)
    assert all(request.startswith("/lake") for request in refusing.requests)


def test_azure_credentials_go_to_no_unknown_host():
    with mock.patch("pyarrow.fs.AzureFileSystem"), pytest.raises(Error, match="not a known host"):
        locate("abfss://lake@acme.dfs.example.invalid/shop")


@pytest.mark.parametrize(("given", "passed"), [("pod", None), ("other", "other")])
def test_azure_ids_need_no_secret(refusing, monkeypatch, given, passed):
    monkeypatch.setenv("AZURE_CLIENT_ID", "pod")
    options = {"azure_tenant_id": "acme", "azure_client_id": given}
    with mock.patch("pyarrow.fs.AzureFileSystem", wraps=fs.AzureFileSystem) as client:
        locate(AZURE, options | {"azure_storage_endpoint": refusing.url})
    assert client.call_args.kwargs.get("client_id") == passed


@pytest.mark.parametrize("step", ["block", "blocklist", "copy"])
def test_a_failed_write_to_azure_keeps_the_earlier_content(step, capfd):
    with serving(Blobs) as server:
        server.blobs, server.refused = {}, []
        options = {"azure_storage_sas_token": "sig=a", "azure_storage_endpoint": server.url}
        file = locate(AZURE, options)
        file.write(b"first")
        server.refused = [step]
        with pytest.raises(Error, match="Cannot write"):
            file.write(b"second")
        assert server.blobs == {"/acme/lake/shop": b"first"}
        gc.collect()
    assert "sig=a" not in capfd.readouterr().err


def test_the_environment_fills_in_but_never_mixes_credentials(monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "ambient")
    monkeypatch.setenv("AWS_REGION", "eu-north-1")
    assert cloud_options("aws", {})["aws_session_token"] == "ambient"
    options = cloud_options("aws", S3_KEYS | {"azure_client_id": "other"})
    assert options["aws_region"] == "eu-north-1"
    assert not options.keys() & {"aws_session_token", "azure_client_id"}


@pytest.mark.parametrize(
    ("uri", "options", "message"),
    [
        ("s3://lake/shop", {"aws_secret_key": SECRET}, "Did you mean 'aws_secret_access_key'"),
        ("s3://lake/shop", {"aws_secret_access_key": SECRET}, "access_key"),
        (f"s3://key:{SECRET}@lake/shop", {}, "Move them to `storage_options`"),
        (f"s3://key:a/{SECRET}@lake/shop", {}, "Move them to `storage_options`"),
        (f"{AZURE}?sv=1&sig={SECRET}", {}, "Move them to `storage_options`"),
        ("abfss://lake/shop", {}, "CONTAINER@ACCOUNT"),
        (f"ftp://{SECRET}", {}, "ftp:// cannot be read"),
    ],
)
def test_bad_addresses_are_refused(refusing, uri, options, message):
    endpoints = {"aws_endpoint_url": refusing.url, "azure_storage_endpoint": refusing.url}
    with pytest.raises(Error, match=message) as caught:
        locate(uri, options | endpoints)
    assert SECRET not in shown(caught.value)
    assert not refusing.requests


def test_a_run_in_a_bucket_resumes_and_shows_no_credential(
    cluster, bucket, share, mlflow_server, mlflow_folder, tmp_path, capfd
):
    write_deltalake(tmp_path / "train", tables.shop(600))
    write_deltalake(tmp_path / "test", tables.shop(100, seed=1))
    data, out = share.add(tmp_path / "train"), f"{bucket.uri}/run"
    job = {"features": ["price", "city"], "trials": 2, "rounds": 5, "out": out}
    job |= {"test": bucket.upload(tmp_path / "test"), "storage_options": bucket.options}
    job |= {"mlflow": {"uri": mlflow_server, "experiment": "bucket"}}
    result = tune(data, "demand", **job)
    assert result.rows == 600
    assert load_result(out, bucket.options).test_scores == result.test_scores
    assert tune(data, "demand", **job).trials.equals(result.trials)

    with pytest.raises(Error, match="holds another job") as changed:
        tune(data, "demand", **job, seed=1)
    with pytest.raises(Error, match="HTTP 401") as refused:
        tune(share.add(tmp_path / "train", bearerToken=f"{TOKEN}-old"), "demand", **job)

    root = locate(out, bucket.options)
    files = [file for file in root.children(recursive=True) if file.is_file]
    assert {"run.json", "result.json"} <= {file.base_name for file in files}
    texts = [root.filesystem.open_input_file(file.path).read().decode("latin-1") for file in files]
    logged = [f.read_bytes().decode("latin-1") for f in mlflow_folder.rglob("*") if f.is_file()]
    assert any(job["test"] in text for text in logged)
    texts += [
        *logged,
        *capfd.readouterr(),
        repr(result),
        shown(changed.value),
        shown(refused.value),
    ]
    keys = [value for name, value in bucket.options.items() if "key" in name.lower()]
    for secret in (TOKEN, SIGNATURE, *keys):
        assert not any(secret in text for text in texts), secret
