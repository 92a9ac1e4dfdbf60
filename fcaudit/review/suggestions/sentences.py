"""The words for each kind of evidence. The command prints them in English, and the admin translates them."""

from fcaudit.reasons import gettext_noop as _

SENTENCES = {
    "named_as_write": _("Its name has the word “%(word)s”, which says that it changes something."),
}
