"""Validation by pydantic: a function's parameters and an output type as schemas, and JSON as their Python values."""

import inspect
import sys
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from functools import lru_cache
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

import docstring_parser
from pydantic import Field, TypeAdapter, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema

from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import dumps, is_json, parse
from turnwire.loop.leniency import Invalid, coerced, unfenced

_adapter = lru_cache(TypeAdapter[Any])


class Signature:
    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        origin: Callable[..., Any],
        fixed: Container[str],
        supplied: Sequence[type],
    ) -> None:
        """`origin` is the function inside a partial, and `fixed` holds the keywords that the partial gives it.

        The loop fills a parameter whose type is one of `supplied`.
        """
        self.supplied: dict[str, type] = {}
        """The parameters that the loop fills, not the model."""
        self._names: dict[str, str] = {}
        fields: dict[str, Any] = {}
        takes_more = False
        for parameter in inspect.signature(function).parameters.values():
            if parameter.name in fixed:
                continue
            annotation = _annotation_of(parameter, origin, name)
            if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
                raise TypeError(f"The tool {name} takes {parameter.name} by position, but arguments come by name.")
            if parameter.kind is parameter.VAR_KEYWORD:
                takes_more = True
            elif kind := _supplied_type(annotation, supplied):
                self.supplied[parameter.name] = kind
            else:
                # Under an alias, because pydantic reserves names such as `schema` and `_private`.
                field = f"parameter {len(fields)}"
                self._names[field] = parameter.name
                aliased: Any = Annotated[annotation, Field(alias=parameter.name)]  # Its own `Field` may have a default.
                fields[field] = aliased if parameter.default is parameter.empty else (aliased, parameter.default)
        self._model = create_model(name, __config__={"extra": "allow" if takes_more else "forbid"}, **fields)

    def schema(self) -> Json:
        schema: Json = self._model.model_json_schema(schema_generator=_Untitled)
        del schema["title"]
        return schema

    def validate(self, input: Json) -> Json:
        """The keyword arguments. Raises ValueError, in words that the model can act on."""
        try:
            values = self._model.model_validate_json(dumps(input))
        except ValidationError as error:
            raise Invalid(_faults(error)) from None
        return (values.model_extra or {}) | {name: getattr(values, field) for field, name in self._names.items()}


def described(schema: Json, docstring: str) -> tuple[Json, str]:
    """The schema with what the docstring says of each parameter, and the docstring without that."""
    if "\n" not in docstring:
        return schema, docstring
    parsed = docstring_parser.parse(docstring)
    arguments = [each for each in parsed.params if each.args[0] != "attribute"]
    if not any(each.arg_name in schema["properties"] for each in arguments):
        return schema, docstring
    for each in arguments:
        if each.description and each.arg_name in schema["properties"]:
            schema["properties"][each.arg_name].setdefault("description", each.description)  # A `Field` comes first.
    parsed.meta = [each for each in parsed.meta if each not in arguments]
    return schema, docstring_parser.compose(parsed).strip()


class _Untitled(GenerateJsonSchema):
    """A title that repeats a parameter's name only costs tokens."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012 (pydantic's attribute)

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _annotation_of(parameter: inspect.Parameter, origin: Callable[..., Any], tool: str) -> Any:
    """Each by itself, because the return type may be a name that only a type checker imports."""
    if parameter.annotation is parameter.empty:
        return Any
    names = getattr(inspect.unwrap(origin), "__globals__", None) or vars(sys.modules[origin.__module__])
    holder = SimpleNamespace(__annotations__={parameter.name: parameter.annotation})
    try:
        return get_type_hints(holder, names, include_extras=True)[parameter.name]
    except NameError as error:
        raise TypeError(
            f"The tool {tool} annotates {parameter.name} with {error.name}, which its module lacks at run time. "
            "Define or import it at the top of the module."
        ) from None


def _supplied_type(annotation: Any, supplied: Sequence[type]) -> type | None:
    options = get_args(annotation) if get_origin(annotation) in (Union, UnionType, Annotated) else (annotation,)
    return next((kind for kind in supplied if kind in options), None)


def output_schema(output_type: type) -> Json:
    return _adapter(output_type).json_schema()


def checked_output(output_type: type, text: str, structured_output: Any) -> Any:
    """The JSON that a CLI's structured output, or else the answer's text, means. Raises ValueError unless it fits.

    None if the text is that JSON as it stands.
    """
    with suppress(ValueError):
        read_output(output_type, text, structured_output)
        return structured_output
    text = unfenced(text) if structured_output is None else dumps(structured_output)
    try:
        read_output(output_type, text, None)
        return parse(text)
    except ValueError:
        if not is_json(text):
            raise
    value = coerced(parse(text), output_schema(output_type))
    read_output(output_type, dumps(value), None)
    return value


def read_output(output_type: type, text: str, structured_output: Any) -> Any:
    """The structured output, or else the answer's text, as that type. Raises ValueError."""
    try:
        return _adapter(output_type).validate_json(text if structured_output is None else dumps(structured_output))
    except ValidationError as error:
        raise Invalid(_faults(error)) from None


def _faults(error: ValidationError) -> str:
    """Each fault and its place, without pydantic's links and its copy of the input."""
    faults = ((".".join(map(str, fault["loc"])), fault["msg"]) for fault in error.errors())
    return "; ".join(f"{place}: {message}" if place else message for place, message in faults)
