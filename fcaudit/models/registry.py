"""What is set up for an app: its API keys, its tools and who owns what."""

import hmac
import json
from datetime import UTC, datetime
from functools import cache
from typing import Any

from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy

from fcaudit import vault
from fcaudit.core.app_values import DEFAULT_MAX_ROUNDS, SigningSecret
from fcaudit.models.fields import ID_LENGTH, JsonText, reference, to_json

SCOPES = ("turns", "tools", "ownership", "audit", "settle")
# A key that is bound to an actor may be in that actor's hands.
BOUND_SCOPES = ("turns", "audit")
# The `by` of whatever an OAuth access token's holder does. It leaves out the subject, as `by` is never erased.
BY_ACCESS_TOKEN = "access token"


@cache
def _keyed(encrypted_salt: str, app_id: int) -> hmac.HMAC:
    # `hmac.digest` would hand the interpreter lock to another thread each time.
    return hmac.new(vault.decrypt(encrypted_salt, "app salt", app_id).encode(), digestmod="sha256")


@cache
def _signing_secrets(encrypted_old: str | None, encrypted_newest: str, app_id: int) -> tuple[SigningSecret, ...]:
    old = json.loads(vault.decrypt(encrypted_old, "old signing secrets", app_id)) if encrypted_old else []
    newest = vault.decrypt(encrypted_newest, "signing secret", app_id)
    return (*(SigningSecret(value, until) for value, until in old), SigningSecret(newest))


class App(models.Model):
    """A client program. It sees nothing of any other."""

    name = models.CharField(max_length=100, unique=True)
    max_rounds = models.PositiveIntegerField(
        default=DEFAULT_MAX_ROUNDS, help_text="Turns with tool calls allowed in one run."
    )
    max_repairs = models.PositiveIntegerField(default=1, help_text="Further tries at a tool after an invalid call.")
    retention_days = models.PositiveIntegerField(
        null=True, blank=True, help_text="Days after which the data in calls and turns is erased. Empty: never."
    )
    # Whether the user's messages and the agent's answers are stored, for the conversation's page.
    keep_words = models.BooleanField(default=False, db_default=False)
    # Whose access tokens `/mcp/{app}` takes, which claim lists a user's roles, and each user's rate limit.
    oauth_issuer = models.CharField(max_length=500, null=True, blank=True)
    oauth_roles_claim = models.CharField(max_length=200, null=True, blank=True)
    oauth_rate_per_minute = models.PositiveIntegerField(null=True, blank=True)
    encrypted_signing_secret = models.TextField(editable=False)
    # The secrets that it replaced, as a JSON list of [secret, the Unix time until which it signs too].
    encrypted_old_secrets = models.TextField(null=True, editable=False)
    encrypted_salt = models.TextField(editable=False)
    # Changes with any tool or resolver. It is read with the key on each request, so no cache is ever stale.
    registry_revision = models.CharField(max_length=32, default="", editable=False)
    created_at = models.DateTimeField(default=timezone.now, editable=False)

    def __str__(self) -> str:
        return self.name

    @property
    def signing_secret(self) -> str:
        return self.signing_secrets[-1].value

    @property
    def signing_secrets(self) -> tuple[SigningSecret, ...]:
        """Oldest first, so that a rotation does not break a handler that reads only the first signature."""
        return _signing_secrets(self.encrypted_old_secrets, self.encrypted_signing_secret, self.pk)

    @property
    def overlap_ends_at(self) -> datetime | None:
        """When the last of the old secrets stops signing. None if none signs now."""
        until = max((secret.until for secret in self.signing_secrets[:-1]), default=0)
        return datetime.fromtimestamp(until, UTC) if until > timezone.now().timestamp() else None

    def open_secrets(self) -> None:
        """The first opening may read the database, so it must come before the app is used on an event loop."""
        _keyed(self.encrypted_salt, self.pk)
        _signing_secrets(self.encrypted_old_secrets, self.encrypted_signing_secret, self.pk)

    def digest(self, *parts: Any) -> str:
        """Identifies values without storing them. It is keyed, so a short secret cannot be guessed from it."""
        state = _keyed(self.encrypted_salt, self.pk).copy()
        state.update(to_json(parts).encode())
        return state.digest()[:20].hex()


class ApiKey(models.Model):
    app_id: int

    app = models.ForeignKey(App, models.PROTECT, related_name="keys")
    label = models.CharField(max_length=100, blank=True)
    prefix = models.CharField(max_length=12, editable=False)
    digest = models.CharField(max_length=64, unique=True, editable=False)
    scopes = JsonText()
    actor = models.CharField(
        max_length=ID_LENGTH, null=True, blank=True, help_text="If set, the key can name and read this actor alone."
    )
    # Those of a bound key's turns. Any other key names the roles in each turn.
    roles = JsonText(null=True)
    rate_per_minute = models.PositiveIntegerField(default=6_000_000)
    created_at = models.DateTimeField(default=timezone.now, editable=False)
    expires_at = models.DateTimeField(null=True, editable=False)
    revoked_at = models.DateTimeField(null=True, editable=False)

    class Meta:
        verbose_name = "API key"
        indexes = [models.Index(fields=["app", "actor"], name="apikey_by_actor")]

    def __str__(self) -> str:
        return f"key {self.prefix}"

    @property
    def has_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= timezone.now()

    @property
    def is_use_recorded(self) -> bool:
        """An API key from an earlier release may have no allowance, and then nothing is known of its use."""
        return hasattr(self, "allowance")

    @property
    def last_used_at(self) -> datetime | None:
        """To the minute."""
        allowance = getattr(self, "allowance", None)
        return datetime.fromtimestamp(allowance.minute * 60, UTC) if allowance and allowance.minute else None


