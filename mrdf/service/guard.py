"""Who may call the service, and how much they may send. Refusals come before the body is read."""

import hmac
import ipaddress
import re
from urllib.parse import urlsplit

from fastapi import Request

MAX_UPLOAD_BYTES = 200_000_000
MAX_JSON_BYTES = 1_000_000
MAX_WAITING = 32
# The page and its scripts hold no data, and must load before a token can be typed.
OPEN_PATHS = re.compile(r"/|/health|/openapi\.json|/static/[\w.-]+")


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def require_same_site(request: Request, token: str | None) -> None:
    host, origin = request.headers.get("host", ""), request.headers.get("origin")
    # Another site can point its own name at 127.0.0.1, and would then pass as the same origin.
    if not token and not is_loopback(request.url.hostname or ""):
        raise Refusal(403, "Without a token, this service answers only to localhost and 127.0.0.1.")
    cross_site = request.headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
    opens_the_page = request.method == "GET" and request.url.path == "/"
    if (origin and urlsplit(origin).netloc != host) or (cross_site and not opens_the_page):
        raise Refusal(403, "Requests from other sites are refused.")


def require_token(request: Request, token: str | None) -> None:
    given = request.headers.get("authorization", "")
    is_valid = hmac.compare_digest(given.encode(), f"Bearer {token}".encode())
    if token and not is_valid and not OPEN_PATHS.fullmatch(request.scope["path"]):
        raise Refusal(401, "Send the service's token as `Authorization: Bearer <token>`.")


def require_size_limit(request: Request, limit: int) -> None:
    length = request.headers.get("content-length", "")
    if not length.isdigit() or "transfer-encoding" in request.headers:
        raise Refusal(411, "Send the upload with a Content-Length.")
    if int(length) > limit:
        raise Refusal(413, f"The upload is over the limit of {limit // 10**6} MB a case.")
