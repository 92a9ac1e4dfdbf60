"""The index by which a value finds its calls. All of it can be made again from the calls."""

from django.db import models

from fcaudit.models.fields import reference


class SearchEntry(models.Model):
    """Says that a call holds a value."""

    pk = models.CompositePrimaryKey("term", "call")
    # A digest of the value, under the app's own key.
    term = models.BigIntegerField()
    call = reference("Call", related_name="+")

    class Meta:
        indexes = [models.Index(fields=["call"], name="search_entry_by_call")]

    def __str__(self) -> str:
        return str(self.term)


class SearchCursor(models.Model):
    """One row. The index has the calls recorded by the sealed events from `first` to `last`."""

    first = models.BigIntegerField()
    last = models.BigIntegerField()

    def __str__(self) -> str:
        return f"events {self.first} to {self.last}"
