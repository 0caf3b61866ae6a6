"""A Delta Sharing profile, and requests under it. No message holds a secret or a signed URL."""

import base64
import json
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import requests
from requests import PreparedRequest
from requests.auth import HTTPBasicAuth

from raytune_xgb.errors import Error
from raytune_xgb.files import Location, locate
from raytune_xgb.files.retry import retried

_RSA_HASHES = {"RS256": "SHA256", "RS384": "SHA384", "RS512": "SHA512"}

Auth = Callable[[PreparedRequest], PreparedRequest]


@dataclass(frozen=True)
class Profile:
    """A server, and how to sign in to it or to the OAuth server that gives its tokens."""

    endpoint: str = field(repr=False)
    auth: Auth = field(repr=False, compare=False)
    identity: str = field(repr=False)  # the file's text: equal profiles share renewed URLs
    client: str | None = None  # with OAuth
    token_endpoint: str = ""
    scope: str | None = None
    answered: set[str] = field(default_factory=set, compare=False)  # hosts that have replied

    @classmethod
    def read(cls, file: Location) -> "Profile":
        try:
            given = json.loads(text := file.read().decode("utf-8-sig"))
            endpoint = given["endpoint"].rstrip("/")
            auth: Auth
            match given.get("type"):
                case "basic":
                    return cls(endpoint, HTTPBasicAuth(given["username"], given["password"]), text)
                case "oauth_client_credentials":
                    auth = HTTPBasicAuth(given["clientId"], given["clientSecret"])
                case "oauth_jwt_bearer_private_key_jwt":
                    auth = _PrivateKey.read(given := given["auth"])
                case _:
                    return cls(endpoint, _Bearer(given["bearerToken"].strip()), text)
            oauth = (given["clientId"], given["tokenEndpoint"], given.get("scope"))
            return cls(endpoint, auth, text, *oauth)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise Error(
                f"{file} is not a Delta Sharing profile with a bearer token, a password or OAuth "
                "credentials. Download it again from the table's provider."
            ) from None

    def authorize(self, request: PreparedRequest) -> PreparedRequest:
        """Sign a request to the server. Each try gets a new OAuth token, so none expires."""
        if self.client is None:
            return self.auth(request)
        form = {"grant_type": "client_credentials", "scope": self.scope}
        reply = self.send("POST", self.token_endpoint, data=form, auth=self.auth)
        if not reply.ok or "access_token" not in reply.text:
            raise Error(
                f"{host(self.token_endpoint)} refuses the client {self.client!r} (HTTP "
                f"{reply.status_code}). Check the secret or key in the Delta Sharing profile."
            )
        return _Bearer(reply.json()["access_token"])(request)

    def send(self, method: str, url: str, session: Any = requests, **options: Any) -> Any:
        """Return the reply, after any that may pass. urllib3's retries would log the signed URL."""

        def attempt() -> requests.Response:
            try:
                reply = session.request(method, url, timeout=(10, 120), **options)
            except ValueError:
                raise Error(
                    "The Delta Sharing profile has a malformed URL or token. Check it."
                ) from None
            except requests.RequestException as error:
                raise ConnectionError(type(error).__name__) from None
            if reply.status_code in (408, 429, 500, 502, 503, 504):
                raise OSError(f"HTTP {reply.status_code}")
            return reply

        name = host(url)
        reply = retried(attempt, f"reach {name} for Delta Sharing", name not in self.answered)
        self.answered.add(name)
        return reply


def host(url: str) -> str:
    return str(urlsplit(url).hostname)


@dataclass(frozen=True, repr=False)
class _Bearer:
    token: str

    def __call__(self, request: PreparedRequest) -> PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self.token}"
        return request


@dataclass(frozen=True, repr=False)
class _PrivateKey:
    """Asks for a token with a signed assertion (RFC 7523), as the `delta-sharing` package does."""

    pem: bytes
    header: dict[str, Any]
    claims: dict[str, Any]

    @classmethod
    def read(cls, auth: dict[str, Any]) -> "_PrivateKey":
        key = auth["privateKey"]
        header = {"alg": key.get("algorithm") or "RS256", "kid": key.get("keyId")}
        claims = {"aud": auth["issuer"], "iss": auth["clientId"], "resource": auth["audience"]}
        claims |= {"scope": auth["scope"]} if auth.get("scope") else {}
        return cls(locate(key["privateKeyFile"]).read(), header, claims)

    def __call__(self, request: PreparedRequest) -> PreparedRequest:
        now = int(time.time())
        claims = self.claims | {"iat": now, "exp": now + 120, "jti": str(uuid.uuid4())}
        message = b".".join(_base64(json.dumps(part).encode()) for part in (self.header, claims))
        form = {"grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer"}
        assertion = b".".join([message, _base64(self._signature(message))]).decode()
        request.prepare_body(form | {"assertion": assertion}, None)
        return request

    def _signature(self, message: bytes) -> bytes:
        from cryptography.hazmat.primitives import hashes, serialization
        from cryptography.hazmat.primitives.asymmetric.padding import PKCS1v15

        try:
            key: Any = serialization.load_pem_private_key(self.pem, None)
            return key.sign(message, PKCS1v15(), getattr(hashes, _RSA_HASHES[self.header["alg"]])())
        except (ValueError, TypeError, KeyError):
            raise Error(
                "The Delta Sharing profile's `privateKey` cannot sign. Give an RSA key in PEM with "
                f"no passphrase, and one of {', '.join(_RSA_HASHES)} as its `algorithm`."
            ) from None


def _base64(content: bytes) -> bytes:
    return base64.urlsafe_b64encode(content).rstrip(b"=")
