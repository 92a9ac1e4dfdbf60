import pytest

from fcaudit.core.definitions import parse_submission
from fcaudit.policy.schema import lint
from fcaudit.policy.schema.document import find_subschemas


def misspellings(schema):
    return lint.misspellings(find_subschemas(schema)[0])


@pytest.mark.parametrize(
    ("kind", "word", "meant"),
    [
        ("number", "max", "maximum"),
        ("number", "min", "minimum"),
        ("string", "max", "maxLength"),
        ("array", "Min", "minItems"),
        ("number", "max_value", "maximum"),
        ("number", "minimun", "minimum"),
        ("number", "le", "maximum"),
        ("string", "maxlength", "maxLength"),
        ("string", "max_length", "maxLength"),
        ("string", "maxLenght", "maxLength"),
        ("string", "regex", "pattern"),
        ("string", "enums", "enum"),
        ("object", "requried", "required"),
        ("object", "additionalProperty", "additionalProperties"),
        ("object", "additonalProperties", "additionalProperties"),
        ("object", "ref", "$ref"),
    ],
)
def test_a_word_near_a_keyword_is_named_with_its_place(kind, word, meant):
    assert misspellings({"properties": {"a": {"type": kind, word: 40}}}) == [
        f"at properties/a: `{word}` is not a keyword, so it has no effect. Did you mean `{meant}`?"
    ]


def test_extensions_annotations_names_and_data_are_passed_over():
    annotations = (
        "x-max x-nullable nullable example discriminator xml externalDocs id name in style explode note unit units "
        "propertyOrdering enumNames enumDescriptions markdownDescription errorMessage optional comment cost"
    )
    typo = {"max": 1}
    schema = {"properties": {"max": {}, "requried": {}}, "const": typo, "enum": [typo], "default": typo}
    assert misspellings(schema | {"examples": [typo]} | dict.fromkeys(annotations.split(), typo)) == []


def test_every_schema_of_a_definition_is_converted_and_checked():
    when = {"properties": {"fee": {"required": True, "min": 50}}}
    submission = parse_submission(
        "pay", {"parameters": {"properties": {"fee": []}}, "approval": {"when": when}, "refused_when": {"Const": "no"}}
    )
    assert [warning.split(": ")[1] for warning in submission.warnings] == [
        *("parameters", "refused_when", "approval.when", "approval.when")
    ]
    assert not submission.definition.approval.applies({})


def test_a_flood_of_warnings_is_counted():
    fields = {f"f{number}": {"description": None} for number in range(50)}
    warnings = parse_submission("pay", {"parameters": {"properties": fields}}).warnings
    assert (len(warnings), warnings[-1]) == (21, "pay: parameters: 30 more forms were converted.")
