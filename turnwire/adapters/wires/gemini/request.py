"""The body of a generateContent request. The model's name, and whether to stream, go in the URL."""

from turnwire.adapters.building import schemas
from turnwire.adapters.building.fitting import shows_reasoning
from turnwire.adapters.building.history import (
    ANY_ID,
    HostedResult,
    PairedCall,
    PromptStep,
    ReplyStep,
    Step,
    Target,
    for_request,
    split_system,
)
from turnwire.adapters.building.request import (
    Request,
    asked_in_words,
    is_forced,
    own_fields,
    present,
    tool_choice_of,
)
from turnwire.adapters.models.info import ModelInfo
from turnwire.blocks.events import Json
from turnwire.blocks.media import file_text, media_type_of
from turnwire.blocks.messages import MediaPart

_PLACEHOLDER = "skip_thought_signature_validator"  # Google's documented signature for a call that never had one.
_UPLOADS = "https://generativelanguage.googleapis.com/v1beta/"
_MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY"}
_IN_RESPONSE = ("image/png", "image/jpeg", "image/webp", "application/pdf", "text/plain")


def build(request: Request, model: str, *, issuer: str | None) -> Json:
    """The body. Raises ValueError for a malformed history."""
    info = request.info
    is_json = request.output_schema is not None and info.output != "words"
    if request.output_schema is not None and info.output != "schema":
        request = asked_in_words(request)
    system, steps = split_system(for_request(request, Target("gemini", issuer, ANY_ID), "first"))
    token = _continuation_token(steps[-1])
    while _continuation_token(steps[-1]):  # The token stands for the reply so far, and goes with the same contents.
        steps.pop()
    config = present(
        maxOutputTokens=request.max_tokens,
        temperature=request.temperature,
        thinkingConfig=_thinking(request),
    )
    if is_json:
        schema = request.output_schema and schemas.rooted(request.output_schema)
        config |= present(responseMimeType="application/json", responseJsonSchema=schema)
    body = present(
        contents=_contents(steps, info),
        systemInstruction={"parts": [_text(step.text) for step in system]} if system else None,
        generationConfig=config or None,
        continuationToken=token,
    )
    return body | _tools(request)


def _continuation_token(step: Step) -> str | None:
    return step.continuation_token if isinstance(step, ReplyStep) and not step.calls else None


def _contents(steps: list[Step], info: ModelInfo) -> list[Json]:
    contents: list[Json] = []

    def add(role: str, parts: list[Json]) -> None:
        # Responses keep a content to themselves, because it must have as many parts as there were calls.
        if contents and contents[-1]["role"] == role and "functionResponse" not in contents[-1]["parts"][0]:
            contents[-1]["parts"] += parts
        elif parts:
            contents.append({"role": role, "parts": parts})

    for step in steps:
        if isinstance(step, PromptStep):
            add(step.role, [_text(part["text"]) if part["type"] == "text" else _media(part) for part in step.parts])
            continue
        add("model", _reply_parts(step, info))
        if step.calls:
            responses, attached = _responses(step, info)
            add("user", responses)
            add("user", attached)
    return contents


def _reply_parts(reply: ReplyStep, info: ModelInfo) -> list[Json]:
    parts = []
    for part in reply.parts:
        if isinstance(part, PairedCall):
            native = reply.native(part.part)
            if not part.hosted:
                # Of parallel calls, only the first is signed.
                if part is reply.calls[0] and "thoughtSignature" not in native and (info.signs_calls or not reply.own):
                    native = {"thoughtSignature": _PLACEHOLDER}
                parts.append({"functionCall": {**_identity(part, reply), "args": part.input}, **native})
            elif "part" in native and part.answered_inside:
                parts.append(native["part"])
        elif isinstance(part, HostedResult):
            parts += [part.native["part"]] if "part" in part.native else []
        elif part["type"] == "native":
            parts += [] if "continuationToken" in part["data"] else [part["data"]]
        elif native := reply.native(part):
            parts.append(present(text=part["text"], thought=part["type"] == "reasoning" or None) | native)
        elif part["text"] and part["type"] != "reasoning":
            parts.append(_text(part["text"]))
    return parts


def _identity(call: PairedCall, reply: ReplyStep) -> Json:
    """An id goes only to a server that gave one; Vertex has refused the field. Order pairs the rest."""
    return {"id": call.id, "name": call.name} if reply.own and call.part.get("id") else {"name": call.name}


def _responses(reply: ReplyStep, info: ModelInfo) -> tuple[list[Json], list[Json]]:
    """A part for each result, and the images and files that cannot go inside those."""
    responses: list[Json] = []
    attached: list[Json] = []
    for call in reply.calls:
        response = {**_identity(call, reply), "response": {"error" if call.is_error else "output": call.output}}
        if media := [_media(part) for part in call.media]:
            if info.media_in_results and all(
                part.get("inlineData", {}).get("mimeType") in _IN_RESPONSE for part in media
            ):
                response["parts"] = media
            else:
                attached += [_text(f"The result of {call.name} includes:"), *media]
        responses.append({"functionResponse": response})
    return responses, attached


def _text(text: str) -> Json:
    return {"text": text}


def _media(part: MediaPart) -> Json:
    own = own_fields(part, "gemini")
    if "data" not in part:
        uri = part.get("url") or _UPLOADS + part["file_id"]
        return {"fileData": present(fileUri=uri, mimeType=media_type_of(part)), **own}
    kind = part["media_type"] if file_text(part) is None else "text/plain"  # It refuses some, such as JSON.
    return {"inlineData": {"mimeType": kind, "data": part["data"]}, **own}


def _tools(request: Request) -> Json:
    functions = [
        {"name": t.name, "description": t.description, "parametersJsonSchema": t.schema} for t in request.tools
    ]
    tools = [*([{"functionDeclarations": functions}] if functions else ()), *request.native_tools]
    config: Json = {}
    choice = tool_choice_of(request)
    if any("functionDeclarations" in tool for tool in (*tools, *(request.extra_body or {}).get("tools", ()))):
        if choice:
            names = None if choice in _MODES else [choice]
            config["functionCallingConfig"] = present(mode=_MODES.get(choice, "ANY"), allowedFunctionNames=names)
    elif is_forced(choice):  # "Function calling config is set without function_declarations."
        raise ValueError(f"Gemini cannot be made to use a tool of its own, so tool_choice cannot be {choice!r}.")
    elif choice == "none":
        tools = []
    # The two kinds of tool are refused together without it, by the models that sign calls. Vertex lacks the field.
    if functions and request.native_tools and request.info.signs_calls and request.info.vendor != "vertex":
        config["includeServerSideToolInvocations"] = True
    return present(tools=tools or None, toolConfig=config or None)


def _thinking(request: Request) -> Json | None:
    reasoning = request.reasoning
    if reasoning is None or isinstance(reasoning, dict):
        return reasoning
    if reasoning in ("none", 0):
        return {"thinkingBudget": 0}
    asked = {"thinkingBudget": reasoning} if isinstance(reasoning, int) else {"thinkingLevel": reasoning.upper()}
    return present(**asked, includeThoughts=shows_reasoning(request) or None)
