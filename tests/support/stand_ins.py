"""Stand-ins on loopback for Gemini's API, Bedrock, Vertex AI and Azure. They check credentials too."""

import base64
import hashlib
import hmac
import json
import re
import struct
import zlib
from http.server import BaseHTTPRequestHandler
from itertools import groupby
from urllib.parse import quote, unquote

from tests.support.model_rules import Rejected, need
from tests.support.model_server import KEY, ModelServer, Received
from tests.support.model_streams import halves

AWS_ID, AWS_SECRET, AWS_SESSION = "MADEUPACCESSKEYID", "made-up-aws-secret", "made-up/aws+session-token"
GOOGLE_TOKEN = "made-up-google-access-token"
CREDENTIALS = (KEY, AWS_ID, AWS_SECRET, AWS_SESSION, GOOGLE_TOKEN)
_ROUTES = {
    r"/v1(beta)?/models/[^/]+:\w+": "gemini",
    r"/model/[^/]+/invoke(-with-response-stream)?": "bedrock",
    r"/v1/projects/mine/locations/[\w-]+/publishers/anthropic/models/[^/]+:(streamR|r)awPredict": "vertex",
    r"/openai/responses": "azure",
    r"/openai/deployments/[^/]+/chat/completions": "azure-chat",
}
_FORMATS = {"bedrock": "anthropic", "vertex": "anthropic", "azure": "openai", "azure-chat": "openai-chat"}


class StandIn(ModelServer):
    """Takes the same answers as ModelServer. Gemini's calls get an id only if the answer gives one."""

    def __init__(self, folder, *answers, respond=None):
        super().__init__(*answers, respond=respond)
        self.RequestHandlerClass = _Handler
        self.paths = []
        self.signed = {}  # Gemini's signatures, by the call that each came on.
        (folder / "empty home").mkdir(parents=True, exist_ok=True)
        # Credentials that are not in the environment, where redaction would find them anyway.
        keys = (
            f"aws_access_key_id={AWS_ID}\naws_secret_access_key={AWS_SECRET}\naws_session_token={AWS_SESSION}"
        )
        (folder / "aws.ini").write_text(f"[default]\n{keys}\n")
        (folder / "subject.txt").write_text("made-up-subject")
        google = {
            "type": "external_account",
            "audience": "made-up",
            "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
            "token_url": f"{self.url}/token",
            "credential_source": {"file": str(folder / "subject.txt")},
        }
        (folder / "google.json").write_text(json.dumps(google))
        self.env = {
            "HOME": str(folder / "empty home"),
            "no_proxy": "127.0.0.1",
            "GOOGLE_GEMINI_BASE_URL": self.url,
            "GEMINI_API_KEY": KEY,
            "ANTHROPIC_BEDROCK_BASE_URL": self.url,
            "AWS_REGION": "eu-west-1",
            "AWS_SHARED_CREDENTIALS_FILE": str(folder / "aws.ini"),
            "ANTHROPIC_VERTEX_BASE_URL": f"{self.url}/v1",
            "ANTHROPIC_VERTEX_PROJECT_ID": "mine",
            "CLOUD_ML_REGION": "global",
            "GOOGLE_APPLICATION_CREDENTIALS": str(folder / "google.json"),
            "GOOGLE_CLOUD_PROJECT": "mine",  # Or google-auth would ask Google which project it is.
            "AZURE_OPENAI_ENDPOINT": self.url,
            "AZURE_OPENAI_API_KEY": KEY,
        }

    def gemini_answer(self, request):
        self.requests.append(request)
        if "contents" in request.body:
            _check_contents(request.body["contents"], self.signed)
        number = len(self.requests)
        answer = self.respond(request) if self.respond else self.answers[min(number, len(self.answers)) - 1]
        parts = [{"text": answer.thinking, "thought": True}] if answer.thinking else []
        parts += [{"text": piece} for piece in halves(answer.text) if piece]
        for at, call in enumerate(answer.calls):
            use = {"name": call["name"], "args": json.loads(call["arguments"])}
            part = {"functionCall": use | {key: call[key] for key in call.keys() & {"id"}}}
            if at == 0:
                part["thoughtSignature"] = self.signed.setdefault(_identity(use), _base64(f"signed {number}"))
            parts.append(part)
        running = {"usageMetadata": {"promptTokenCount": 1, "totalTokenCount": 1}}
        events = [{"candidates": [{"content": {"role": "model", "parts": [p]}}], **running} for p in parts]
        end = {"content": {"role": "model", "parts": [{"text": ""}]}, "finishReason": answer.finish or "STOP"}
        events.append({"candidates": [end]})
        if usage := answer.usage:
            counts = {
                "promptTokenCount": usage.prompt_tokens,
                "cachedContentTokenCount": usage.cache_read_tokens,
                "candidatesTokenCount": usage.completion_tokens - (usage.reasoning_tokens or 0),
                "thoughtsTokenCount": usage.reasoning_tokens,
                "totalTokenCount": usage.prompt_tokens + usage.completion_tokens,
            }
            events[-1]["usageMetadata"] = {name: count for name, count in counts.items() if count}
        whole = events[-1] | {"candidates": [end | {"content": {"role": "model", "parts": parts}}]}
        return answer, events if answer.events is None else answer.events, whole


def _identity(call):
    return json.dumps([call["name"], call.get("args")], sort_keys=True)


