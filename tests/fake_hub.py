"""A loopback stand-in for the Hugging Face Hub and its CDN.

test_hub.py checks it by having `huggingface_hub` and `datasets` read from it.
"""

import hashlib
import json
import re
from contextlib import contextmanager
from dataclasses import dataclass, field
from urllib.parse import parse_qs, quote, unquote, urlsplit

from servers import answering, send, send_file

TOKEN = "hf_" + "goodtoken"
PAGE = 5
_API = re.compile(r"/api/datasets/([^/]+/[^/]+)(?:/(revision|tree|paths-info)/([^/]+)(?:/(.*))?)?")
_FILE = re.compile(r"/(?:api/resolve-cache/)?datasets/([^/]+/[^/]+)/(?:resolve/)?([^/]+)/(.*)")


def is_large(path):
    return not path.endswith((".md", ".csv", ".txt", ".jsonl", ".json"))


def entry(path, data):
    blob = hashlib.sha1(b"blob %d\0%b" % (len(data), data)).hexdigest()
    found = {"type": "file", "path": path, "size": len(data), "oid": blob}
    if is_large(path):
        oid = hashlib.sha256(data).hexdigest()
        found["lfs"] = {"oid": oid, "size": len(data), "pointerSize": 130}
    return found


def tree(files):
    entries = {path: entry(path, data) for path, data in files.items()}
    for path in files:
        while path := path.rpartition("/")[0]:
            entries[path] = {"type": "directory", "path": path, "size": 0, "oid": "0" * 40}
    return dict(sorted(entries.items()))


@dataclass
class Repository:
    access: str = "public"  # or "private", "gated", "gated for all"
    commits: dict = field(default_factory=dict)
    branches: dict = field(default_factory=dict)


@dataclass
class Hub:
    url: str = ""
    cdn: str = ""
    repositories: dict = field(default_factory=dict)
    trees: dict = field(default_factory=dict)  # the entries of each commit, once asked for
    requests: list = field(default_factory=list)  # (server, path, Authorization)
    signature: int = 0  # raise it to expire every signed URL
    throttled: int = 0  # answer this many downloads with 429
    window_left: int = 0  # the seconds that a 429 tells
    token: str = TOKEN  # the one that is valid now

    def push(self, name, files, branch="main", access="public"):
        repository = self.repositories.setdefault(name, Repository(access))
        files = {path: d.encode() if isinstance(d, str) else d for path, d in files.items()}
        commit = hashlib.sha1(repr([name, branch, sorted(files.items())]).encode()).hexdigest()
        repository.commits[commit], repository.branches[branch] = files, commit
        return commit

    def respond(self, handler):
        self.requests.append(("hub", handler.path, handler.headers["Authorization"]))
        path, authorised = (
            urlsplit(handler.path).path,
            self.requests[-1][2] == f"Bearer {self.token}",
        )
        api, file = _API.fullmatch(path), _FILE.fullmatch(path)
        if not (api or file):
            return send(handler, b"{}", 404)
        name, revision = (api[1], api[3] or "main") if api else file.groups()[:2]
        repository = self.repositories.get(name)
        if not repository or (repository.access == "private" and not authorised):
            return refuse(handler, 404 if authorised else 401, "RepoNotFound")
        commit = repository.branches.get(unquote(revision), revision)
        if commit not in repository.commits:
            return refuse(handler, 404, "RevisionNotFound")
        if api:
            return self.api(handler, name, commit, api[2], unquote(api[4] or ""))
        if repository.access == "gated for all" or (
            repository.access == "gated" and not authorised
        ):
            return refuse(handler, 403 if authorised else 401, "GatedRepo")
        return self.resolve(handler, name, commit, unquote(file[3]))

    def api(self, handler, name, commit, kind, folder):
        files = self.repositories[name].commits[commit]
        query = parse_qs(urlsplit(handler.path).query)
        if commit not in self.trees:
            self.trees[commit] = tree(files)
        entries = self.trees[commit]
        headers = {"Content-Type": "application/json"}
        if kind == "paths-info":
            form = parse_qs(handler.rfile.read(int(handler.headers["Content-Length"])).decode())
            answer = [entries[path] for path in form.get("paths", []) if path in entries]
        elif kind == "tree":
            if folder and entries.get(folder, {}).get("type") != "directory":
                return refuse(handler, 404, "EntryNotFound")
            deep, prefix = (
                query.get("recursive", [""])[0].lower() == "true",
                folder and f"{folder}/",
            )
            inside = [p for p in entries if p.startswith(prefix)]
            inside = [p for p in inside if deep or "/" not in p[len(prefix) :]]
            start = int(query.get("cursor", ["0="])[0].rstrip("="))
            answer = [entries[path] for path in inside[start : start + PAGE]]
            if start + PAGE < len(inside):
                following = (
                    f"{urlsplit(handler.path).path}?recursive={deep}&cursor={start + PAGE}%3D"
                )
                headers["Link"] = f'<{self.url}{following}>; rel="next"'
        else:
            answer = {"id": name, "sha": commit, "siblings": [{"rfilename": p} for p in files]}
        return send(handler, json.dumps(answer).encode(), 200, headers)

    def resolve(self, handler, name, commit, path):
        data = self.repositories[name].commits[commit].get(path)
        if data is None:
            return refuse(handler, 404, "EntryNotFound", {"X-Repo-Commit": commit})
        if self.throttled:
            self.throttled -= 1
            return send(handler, b"", 429, {"RateLimit": f'"resolvers";r=0;t={self.window_left}'})
        listed, headers = entry(path, data), {"X-Repo-Commit": commit}
        tag = f'"{listed.get("lfs", listed)["oid"]}"'
        if is_large(path):
            only = quote(handler.headers.get("Range", ""))
            query = f"signature={self.signature}%2F&range={only}"
            headers |= {"X-Linked-ETag": tag, "X-Linked-Size": len(data)}
            headers["Location"] = f"{self.cdn}/datasets/{name}/{commit}/{quote(path)}?{query}"
            return send(handler, b"", 302, headers)
        if "/resolve-cache/" not in handler.path:
            headers["Location"] = f"/api/resolve-cache/datasets/{name}/{commit}/{quote(path)}"
            return send(handler, b"", 307, {**headers, "X-Linked-ETag": tag})
        return send_file(handler, data, {**headers, "ETag": tag})

    def deliver(self, handler):
        self.requests.append(("cdn", handler.path, handler.headers["Authorization"]))
        url = urlsplit(handler.path)
        name, commit, path = _FILE.fullmatch(url.path).groups()
        only = parse_qs(url.query).get("range", [None])[0]
        if f"signature={self.signature}%2F&" not in url.query:
            return send(handler, b"expired", 403)
        if only and only != handler.headers["Range"]:
            return send(handler, b"Auth failed: invalid range", 403)
        data = self.repositories[name].commits[commit][unquote(path)]
        return send_file(handler, data, {"ETag": f'"cdn-{self.signature}"'})


def refuse(handler, status, code, headers=()):
    headers = {"X-Error-Code": code, "X-Error-Message": code, **dict(headers)}
    send(handler, json.dumps({"error": code}).encode(), status, headers)


@contextmanager
def serve():
    hub = Hub()
    with answering(hub.respond) as hub.url, answering(hub.deliver) as hub.cdn:
        yield hub
