"""A request in the app-server's terms. No I/O."""

from typing import cast

from turnwire.adapters.agent_cli.conversation import Opening
from turnwire.adapters.agent_cli.settings import system_text
from turnwire.adapters.building import schemas
from turnwire.adapters.building.request import Request, asked_in_words, effort_of, present
from turnwire.blocks.events import Json, ToolResult
from turnwire.blocks.media import named_text, url_of
from turnwire.blocks.messages import MediaPart, Part


def instructions(request: Request) -> str:
    in_words = request.output_schema is not None and _strict_schema(request) is None
    return system_text(asked_in_words(request) if in_words else request)


def dynamic_tools(request: Request) -> list[Json]:
    return [
        {
            "type": "function",
            "name": tool.name,
            "description": tool.description,
            "inputSchema": schemas.parameters_of(tool.parameters),
        }
        for tool in request.tools
    ]


def turn_params(request: Request, opening: Opening) -> Json:
    params = present(input=inputs(opening.prompt), outputSchema=_strict_schema(request))
    if isinstance(request.reasoning, (str, int)):
        effort = effort_of(request.reasoning)
        params |= {"effort": effort, "summary": "none" if effort == "none" else "auto"}
    return params


def inputs(prompt: list[Part]) -> list[Json]:
    return [_input(part) for part in prompt]


def call_response(result: ToolResult) -> Json:
    items = [{"type": "inputText", "text": result.text if result.shown is None else result.shown}]
    for part in result.parts or ():
        if part["type"] == "image":
            items.append({"type": "inputImage", "imageUrl": url_of(cast(MediaPart, part))})
        else:
            items.append({"type": "inputText", "text": "[The tool also gave a file, which Codex cannot pass on.]"})
    return {"contentItems": items, "success": not result.is_error}


def _strict_schema(request: Request) -> Json | None:
    """Codex always asks for strict output, which not every schema can have."""
    json_schema = schemas.openai_format(request.output_schema) if request.output_schema is not None else None
    return json_schema["schema"] if json_schema and json_schema["strict"] else None


def _input(part: Part) -> Json:
    if part["type"] == "text":
        return {"type": "text", "text": part["text"]}
    media = cast(MediaPart, part)
    text = named_text(media)
    return {"type": "image", "url": url_of(media)} if text is None else {"type": "text", "text": text}
