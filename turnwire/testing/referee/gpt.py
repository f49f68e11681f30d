"""What OpenAI refuses on both of its APIs: by model, in settings, in tools and in images.

The evidence is its model pages, its reasoning guide and its refusals.
"""

import re
from dataclasses import dataclass

from turnwire.testing.referee import media, schemas
from turnwire.testing.referee.review import Kind, Node

HOSTS = ("openai", "azure")
TEXT_ONLY = r"gpt-3\.5-turbo(-\d{4})?|gpt-4(-0613)?|o[13]-mini|o1-preview"
_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_NAME = "[a-zA-Z0-9_-]+"


@dataclass(frozen=True)
class Gpt:
    """Says what a known OpenAI model takes."""

    efforts: str = ""
    """Divided by spaces. A model with none does not reason."""
    reasons_unasked: bool = True
    max_output: int | None = None

    def reasons(self, effort: Node) -> bool:
        return bool(self.efforts) and (effort.text != "none" if effort.given else self.reasons_unasked)


_MODELS = {
    r"gpt-3\.5-turbo(-\d{4})?|gpt-4-turbo": Gpt(max_output=4096),
    r"gpt-4(-0613)?": Gpt(max_output=8192),
    r"gpt-4o(-mini)?|gpt-5-chat-latest": Gpt(max_output=16_384),
    r"gpt-4\.1(-mini|-nano)?": Gpt(max_output=32_768),
    r"o1|o3|o[34]-mini|o[13]-pro": Gpt("low medium high", max_output=100_000),
    r"gpt-5(-mini|-nano)?": Gpt("minimal low medium high", max_output=128_000),
    r"gpt-5-pro": Gpt("high"),
    r"gpt-5(\.1)?-codex(-mini)?": Gpt("low medium high"),
    r"gpt-5\.1-codex-max|gpt-5\.2-codex": Gpt("low medium high xhigh"),
    r"gpt-5\.[123]-chat(-latest)?": Gpt("medium"),
    r"gpt-5\.[245]-pro": Gpt("medium high xhigh"),
    r"gpt-5\.1": Gpt("none low medium high", reasons_unasked=False, max_output=128_000),
    r"gpt-5\.2|gpt-5\.3-codex|gpt-5\.4(-mini|-nano)?": Gpt("none low medium high xhigh", False, 128_000),
    r"gpt-5\.5": Gpt("none low medium high xhigh", max_output=128_000),
    r"gpt-5\.6(-sol|-terra|-luna)?|gpt-6-(sol|luna)|gpt-6\.1-terra": Gpt(
        "none low medium high xhigh max", True, 128_000
    ),
    r"gpt-6(\.[23])?-astra|gpt-6\.[12]-sol": Gpt("low medium high xhigh max", max_output=128_000),
}


def is_model(pattern: str, model: str) -> bool:
    """Tell whether a name is one of these models, or a dated snapshot of one."""
    return re.fullmatch(rf"(?:{pattern})(-\d{{4}}-\d\d-\d\d)?", model) is not None


def gpt_of(model: str) -> Gpt | None:
    return next((gpt for pattern, gpt in _MODELS.items() if is_model(pattern, model)), None)


def invalid(node: Node, kind: Kind, words: str, code: str) -> None:
    node.flag(kind, f"Invalid '{node.path}': {words}", param=node.path, code=code)


def missing(node: Node) -> None:
    words = f"Missing required parameter: '{node.path}'."
    node.flag("shape", words, param=node.path, code="missing_required_parameter")


def mistyped(node: Node, expected: str) -> None:
    words = f"Invalid type for '{node.path}': expected {expected}, but got {node} instead."
    node.flag("shape", words, param=node.path, code="invalid_type")


def unknown(node: Node) -> None:
    node.flag("shape", f"Unknown parameter: '{node.path}'.", param=node.path, code="unknown_parameter")


def unsupported(node: Node, advice: str = "") -> None:
    words = f"Unsupported parameter: '{node.path}' is not supported with this model.{advice}"
    node.flag("setting", words, param=node.path, code="unsupported_parameter")


def not_among(node: Node, kind: Kind, values: tuple[str, ...]) -> None:
    words = f"Invalid value: '{node}'. Supported values are: {_choices(values)}."
    node.flag(kind, words, param=node.path, code="invalid_value")


def _choices(values: tuple[str, ...]) -> str:
    *others, last = map(repr, values)
    return f"{', '.join(others)}{',' if len(others) > 1 else ''} and {last}" if others else last


def check_text(node: Node) -> None:
    if not node.given:
        missing(node)
    elif not node.is_text:
        mistyped(node, "a string")


