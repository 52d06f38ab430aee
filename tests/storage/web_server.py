"""A folder served on loopback as real servers do it: with ranges, listings, refusals and busy spells.

It also answers the few requests of Google Cloud Storage's JSON API that reading takes.
"""

import json
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        query, path = {name: values[0] for name, values in parse_qs(url.query).items()}, unquote(url.path)
        server.requests.append((self.path, dict(self.headers)))
        if status := server.refusal(self):
            return self.reply(status)
        if match := re.match(r"(?:/download)?/storage/v1/b/\w+(/o/?(.*))?", path):
            return self.as_google(match[2], query)
        file = server.folder / query.get("signal_id", path.lstrip("/"))
        if file.is_dir():
            names = ["../", "?C=N", *(quote(each.name) + "/" * each.is_dir() for each in file.iterdir())]
            page = "".join(f'<a href="{name}">{name}</a>' for name in names)
            return self.reply(200, page.encode(), **{"Content-Type": "text/html"})
        return self.send_file(file)

    do_HEAD = do_GET

    def send_file(self, file):
        if not file.is_file():
            return self.reply(404)
        content, stamp = file.read_bytes(), str(file.stat().st_mtime_ns)
        if self.server.has_ranges and (
            match := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        ):
            return self.reply(206, content[int(match[1]) : int(match[2]) + 1])
        return self.reply(200, content, ETag=stamp)

    def as_google(self, name, query):
        folder = self.server.folder
        if query.get("alt") == "media":
            return self.send_file(folder / name)
        files = [file for file in folder.rglob("*") if file.is_file()]
        items = [{"name": str(file.relative_to(folder)), "size": str(file.stat().st_size)} for file in files]
        items = [
            item | {"bucket": "archive", "etag": item["size"], "kind": "storage#object"} for item in items
        ]
        if name:
            found = [item for item in items if item["name"] == name]
            return self.reply(200, json.dumps(found[0]).encode()) if found else self.reply(404)
        listed = [item for item in items if item["name"].startswith(query.get("prefix", ""))]
        return self.reply(200, json.dumps({"kind": "storage#objects", "items": listed}).encode())

    def reply(self, status, content=b"", **headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(content * (self.command == "GET"))

    def log_message(self, *_):
        pass


@contextmanager
def serving(folder):
    """`refusal(request)` may be replaced, to give a status in place of the file."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.folder, server.has_ranges, server.requests, server.refusal = folder, True, [], lambda _: None
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
