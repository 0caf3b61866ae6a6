"""Object stores. `storage_options` has deltalake's names, which are translated for PyArrow.

obstore would share those names, but it refuses the URIs of Azure's Government and China clouds,
and is no PyArrow file system: each Parquet read would go through Python.
"""

import os
import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import urlsplit

from pyarrow import fs

from raytune_xgb.errors import Error, unknown
from raytune_xgb.files.retry import retried

CLOUDS = {"s3": "aws", "s3a": "aws", "abfss": "azure", "abfs": "azure", "gs": "google"}

# Each credential, with the name that PyArrow has for it.
_CREDENTIALS = {
    "aws_access_key_id": "access_key",
    "aws_secret_access_key": "secret_key",
    "aws_session_token": "session_token",
    "aws_skip_signature": "anonymous",
    "azure_storage_account_key": "account_key",
    "azure_storage_sas_token": "sas_token",
    "azure_tenant_id": "tenant_id",
    "azure_client_id": "client_id",
    "azure_client_secret": "client_secret",
    "google_bearer_token": "access_token",
    "google_skip_signature": "anonymous",
}
_ADDRESSES = ("aws_region", "aws_endpoint_url", "azure_storage_endpoint", "google_base_url")
# Credentials go to no other host on the word of a URI, which may come from a table's log.
_AZURE_HOST = re.compile(
    r"([\w.-]+)\.(?:dfs|blob)\."
    r"(core\.usgovcloudapi\.net|core\.chinacloudapi\.cn|storage\.azure\.net|fabric\.microsoft\.com)"
)


def cloud_options(cloud: str, given: Mapping[str, str]) -> dict[str, str]:
    """Return one cloud's options, completed from environment variables of the same names."""
    known = [*_CREDENTIALS, *_ADDRESSES]
    options = {name.lower(): str(value) for name, value in given.items()}
    for name in options.keys() - known:
        raise unknown("name in `storage_options`", name, known)
    options = {name: value for name, value in options.items() if name.startswith(cloud)}
    # A key that was given must not be paired with the environment's token.
    inherited = _ADDRESSES if options.keys() & _CREDENTIALS else known
    ambient = {name: os.environ.get(name.upper()) for name in inherited if name.startswith(cloud)}
    return {
        name: value
        for name, value in (ambient | options).items()
        if value and value.lower() != "false"
    }


def bucket_options(cloud: str, account: str, given: Mapping[str, str]) -> dict[str, str]:
    """Return `cloud_options`, with the endpoint that the host `account` of an Azure URI implies."""
    options = cloud_options(cloud, given)
    if cloud != "azure" or is_public_azure(account) or "azure_storage_endpoint" in options:
        return options
    if not (host := _AZURE_HOST.fullmatch(account)):
        raise Error(
            f"{account} is not a known host of Azure's storage. Check it, or set "
            "`azure_storage_endpoint` in `storage_options`."
        )
    return options | {"azure_storage_endpoint": f"https://{host[1]}.blob.{host[2]}"}


def is_public_azure(account: str) -> bool:
    return "." not in account or account.endswith(".core.windows.net")


def open_bucket(cloud: str, bucket: str, account: str, options: Mapping[str, str]) -> fs.FileSystem:
    settings: dict[str, Any] = {
        _CREDENTIALS[name]: value for name, value in options.items() if name in _CREDENTIALS
    }
    if "anonymous" in settings:
        settings = {"anonymous": True}
    if cloud == "aws":
        return _s3(bucket, options, settings)
    return _google(options, settings) if cloud == "google" else _azure(account, options, settings)


def delta_options(uri: str, given: Mapping[str, str]) -> dict[str, str]:
    """Return what makes deltalake reach the same store as `open_bucket`, as the same user."""
    url = urlsplit(uri)
    if (cloud := CLOUDS.get(url.scheme)) is None:
        return {}
    account = url.netloc.partition("@")[2]
    options = bucket_options(cloud, account, given)
    if cloud == "azure":
        options["azure_storage_account_name"] = account.partition(".")[0]
    if any(options.get(name, "").startswith("http://") for name in _ADDRESSES):
        options[f"{cloud}_allow_http"] = "true"
    if cloud == "aws":
        options["aws_region"] = _region(url.netloc, options)
    return options


def redacted(error: Exception, options: Mapping[str, str]) -> str:
    """Return an error's text without the credentials, which a server may quote in its refusal."""
    text = str(error)
    for name, value in options.items():
        if name in _CREDENTIALS and _CREDENTIALS[name] != "anonymous":
            text = text.replace(value, f"<{name}>")
    return re.sub(r"\bsig=[^&\s']+", "sig=...", text)  # a SAS token may have been encoded anew


def _region(bucket: str, options: Mapping[str, str]) -> str:
    if region := options.get("aws_region"):
        return region
    if "aws_endpoint_url" in options:
        return "us-east-1"
    return retried(lambda: fs.resolve_s3_region(bucket), f"find s3://{bucket}", True)


def _s3(bucket: str, options: Mapping[str, str], settings: dict[str, Any]) -> fs.FileSystem:
    return fs.S3FileSystem(
        region=_region(bucket, options),
        endpoint_override=options.get("aws_endpoint_url"),
        request_timeout=60,
        connect_timeout=10,
        **settings,
    )


def _google(options: Mapping[str, str], settings: dict[str, Any]) -> fs.FileSystem:
    if "access_token" in settings:
        # PyArrow insists on a date, but the server is the judge of that.
        settings["credential_token_expiration"] = datetime(2200, 1, 1, tzinfo=UTC)
    if endpoint := options.get("google_base_url"):
        url = urlsplit(endpoint)
        settings |= {"endpoint_override": url.netloc, "scheme": url.scheme}
    return fs.GcsFileSystem(retry_time_limit=timedelta(seconds=10), **settings)


def _azure(account: str, options: Mapping[str, str], settings: dict[str, Any]) -> fs.FileSystem:
    if not account:
        raise Error("An Azure URI looks like abfss://CONTAINER@ACCOUNT.dfs.core.windows.net/PATH.")
    if "sas_token" in settings:
        settings["sas_token"] = "?" + settings["sas_token"].removeprefix("?")
    # PyArrow refuses a tenant with no secret. Its default chain finds a workload identity's ids in
    # the environment, and any other client id is a managed identity's.
    has_only_ids = "client_secret" not in settings and settings.pop("tenant_id", None)
    if has_only_ids and settings.get("client_id") == os.environ.get("AZURE_CLIENT_ID"):
        settings.pop("client_id", None)
    name = account.partition(".")[0]
    if endpoint := options.get("azure_storage_endpoint"):
        url = urlsplit(endpoint)
        for service in ("blob", "dfs"):
            # PyArrow puts the account's name before an authority that starts with a dot.
            authority = re.sub(rf"^{re.escape(name)}(\..+)?\.blob\.", rf"\1.{service}.", url.netloc)
            settings[f"{service}_storage_authority"] = authority
            settings[f"{service}_storage_scheme"] = url.scheme
    return fs.AzureFileSystem(name, **settings)