def _base64(text):
    return base64.b64encode(text.encode()).decode()


def _role(turn):
    return turn.get("role", "user")


def _check_contents(contents, signed):
    turns = groupby(json.loads(json.dumps(contents).replace("function_response", "functionResponse")), _role)
    contents = [{"parts": [part for turn in same for part in turn["parts"]]} for _, same in turns]
    for turn, following in zip(contents, [*contents[1:], {"parts": []}], strict=True):
        need(turn["parts"], "a turn has no parts")
        calls = [part for part in turn["parts"] if "functionCall" in part]
        results = [
            part["functionResponse"]["name"] for part in following["parts"] if "functionResponse" in part
        ]
        need(
            sorted(part["functionCall"]["name"] for part in calls) == sorted(results),
            "calls and results differ",
        )
        if calls and (signature := signed.get(_identity(calls[0]["functionCall"]))):
            need(calls[0].get("thoughtSignature") == signature, "a call is missing its thought_signature")


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_POST(self):
        sent = self.rfile.read(int(self.headers["content-length"]))
        path, _, query = self.path.partition("?")
        if path == "/token":
            return self._send(200, json.dumps({"access_token": GOOGLE_TOKEN, "expires_in": 3600}).encode())
        self.server.paths.append(unquote(self.path))
        service = next((name for route, name in _ROUTES.items() if re.fullmatch(route, path)), None)
        if service is None or not self._is_authorized(service, sent):
            quoted = f"Refused: {self.headers['authorization']} {self.headers['x-amz-security-token']}"
            return self._send(403 if service else 404, json.dumps({"message": quoted}).encode())
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Received(_FORMATS.get(service, service), headers, json.loads(sent), query)
        try:
            answer, stream, whole = self._answer(service, request)
        except Rejected as cause:
            request.rejected = str(cause)
            return self._send(400, json.dumps({"error": {"message": str(cause)}}).encode())
        if answer.status != 200 or answer.raw is not None:
            return self._send(answer.status, answer.raw or json.dumps({"error": answer.error}).encode())
        if path.endswith(":generateContent"):
            return self._send(200, json.dumps(whole).encode())
        kind = "application/vnd.amazon.eventstream" if service == "bedrock" else "text/event-stream"
        return self._send(200, stream, kind)

    def _answer(self, service, request):
        if service == "gemini":
            answer, events, whole = self.server.gemini_answer(request)
            return (
                answer,
                "".join(f"data: {json.dumps(e)}\r\n\r\n" for e in events[: answer.cut]).encode(),
                whole,
            )
        if request.provider == "anthropic":
            request.headers["anthropic-version"] = request.body.pop("anthropic_version")
            need(not request.body.keys() & {"model", "cache_control"}, "Extra inputs are not permitted")
            request.body |= {"model": "in-the-path", "stream": True}
        answer, events = self.server.answer(request)
        events = events[: answer.cut]
        if service != "bedrock":
            frames = (
                f"event: {e.get('type')}\n" * ("type" in e) + f"data: {json.dumps(e)}\n\n" for e in events
            )
            return answer, "".join(frames).encode(), None
        frames = [_frame("event", "chunk", {"bytes": _base64(json.dumps(event))}) for event in events]
        if isinstance(answer.ending, dict):
            frames.append(_frame("exception", answer.ending["type"], {"message": answer.ending["message"]}))
        return answer, b"".join(frames), None

    def _is_authorized(self, service, sent):
        authorization = self.headers.get("authorization", "")
        if service == "gemini":
            return self.headers["x-goog-api-key"] == KEY
        if service == "vertex":
            return authorization == f"Bearer {GOOGLE_TOKEN}"
        if authorization.startswith("AWS4"):
            return service == "bedrock" and self._is_signed(authorization, sent)
        return KEY in (authorization.removeprefix("Bearer "), self.headers["api-key"])

    def _is_signed(self, authorization, sent):
        """Signature Version 4, worked out from the request as it arrived."""
        pattern = rf"AWS4-HMAC-SHA256 Credential={AWS_ID}/(\S+), SignedHeaders=(\S+), Signature=(\w+)"
        scope, names, signature = re.fullmatch(pattern, authorization).groups()
        headers = "".join(f"{name}:{' '.join(self.headers[name].split())}\n" for name in names.split(";"))
        canonical = "\n".join(
            ("POST", quote(self.path), "", headers, names, hashlib.sha256(sent).hexdigest())
        )
        digest = hashlib.sha256(canonical.encode()).hexdigest()
        key = f"AWS4{AWS_SECRET}".encode()
        for part in (*scope.split("/"), f"AWS4-HMAC-SHA256\n{self.headers['x-amz-date']}\n{scope}\n{digest}"):
            key = hmac.digest(key, part.encode(), "sha256")
        return key.hex() == signature and scope.endswith("/eu-west-1/bedrock/aws4_request")

    def _send(self, status, body, kind="application/json"):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-length", len(body))
        self.end_headers()
        self.wfile.write(body)


def _frame(kind, name, payload):
    """One message of AWS's binary event stream."""
    fields = {":message-type": kind, f":{kind}-type": name, ":content-type": "application/json"}
    headers = b"".join(
        struct.pack(f">B{len(k)}sBH{len(v)}s", len(k), k.encode(), 7, len(v), v.encode())
        for k, v in fields.items()
    )
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + body
    return message + struct.pack(">I", zlib.crc32(message))
