"""Declares a tool from a function's type hints and docstring, and converts a call's arguments to those types."""

import inspect
import json
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, get_args, get_type_hints

import docstring_parser
from pydantic import ConfigDict, Field, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema

from fcaudit.client.functions import CallContext, HandOut
from fcaudit.client.values import Json
from fcaudit.handling import CallInfo, Refusal


class _WithoutTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class TypedFunction:
    """A function whose type hints say what it takes."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.signature = function, inspect.signature(function)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"{function.__name__} is a generator, so calling it would not run it.")
        hints = get_type_hints(function, include_extras=True)
        self.contexts: list[str] = []
        self.takes_more = False
        fields: dict[str, Any] = {}
        for name, parameter in self.signature.parameters.items():
            hint = hints.get(name, Any)
            if parameter.kind is parameter.VAR_POSITIONAL:
                raise TypeError(f"{function.__name__} takes *{name}, but a tool's arguments have names.")
            if CallInfo in (hint, *get_args(hint)):
                raise TypeError(f"{function.__name__}: CallInfo is for workers. Use fcaudit.client.CallContext.")
            if parameter.kind is parameter.VAR_KEYWORD:
                self.takes_more = True
            elif CallContext in (hint, *get_args(hint)):
                self.contexts.append(name)
            else:
                # Under an alias, an argument may be named like one of a model's own attributes, such as `json`.
                default = ... if parameter.default is parameter.empty else parameter.default
                fields[f"argument_{len(fields)}"] = (Annotated[hint, Field(alias=name)], default)
        config = ConfigDict(extra="allow" if self.takes_more else "ignore")
        self.model = create_model("Arguments", __config__=config, **fields)

    def declaration(self) -> Json:
        docstring = docstring_parser.parse(inspect.getdoc(self.function) or "")
        schema = self.model.model_json_schema(schema_generator=_WithoutTitles)
        del schema["title"]
        for documented in docstring.params:
            if documented.description and documented.arg_name in schema["properties"]:
                schema["properties"][documented.arg_name].setdefault("description", documented.description)
        return {"description": (docstring.description or "").strip(), "parameters": schema}

    def prepare(self, call: HandOut) -> Callable[[], Any]:
        values = self._converted(call) | dict.fromkeys(self.contexts, call.context)
        by_position = [name for name, one in self.signature.parameters.items() if one.kind is one.POSITIONAL_ONLY]
        bound = self.signature.bind(*[values.pop(name) for name in by_position], **values)
        return partial(self.function, *bound.args, **bound.kwargs)

    def _converted(self, call: HandOut) -> Json:
        try:
            parsed = self.model.model_validate_json(json.dumps(call.arguments))
        except ValidationError as invalid:
            if call.would_block:
                return call.arguments
            # A validator in the hints, which no schema can express. The model can act on its words.
            faults = [f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}." for fault in invalid.errors()[:5]]
            raise Refusal(" ".join(faults)) from None
        named = {str(field.alias): getattr(parsed, name) for name, field in self.model.model_fields.items()}
        return (parsed.model_extra or {}) | named
