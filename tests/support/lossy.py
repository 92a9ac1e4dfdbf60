"""A load balancer on loopback that loses one response."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        headers = {name: value for name, value in self.headers.items() if name.lower() != "host"}
        response = httpx.post(self.server.target + self.path, content=body, headers=headers, verify=False, timeout=60)
        is_lost = response.is_success and not self.server.lost
        if is_lost:
            self.server.lost.append(response.content)
        self.send_response(502 if is_lost else response.status_code)
        self.send_header("Content-Type", response.headers["Content-Type"])
        self.send_header("retry-after-ms", "1")
        self.end_headers()
        self.wfile.write(b"" if is_lost else response.content)

    def log_message(self, *arguments):
        pass


@contextmanager
def losing_first_response(target):
    """Gives a URL that stands for `target`, and a list that will hold the first good body, which became a 502."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.target, server.lost = target, []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", server.lost
        finally:
            server.shutdown()
