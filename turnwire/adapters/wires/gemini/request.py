"""The body of a generateContent request. The model's name, and whether to stream, go in the URL."""

import re

from turnwire.adapters.building import schemas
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
    BUDGETS,
    Reasoning,
    Request,
    budget_of,
    effort_of,
    present,
    tool_choice_of,
)
from turnwire.blocks.events import Json
from turnwire.blocks.media import media_type_of
from turnwire.blocks.messages import MediaPart

_PLACEHOLDER = "skip_thought_signature_validator"  # Google's documented signature for a call that never had one.
_BEFORE_3 = re.compile(r"gemini-[12]\b|gemma")
_LEVELS = {
    r"gemma-4|gemini-3\.1-flash-lite-image": ("minimal", "high"),
    r"gemini-3(\.[1-6])?-flash": ("minimal", "low", "medium", "high"),
    r"gemini-3-pro": ("low", "high"),
    r"gemini-4-(hydrogen|neon)": ("low", "medium", "high", "xhigh"),
    r"gemini-helium": ("minimal", "low", "medium", "high", "xhigh"),
    r"": ("low", "medium", "high"),
}
"""The thinking levels that a model takes, by the first pattern that its name has. It refuses any other."""
_MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY"}
_IN_RESPONSE = ("image/png", "image/jpeg", "image/webp", "application/pdf", "text/plain")


def build(request: Request, model: str, *, issuer: str | None) -> Json:
    """The body. Raises ValueError for a malformed history or a part that the wire cannot carry."""
    before_3 = bool(_BEFORE_3.search(model))
    if request.output_schema is not None and before_3 and (request.tools or request.native_tools):
        request = schemas.asked_in_words(request)  # These models refuse a JSON answer beside tools.
    system, steps = split_system(for_request(request, Target("gemini", issuer, ANY_ID)))
    token = _continuation_token(steps[-1])
    while _continuation_token(steps[-1]):  # The token stands for the reply so far, and goes with the same contents.
        steps.pop()
    config = present(
        maxOutputTokens=request.max_tokens,
        temperature=request.temperature,
        thinkingConfig=_thinking(request.reasoning, model),
    )
    if request.output_schema is not None:
        config |= {"responseMimeType": "application/json", "responseJsonSchema": schemas.rooted(request.output_schema)}
    body = present(
        contents=_contents(steps, before_3=before_3),
        systemInstruction={"parts": [_text(text) for text in system]} if system else None,
        generationConfig=config or None,
        continuationToken=token,
    )
    return body | _tools(request, before_3=before_3)


def _continuation_token(step: Step) -> str | None:
    return step.continuation_token if isinstance(step, ReplyStep) and not step.calls else None


def _contents(steps: list[Step], *, before_3: bool) -> list[Json]:
    contents: list[Json] = []

    def add(role: str, parts: list[Json]) -> None:
        # Responses keep a content to themselves, because it must have as many parts as there were calls.
        if contents and contents[-1]["role"] == role and "functionResponse" not in contents[-1]["parts"][0]:
            contents[-1]["parts"] += parts
        elif parts:
            contents.append({"role": role, "parts": parts})

    for step in steps:
        if isinstance(step, PromptStep):
            add("user", [_text(part["text"]) if part["type"] == "text" else _media(part) for part in step.parts])
            continue
        add("model", _reply_parts(step, before_3=before_3))
        if step.calls:
            responses, attached = _responses(step, before_3=before_3)
            add("user", responses)
            add("user", attached)
    return contents


def _reply_parts(reply: ReplyStep, *, before_3: bool) -> list[Json]:
    parts = []
    for part in reply.parts:
        if isinstance(part, PairedCall):
            native = reply.native(part.part)
            if not part.hosted:
                # Of parallel calls, only the first is signed.
                if part is reply.calls[0] and "thoughtSignature" not in native and not (reply.own and before_3):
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


def _responses(reply: ReplyStep, *, before_3: bool) -> tuple[list[Json], list[Json]]:
    """A part for each result, and the images and files that cannot go inside those."""
    responses: list[Json] = []
    attached: list[Json] = []
    for call in reply.calls:
        response = {**_identity(call, reply), "response": {"error" if call.is_error else "output": call.output}}
        if media := call.media(_media, _text):
            if not before_3 and all(part.get("inlineData", {}).get("mimeType") in _IN_RESPONSE for part in media):
                response["parts"] = media
            else:
                attached += [_text(f"The result of {call.name} includes:"), *media]
        responses.append({"functionResponse": response})
    return responses, attached


def _text(text: str) -> Json:
    return {"text": text}


def _media(part: MediaPart) -> Json:
    if "url" in part:
        return {"fileData": present(fileUri=part["url"], mimeType=media_type_of(part))}
    return {"inlineData": {"mimeType": part["media_type"], "data": part["data"]}}


def _tools(request: Request, *, before_3: bool) -> Json:
    functions = [
        {"name": t.name, "description": t.description, "parametersJsonSchema": schemas.parameters_of(t.parameters)}
        for t in request.tools
    ]
    tools = [{"functionDeclarations": functions}] if functions else []
    config: Json = {}
    if choice := tool_choice_of(request):
        names = None if choice in _MODES else [choice]
        config["functionCallingConfig"] = present(mode=_MODES.get(choice, "ANY"), allowedFunctionNames=names)
    if functions and request.native_tools and not before_3:  # The two kinds of tool are refused together without it.
        config["includeServerSideToolInvocations"] = True
    return present(tools=[*tools, *request.native_tools] or None, toolConfig=config or None)


def _thinking(reasoning: Reasoning | None, model: str) -> Json | None:
    if reasoning is None or isinstance(reasoning, dict):
        return reasoning
    effort, budget = effort_of(reasoning), budget_of(reasoning)
    budget_only = re.search(r"gemini-[12]\b", model)
    if budget_only and isinstance(reasoning, str):
        budget = min(budget, 24_576)
    if budget_only or (budget and isinstance(reasoning, int) and "gemma" not in model):
        budget = max(budget, 128) if "pro" in model.split("-") else budget  # Pro cannot stop thinking.
        return present(thinkingBudget=budget, includeThoughts=effort != "none" or None)
    levels = next(levels for pattern, levels in _LEVELS.items() if re.search(pattern, model))
    level = next((level for level in levels if BUDGETS[level] >= BUDGETS[effort]), levels[-1])
    return present(thinkingLevel=level.upper(), includeThoughts=effort != "none" or None)
