"""The files that an operator loads, at any size."""

import json
from pathlib import Path

import yaml

from benchmarks.speed.features.site import Site, new_id
from benchmarks.speed.targets import SCHEMA, TEN_RULES, TICKETS
from tests.support.proposals import proposal
from tests.support.tools import REFUND, parameters

TOOL_COUNTS = (5, 200)


def schema(number: int) -> dict:
    """Each differs from the others, as real tools do. Equal ones would be compiled only once."""
    return parameters(SCHEMA["required"], **SCHEMA["properties"], **{f"note_{number}": "string"})


def tools_file(site: Site, count: int, **fields) -> Path:
    tools = [
        REFUND | {"name": f"tool_{number}", "parameters": schema(number), "rules": TEN_RULES[:2]} | fields
        for number in range(count)
    ]
    # By way of JSON, or the YAML would have an alias for each part that the tools share.
    return site.file(".yaml", yaml.safe_dump(json.loads(json.dumps(tools))))


def openapi_file(site: Site, count: int) -> Path:
    def operation(number: int) -> dict:
        content = {"application/json": {"schema": {"$ref": f"#/components/schemas/Refund{number}"}}}
        return {
            "operationId": f"refund_{number}",
            "requestBody": {"required": True, "content": content},
            "responses": {"200": {"description": "Done."}},
        }

    document = {
        "openapi": "3.1.0",
        "info": {"title": "Shop", "version": "1"},
        "servers": [{"url": site.tool.url}],
        "paths": {f"/r{number}": {"post": operation(number)} for number in range(count)},
        "components": {"schemas": {f"Refund{number}": schema(number) for number in range(count)}},
    }
    return site.file(".json", json.dumps(document))


def owners_file(site: Site, count: int) -> Path:
    records = "".join(f"ticket,T-{number},u-{number % 500}\n" for number in range(count))
    return site.file(".csv", f"resource_type,resource_id,owner\n{records}")


def log_file(site: Site, calls: int) -> Path:
    """Conversations of five refunds each. One refund in ten is too large."""
    prefix, lines = new_id(), []
    for number in range(calls):
        amount = 90 if number % 10 == 0 else 30
        given = {"ticket_id": f"TKT-{number % TICKETS}", "refund_id": f"R-{number}", "amount": amount, "reason": "late"}
        response = proposal("openai-chat", [("noop", given)]) | {"id": f"{prefix}-{number}"}
        lines.append(json.dumps({"user_id": "u-7", "session_id": f"{prefix}-{number // 5}", "response": response}))
    return site.file(".jsonl", "\n".join(lines))
