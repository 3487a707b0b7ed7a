"""The scripted server over HTTP: on Streamable HTTP, and on the HTTP+SSE transport that came before it."""

import json
import queue
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness.servers import Response
from scripted_server import ScriptedServer

JSON = {"content-type": "application/json"}
EVENTS = {"content-type": "text/event-stream"}


def as_json(line):
    return Response(line.encode(), headers=JSON)


def as_event(line):
    return Response(f"event: message\ndata: {line}\n\n".encode(), headers=EVENTS)


class Endpoint:
    """A `WebServer`'s answer. `frame` makes a response of a message, and `accepted` answers a notification."""

    def __init__(self, frame=as_json, accepted=None):
        self.server = ScriptedServer()
        self.frame = frame
        self.accepted = accepted or Response(status=202)
        self.calls = []

    def __call__(self, request):
        if not request.body:
            return Response(status=405)
        message = request.json()
        if message.get("method") == "tools/call":
            self.calls.append(message)
        lines = self.server.answer(message)
        return self.frame(lines[0]) if lines else self.accepted


class EndpointWithSessions(Endpoint):
    """It answers a session that it does not know with `status`."""

    def __init__(self, status):
        super().__init__()
        self.status = status
        self.sessions = set()

    def __call__(self, request):
        if request.body and request.json().get("method") == "initialize":
            session = uuid.uuid4().hex
            self.sessions.add(session)
            return Response(super().__call__(request).body, headers=JSON | {"mcp-session-id": session})
        if request.headers.get("mcp-session-id") not in self.sessions:
            error = {"code": -32000, "message": "Bad Request: No valid session ID provided"}
            id = request.json().get("id") if request.body and self.status == 200 else None
            return Response({"jsonrpc": "2.0", "id": id, "error": error}, self.status)
        return super().__call__(request)


class _SseHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = f"/messages?session={uuid.uuid4().hex}"
        outbox = self.server.outboxes[path] = queue.SimpleQueue()
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        self.wfile.write(f"event: endpoint\r\ndata: {path}\r\n\r\n".encode())
        for line in iter(outbox.get, None):
            self.wfile.write(f"event: message\r\ndata: {line}\r\n\r\n".encode())

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["content-length"])))
        outbox = self.server.outboxes.get(self.path)
        if outbox:
            for line in self.server.scripted.answer(message):
                outbox.put(line)
        self.send_response(202 if outbox else 405)
        self.end_headers()

    def log_message(self, format, *args):
        pass


class SseServer(ThreadingHTTPServer):
    """Serves HTTP+SSE at `url` until the end of its block."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _SseHandler)
        self.scripted = ScriptedServer()
        self.outboxes = {}
        self.url = f"http://127.0.0.1:{self.server_port}/sse"
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.05}, daemon=True).start()

    def end_streams(self):
        for path in list(self.outboxes):
            self.outboxes.pop(path).put(None)

    def __exit__(self, *_):
        self.end_streams()
        self.shutdown()
        self.server_close()
