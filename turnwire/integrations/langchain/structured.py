"""Structured output, read from a forced call or from the answer's text."""

from operator import itemgetter
from typing import Any

from langchain_core.exceptions import OutputParserException
from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import AIMessage
from langchain_core.output_parsers import (
    JsonOutputKeyToolsParser,
    JsonOutputParser,
    PydanticOutputParser,
    PydanticToolsParser,
)
from langchain_core.runnables import Runnable, RunnableLambda, RunnableMap, RunnablePassthrough
from langchain_core.utils.function_calling import convert_to_json_schema, convert_to_openai_tool
from langchain_core.utils.pydantic import is_basemodel_subclass

from turnwire.blocks.events import Json
from turnwire.blocks.stops import FINISHED

Parser = Runnable[AIMessage, Any]


def structured(
    model: Runnable[LanguageModelInput, AIMessage], parser: Parser, *, include_raw: bool
) -> Runnable[LanguageModelInput, Any]:
    if not include_raw:
        return model | parser
    parsed = RunnablePassthrough.assign(parsed=itemgetter("raw") | parser, parsing_error=lambda _: None)
    unparsed = RunnablePassthrough.assign(parsed=lambda _: None)
    return RunnableMap(raw=model) | parsed.with_fallbacks([unparsed], exception_key="parsing_error")


def call_parser(schema: Any) -> Parser:
    if _is_model(schema):
        return RunnableLambda(_called) | PydanticToolsParser(tools=[schema], first_tool_only=True)
    name = convert_to_openai_tool(schema)["function"]["name"]
    return RunnableLambda(_called) | JsonOutputKeyToolsParser(key_name=name, first_tool_only=True)


def text_parser(schema: Any) -> Parser:
    parser = PydanticOutputParser(pydantic_object=schema) if _is_model(schema) else JsonOutputParser()
    return RunnableLambda(_whole) | parser


def response_format_of(schema: Json | type) -> Json:
    return {"type": "json_schema", "json_schema": {"schema": convert_to_json_schema(schema)}}


def output_schema_of(response_format: Json | type | None) -> Json | None:
    match response_format:
        case None | {"type": "text"}:
            return None
        case {"type": "json_object"}:
            return {"type": "object"}
        case {"json_schema": {"schema": dict(schema)}}:
            return schema
    return convert_to_json_schema(response_format)


def _is_model(schema: Any) -> bool:
    return isinstance(schema, type) and is_basemodel_subclass(schema)


def _called(message: AIMessage) -> AIMessage:
    """LangChain's call parsers would give None, and no word of why."""
    if not _whole(message).tool_calls:
        fault = next((call["error"] for call in message.invalid_tool_calls), None)
        raise OutputParserException(fault or "The model made no call that can be read.", llm_output=message.text)
    return message


def _whole(message: AIMessage) -> AIMessage:
    """LangChain's JSON parsers would close an answer that was cut off, and pass it for a whole one."""
    if (stop := message.response_metadata.get("stop")) not in FINISHED:
        cause = "The output limit" if stop == "length" else "A filter or a refusal"
        raise OutputParserException(f"{cause} cut the answer off.", llm_output=message.text)
    return message
