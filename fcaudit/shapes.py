"""Request bodies: the types that several share, and errors that name the field."""

from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from fcaudit.checks.jsontext import location_text, printable
from fcaudit.errors import RequestError
from fcaudit.models.fields import ID_LENGTH

LARGEST_BODY = 2 * 2**20


def _integer_as_text(value: Any) -> Any:
    return str(value) if type(value) is int else value


Id = Annotated[str, Field(min_length=1, max_length=ID_LENGTH), BeforeValidator(_integer_as_text)]


class Shape(BaseModel):
    # An unknown field is refused: a misspelt `allowed_tools` must not switch a check off.
    model_config = ConfigDict(strict=True, extra="forbid", frozen=True)


Body = TypeVar("Body", bound=Shape)


def read(shape: type[Body], body: Any) -> Body:
    if not isinstance(body, dict):
        raise RequestError("The body must be a JSON object.")
    try:
        return shape.model_validate(body)
    except ValidationError as invalid:
        faults = invalid.errors(include_url=False, include_input=False, include_context=False)[:5]
        words = [
            f"{printable(location_text(fault['loc']), 200).removeprefix('$.')}: {fault['msg']}." for fault in faults
        ]
        raise RequestError(" ".join(words).replace("Value error, ", "")) from None
