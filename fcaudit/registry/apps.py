"""Creates apps, changes their limits and their OAuth issuer, and replaces their signing secrets."""

import base64
import json
import re
import secrets
from collections.abc import Mapping
from datetime import timedelta
from urllib.parse import urlsplit

from django.conf import settings as django_settings
from django.utils.translation import gettext as _

from fcaudit import vault
from fcaudit.audit.change import Change, commit
from fcaudit.errors import Conflict, NotFound, RequestError
from fcaudit.models import App
from fcaudit.policy.jsontext import printable

DEFAULT_OAUTH_RATE = 600
DEFAULT_OVERLAP = timedelta(hours=24)

_NAME = re.compile(r"\w[\w .-]{0,99}")
_LARGEST_SETTING = 1_000_000
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_LONGEST_ISSUER, _LONGEST_CLAIM = 500, 200
_LONGEST_OVERLAP = timedelta(days=90)
# Each adds a signature to every request.
_MOST_OLD_SECRETS = 4


def find(name: str) -> App:
    app = App.objects.filter(name=name).first() if _NAME.fullmatch(name) else None
    if app is None:
        raise NotFound(f"There is no app named {name!r}. Create it with: fcaudit createapp NAME")
    return app


def create(name: str, *, by: str, **limits: int) -> App:
    if not _NAME.fullmatch(name):
        raise RequestError(_("An app's name is 1 to 100 letters, digits, spaces, dots, dashes or underscores."))
    _check(limits)

    def work(change: Change) -> App:
        change.begin()
        if App.objects.filter(name=name).exists():
            raise Conflict(_("An app named %(name)s already exists.") % {"name": repr(name)})
        app = App.objects.create(name=name, **limits)
        app.encrypted_salt = vault.encrypt(secrets.token_hex(32), "app salt", app.pk)
        app.encrypted_signing_secret = _new_secret(app)
        app.save(update_fields=["encrypted_salt", "encrypted_signing_secret"])
        data = {"name": name, "max_rounds": app.max_rounds, "max_repairs": app.max_repairs} | limits
        change.record(app.pk, "app_created", f"app {name}", data)
        return app

    return commit(by, work)


def update(app: App, *, by: str, **settings: int | str | None) -> App:
    """Change an app's settings, recording each old and new value."""
    _check(settings)

    def work(change: Change) -> App:
        stored = locked(change, app)
        changed = {name: [old, new] for name, new in settings.items() if (old := getattr(stored, name)) != new}
        # Only a new issuer is checked, so that one whose host is no longer allowed does not stop other changes.
        if "oauth_issuer" in changed and isinstance(issuer := settings["oauth_issuer"], str):
            _check_issuer(issuer)
        if changed:
            App.objects.filter(pk=app.pk).update(**settings)
            change.record(app.pk, "app_changed", f"app {app.name}", changed)
        return App.objects.get(pk=app.pk)

    return commit(by, work)


def rotate_signing_secret(app: App, *, by: str, overlap: timedelta = DEFAULT_OVERLAP) -> App:
    """Give the app a new secret. Each that signs now goes on for `overlap`, or until its own end if that is sooner.

    So someone who mislays the new secret can rotate again, and handlers that still have the first keep working.
    """
    if overlap > _LONGEST_OVERLAP:
        raise RequestError(_("The overlap can be %(days)d days at most.") % {"days": _LONGEST_OVERLAP.days})

    def work(change: Change) -> App:
        stored = locked(change, app)
        now, end = change.now.timestamp(), (change.now + overlap).timestamp()
        # With no overlap nothing is decrypted, so this also replaces a secret that is damaged.
        signing = [secret for secret in stored.signing_secrets if secret.until > now] if overlap else []
        if len(signing) > _MOST_OLD_SECRETS:
            raise Conflict(
                _("%(count)d old secrets are still signing. End the overlap first.") % {"count": _MOST_OLD_SECRETS}
            )
        old = [[secret.value, min(secret.until, end)] for secret in signing]
        stored.encrypted_old_secrets = vault.encrypt(json.dumps(old), "old signing secrets", app.pk) if old else None
        stored.encrypted_signing_secret = _new_secret(stored)
        stored.save(update_fields=["encrypted_old_secrets", "encrypted_signing_secret"])
        change.record(
            app.pk, "secret_rotated", f"app {app.name}", {"overlap_ends_at": (change.now + overlap).isoformat()}
        )
        return stored

    return commit(by, work)


def end_overlap(app: App, *, by: str) -> bool:
    """Stop signing with old secrets. False if none was signing."""

    def work(change: Change) -> bool:
        if not locked(change, app).overlap_ends_at:
            return False
        App.objects.filter(pk=app.pk).update(encrypted_old_secrets=None)
        change.record(app.pk, "secret_overlap_ended", f"app {app.name}")
        return True

    return commit(by, work)


def locked(change: Change, app: App, **limits: int) -> App:
    """Lock the app's set-up against other changes until the commit, and return the app as it is now stored.

    `limits` are passed on to `Change.lock`.
    """
    change.lock(f"app {app.pk}", **limits)
    return App.objects.get(pk=app.pk)


def mark_registry_changed(app: App) -> None:
    """Make every process reload the app's cached set-up, by giving it a new revision."""
    app.registry_revision = secrets.token_hex(16)
    App.objects.filter(pk=app.pk).update(registry_revision=app.registry_revision)


def _new_secret(app: App) -> str:
    return vault.encrypt("whsec_" + base64.b64encode(secrets.token_bytes(32)).decode(), "signing secret", app.pk)


def _check(settings: Mapping[str, int | str | None]) -> None:
    claim = settings.get("oauth_roles_claim")
    if isinstance(claim, str) and printable(claim, _LONGEST_CLAIM) != claim:
        raise RequestError(_("The roles claim is up to %(most)d printable characters.") % {"most": _LONGEST_CLAIM})
    for name, value in settings.items():
        least = 0 if name == "max_repairs" else 1
        if type(value) is int and not least <= value <= _LARGEST_SETTING:
            raise RequestError(
                _("%(name)s must be from %(least)d to %(most)s.")
                % {"name": name, "least": least, "most": f"{_LARGEST_SETTING:,}"}
            )


def is_secure_url(url: str) -> bool:
    """Whether nobody on the network can change what is read from it, such as an issuer's signing keys."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    return bool(parts.hostname) and (
        parts.scheme == "https" or (parts.scheme == "http" and parts.hostname in _LOOPBACK)
    )


def _check_issuer(issuer: str) -> None:
    # Not at the top: it loads the HTTP client, and nearly every command imports this module.
    from fcaudit.engine.handlers import hosts

    is_plain = re.fullmatch(r"[!-~]+", issuer) and not re.search(r"[?#@]|/\.well-known/", issuer)
    if not (is_plain and len(issuer) <= _LONGEST_ISSUER and is_secure_url(issuer)):
        raise RequestError(
            _("The issuer must look like https://login.example.com, with no /.well-known/, query or password.")
        )
    if not hosts.is_allowed(issuer):
        raise RequestError(_("The issuer's host is not in FCAUDIT_ALLOWED_TOOL_HOSTS."), code="host_not_allowed")
    if not django_settings.FCAUDIT_PUBLIC_URL:
        raise RequestError(_("Set FCAUDIT_PUBLIC_URL first. An access token must be issued for that address."))
