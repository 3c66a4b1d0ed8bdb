"""A hub on the loopback interface. Like the real one, it keeps large files on another server."""

import hashlib
import json
import re
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote, urlsplit

LARGE = 10_000
TOKEN = "hf_only_for_this_test"


class Repository:
    def __init__(self, files, card=None, gated=False):
        self.files = {
            name: data if isinstance(data, bytes) else json.dumps(data).encode()
            for name, data in files.items()
        }
        self.card = {"license": "mit"} if card is None else card
        self.gated = gated

    @property
    def commit(self):
        listing = sorted((name, zlib.crc32(data)) for name, data in self.files.items())
        return hashlib.sha1(repr(listing).encode()).hexdigest()


def etag_of(data):
    if len(data) >= LARGE:
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", headers=None, sent=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:sent])
        if sent is not None and self.server.hub.stalls:
            self.rfile.read(1)  # until the client hangs up

    def do_GET(self):
        hub = self.server.hub
        path = urlsplit(self.path).path
        hub.requests.append((self.server, self.command, unquote(path), self.headers))
        try:
            if self.server is hub.store:
                self.serve_bytes(hub, hub.blobs[path[1:]])
            elif hub.interruptions:
                self.answer(*hub.interruptions.pop(0))
            else:
                self.serve_hub(hub, path)
        except ConnectionError:
            pass

    def do_HEAD(self):
        self.do_GET()

    def serve_hub(self, hub, path):
        api = re.fullmatch(r"/api/models/([^/]+/[^/]+)(?:/revision/(.+))?", path)
        file = re.fullmatch(r"/([^/]+/[^/]+)/resolve/([^/]+)/(.+)", path)
        if not (api or file):
            return self.answer(404)
        name, revision = (api or file).group(1, 2)
        given = self.headers["Authorization"]
        if given not in (None, f"Bearer {TOKEN}"):
            return self.answer(401)
        if name in hub.renamed:
            return self.answer(307, headers={"Location": path.replace(name, hub.renamed[name])})
        if name not in hub.models:
            return (
                self.answer(404, b"", {"X-Error-Code": "RepoNotFound"})
                if given
                else self.answer(401)
            )
        model = hub.models[name]
        if revision not in (None, "main", "refs%2Fpr%2F1", model.commit):
            return self.answer(404, headers={"X-Error-Code": "RevisionNotFound"})
        if api:
            siblings = [{"rfilename": file} for file in model.files]
            about = {"id": name, "sha": model.commit, "cardData": model.card, "siblings": siblings}
            return self.answer(200, json.dumps(about | hub.forged_about).encode())
        if model.gated and not given:
            return self.answer(401, headers={"X-Error-Code": "GatedRepo"})
        return self.serve_file(hub, model, unquote(file[3]))

    def serve_file(self, hub, model, name):
        headers = {"X-Repo-Commit": model.commit}
        if name not in model.files:
            return self.answer(404, headers=headers | {"X-Error-Code": "EntryNotFound"})
        data = model.files[name]
        etag = etag_of(data)
        if len(data) < LARGE:
            return self.answer(200, data, headers | {"ETag": f'"{etag}"'})
        hub.blobs[etag] = data
        headers |= {"X-Linked-Etag": f'"{etag}"', "X-Linked-Size": len(data)}
        headers["Location"] = f"http://localhost:{hub.store.server_port}/{quote(etag)}"
        return self.answer(302, headers=headers | hub.forged_headers)

    def serve_bytes(self, hub, data):
        data = hub.spoil(data)
        sent = hub.drops.pop(0) if hub.drops else None
        asked = re.fullmatch(r"bytes=(\d+)-", self.headers["Range"] or "")
        if not (asked and hub.resumes):
            return self.answer(200, data, sent=sent)
        first = int(asked[1])
        span = {"Content-Range": f"bytes {first}-{len(data) - 1}/{len(data)}"}
        return self.answer(206, data[first:], span, sent)


class Hub:
    def __init__(self):
        self.models, self.renamed, self.blobs = {}, {}, {}
        self.requests = []  # (server, method, path, headers)
        self.interruptions = []  # (status, body, headers), each in place of one of the hub's answers
        self.drops = []  # for the next large downloads, the bytes after which each is cut off
        self.stalls = False  # those downloads fall silent, and their connections stay open
        self.resumes = True
        self.spoil = lambda data: data
        self.forged_about, self.forged_headers = {}, {}
        self.front, self.store = self.start(), self.start()
        self.endpoint = f"http://127.0.0.1:{self.front.server_port}"

    def start(self):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.hub = self
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    def close(self):
        for server in (self.front, self.store):
            server.shutdown()
            server.server_close()

    def share(self, name, folder):
        files = (path for path in folder.rglob("*") if path.is_file())
        self.models[name] = Repository({str(p.relative_to(folder)): p.read_bytes() for p in files})

    def environment(self, home):
        """Sends a program to this hub, with a cache of its own."""
        places = {"HF_HOME": str(home), "HF_HUB_CACHE": str(home / "hub"), "HF_TOKEN": ""}
        return places | {"HF_ENDPOINT": self.endpoint, "HF_HUB_OFFLINE": "0", "no_proxy": "*"}

    def store_requests(self):
        return [headers for server, _, _, headers in self.requests if server is self.store]
