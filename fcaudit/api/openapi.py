"""What every operation in the OpenAPI document has in common: the key, and the form of a refusal."""

from typing import Any

from drf_spectacular.extensions import OpenApiAuthenticationExtension
from drf_spectacular.openapi import AutoSchema
from rest_framework import serializers

_REFUSALS = (400, 401, 403, 404, 409, 413, 422, 429, 503)


class ErrorDetailSerializer(serializers.Serializer):
    code = serializers.CharField()
    message = serializers.CharField()


class ErrorSerializer(serializers.Serializer):
    error = ErrorDetailSerializer()


class KeyScheme(OpenApiAuthenticationExtension):
    target_class = "fcaudit.api.authentication.KeyAuthentication"
    name = "key"

    def get_security_definition(self, auto_schema: AutoSchema) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}


class KeyedSchema(AutoSchema):
    def get_operation(self, *args: Any, **kwargs: Any) -> Any:
        if operation := super().get_operation(*args, **kwargs):
            error = self.resolve_serializer(ErrorSerializer(), "response")
            refusal = {"description": "", "content": {"application/json": {"schema": error.ref}}}
            operation["responses"] |= {str(status): refusal for status in _REFUSALS}
        return operation
