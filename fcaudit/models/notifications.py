"""Scheduled reports and alerts, and their delivery by email and webhook."""

import json
from collections.abc import Mapping
from typing import ClassVar, NamedTuple
from urllib.parse import urlsplit

from django.db import models
from django.db.models import Q

from fcaudit import vault
from fcaudit.models.fields import JsonText, reference
from fcaudit.models.registry import App


class Webhook(NamedTuple):
    url: str
    # What a Feishu or DingTalk bot checks signatures with, if it does.
    secret: str = ""

    @property
    def host(self) -> str:
        """All of the address that may be shown."""
        return urlsplit(self.url).hostname or ""


class WithWebhooks(models.Model):
    """Whoever has a webhook's address can post to it, so all of them are stored encrypted."""

    # By channel, a column that holds only its address, and the place that the ciphertext is made for.
    own_columns: ClassVar[Mapping[str, tuple[str, str]]]

    # The other channels' webhooks, as one JSON object.
    encrypted_chats = models.TextField(blank=True, default="", db_default="")
    # The addresses that were removed since the last save, because someone lost their role. Each has `user`, `channel`
    # and `target`.
    lost_addresses = JsonText(null=True)

    class Meta:
        abstract = True

    @property
    def webhooks(self) -> dict[str, Webhook]:
        """By channel, those that are set."""
        found = {}
        for channel, (column, place) in self.own_columns.items():
            if stored := getattr(self, column):
                found[channel] = Webhook(vault.decrypt(stored, place, self.pk))
        if self.encrypted_chats:
            chats = json.loads(vault.decrypt(self.encrypted_chats, "chats", self._meta.model_name, self.pk))
            found |= {channel: Webhook(*values) for channel, values in chats.items()}
        return found

    def store_webhooks(self, webhooks: Mapping[str, Webhook]) -> None:
        """Replace them all. Call it after the row is saved, as a ciphertext is made for its row's id."""
        chats = dict(webhooks)
        for channel, (column, place) in self.own_columns.items():
            webhook = chats.pop(channel, None)
            setattr(self, column, vault.encrypt(webhook.url, place, self.pk) if webhook else "")
        self.encrypted_chats = (
            vault.encrypt(json.dumps(chats), "chats", self._meta.model_name, self.pk) if chats else ""
        )
        self.save(update_fields=["encrypted_chats", *(column for column, _ in self.own_columns.values())])


class ReportSchedule(WithWebhooks):
    app_id: int
    own_columns = {"webhook": ("encrypted_webhook_url", "report webhook")}

    class Frequency(models.TextChoices):
        HOURLY = "hourly"
        DAILY = "daily"
        WEEKLY = "weekly"

    app = models.ForeignKey(App, models.PROTECT, related_name="+")
    name = models.CharField(max_length=100)
    frequency = models.CharField(max_length=8, choices=Frequency, default=Frequency.DAILY)
    time_zone = models.CharField(max_length=64, default="UTC")
    # Of its emails and chat messages.
    language = models.CharField(max_length=16, default="en", db_default="en")
    hour = models.PositiveSmallIntegerField(default=8)
    # Monday is 0.
    weekday = models.PositiveSmallIntegerField(default=0)
    # Lists under `tools`, `reasons` and `models`.
    filters = JsonText(default=dict)
    recipients = JsonText(default=list)
    encrypted_webhook_url = models.TextField(blank=True)
    send_empty = models.BooleanField(default=True)
    enabled = models.BooleanField(default=True)
    # Where the last report ended, and so where the next begins.
    covered_until = models.DateTimeField()
    # When it was last resumed or given other times. No period ends between `covered_until` and this.
    restarted_at = models.DateTimeField(null=True)

    def __str__(self) -> str:
        return self.name


class Report(models.Model):
    """One period's figures. Its calls are read when its CSV is asked for, so that erasing them leaves no copy."""

    app_id: int

    app = models.ForeignKey(App, models.PROTECT, related_name="+")
    schedule = models.ForeignKey(ReportSchedule, models.SET_NULL, null=True, related_name="reports")
    name = models.CharField(max_length=100)
    # False for one that a person asked for, which takes no place in the sequence of periods.
    scheduled = models.BooleanField()
    since = models.DateTimeField()
    until = models.DateTimeField()
    created_at = models.DateTimeField()
    rejected = models.BigIntegerField()
    content = JsonText()

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["schedule", "since"], condition=Q(scheduled=True), name="report_once")
        ]

    def __str__(self) -> str:
        return self.name


