"""CPU for each frame of a long reply, through `provider.stream`, beside the official SDKs and pydantic-ai."""

import asyncio
from collections import deque
from functools import partial
from typing import Any

import boto3
import httpx
from google import genai

import turnwire as tw
from benchmarks import readers, workloads
from benchmarks.measure import compare, duration, print_table, ratio
from benchmarks.readers import PREFIXES

WORKLOADS = {"text-5000": "5,000 text deltas", "arguments-200000": "200 KB of arguments"}
HEADER = ("Wire", "Reply", "Turnwire", "SDK `create`", "SDK `.stream()`", "pydantic-ai", "Against `create`")


def provider_in_memory(dialect: str, workload: str) -> tuple[tw.Provider, Any]:
    client = readers.sdk_client(dialect, http_client=readers.in_memory(workloads.frames(workload, dialect)))
    return tw.provider(f"{PREFIXES[dialect]}:{workload}", client=client), client


async def row(provider: tw.Provider, client: Any, dialect: str, target: float) -> list[str]:
    workload = provider.model
    async with provider, client:
        ours = partial(readers.read_turnwire, provider)
        seconds = await compare({"ours": ours, "raw": partial(readers.read_raw, client, dialect, workload)}, rounds=3)
        # One round is enough for these: on long arguments they take seconds.
        helper = partial(readers.read_helper, client, dialect, workload)
        framework = readers.pydantic_ai_reader(client, dialect, workload)
        seconds |= await compare({"helper": helper, "framework": framework}, rounds=1)
    frames = len(workloads.frames(workload, dialect))
    costs = [duration(total / frames) for total in seconds.values()]
    return [dialect, WORKLOADS[workload], *costs, ratio(seconds["ours"], seconds["raw"], target=target)]


async def in_memory() -> None:
    rows = [
        await row(*provider_in_memory(dialect, workload), dialect, target=0.2)
        for dialect in PREFIXES
        for workload in WORKLOADS
    ]
    print_table("CPU for each frame, in memory, one frame a read as a live model sends them:", HEADER, rows)


async def over_a_socket() -> None:
    rows = []
    with workloads.server() as url:
        for dialect, prefix in PREFIXES.items():
            for workload in WORKLOADS:
                provider = tw.provider(f"{prefix}:{workload}", base_url=url, api_key="dummy")
                rows.append(await row(provider, readers.sdk_client(dialect, base_url=url), dialect, target=0.15))
    print_table("CPU for each frame, in a burst over a loopback socket, with default clients:", HEADER, rows)


async def gemini() -> None:
    workload = "text-5000"
    frames = workloads.frames(workload, "gemini")
    http = readers.in_memory(b"".join(frames), httpx)
    provider = tw.provider(f"gemini:{workload}", client=http, api_key="dummy")
    client = genai.Client(api_key="dummy", vertexai=False, http_options={"httpx_async_client": http})

    async def read_genai() -> None:
        await readers.drain(await client.aio.models.generate_content_stream(model=workload, contents="Hello"))

    ours, theirs = (await compare({"ours": partial(readers.read_turnwire, provider), "sdk": read_genai})).values()
    costs = duration(ours / len(frames)), duration(theirs / len(frames)), ratio(ours, theirs, target=0.2)
    header = ("Reply", "Turnwire", "google-genai", "Against google-genai")
    print_table("CPU for each frame of Gemini, with the bytes in memory:", header, [(WORKLOADS[workload], *costs)])


async def converse() -> None:
    def read_boto3(workload: str) -> None:
        messages = [{"role": "user", "content": [{"text": "Hello"}]}]
        deque(client.converse_stream(modelId=workload, messages=messages)["stream"], maxlen=0)

    rows = []
    with workloads.server() as url:
        keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
        client = boto3.client("bedrock-runtime", "us-east-1", endpoint_url=url, **keys)
        for workload, name in WORKLOADS.items():
            async with tw.provider(f"bedrock:{workload}", base_url=url, api_key="dummy") as provider:
                runs = {"ours": partial(readers.read_turnwire, provider), "boto3": partial(read_boto3, workload)}
                ours, theirs = (await compare(runs)).values()
            frames = len(workloads.frames(workload, "converse"))
            rows.append([name, duration(ours / frames), duration(theirs / frames), ratio(ours, theirs, target=0.25)])
    header = ("Reply", "Turnwire", "boto3", "Against boto3")
    print_table("CPU for each frame of Converse, in a burst over a loopback socket:", header, rows)


async def growth() -> None:
    sizes = {"20 KB": 20_000, "200 KB": 200_000, "2 MB": 2_000_000}
    rows = []
    for dialect in PREFIXES:
        providers = {name: provider_in_memory(dialect, f"arguments-{size}")[0] for name, size in sizes.items()}
        seconds = await compare({name: partial(readers.read_turnwire, providers[name]) for name in sizes}, rounds=3)
        rows.append([dialect, *(duration(seconds[name] / size * 1000) for name, size in sizes.items())])
    print_table("Turnwire's CPU for each KB of a call's arguments, by their size:", ("Wire", *sizes), rows)


def main() -> None:
    for benchmark in (in_memory, over_a_socket, gemini, converse, growth):
        asyncio.run(benchmark())


if __name__ == "__main__":
    main()
