import json
import pickle
import traceback

import pyarrow as pa
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from deltalake import write_deltalake

from raytune_xgb import Error
from raytune_xgb.files import retry
from raytune_xgb.job.filters import parse_where
from raytune_xgb.sources.opening import open_source
from tests.mlflow_server import free_port
from tests.sources.reading import read
from tests.sources.servers import SIGNATURE

NUMBERS = [1, 2, 3, 4, 5]


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(retry, "FIRST_PAUSE", 0.002)
    monkeypatch.setattr(retry, "PATIENCE", 0.5)
    monkeypatch.setattr(retry, "BRIEF_PATIENCE", 0)


@pytest.fixture
def table(tmp_path):
    """Five files, which the server lists on three pages."""
    write_deltalake(tmp_path / "days", pa.table({"n": NUMBERS, "p": NUMBERS}), partition_by=["p"])
    return tmp_path / "days"


def numbers(source):
    return sorted(read(source)["n"].to_pylist())


def overwrite(table):
    write_deltalake(table, pa.table({"n": [9], "p": [9]}), mode="overwrite")


def refusal(action):
    with pytest.raises(Error) as caught:
        action()
    return "".join(traceback.format_exception(caught.value, limit=0))


def test_expired_urls_are_renewed_once_for_all_files(share, table):
    share.has_history = False
    source = open_source(share.add(table), version=0)
    assert (numbers(source), len(share.queries)) == (NUMBERS, 3)
    for pages in (6, 9):
        share.epoch += 1
        assert (numbers(source), len(share.queries)) == (NUMBERS, pages)


def test_a_version_is_pinned(share, table):
    before = open_source(url := share.add(table))
    overwrite(table)
    share.epoch += 1
    latest, pinned = open_source(url), open_source(url, version=0)
    assert numbers(before) == numbers(pinned) == NUMBERS
    assert (latest.version, numbers(latest)) == (1, [9])
    assert before.fingerprint() == pinned.fingerprint() != latest.fingerprint()


def test_a_version_that_is_gone_is_not_replaced_by_the_latest(share, table):
    source = open_source(share.add(table))
    overwrite(table)
    share.has_history, share.epoch, share.refresh_epoch = False, 1, 1
    assert "version 0: ask the provider" in refusal(lambda: numbers(source))


def test_a_refresh_token_outlasts_a_rewrite_of_a_table_with_no_history(share, table):
    share.has_history = False
    source = open_source(share.add(table))
    overwrite(table)
    for share.epoch in (1, 2):
        assert numbers(source) == NUMBERS


def test_urls_are_renewed_after_the_refresh_token_has_expired(share, table):
    share.has_history = False
    source = open_source(share.add(table))
    share.epoch = share.refresh_epoch = 1
    assert numbers(source) == NUMBERS


def test_renewals_hint_at_partitions_and_the_fingerprint_ignores_them(share, table):
    url = share.add(table)
    source = open_source(url, parse_where([["p", ">=", 4], ["p", "<", 9.5], ["n", ">", 0]]))
    share.epoch += 1
    assert numbers(source) == [4, 5]
    assert json.loads(share.queries[-1]["jsonPredicateHints"]) == {
        "op": "greaterThanOrEqual",
        "children": [
            {"op": "column", "name": "p", "valueType": "long"},
            {"op": "literal", "value": "4", "valueType": "long"},
        ],
    }
    either = open_source(url, parse_where([[["p", "=", 4]], [["n", "=", 1]]]))
    share.epoch += 1
    assert numbers(either) == NUMBERS
    assert "jsonPredicateHints" not in share.queries[-1]
    assert source.fingerprint() == either.fingerprint()


def test_passing_failures_are_retried(share, table):
    share.failures = [503, 429, 500]
    source = open_source(share.add(table))
    share.failures = [503, 429, 500]
    assert (numbers(source), share.failures) == (NUMBERS, [])


@pytest.mark.parametrize("failures", [[503] * 99, [404], [403, 401, 401]])
def test_a_failed_read_shows_no_signed_url(share, table, failures):
    source = open_source(share.add(table))
    share.failures = list(failures)
    message = refusal(lambda: numbers(source))
    assert f"HTTP {failures[-1]}" in message
    assert SIGNATURE not in message


@pytest.mark.parametrize(
    ("ending", "message"), [(None, "cut short"), ({"errorMessage": "Out of cheese"}, "cheese")]
)
def test_an_incomplete_list_of_files_is_refused(share, table, ending, message):
    share.ending = ending
    assert message in refusal(lambda: open_source(share.add(table)))


def test_oauth_client_credentials(share, table):
    profile = {"type": "oauth_client_credentials", "tokenEndpoint": f"{share.url}/token"}
    profile["clientId"] = "client"
    assert numbers(open_source(share.add(table, **profile, clientSecret="secret"))) == NUMBERS
    stale = share.add(table, **profile, clientSecret="old")
    assert "refuses the client 'client'" in refusal(lambda: open_source(stale))


def test_a_password(share, table):
    profile = {"type": "basic", "username": "client"}
    assert numbers(open_source(share.add(table, **profile, password="secret"))) == NUMBERS
    message = refusal(lambda: open_source(share.add(table, **profile, password="old")))
    assert "Basic <token> is not valid" in message


def test_a_private_key_travels_with_the_table(share, table, tmp_path):
    key, file = rsa.generate_private_key(65537, 2048), tmp_path / "key.pem"
    form = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8)
    file.write_bytes(key.private_bytes(*form, serialization.NoEncryption()))
    share.public_key = key.public_key()
    auth = {"tokenEndpoint": f"{share.url}/token", "clientId": "client", "issuer": "idp"}
    auth |= {"audience": "sharing", "privateKey": {"privateKeyFile": str(file), "keyId": "1"}}
    url = share.add(table, type="oauth_jwt_bearer_private_key_jwt", auth=auth)
    sent = pickle.dumps(list(open_source(url).pieces()))
    file.write_text("not a key")
    share.epoch += 1
    assert sum(piece.read(["n"]).num_rows for piece in pickle.loads(sent)) == 5
    assert "`privateKey` cannot sign" in refusal(lambda: open_source(url))


def test_a_server_that_never_answered_is_not_waited_for(share, table):
    url = share.add(table, bearerToken="a", endpoint=f"http://127.0.0.1:{free_port()}")
    assert "Check the address" in refusal(lambda: open_source(url))


def test_mistakes_are_named(share, table):
    url = share.add(table)
    assert "TABLE_DOES_NOT_EXIST" in refusal(lambda: open_source(url + "s"))
    assert "#share.schema.table" in refusal(lambda: open_source(url.replace("#shop.", "#")))
    assert "No such file" in refusal(lambda: open_source(f"{table}.share#a.b.c"))
    assert "not a Delta Sharing profile" in refusal(lambda: open_source(share.add(table, a=1)))


@pytest.mark.parametrize("name", ["dv-with-columnmapping", "table-with-columnmapping-mode-id"])
def test_deletion_vectors_and_column_mapping(share, shared_data, name):
    table = shared_data / "delta" / name
    shared, direct = (read(open_source(data)).to_pylist() for data in (share.add(table), table))
    assert sorted(map(str, shared)) == sorted(map(str, direct))
