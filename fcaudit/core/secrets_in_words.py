"""Remembers a result's redacted values as digests, for an app that keeps what its users write.

With `redact: [$.result.email]`, the user may have typed that address. The true result is not stored, so only these
digests let the conversation's page mask it. They are encrypted, as they show how long each secret is.
"""

from dataclasses import replace
from typing import Any
from uuid import UUID

from fcaudit.core.apps import AppSetup
from fcaudit.core.calls import Call
from fcaudit.core.rule_results import RuleResults
from fcaudit.policy import prose
from fcaudit.policy.redaction import Digests, Echoes, Redaction, digests_of

_PLACE = "result digests"


def noted(app: AppSetup, call: Call, redact: Redaction, true_result: Any) -> Call:
    if not (app.keep_words and redact.result_rules) or call.is_erased:
        return call
    if not (secrets := prose.folded_secrets(Echoes(redact.secrets_in_result(true_result)).forms)):
        return call
    encrypted = app.encrypt(digests_of(secrets, digest_key(app)), _PLACE, call.id)
    return replace(call, rulings=replace(call.rulings, result_digests=encrypted))


def of_result(app: AppSetup, call_id: UUID, rulings: RuleResults) -> Digests:
    stored = app.decrypt(rulings.result_digests, _PLACE, call_id) if rulings.result_digests else []
    return [(length, digest) for length, digest in stored]


def digest_key(app: AppSetup) -> bytes:
    return bytes.fromhex(app.digest("secrets in words"))
