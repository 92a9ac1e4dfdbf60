"""An OTLP receiver on loopback, and a trace to send requests in."""

from dataclasses import dataclass
from secrets import token_hex

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.services import until


class Trace:
    def __init__(self, flags="01"):
        self.id, self.span = token_hex(16), token_hex(8)
        self.headers = {"traceparent": f"00-{self.id}-{self.span}-{flags}", "tracestate": "vendor=7"}


@dataclass
class Span:
    name: str
    trace: str
    id: str
    parent: str
    start: int
    end: int
    is_error: bool
    attributes: dict
    resource: dict


def _values(attributes):
    def value(given):
        kind = given.WhichOneof("value")
        return [value(one) for one in given.array_value.values] if kind == "array_value" else getattr(given, kind)

    return {one.key: value(one.value) for one in attributes}


class Collector:
    def __init__(self, endpoint):
        self._endpoint = endpoint(lambda received: (200, b"", {"Content-Type": "application/x-protobuf"}))
        self.variables = {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": self._endpoint.url}

    @property
    def raw(self):
        return b"".join(received.raw for received in self._endpoint.received)

    def spans(self, trace_id):
        """Messages that are joined read as one."""
        found = [
            Span(
                span.name,
                *(one.hex() for one in (span.trace_id, span.span_id, span.parent_span_id)),
                *(span.start_time_unix_nano, span.end_time_unix_nano, span.status.code == 2),
                *(_values(span.attributes), _values(of_process.resource.attributes)),
            )
            for of_process in ExportTraceServiceRequest.FromString(self.raw).resource_spans
            for scope in of_process.scope_spans
            for span in scope.spans
        ]
        return sorted((span for span in found if span.trace == trace_id), key=lambda span: span.start)

    def wait_for(self, trace_id, count):
        return until(lambda: len(found := self.spans(trace_id)) >= count and found, 20, f"{count} spans")


def outline(spans, parent, depth=0):
    """The names below `parent`, indented. Siblings are in the order of the alphabet."""
    children = sorted((span for span in spans if span.parent == parent), key=lambda span: span.name)
    return [line for span in children for line in ["  " * depth + span.name, *outline(spans, span.id, depth + 1)]]


def named(spans, name):
    [span] = [span for span in spans if span.name == name]
    return span
