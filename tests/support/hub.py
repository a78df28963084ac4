"""A model hub on loopback that can be told to misbehave."""

import hashlib
import json
import re
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, unquote, urlsplit

from tests.support.loopback import LoopbackServer


class MockHub(LoopbackServer):
    def __init__(self):
        super().__init__(_Handler)
        self.branches = {}  # (repository, branch) -> {file name: bytes}
        self.commits = {}  # (repository, commit) -> the same, once someone has asked for it
        self.cuts = {}  # file name -> how many more times to hang up halfway
        self.corrupt = set()
        self.honours_range = True
        self.refusal = None  # (status, X-Error-Code) for every file
        self.token = None  # if set, files are gated behind it
        self.is_mirror = False  # with no search, no list of branches and no commits
        self.gate = None  # an Event that holds a large file halfway until it is set
        self.bytes_sent = 0
        self.fetches = []  # (file name, first byte asked for)

    def add(self, repo, files, branch="main"):
        self.branches[repo, branch] = files

    def commit(self, repo, branch="main"):
        files = self.branches[repo, branch]
        entries = [_entry(*file) for file in sorted(files.items())]
        commit = hashlib.sha1(json.dumps(entries).encode()).hexdigest()
        self.commits[repo, commit] = dict(files)
        return commit

    def add_folder(self, repo, folder):
        self.add(repo, {path.name: path.read_bytes() for path in folder.iterdir()})


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        if hub.is_mirror and (path.endswith(("/refs", "/api/models")) or "/revision/" in path):
            return self._answer(403)
        if path == "/api/models":
            words = parse_qs(urlsplit(self.path).query)["search"][0].lower()
            found = [{"id": repo, "downloads": 7} for repo, _ in hub.branches if words in repo]
            return self._answer(200, json.dumps(found).encode())
        return self._answer_for_repository(path)

    def _answer_for_repository(self, path):
        hub = self.server
        pattern = r"(?:/api/models)?/([^/]+/[^/]+)/(refs|revision|tree|resolve)/?([^/]*)/?(.*)"
        repo, kind, branch, name = re.fullmatch(pattern, path).groups()
        branches = [each for known, each in hub.branches if known == repo]
        files = (hub.branches | hub.commits).get((repo, branch))
        if not branches:
            self._answer(404, headers={"X-Error-Code": "RepoNotFound"})
        elif kind == "refs":
            refs = [{"name": each, "ref": each, "targetCommit": "0"} for each in branches]
            self._answer(200, json.dumps({"branches": refs, "converts": [], "tags": []}).encode())
        elif files is None:
            self._answer(404, headers={"X-Error-Code": "RevisionNotFound"})
        elif kind == "revision":
            self._answer(200, json.dumps({"id": repo, "sha": hub.commit(repo, branch)}).encode())
        elif kind == "tree":
            entries = [_entry(*file) for file in files.items()]
            self._answer(200, json.dumps(entries).encode())
        else:
            self._send_file(name, files[name])

    def _send_file(self, name, data):
        hub = self.server
        if hub.refusal:
            return self._answer(hub.refusal[0], headers={"X-Error-Code": hub.refusal[1]})
        if hub.token and self.headers.get("Authorization") != f"Bearer {hub.token}":
            return self._answer(401, headers={"X-Error-Code": "GatedRepo"})
        span = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        start, end = (int(span[1]), int(span[2] or len(data)) + 1) if span else (0, None)
        hub.fetches.append((name, start))
        data = data[::-1] if name in hub.corrupt else data
        status, body = (206, data[start:end]) if span and hub.honours_range else (200, data)
        hub.cuts[name] = (cuts := hub.cuts.get(name, 0)) and cuts - 1
        return self._answer(status, body, sent=len(body) // 2 if cuts else None)

    def _answer(self, status, body=b"", headers=None, sent=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        body, middle = body[:sent], len(body) // 2
        self.server.bytes_sent += len(body)
        with suppress(ConnectionError):
            self.wfile.write(body[:middle])
            if self.server.gate and middle > 100_000:
                self.server.gate.wait(60)
            self.wfile.write(body[middle:])

    def log_message(self, *_):
        pass


def _entry(name, data):
    blob_id = hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
    entry = {"type": "file", "path": name, "size": len(data), "oid": blob_id}
    if len(data) > 1000:
        lfs = {"size": len(data), "oid": hashlib.sha256(data).hexdigest(), "pointerSize": 130}
        entry |= {"lfs": lfs, "oid": "0" * 40}
    return entry
