"""Prometheus counters and the access log. They hold routes, classes and versions, and nothing that a client wrote."""

import json
import os
import queue
import threading
from contextlib import suppress
from http import HTTPMethod

from fastapi import Request
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from mrdf.data.review import now
from mrdf.inference.results import Prediction

UNWRITTEN_LINES = 10_000


def route_of(request: Request) -> tuple[str, str]:
    """The method, and the route's template: a path as it was sent might name a patient."""
    route = getattr(request.scope.get("route"), "path", "other")
    return request.method if request.method in HTTPMethod.__members__ else "other", route


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter("mrdf_requests", "HTTP requests", ["method", "route", "status"], registry=registry)
        self.seconds = Histogram("mrdf_request_seconds", "Time to answer", ["route"], registry=registry)
        self.cases = Counter("mrdf_cases", "Cases answered", ["model"], registry=registry)
        self.diagnoses = Counter("mrdf_diagnoses", "Diagnoses given", ["model", "diagnosis"], registry=registry)
        self.flags = Counter(
            "mrdf_flags", "Cases ungradable, referred or flagged", ["model", "flag"], registry=registry
        )
        self.decisions = Counter("mrdf_decisions", "Doctors' decisions", ["model", "outcome"], registry=registry)
        self.arriving = Gauge("mrdf_uploads_arriving", "Uploads that are still being received", registry=registry)
        self.waiting = Gauge("mrdf_uploads_waiting", "Uploads received and not yet answered", registry=registry)

    def count_case(self, result: Prediction) -> None:
        self.cases.labels(result.model).inc()
        for diagnosis in result.diagnoses:
            self.diagnoses.labels(result.model, diagnosis).inc()
        flags = {"ungradable": not result.gradable, "refer": result.refer, "needs_review": result.needs_review}
        for flag, is_set in flags.items():
            self.flags.labels(result.model, flag).inc(bool(is_set))

    def count_request(self, request: Request, status: int, seconds: float) -> None:
        method, route = route_of(request)
        self.requests.labels(method, route, status).inc()
        self.seconds.labels(route).observe(seconds)


class AccessLog:
    """A line of JSON on stdout for each request. A pipe that nobody reads loses lines, and stops no request."""

    def __init__(self) -> None:
        self._lines: queue.Queue[bytes] = queue.Queue(UNWRITTEN_LINES)
        threading.Thread(target=self._write, daemon=True).start()

    def add(self, request: Request, status: int, seconds: float) -> None:
        method, route = route_of(request)
        line = {
            "time": now().isoformat(timespec="milliseconds"),
            "client": request.client and request.client.host,
            "method": method,
            "route": route,
            "status": status,
            "ms": round(1000 * seconds),
            "model": request.state.predictor.version,
        }
        with suppress(queue.Full):
            self._lines.put_nowait(json.dumps(line).encode() + b"\n")

    def _write(self) -> None:
        while True:
            with suppress(OSError):
                os.write(1, self._lines.get())
