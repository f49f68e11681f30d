"""A turn's spans, printed: python examples/with_otel.py [PREFIX:MODEL]"""

import sys

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

import turnwire as tw
from turnwire.integrations.otel import instrument
from turnwire.testing import Call, Reply, ScriptedProvider

SCRIPT = Reply(Call("weather", {"city": "Oslo"})), "Yes, take an umbrella."
model = sys.argv[1] if sys.argv[1:] else ScriptedProvider(*SCRIPT)


def weather(city: str) -> str:
    """Today's weather in a city."""
    return f"Rain in {city}"


tracing = TracerProvider()
tracing.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter()))
instrument(tracing)
print(tw.Agent(model, tools=[weather]).run_sync("Rain in Oslo?").text)