class Allowance(models.Model):
    """How much of a key's rate the web processes have drawn in the last minute in which it was used.

    It is created with the API key, and `minute` is 0 until the first request.
    """

    key = models.OneToOneField(ApiKey, models.CASCADE, primary_key=True)
    minute = models.BigIntegerField()
    drawn = models.BigIntegerField()

    def __str__(self) -> str:
        return f"{self.drawn} requests"


class SubjectAllowance(models.Model):
    """Like `Allowance`, for all the access tokens of one user of one app."""

    # `App.digest` of the tokens' subject.
    subject = models.CharField(max_length=40, primary_key=True)
    minute = models.BigIntegerField()
    drawn = models.BigIntegerField()

    def __str__(self) -> str:
        return f"{self.drawn} requests"


class Tool(models.Model):
    app_id: int
    current_id: int | None

    app = models.ForeignKey(App, models.PROTECT, related_name="tools")
    name = models.CharField(max_length=128)
    current = models.ForeignKey("ToolVersion", models.PROTECT, null=True, related_name="+", editable=False)
    retired_at = models.DateTimeField(null=True, editable=False)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["app", "name"], name="tool_name")]

    def __str__(self) -> str:
        return self.name


class PythonHandler(models.Model):
    """Which apps a Python handler, or an MCP server's command, serves. Apps are named, as they are in its `apps`."""

    name = models.CharField(max_length=200, primary_key=True)
    # The `apps` in its module when a worker last started, for the processes that do not have the module.
    listed = JsonText(null=True)
    # The apps that have registered it.
    users = JsonText()

    def __str__(self) -> str:
        return self.name


class ToolVersion(models.Model):
    """A definition as it stood. It never changes, so it can be compiled once."""

    tool_id: int

    tool = models.ForeignKey(Tool, models.PROTECT, related_name="versions")
    number = models.PositiveIntegerField()
    definition = JsonText()
    encrypted_headers = models.TextField(blank=True)
    created_at = models.DateTimeField(default=timezone.now)
    created_by = models.TextField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["tool", "number"], name="tool_version_number")]

    def __str__(self) -> str:
        return f"version {self.number}"

    @property
    def full_definition(self) -> dict[str, Any]:
        """With the defaults of the fields that did not exist when it was saved."""
        # Not at the top: these load every check, which a command such as `createkey` has no use for.
        from fcaudit.core.definitions import with_defaults
        from fcaudit.policy.definition import ADOPT

        full = with_defaults(self.definition)
        # Before there was `"parameters": "adopt"`, only its author showed that a version was adopted.
        if "declared_parameters" not in self.definition and self.created_by in ("proxy", "replay"):
            return full | {"parameters": ADOPT, "declared_parameters": full["parameters"]}
        return full


class ServerChange(models.Model):
    """How an MCP server's tool differs from the registered one.

    If the server changes it again, the row is replaced. So an id stands for exactly what a person was shown.
    """

    app_id: int

    class Kind(models.TextChoices):
        CHANGED = "changed", gettext_lazy("changed on the server")
        NEW = "new", gettext_lazy("new on the server")
        REMOVED = "removed", gettext_lazy("gone from the server")

    app = models.ForeignKey(App, models.PROTECT, related_name="+")
    # Its URL, or its name in FCAUDIT_MCP_SERVERS.
    server = models.TextField()
    # The name that the tool has in the app, or that a new one would get.
    tool = models.CharField(max_length=128)
    kind = models.CharField(max_length=8, choices=Kind)
    # The server's declaration, as a definition. None for a removed tool.
    offered = JsonText(null=True)
    # For a new tool: another of this server's, whose handler it would share. So no secret header is copied here.
    handler_from = models.CharField(max_length=128, blank=True)
    noticed_at = models.DateTimeField(default=timezone.now)
    dismissed = models.BooleanField(default=False)

    def __str__(self) -> str:
        return f"{self.tool} {self.kind}"


class Ownership(models.Model):
    """Revoked records stay, because a grant may only create an id that never had one."""

    app = reference("App", related_name="+")
    resource_type = models.CharField(max_length=ID_LENGTH)
    resource_id = models.CharField(max_length=ID_LENGTH)
    owner = models.CharField(max_length=ID_LENGTH, help_text="An actor, or * for everyone.")
    granted_by = reference("Call", null=True, related_name="+", editable=False)
    created_at = models.DateTimeField(default=timezone.now, editable=False)
    revoked_at = models.DateTimeField(null=True, editable=False)

    class Meta:
        verbose_name = "ownership record"
        # No index starts with the app: lacking statistics, PostgreSQL would scan all its records through one.
        constraints = [
            models.UniqueConstraint(fields=["resource_id", "app", "resource_type", "owner"], name="ownership_record"),
            models.UniqueConstraint(
                fields=["resource_id", "app", "resource_type"],
                condition=models.Q(granted_by__isnull=False),
                name="ownership_granted_once",
            ),
        ]
        indexes = [models.Index(fields=["owner", "app"], name="ownership_by_owner")]

    def __str__(self) -> str:
        return f"{self.resource_type} {self.resource_id}"


class Resolver(models.Model):
    """A handler that answers for one resource type in place of the records."""

    app = models.ForeignKey(App, models.PROTECT, related_name="resolvers")
    resource_type = models.CharField(max_length=ID_LENGTH)
    handler = JsonText()
    encrypted_headers = models.TextField(blank=True)
    timeout_s = models.FloatField()

    class Meta:
        # No index starts with the app: lacking statistics, PostgreSQL would scan all its records through one.
        constraints = [models.UniqueConstraint(fields=["app", "resource_type"], name="resolver_type")]

    def __str__(self) -> str:
        return self.resource_type
