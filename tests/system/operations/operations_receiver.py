"""An HTTP server that keeps what is posted to it: a webhook's target, or an OTLP collector."""

import threading
from collections import namedtuple
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

Post = namedtuple("Post", "path headers body status")


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        status = self.server.statuses.pop(0) if self.server.statuses else 200
        self.server.posts.append(Post(self.path, self.headers, body, status))
        self.send_response(status)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


class Receiver(ThreadingHTTPServer):
    """It answers with each of `statuses` in turn, and then with 200."""

    def __init__(self, *statuses):
        super().__init__(("127.0.0.1", 0), Handler)
        self.statuses, self.posts, self.url = list(statuses), [], f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.05]).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
