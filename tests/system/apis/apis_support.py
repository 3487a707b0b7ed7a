"""Mock APIs and token endpoints, and serving contracts that call them."""

import base64
import time
from email import message_from_bytes, policy
from urllib.parse import parse_qsl, unquote, urlsplit

from harness.cli import skillway_json
from harness.contracts import skill_id
from harness.files import write_files
from harness.router import Router
from harness.servers import Response, WebServer
from harness.waiting import until

# So that a test sees each request that the worker makes, and none of the router's retries.
ONE_ATTEMPT = {"retry_policy": {"max_attempts": 1}}

CLIENT_SECRET = "s3cret/of+the:client"


def path_of(request):
    return urlsplit(request.path).path


def query_of(request):
    """Each pair in its order, since a name may be repeated."""
    return parse_qsl(urlsplit(request.path).query, keep_blank_values=True)


def form_of(request):
    assert request.headers["content-type"] == "application/x-www-form-urlencoded"
    return parse_qsl(request.body.decode(), keep_blank_values=True)


def parts_of(request):
    """Of a multipart form, each part's name, file name, media type and content."""
    head = f"content-type: {request.headers['content-type']}\r\n\r\n".encode()
    message = message_from_bytes(head + request.body, policy=policy.HTTP)
    assert message.get_content_type() == "multipart/form-data"
    return [
        (
            part.get_param("name", header="content-disposition"),
            part.get_filename(),
            part.get_content_type(),
            part.get_payload(decode=True),
        )
        for part in message.iter_parts()
    ]


class Api(WebServer):
    """Answers a path with its entry in `replies`, and any other with an empty object."""

    def __init__(self):
        super().__init__(lambda request: self.replies.get(path_of(request), Response({})))
        self.replies = {}


class Vendor(WebServer):
    """Issues tokens at `/token`, and has `serve` answer the other requests that carry a live one."""

    def __init__(self, serve=lambda _: Response({"from": "vendor"}), *, claims=3600, lasts=3600):
        super().__init__(self._answer)
        self.serve = serve
        # A token's lifetime in seconds: as it is announced, and in truth.
        self.claims = claims
        self.lasts = lasts
        # A test may put something else in its place.
        self.token_endpoint = self.issue_token
        self.issued = []
        self._ends = {}

    def endpoint(self, path="/data", **keys):
        """A contract's endpoint. The worker needs `CLIENT_SECRET` in its environment."""
        client = {"token_url": f"{self.url}/token", "client_id": "shop", "client_secret": "${CLIENT_SECRET}"}
        return {"url": self.url + path, "auth": {"oauth2": {**client, "scopes": ["rates", "labels"]}}, **keys}

    def token_requests(self):
        return [request for request in self.requests if request.path == "/token"]

    def api_requests(self):
        return [request for request in self.requests if request.path != "/token"]

    def revoke_tokens(self):
        self._ends.clear()

    def issue_token(self, request):
        if client_of(request) != ("shop", CLIENT_SECRET):
            return Response({"error": "invalid_client"}, status=401)
        token = f"access-token-{self.server_port}-{len(self.issued)}"
        self.issued.append(token)
        self._ends[token] = time.monotonic() + self.lasts
        return Response({"access_token": token, "token_type": "Bearer", "expires_in": self.claims})

    def _answer(self, request):
        if request.path == "/token":
            return self.token_endpoint(request)
        if time.monotonic() > self._ends.get(token_of(request), 0):
            return Response({"error": "invalid_token"}, status=401)
        return self.serve(request)


def token_of(request):
    return request.headers.get("authorization", "").removeprefix("Bearer ")


def client_of(request):
    """The id and secret in a token request, from either of the places that RFC 6749 allows."""
    if "authorization" in request.headers:
        pair = base64.b64decode(request.headers["authorization"].removeprefix("Basic ")).decode()
        return tuple(unquote(half) for half in pair.split(":"))
    fields = dict(form_of(request))
    return fields.get("client_id"), fields.get("client_secret")


def write_contracts(folder, contracts):
    return write_files(folder, {f"{skill_id(it)}.contract.json": it for it in contracts})


def serve_folder(processes, folder, **options):
    """`skillway dev`, once it serves every contract in `folder`."""
    router = Router(processes, dev=folder, **options)
    skills = [file.name.removesuffix(".contract.json") for file in folder.glob("*.contract.json")]
    for skill in skills:
        until(lambda skill=skill: router.serves(skill), f"{skill} to be served")
    return router


def serve_contracts(processes, contracts, **options):
    folder = write_contracts(processes.folder / processes.unused_name("skills"), contracts)
    return serve_folder(processes, folder, **options)


def openapi(paths, **keys):
    return {"openapi": "3.0.3", "info": {"title": "Shop", "version": "1.0.0"}, "paths": paths, **keys}


def operation(name, **keys):
    return {"operationId": name, "responses": {"200": {"description": "Done"}}, **keys}


def object_of(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def import_document(source, out, *flags, status=0):
    """The report."""
    return skillway_json("import", "openapi", source, "--out", out, *flags, status=status)


def serve_document(processes, document, **options):
    """Imports every operation of `document`, and serves them."""
    write_files(processes.folder, {"document.json": document})
    folder = processes.folder / "imported"
    report = import_document(processes.folder / "document.json", folder)
    assert [it for it in report["operations"] if it["skipped"] or it["omissions"]] == []
    return serve_folder(processes, folder, **options)
