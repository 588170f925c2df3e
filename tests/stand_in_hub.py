"""As much of the Hub's HTTP API as huggingface_hub needs to list, download and commit, on loopback."""

import base64
import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class StandInHub(ThreadingHTTPServer):
    """Serves one model, `owner/model`. `owner/gated` refuses downloads."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.downloads = []
        self.commits = []
        self.moves_on_after_reading = False

    @property
    def revision(self):
        return hashlib.sha1(repr(sorted(self.files.items())).encode()).hexdigest()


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

    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        if info := re.fullmatch(r"/api/models/(owner/(?:model|gated))(?:/revision/(.+))?", path):
            if info[2] not in (None, "main", "v1", hub.revision):
                return self.answer(404, X_Error_Code="RevisionNotFound")
            siblings = [{"rfilename": name, "size": len(data)} for name, data in hub.files.items()]
            return self.answer(200, {"id": info[1], "sha": hub.revision, "siblings": siblings})
        if path.startswith("/owner/gated/"):
            return self.answer(403, X_Error_Code="GatedRepo")
        if (file := re.fullmatch(rf"/owner/model/resolve/{hub.revision}/(.+)", path)) and file[1] in hub.files:
            hub.downloads.append(file[1])
            data = hub.files[file[1]]
            return self.answer(200, data, ETag=f'"{hashlib.sha1(data).hexdigest()}"', X_Repo_Commit=hub.revision)
        return self.answer(404, X_Error_Code="RepoNotFound")

    do_HEAD = do_GET

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if "/preupload/" in self.path:
            files = [
                {"path": file["path"], "uploadMode": "regular", "shouldIgnore": False}
                for file in json.loads(body)["files"]
            ]
            return self.answer(200, {"files": files})
        return (
            self.commit([json.loads(line) for line in body.splitlines()])
            if "/commit/" in self.path
            else self.answer(200, {})
        )

    def commit(self, lines):
        hub, pull_request = self.server, "create_pr=1" in self.path
        if hub.moves_on_after_reading:
            hub.files["other.txt"] = b"from someone else"
        if lines[0]["value"].get("parentCommit", hub.revision) != hub.revision:
            return self.answer(412, {"error": "A commit has happened since."})
        hub.commits.append([line["value"]["path"] for line in lines[1:]])
        for line in [] if pull_request else lines[1:]:
            if line["key"] == "file":
                hub.files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
            else:
                del hub.files[line["value"]["path"]]
        home = f"{hub.url}/owner/model"
        answer = {"commitUrl": f"{home}/commit/{hub.revision}", "commitOid": hub.revision}
        return self.answer(200, answer | ({"pullRequestUrl": f"{home}/discussions/1"} if pull_request else {}))