def check_range(node: Node, low: float, high: float | None = None, noun: str = "decimal") -> None:
    if node.given and node.number is None:
        mistyped(node, "an integer" if noun == "integer" else "a decimal")
    elif node.below(low):
        words = f"{noun} below minimum value. Expected a value >= {low}, but got {node} instead."
        invalid(node, "setting", words, f"{noun}_below_min_value")
    elif node.above(high):
        words = f"{noun} above maximum value. Expected a value <= {high}, but got {node} instead."
        invalid(node, "setting", words, f"{noun}_above_max_value")


def check_length(node: Node, kind: Kind, longest: int) -> None:
    """Check the length of a string or an array."""
    noun, article, length = ("string", "a", len(node.text)) if node.is_text else ("array", "an", len(node))
    if length > longest:
        words = f"Expected {article} {noun} with maximum length {longest}, but got {article} {noun} with length"
        invalid(node, kind, f"{noun} too long. {words} {length} instead.", f"{noun}_above_max_length")


def check_not_empty(node: Node) -> None:
    if (node.is_text or node.is_list) and not node:
        noun, article = ("string", "a") if node.is_text else ("array", "an")
        words = f"empty {noun}. Expected {article} {noun} with minimum length 1, but got an empty {noun} instead."
        invalid(node, "empty", words, f"empty_{noun}")


def check_name(node: Node, longest: int | None = None) -> None:
    check_text(node)
    check_not_empty(node)
    if node.text and not node.matches(_NAME):
        words = f"string does not match pattern. Expected a string that matches the pattern '^{_NAME}$'."
        invalid(node, "name", words, "invalid_value")
    if longest:
        check_length(node, "name", longest)


def check_shared_fields(body: Node) -> None:
    check_range(body["temperature"], 0, 2)
    check_range(body["top_p"], 0, 1)
    check_range(body["top_logprobs"], 0, 20, "integer")
    for field in body.among("prompt_cache_key safety_identifier"):
        check_length(field, "setting", 64)
    for value in body["metadata"].members():
        check_length(value, "setting", 512)


def check_effort(effort: Node, model: str) -> None:
    """Check an effort against the model's own."""
    gpt = gpt_of(model)
    if not effort.given or gpt is None:
        return
    efforts = tuple(gpt.efforts.split())
    if not efforts:
        unsupported(effort)
    elif effort.text not in _EFFORTS:
        not_among(effort, "setting", _EFFORTS)
    elif effort.text not in efforts:
        words = f"'{effort}' is not supported with the '{model}' model. Supported values are: {_choices(efforts)}."
        effort.flag("setting", f"Unsupported value: {words}", param=effort.path, code="unsupported_value")


def check_function(function: Node) -> None:
    """Check the object that holds a function's `name` and `parameters`."""
    check_name(function["name"], 128)
    schema = function["parameters"]
    if schema.given and not schema.is_object:
        mistyped(schema, "an object")
    elif schema:
        for place, words in schemas.openai_faults(schema, strict=function["strict"].value is True):
            message = f"Invalid schema for function '{function['name']}': {words}."
            place.flag("schema", message, param=schema.path, code="invalid_function_parameters")


def check_output_schema(holder: Node, param: str) -> None:
    """Check the object that holds an output format's `name` and `schema`."""
    check_name(holder["name"], 64)
    if holder["schema"].is_object:
        for place, words in schemas.openai_faults(holder["schema"], strict=holder["strict"].value is True):
            message = f"Invalid schema for response_format '{holder['name']}': {words}."
            place.flag("schema", message, param=param, code="invalid_json_schema")


def mentions_json(*values: Node) -> bool:
    """JSON mode needs the word somewhere in the prompt."""
    texts = [*values, *(member for value in values for node in value.objects() for member in node.members())]
    return any("json" in each.text.lower() for each in texts)


def check_image(url: Node) -> None:
    """OpenAI goes by an image's bytes, so a wrong label does no harm while it names some image."""
    image = media.data_url(url.text)
    if image is None:
        if not re.match("https?://", url.text):
            invalid(url, "media", "Expected a valid URL, but got a value with an invalid format.", "invalid_value")
    elif not image.stated.startswith("image/"):
        words = "Invalid MIME type. Only image types are supported."
        url.flag("media", words, got=image.stated, code="invalid_image_format")
    elif not image.data:
        url.flag("media", "Invalid base64 image_url.", code="invalid_base64")
    elif image.type not in media.WEB_IMAGES or image.is_junk:
        words = (
            "You uploaded an unsupported image. Please make sure your image has of one the following formats: "
            "['png', 'jpeg', 'gif', 'webp']."
        )
        url.flag("media", words, got=image.description, code="invalid_image_format")
