"""As much of the Hub's HTTP API as huggingface_hub needs to list, download and commit, on loopback."""

import base64
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


@dataclass
class Repository:
    files: dict = field(default_factory=dict)
    private: bool = False
    gated: bool = False
    commits: list = field(default_factory=list)

    @property
    def revision(self):
        return hashlib.sha1(repr(sorted(self.files.items())).encode()).hexdigest()


class StandInHub(ThreadingHTTPServer):
    """Serves the model `owner/model`, and the Spaces that are created. `owner/gated` refuses downloads."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.model = Repository()
        self.spaces = {}
        self.downloads = []
        self.uses_lfs = True
        self.mishaps = {}
        """By a part of the path: what happens to the next such requests. A function may decline to answer."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def repository(self, kind, name):
        if kind == "spaces":
            return self.spaces.get(name)
        return self.model if name in ("owner/model", "owner/gated") else None


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
        return True

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = unquote(urlsplit(self.path).path)
        for part, mishaps in self.server.mishaps.items():
            if part in path and mishaps and mishaps.pop(0)(self):
                return None
        if path == "/api/repos/create":
            return self.create(json.loads(body))
        if path == "/api/validate-yaml":
            return self.answer(200, {})
        if api := re.fullmatch(r"/api/(models|spaces)/([^/]+/[^/]+)(?:/(\w+)(?:/(.+))?)?", path):
            repository = self.server.repository(api[1], api[2])
            if repository:
                return getattr(self, api[3] or "revision")(repository, api[2], api[4], body)
        elif file := re.fullmatch(r"/(?:(spaces)/)?([^/]+/[^/]+)/resolve/\w+/(.+)", path):
            return self.download(self.server.repository(file[1], file[2]), file[2], file[3])
        return self.answer(404, X_Error_Code="RepoNotFound")

    do_HEAD = do_POST = do_PUT = do_GET

    def create(self, wanted):
        name = f"{wanted['organization']}/{wanted['name']}"
        if wanted.get("type") == "space":
            private = bool(wanted.get("private")) or wanted.get("visibility") == "private"
            self.server.spaces[name] = Repository({"index.html": b"Welcome", "README.md": b""}, private)
        return self.answer(200, {"url": f"{self.server.url}/{name}"})

    def revision(self, repository, name, revision, _):
        if revision not in (None, "main", "v1", repository.revision):
            return self.answer(404, X_Error_Code="RevisionNotFound")
        siblings = [{"rfilename": name, "size": len(data)} for name, data in repository.files.items()]
        for file, data in zip(siblings, repository.files.values(), strict=True):
            file["blobId"] = hashlib.sha1(b"blob %d\0%s" % (len(data), data)).hexdigest()
            if file["rfilename"].endswith(".safetensors") and self.server.uses_lfs:
                file["lfs"] = {"size": len(data), "sha256": hashlib.sha256(data).hexdigest(), "pointerSize": 130}
        info = {"id": name, "sha": repository.revision, "siblings": siblings, "private": repository.private}
        return self.answer(200, info | {"gated": repository.gated and "manual"})

    def settings(self, repository, *_):
        repository.private = True
        return self.answer(200, {})

    def download(self, repository, name, file):
        if name == "owner/gated":
            return self.answer(403, X_Error_Code="GatedRepo")
        if file not in repository.files:
            return self.answer(404, X_Error_Code="EntryNotFound")
        data = repository.files[file]
        if file.endswith(".safetensors") and (
            part := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        ):
            return self.answer(206, data[int(part[1]) : int(part[2]) + 1])
        self.server.downloads.append(file)
        return self.answer(200, data, ETag=f'"{hashlib.sha1(data).hexdigest()}"', X_Repo_Commit=repository.revision)

    def preupload(self, repository, name, revision, body):
        files = [
            {"path": one["path"], "uploadMode": "regular", "shouldIgnore": False} for one in json.loads(body)["files"]
        ]
        return self.answer(200, {"files": files})

    def commit(self, repository, name, revision, body):
        header, *changes = (json.loads(line) for line in body.splitlines())
        pull_request = "create_pr=1" in self.path
        if header["value"].get("parentCommit", repository.revision) != repository.revision and not pull_request:
            return self.answer(412, {"error": "A commit has happened since."})
        repository.commits.append([change["value"]["path"] for change in changes])
        for change in [] if pull_request else changes:
            if change["key"] == "file":
                repository.files[change["value"]["path"]] = base64.b64decode(change["value"]["content"])
            else:
                del repository.files[change["value"]["path"]]
        home = f"{self.server.url}/{name}"
        answer = {"commitUrl": f"{home}/commit/{repository.revision}", "commitOid": repository.revision}
        return self.answer(200, answer | ({"pullRequestUrl": f"{home}/discussions/1"} if pull_request else {}))
