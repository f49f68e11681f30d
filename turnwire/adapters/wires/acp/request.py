"""A request in the protocol's terms. No I/O."""

from turnwire.adapters.agent_cli import settings
from turnwire.adapters.agent_cli.conversation import Opening
from turnwire.adapters.building.request import Request, asked_in_words, text_part
from turnwire.blocks.events import Json
from turnwire.blocks.messages import Part, parts_of


def check(request: Request, cli: str, longest_name: int) -> None:
    settings.check(request, cli, {"reasoning": request.reasoning is not None, **settings.body_settings(request)})
    for tool in request.tools:
        if len(tool.name) > longest_name:
            raise ValueError(f"The {cli} CLI would shorten {tool.name!r}. Use at most {longest_name} characters.")


def instructions(request: Request) -> str:
    return settings.system_text(request if request.output_schema is None else asked_in_words(request))


def prompt(request: Request, opening: Opening, takes: Json | None) -> list[Json]:
    """The blocks for an agent that `takes` these `promptCapabilities`. With None, it takes any file as an image.

    Instructions open the conversation, since the protocol has no system prompt.
    """
    blocks = [_block(part, takes) or _left_out(part, request) for part in opening.prompt]
    if not opening.conversation and (text := instructions(request)):
        return [text_part(f"<instructions>\n{text}\n</instructions>\n\n"), *blocks]
    if "".join(block.get("text", "") for block in blocks).replace("\ufeff", "").lstrip().startswith(("/", "$")):
        return [text_part("My message:\n"), *blocks]  # The agent would run it as a command.
    return blocks


def _block(part: Part, takes: Json | None) -> Json | None:
    match part:
        case {"type": "text", "text": str(text)}:
            return text_part(text)
        case {"data": data, "media_type": str(media_type)}:
            if takes is None:
                return {"type": "image", "data": data, "mimeType": media_type}
            if (kind := media_type.partition("/")[0]) in ("image", "audio"):
                return {"type": kind, "data": data, "mimeType": media_type} if takes.get(kind) else None
            resource = {"uri": f"attachment:{part.get('name', 'file')}", "blob": data, "mimeType": media_type}
            return {"type": "resource", "resource": resource} if takes.get("embeddedContext") else None
    raise ValueError(f"The CLI cannot fetch the {part['type']} at a URL. Give its data and media_type.")


def _left_out(part: Part, request: Request) -> Json:
    """One in an earlier message must not fail every later turn."""
    if part in parts_of(request.history[-1]):
        raise ValueError(f"The CLI says that it takes no {part.get('media_type')} in a prompt.")
    return text_part(f"[A file of the type {part.get('media_type')} is left out.]")
