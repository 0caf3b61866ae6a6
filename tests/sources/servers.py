"""Servers on loopback: Delta Sharing, after its PROTOCOL.md, and stores that fail."""

import base64
import json
import string
import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, quote, unquote, urlsplit

import requests
from cryptography.hazmat.primitives.asymmetric.padding import PKCS1v15
from cryptography.hazmat.primitives.hashes import SHA256

TOKEN = "bearer-5f0c9e21d7"
SIGNATURE = "signed-83ab41"
BASIC = f"Basic {base64.b64encode(b'client:secret').decode()}"
PAGE = 2

_ALPHANUMERIC = string.digits + string.ascii_lowercase + string.ascii_uppercase
_Z85_TO_B85 = str.maketrans(
    _ALPHANUMERIC + ".-:+=^!/*?&<>()[]{}@%$#", _ALPHANUMERIC.swapcase() + "!#$%&()*+-;<=>?@^_`{|}~"
)


@contextmanager
def serving(handler):
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    server.url, server.requests = f"http://127.0.0.1:{server.server_port}", []
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


class Handler(BaseHTTPRequestHandler):
    def reply(self, status, body, headers=()):
        body = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        for name, value in [("Content-Length", len(body)), *headers]:
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class Refusing(Handler):
    """Quotes the request in its refusal, as S3 does."""

    def do_GET(self):
        request = f"{self.path}\n{self.headers}"
        self.server.requests.append(request)
        self.reply(403, request)

    do_HEAD = do_CONNECT = do_GET


class Blobs(Handler):
    """Enough of Azure's Blob service to write `server.blobs`. It refuses `server.refused` steps."""

    protocol_version = "HTTP/1.1"  # the client waits for a 100 Continue

    def do_PUT(self):
        blobs, url = self.server.blobs, urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        source = self.headers["x-ms-copy-source"]
        step = "copy" if source else parse_qs(url.query).get("comp", ["create"])[0]
        if step in self.server.refused:
            return self.reply(403, "")
        if step == "block":
            self.server.block = body
        elif step == "copy":
            blobs[url.path] = blobs[urlsplit(source).path]
        elif step != "lease":
            blobs[url.path] = self.server.block if step == "blocklist" else b""
        return self._done(202 if source else 201)

    def do_DELETE(self):
        self.server.blobs.pop(urlsplit(self.path).path, None)
        self._done(202)

    def do_GET(self):
        nothing = "<EnumerationResults><Blobs/></EnumerationResults>"
        self.reply(200, nothing, [("Content-Type", "application/xml")])

    def do_HEAD(self):
        if "getAccessControl" in self.path:
            return self.reply(400, "")  # there is no hierarchical namespace
        if urlsplit(self.path).path in self.server.blobs:
            return self._done(200)
        return self.reply(404, "", [("x-ms-error-code", "BlobNotFound")])

    def _done(self, status):
        headers = dict.fromkeys(["Last-Modified", "x-ms-creation-time"], self.date_time_string())
        headers |= dict.fromkeys(["x-ms-request-server-encrypted", "x-ms-server-encrypted"], "true")
        headers |= dict.fromkeys(["ETag", "x-ms-copy-id", "x-ms-lease-id"], "1")
        headers |= {"x-ms-copy-status": "success", "x-ms-blob-type": "BlockBlob"}
        self.reply(status, "", headers.items())


class Throttling(Handler):
    """Relays to `server.target`, but refuses the next `server.left` requests for `server.part`."""

    protocol_version = "HTTP/1.1"  # or each upload would wait a second for its 100 Continue

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers["Transfer-Encoding"] == "chunked":
            del self.headers["Transfer-Encoding"]
            while size := int(self.rfile.readline(), 16):
                body += self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        if self.server.left and self.server.part in f"{self.command} {unquote(self.path)}":
            self.server.left -= 1
            return self.reply(429, "")
        url = self.server.target + self.path
        reply = requests.request(self.command, url, data=body, headers=self.headers, timeout=60)
        self.send_response(reply.status_code)
        for name, value in reply.headers.items():
            self.send_header(name, value)
        self.end_headers()
        return self.wfile.write(reply.content)

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET


