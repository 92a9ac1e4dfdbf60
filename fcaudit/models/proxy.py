"""The proxy's model providers, and what it remembers of its replies."""

from django.db import models
from django.db.models import Q

from fcaudit.models.fields import ID_LENGTH, JsonText, reference
from fcaudit.models.registry import App


class Upstream(models.Model):
    """A model provider that an app reaches through the proxy."""

    app = models.ForeignKey(App, models.PROTECT, related_name="upstreams")
    name = models.CharField(max_length=64)
    url = models.TextField()
    encrypted_headers = models.TextField(blank=True)
    adopt = models.BooleanField()
    trust_user_messages = models.BooleanField(db_default=False, default=False)
    fallback = models.TextField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["app", "name"], name="upstream_name")]

    def __str__(self) -> str:
        return self.name


class Reply(models.Model):
    """What the proxy must remember of one reply to an app, to know it in a later request. It is not audited."""

    app_id: int

    # That of its last turn, with which it is erased.
    id = models.UUIDField(primary_key=True)
    app = reference("App", related_name="+")
    created_at = models.DateTimeField()
    conversation = models.CharField(max_length=ID_LENGTH)
    run = models.CharField(max_length=40)
    # The latest reply in its request's history.
    parent_id = models.UUIDField(null=True)
    # A digest of its request's history. A retry has the same.
    request = models.CharField(max_length=40, null=True)
    # A digest of the actor and of all that they had said.
    words = models.CharField(max_length=40)
    # Once the run has a write: the name under which its writes without a key are unique.
    claims = models.CharField(max_length=40, null=True)
    # For each call that the app got: our id, the provider's id, and the name.
    handed_out = JsonText(null=True)
    # The ids of the writes that the app got, that the gate was to run, or that were left waiting for a person.
    writes = JsonText(null=True)
    # The calls that were held for a person, and whose end the model has yet to hear of. See api/proxy/held.py.
    held = JsonText(null=True)
    # Its rounds, if the app did not see all of them.
    encrypted_rounds = models.TextField(null=True)

    class Meta:
        indexes = [
            models.Index(fields=["app", "conversation"], name="reply_by_conversation"),
            models.Index(fields=["run", "id"], name="reply_by_run"),
            models.Index(fields=["words", "id"], condition=Q(claims__isnull=False), name="reply_with_claims"),
        ]

    def __str__(self) -> str:
        return f"reply {self.id}"


class ReplyMark(models.Model):
    """A digest of one way in which a reply may show in a later request."""

    mark = models.CharField(max_length=40, db_index=True)
    reply = models.ForeignKey(Reply, models.CASCADE, related_name="marks")

    def __str__(self) -> str:
        return self.mark
