from fcaudit.models.access import LoginAttempt, Membership
from fcaudit.models.apps import SCOPES, Allowance, ApiKey, App
from fcaudit.models.calls import UNENDED, Call, Status
from fcaudit.models.claims import Claim, Spend
from fcaudit.models.events import Event
from fcaudit.models.ownership import Ownership, Resolver
from fcaudit.models.tools import Tool, ToolVersion
from fcaudit.models.trail import Checkpoint, Erasure, RetentionMark
from fcaudit.models.turns import Turn
from fcaudit.models.workers import Worker

__all__ = [
    "SCOPES",
    "UNENDED",
    "Allowance",
    "ApiKey",
    "App",
    "Call",
    "Checkpoint",
    "Claim",
    "Erasure",
    "Event",
    "LoginAttempt",
    "Membership",
    "Ownership",
    "Resolver",
    "RetentionMark",
    "Spend",
    "Status",
    "Tool",
    "ToolVersion",
    "Turn",
    "Worker",
]