class Delivery(models.Model):
    """A report or an alert on its way to one address."""

    report_id: int | None
    alert_id: int | None

    report = models.ForeignKey(Report, models.CASCADE, null=True, related_name="deliveries")
    alert = models.ForeignKey("Alert", models.CASCADE, null=True, related_name="deliveries")
    # The same on every attempt, so that a receiver can tell a repeat.
    message_id = models.UUIDField()
    channel = models.CharField(max_length=8)
    # Of a webhook only the host, and for a report a digest after a space. The whole address is kept encrypted.
    target = models.TextField()
    # One of pending, sent, failed, stopped and kept, which means that there is no mail server.
    status = models.CharField(max_length=8)
    attempts = models.PositiveIntegerField(default=0)
    error = models.TextField(blank=True)
    due_at = models.DateTimeField(null=True)
    sent_at = models.DateTimeField(null=True)

    class Meta:
        indexes = [models.Index(fields=["due_at"], condition=Q(due_at__isnull=False), name="delivery_due")]

    def __str__(self) -> str:
        return f"{self.channel} {self.status}"


class Subscription(WithWebhooks):
    """Some kinds of alert about one app, and where they go."""

    app_id: int
    own_columns = {
        "webhook": ("encrypted_webhook_url", "alert webhook"),
        "slack": ("encrypted_slack_url", "alert slack"),
    }

    app = models.ForeignKey(App, models.PROTECT, related_name="+")
    name = models.CharField(max_length=100)
    kinds = JsonText(default=list)
    recipients = JsonText(default=list)
    encrypted_webhook_url = models.TextField(blank=True)
    encrypted_slack_url = models.TextField(blank=True)
    language = models.CharField(max_length=16, default="en")
    # The least time between two messages of one kind.
    pause_minutes = models.PositiveSmallIntegerField(default=5)
    # Whether the message about a held call has its actor, its rules' messages and its arguments.
    details = models.BooleanField(default=False, db_default=False)
    enabled = models.BooleanField(default=True)

    def __str__(self) -> str:
        return self.name


class Watch(models.Model):
    """What one subscription has been told so far, for one kind of alert. A paused subscription has none."""

    subscription = models.ForeignKey(Subscription, models.CASCADE, related_name="watches")
    kind = models.CharField(max_length=32)
    # What happened before this raises no alert.
    since = models.DateTimeField()
    # What has already been alerted about. Each kind has its own format.
    told = JsonText(null=True)
    told_at = models.DateTimeField(null=True)
    # For the next alert: how many items are waiting, since when, and when the latest came.
    gathered = models.PositiveIntegerField(default=0)
    gathering_since = models.DateTimeField(null=True)
    grew_at = models.DateTimeField(null=True)
    # For optimistic concurrency: of two processes that read the same revision, only one can save.
    revision = models.BigIntegerField(default=0)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["subscription", "kind"], name="watch_once")]

    def __str__(self) -> str:
        return self.kind


class Alert(models.Model):
    """One message, about `count` calls, problems or tools."""

    app_id: int
    event_id: int | None

    app = models.ForeignKey(App, models.PROTECT, related_name="+")
    subscription = models.ForeignKey(Subscription, models.SET_NULL, null=True, related_name="alerts")
    kind = models.CharField(max_length=32)
    created_at = models.DateTimeField()
    count = models.PositiveIntegerField()
    # The commonest of what it counts, as `review.alerts.kinds.AlertLine` objects.
    items = JsonText(default=list)
    # Of its page in the admin.
    path = models.TextField()
    # For a message about one call: the event that held or decided it. The call is read when the message is sent, so
    # that erasing it leaves no copy.
    event = reference("Event", null=True, related_name="+")

    def __str__(self) -> str:
        return self.kind
