"""The latest draft of each app's policy, kept so that the admin's page does not read every call on each load.

It holds counts, paths and the ids of calls, but no actor and no text of an argument. So erasure has nothing to empty.
"""

from django.db import models

from fcaudit.models.fields import JsonText


class StoredDraft(models.Model):
    app_id: int

    app = models.OneToOneField("App", models.PROTECT, primary_key=True, related_name="+")
    drafted_at = models.DateTimeField()
    # Where older calls were left out, the time of the oldest that was read.
    since = models.DateTimeField(null=True)
    calls = models.PositiveIntegerField()
    # Why something was not suggested: a list for the whole app, and a list for each tool by its name.
    notes = JsonText()
    tool_notes = JsonText()

    def __str__(self) -> str:
        return f"draft from {self.calls} calls"


class StoredSuggestion(models.Model):
    """If a later draft suggests another change, the row is replaced. So an id stands for what a person was shown."""

    tool_id: int
    version_id: int

    tool = models.ForeignKey("Tool", models.PROTECT, related_name="+")
    # The version for which it was drafted.
    version = models.ForeignKey("ToolVersion", models.PROTECT, related_name="+")
    # `Suggestion.id`, by which a dismissal outlasts the draft.
    identity = models.CharField(max_length=16)
    dismissed = models.BooleanField(default=False)
    # These are the fields of a `Suggestion`.
    kind = models.CharField(max_length=20)
    change = JsonText()
    evidence = JsonText()
    doubtful = models.BooleanField()
    stopped = models.PositiveIntegerField(null=True)
    stopped_ids = JsonText()
    not_judged = models.PositiveIntegerField()

    class Meta:
        verbose_name = "suggestion"
        constraints = [models.UniqueConstraint(fields=["tool", "identity"], name="suggestion_identity")]

    def __str__(self) -> str:
        return f"{self.kind} suggestion"
