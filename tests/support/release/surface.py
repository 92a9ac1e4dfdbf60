"""What deployers and programmers can name in fcaudit, and whether a later version still offers it.

Run as a script with module names, this prints the surface of whichever fcaudit is on PYTHONPATH.
"""

import argparse
import inspect
import json
import os
import re
import sys
from contextlib import redirect_stdout
from importlib import import_module
from unittest import mock

import httpx
from django.conf import global_settings
from django.contrib.admindocs.views import extract_views_from_urlpatterns, simplify_regex
from django.core.management import get_commands, load_command_class
from django.test import Client
from django.urls import get_resolver


def breaks(released, current):
    """Each way in which `current` fails a user of `released`. Both map a name to its parameters."""
    for name, old in released.items():
        if (new := current.get(name)) is None:
            yield f"{name} is gone"
            continue
        for parameter, was in old.items():
            if (now := new.get(parameter)) is None:
                yield f"{name} has lost {parameter}"
            elif not _still_accepts(was, now):
                yield f"{name} has changed {parameter} from {was} to {now}"
        yield from (f"{name} now requires {added}" for added in new if added not in old and new[added]["required"])


def _still_accepts(was, now):
    return (
        was["position"] in (None, now["position"])
        and was["kind"] == now["kind"]
        and (was["required"] or (not now["required"] and was["default"] == now["default"]))
        and (not now["choices"] or set(was["choices"] or [None]) <= set(now["choices"]))
    )


def _parameter(kind, position, required, default, choices=None):
    # Any other default has no form that two processes can compare.
    default = default if isinstance(default, str | int | float) else None
    return {"kind": kind, "position": position, "required": required, "default": default, "choices": choices}


def _start_and_note_variables():
    """Start Django as the `fcaudit` command does, and give the variables that it read."""
    environment = type(os.environ)
    watched = mock.patch.object(environment, "__getitem__", autospec=True, side_effect=environment.__getitem__)
    with watched as read, mock.patch.object(sys, "argv", ["fcaudit", "check"]), redirect_stdout(sys.stderr):
        import_module("fcaudit.cli").main()
    return {call.args[1]: {} for call in read.call_args_list if call.args[1].startswith("FCAUDIT_")}


def _routes():
    patterns = [simplify_regex(found[1]) for found in extract_views_from_urlpatterns(get_resolver().url_patterns)]
    return {re.sub("<[^>]+>", "<>", pattern): {} for pattern in patterns}


def _operations():
    """Each method of each route in the OpenAPI document, and each of its query parameters and headers."""
    found = {}
    for path, methods in json.loads(Client().get("/api/schema").content)["paths"].items():
        for method, operation in methods.items():
            name = f"{method.upper()} {re.sub('{[^}]+}', '<>', path)}"
            given = [one["name"] for one in operation.get("parameters", []) if one["in"] != "path"]
            found |= {name: {}} | {f"{name} with {one}": {} for one in given}
    return found


def _flags(command, app):
    with mock.patch.object(argparse.Action, "__init__", autospec=True, side_effect=argparse.Action.__init__) as made:
        load_command_class(app, command).create_parser("fcaudit", command)
    actions = [call.args[0] for call in made.call_args_list]
    positional = [action for action in actions if not action.option_strings]
    flags = {}
    for action in actions:
        position = positional.index(action) if action in positional else None
        kind = "switch" if action.nargs == 0 else "value"
        for name in action.option_strings or [f"argument {position + 1}"]:
            flags[name] = _parameter(kind, position, action.required, action.default, list(action.choices or []))
    return flags


def _signature(function):
    parameters = {}
    for position, one in enumerate(inspect.signature(function).parameters.values()):
        starred = {one.VAR_POSITIONAL: "*", one.VAR_KEYWORD: "**"}.get(one.kind)
        required = one.default is one.empty and not starred
        by_position = one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD)
        # A caller never spells the name of a starred or positional-only parameter.
        name = starred or (f"argument {position + 1}" if one.kind == one.POSITIONAL_ONLY else one.name)
        parameters[name] = _parameter("value", position if by_position else None, required, one.default)
    return parameters


def _described(name, value):
    if inspect.isfunction(value) or inspect.ismethod(value):
        return {f"{'async ' * inspect.iscoroutinefunction(value)}{name}()": _signature(value)}
    if not inspect.isclass(value):
        return {name: {}}
    found = {name: {}}
    for base in value.__mro__:
        if not base.__module__.startswith("fcaudit"):
            found[f"{name} as a {base.__name__}"] = {}
            continue
        for member in {*vars(base), *inspect.get_annotations(base)}:
            if not member.startswith("_") or member in ("__init__", "__call__", "__enter__", "__aenter__"):
                found |= _described(f"{name}.{member}", getattr(value, member, None))
    return found


def _public_names(module):
    if hasattr(module, "__all__"):
        return module.__all__
    if module.__name__.endswith(".settings"):
        # Those that a deployer's own settings module can build on.
        return [name for name in vars(module) if name.isupper() and hasattr(global_settings, name)]
    defined = [name for name, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
    return [name for name in defined if not name.startswith("_")]


def _names(modules):
    found = {}
    for module in map(import_module, modules):
        found[module.__name__] = {}
        for name in _public_names(module):
            found |= _described(f"{module.__name__}.{name}", getattr(module, name))
    return found


def _entry_points():
    """What a WSGI server and Celery's own commands get from the checkout's `config`."""
    from celery.app.utils import find_app

    transport = httpx.WSGITransport(import_module("config.wsgi").application)
    alive = httpx.Client(transport=transport).get("http://127.0.0.1/livez")
    return {f"config.wsgi answers {alive.status_code}": {}, f"config.celery is {find_app('config.celery').main}": {}}


if __name__ == "__main__":
    surface = {
        "variables": _start_and_note_variables(),
        "routes": _routes(),
        "operations": _operations(),
        "commands": {command: _flags(command, app) for command, app in get_commands().items()},
        "names": _names(sys.argv[1:]),
        "entry points": _entry_points(),
        "loaded from": import_module("fcaudit").__file__,
    }
    print(json.dumps(surface))
