"""Stage 8: must a person approve it first?"""

from typing import Annotated

from pydantic import Field

from fcaudit.core.candidates import Candidate, Position
from fcaudit.core.checks.base import PolicyCheck
from fcaudit.core.snapshot import Snapshot
from fcaudit.core.verdicts import PASS, Hold, Pass
from fcaudit.policy.definition import ToolDefinition
from fcaudit.policy.definition.fields import DAY, DefinitionError, Fields, Number, SchemaDocument, compiled_schema
from fcaudit.policy.definition.values import Approval, Setting
from fcaudit.policy.jsontext import printable
from fcaudit.policy.schema import declared
from fcaudit.policy.schema.compiled import Schema
from fcaudit.reasons import Reason
from fcaudit.reasons import gettext_noop as _

_DEFAULT_HOLD_S = 3600


def hold_s(tool: ToolDefinition) -> float:
    """How long a person has to answer, and how long their yes then keeps. A rule's hold has the same limit."""
    return tool.approval.expires_s if tool.approval else _DEFAULT_HOLD_S


class ApprovalFields(Fields):
    when: SchemaDocument = {}
    expires_s: Annotated[Number, Field(gt=0, le=365 * DAY)] = _DEFAULT_HOLD_S


def _approval(approval: ApprovalFields | None, schema: Schema | None) -> Approval | None:
    if approval is None:
        return None
    when = compiled_schema("approval.when", approval.when)
    # A condition on an argument that was renamed would stop holding calls, in silence.
    if schema and (unknown := schema.undeclared(dict.fromkeys(sorted(declared.mentioned(when.root.possible))))):
        raise DefinitionError(f"approval.when: parameters does not declare '{printable(unknown[0], 80)}'.")
    return Approval(when, approval.expires_s)


class NeedsNoApproval(PolicyCheck):
    settings = [Setting("approval", ApprovalFields | None, default=None, compile=_approval)]
    reasons = {
        "approval_required": Reason(
            stage=8,
            fault="policy",
            retryable=False,
            message="This call needs a person's approval.",
            headline=_("Needs approval"),
            meaning=_("The call needs a person's approval."),
            remedy=_("Have someone ready to decide before you turn observe off."),
        ),
        "approval_denied": Reason(
            stage=8,
            fault="policy",
            retryable=False,
            message="A person declined this call.",
            headline=_("Declined by a person"),
            meaning=_("A person declined the call."),
            remedy=_("Put the rule that people apply into the tool's description."),
        ),
        "approval_expired": Reason(
            stage=8,
            fault="policy",
            retryable=False,
            message="This call was not run.",
            headline=_("Nobody decided in time"),
            meaning=_("Nobody decided in time."),
            remedy=_("Watch the approvals queue, see that the app shows questions, or lengthen expires_s."),
        ),
    }

    def decide(self, candidate: Candidate, position: Position, snapshot: Snapshot) -> Pass | Hold:
        for one in () if candidate.approved else candidate.versions:
            if one.tool and one.tool.approval and one.tool.approval.applies(one.arguments):
                return Hold(one.tool.approval.expires_s)
        return PASS
