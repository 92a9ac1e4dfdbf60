"""The `fcaudit` command."""

import gc
import os
import sys
from contextlib import ExitStack
from tempfile import TemporaryDirectory

from platformdirs import user_data_path

from fcaudit import __version__

COMMANDS = {
    "Running": {
        "serve": "Run the web server, a worker and the scheduler",
        "demo": "Serve sample apps, with sample traffic",
        "check": "With --deploy, report settings that are unsafe in production",
        "version": "Print fcaudit's version",
    },
    "Apps, API keys and users": {
        "createapp": "Create an app, and print its signing secret and an API key",
        "createkey": "Create an API key",
        "listkeys": "List an app's API keys, and when each was last used",
        "revokekey": "Revoke an API key",
        "setissuer": "Name the OAuth issuer whose access tokens an app takes over MCP",
        "rotatesecret": "Replace the secret that signs an app's requests to handlers",
        "createsuperuser": "Create a login for the admin",
        "changepassword": "Set a login's password, and lift its lock-out",
    },
    "Tools and traffic": {
        "loadtools": "Register tools from a JSON or YAML file",
        "dumptools": "Write an app's tools to a file",
        "backtest": "Judge the recorded calls again, as if a file of tools were loaded",
        "testpolicy": "Judge test cases by a file of tools, with no server",
        "importmcp": "Register the tools of an MCP server",
        "importopenapi": "Register the operations of a REST API, from its OpenAPI document",
        "addupstream": "Add a model provider for the proxy",
        "loadowners": "Load who owns which resource, from CSV or .xlsx",
        "replay": "Check the calls in a log, without running them",
        "suggest": "Print a draft policy, from the recorded calls",
        "report": "Print the report of an app's rejected calls",
        "subscribe": "Send an app's alerts to an email address or a webhook",
    },
    "The audit trail and privacy": {
        "verifyaudit": "Verify that the audit trail is unchanged",
        "checkpoint": "Print the latest signed checkpoint, to keep elsewhere",
        "exportaudit": "Write the audit trail, or one actor's part, as signed JSON Lines",
        "verifyexport": "Verify an export, with no database",
        "followevents": "Print an app's audit events as they happen",
        "setretention": "Set how long calls keep their data",
        "eraseactor": "Erase one actor's data, for good",
    },
    "The database": {
        "migrate": "Upgrade the schema",
        "backup": "Save the database and the secret key",
        "restore": "Fill an empty database from a backup",
        "movetopostgres": "Move the embedded database to PostgreSQL",
    },
}
_HELP_FLAGS = {"-h", "--help"}


def main(settings: str = "fcaudit.settings") -> None:
    if sys.argv[1:2] == ["version"] or sys.argv[-1:] == ["--version"]:
        # Django would answer with its own.
        print(__version__)
        return
    if set(sys.argv[1:]) <= {"help", *_HELP_FLAGS}:
        print(_overview())
        return

    # Loading makes many objects and no garbage. At the default of 700, a fifth of the start goes on looking for some.
    gc.set_threshold(100_000)
    from django.core.exceptions import ImproperlyConfigured
    from django.core.management import execute_from_command_line

    # Not taken from the environment: a shell set up for another Django project must not redirect this one.
    os.environ["DJANGO_SETTINGS_MODULE"] = os.environ.get("FCAUDIT_SETTINGS_MODULE", settings)
    if sys.argv[1:2] == ["verifyexport"]:
        from fcaudit.audit import offline

        # Before Django, whose settings would create a data directory.
        sys.exit(offline.main(sys.argv[2:]))
    if _needs_no_installation(sys.argv[1:]):
        _run_without_settings(sys.argv[1])
        return
    if sys.argv[1:2] == ["demo"]:
        _keep_demo_apart()
    try:
        with ExitStack() as cleanup:
            if sys.argv[1] == "help" or _HELP_FLAGS & set(sys.argv):
                # Django loads the settings to show a command's options, and they create the data directory.
                os.environ["FCAUDIT_DATA_DIR"] = cleanup.enter_context(TemporaryDirectory())
            execute_from_command_line(["fcaudit", *sys.argv[1:]])
    except ImproperlyConfigured as error:
        sys.exit(f"fcaudit: {error}")
    except BrokenPipeError:
        # The reader has had enough, as in `fcaudit report | head`. Python would fail again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)


def _overview() -> str:
    lines = ["usage: fcaudit COMMAND [OPTIONS]", ""]
    for group, commands in COMMANDS.items():
        lines += [f"{group}:", *(f"  {name:<17}{summary}" for name, summary in commands.items()), ""]
    return "\n".join([*lines, "For a command's options: fcaudit COMMAND --help"])


def _needs_no_installation(arguments: list[str]) -> bool:
    if arguments[:1] in (["loadtools"], ["dumptools"], ["followevents"]):
        return any(argument.partition("=")[0] == "--url" for argument in arguments)
    return arguments[:1] == ["testpolicy"]


def _run_without_settings(command: str) -> None:
    """With Django's default settings, because loading ours creates a data directory and a secret key."""
    from django.conf import settings
    from django.core.management import load_command_class

    settings.configure()
    load_command_class("fcaudit", command).run_from_argv(["fcaudit", *sys.argv[1:]])


def _keep_demo_apart() -> None:
    """The demo gets a data directory of its own, so that its sample data never mixes with real data."""
    if not os.environ.get("FCAUDIT_DATA_DIR"):
        os.environ["FCAUDIT_DATA_DIR"] = str(user_data_path("fcaudit-demo"))
    handlers = [os.environ.get("FCAUDIT_HANDLERS", ""), "fcaudit.ops.demo.handlers"]
    os.environ["FCAUDIT_HANDLERS"] = ",".join(filter(None, handlers))