class Share:
    """Delta tables on disk, shared as `shop.sales.NAME`, and the ways in which that can go."""

    def __init__(self, server, folder):
        server.share, self.url, self.folder = self, server.url, folder
        self.tables = {}
        self.queries = []
        self.failures = []  # the statuses of the next replies
        self.epoch = 0  # URLs from an earlier one have expired
        self.has_history = True
        self.refresh_epoch = 0  # refresh tokens from an earlier one have expired
        self.public_key = None  # of a client that signs its requests for a token
        self.ending = {}  # added to the last line of a reply; None leaves the line out

    def add(self, table, **profile):
        self.tables[table.name] = table
        file = self.folder / "config.share"
        profile = profile or {"bearerToken": TOKEN}
        file.write_text(json.dumps({"shareCredentialsVersion": 1, "endpoint": self.url} | profile))
        return f"{file}#shop.sales.{table.name}"

    def sign(self, file):
        return f"{self.url}/files{quote(str(file))}?sig={SIGNATURE}-{self.epoch}"

    def lines(self, table, version):
        """Return the version, the protocol and metadata lines, and a line for each file."""
        commits = sorted((table / "_delta_log").glob("*.json"))
        commits = commits if version is None else commits[: version + 1]
        last, adds = {}, {}
        for commit in commits:
            actions = [json.loads(line) for line in commit.read_text().splitlines()]
            for action in sorted(actions, key=lambda action: "add" in action):
                last |= action
                if "remove" in action:
                    adds.pop(action["remove"]["path"])
                if "add" in action:
                    adds[action["add"]["path"]] = action["add"]
        is_plain = last["protocol"]["minReaderVersion"] == 1
        files = [{"file": self._file(table, add, is_plain)} for add in adds.values()]
        protocol = {"minReaderVersion": 1} if is_plain else {"deltaProtocol": last["protocol"]}
        metadata = {
            key: last["metaData"][key] for key in ("id", "schemaString", "partitionColumns")
        }
        metadata["format"] = {"provider": "parquet"}
        metadata = metadata if is_plain else {"deltaMetadata": last["metaData"]}
        return len(commits) - 1, [{"protocol": protocol}, {"metaData": metadata}], files

    def _file(self, table, add, is_plain):
        url = self.sign(table / unquote(add["path"]))
        file = {"id": uuid.uuid5(uuid.NAMESPACE_URL, add["path"]).hex, "size": add["size"]}
        if is_plain:
            return file | {"url": url, "partitionValues": add["partitionValues"]}
        if vector := add.get("deletionVector"):
            prefix, code = vector["pathOrInlineDv"][:-20], vector["pathOrInlineDv"][-20:]
            name = uuid.UUID(bytes=base64.b85decode(code.translate(_Z85_TO_B85)))
            signed = self.sign(table / prefix / f"deletion_vector_{name}.bin")
            vector |= {"storageType": "p", "pathOrInlineDv": signed}
        return file | {"deltaSingleAction": {"add": add | {"path": url}}}


class Sharing(Handler):
    def do_POST(self):
        share, body = self.server.share, self.rfile.read(int(self.headers["Content-Length"]))
        credentials = self.headers["Authorization"]
        if share.failures:
            return self.reply(share.failures.pop(0), "")
        if self.path == "/token":
            is_known = credentials == BASIC or self._is_signed(parse_qs(body.decode()))
            return self.reply(200 if is_known else 401, json.dumps({"access_token": TOKEN}))
        if credentials not in (f"Bearer {TOKEN}", BASIC):
            return self.reply(401, json.dumps({"message": f"{credentials} is not valid"}))
        name = self.path.removeprefix("/shares/shop/schemas/sales/tables/").removesuffix("/query")
        if name not in share.tables:
            return self.reply(404, json.dumps({"errorCode": "TABLE_DOES_NOT_EXIST"}))
        share.queries.append(query := json.loads(body))
        if "version" in query and not share.has_history:
            return self.reply(400, json.dumps({"message": "The table is shared without history"}))
        refreshes = query.keys() & {"includeRefreshToken", "refreshToken"}
        if refreshes and query.keys() & {"version", "pageToken"}:
            return self.reply(400, json.dumps({"message": "Only for a first page, unversioned"}))
        start, version = json.loads(query.get("pageToken", "null")) or (0, query.get("version"))
        if "refreshToken" in query:
            epoch, version = json.loads(query["refreshToken"])
            if epoch != share.refresh_epoch:
                return self.reply(400, json.dumps({"message": "The refresh token has expired"}))
        version, head, files = share.lines(share.tables[name], version)
        asked = self.headers["delta-sharing-capabilities"]
        is_able = "deletionvectors" in asked and "maxFiles" not in query  # as the reference server
        if "deltaProtocol" in head[0]["protocol"] and not is_able:
            return self.reply(400, json.dumps({"message": "The client lacks reader features"}))
        lines = head + files[start : start + PAGE]
        if share.ending is not None:
            following = json.dumps([start + PAGE, version]) if start + PAGE < len(files) else ""
            ending = {"nextPageToken": following}
            if "includeRefreshToken" in query:
                ending["refreshToken"] = json.dumps([share.refresh_epoch, version])
            lines.append({"endStreamAction": ending | share.ending})
        capabilities = ("delta-sharing-capabilities", "includeEndStreamAction=true")
        headers = [("Delta-Table-Version", version), capabilities]
        return self.reply(200, "\n".join(map(json.dumps, lines)), headers)

    def _is_signed(self, form):
        if form["grant_type"] != ["urn:ietf:params:oauth:grant-type:jwt-bearer"]:
            return False
        message, _, signature = form["assertion"][0].rpartition(".")
        signed = (base64.urlsafe_b64decode(f"{signature}=="), message.encode())
        self.server.share.public_key.verify(*signed, PKCS1v15(), SHA256())
        claims = json.loads(base64.urlsafe_b64decode(f"{message.partition('.')[2]}=="))
        return (claims["iss"], claims["aud"], claims["resource"]) == ("client", "idp", "sharing")

    def do_GET(self):
        share, url = self.server.share, urlsplit(self.path)
        file = Path(unquote(url.path.removeprefix("/files")))
        if share.failures:
            return self.reply(share.failures.pop(0), "")
        if parse_qs(url.query)["sig"] != [f"{SIGNATURE}-{share.epoch}"]:
            return self.reply(403, f"{self.path} has expired")
        if not file.exists():
            return self.reply(404, self.path)
        if "Range" not in self.headers:
            return self.reply(200, file.read_bytes())
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        return self.reply(206, file.read_bytes()[first : last + 1])
