"""A request in the Gemini CLI's terms. No I/O."""

from turnwire.adapters.agent_cli import settings
from turnwire.adapters.agent_cli.conversation import Opening
from turnwire.adapters.agent_cli.jsonrpc import SERVER
from turnwire.adapters.building.request import Request, asked_in_words
from turnwire.blocks.events import Json
from turnwire.blocks.messages import Part

HOST_PREFIX = f"mcp_{SERVER}_"
_LONGEST_NAME = 63 - len(HOST_PREFIX)


def check(request: Request) -> None:
    settings.check(request, "Gemini", {"reasoning": request.reasoning is not None, **settings.body_settings(request)})
    for tool in request.tools:
        if len(tool.name) > _LONGEST_NAME:
            raise ValueError(f"The Gemini CLI would shorten {tool.name!r}. Use at most {_LONGEST_NAME} characters.")


def instructions(request: Request) -> str:
    return settings.system_text(request if request.output_schema is None else asked_in_words(request))


def prompt(request: Request, opening: Opening) -> list[Json]:
    """Instructions open the conversation: the CLI's system prompt can be replaced, but not added to."""
    blocks = [_block(part) for part in opening.prompt]
    if not opening.conversation and (text := instructions(request)):
        return [{"type": "text", "text": f"<instructions>\n{text}\n</instructions>\n\n"}, *blocks]
    if "".join(block.get("text", "") for block in blocks).replace("\ufeff", "").lstrip().startswith(("/", "$")):
        return [{"type": "text", "text": "My message:\n"}, *blocks]  # The CLI would run it as a command.
    return blocks


def _block(part: Part) -> Json:
    match part:
        case {"type": "text", "text": text}:
            return {"type": "text", "text": text}
        case {"data": data, "media_type": media_type}:  # The CLI passes an image on as it is, whatever its type.
            return {"type": "image", "data": data, "mimeType": media_type}
    raise ValueError(f"The Gemini CLI cannot fetch the {part['type']} at a URL. Give its data and media_type.")
