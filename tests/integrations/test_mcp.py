import asyncio
import json
import socket
import sys
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext

import pytest
import uvicorn
from mcp import Client, types
from mcp.server import MCPServer, Server
from mcp.server.mcpserver import Context

import turnwire as tw
from tests.integrations import weather_server
from turnwire.integrations.mcp import mcp_tools
from turnwire.testing import Call, Reply, ScriptedProvider

pytestmark = pytest.mark.slow


@asynccontextmanager
async def over_http():
    http = uvicorn.Server(uvicorn.Config(weather_server.make_server().streamable_http_app(), log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = asyncio.create_task(http.serve([listener]))
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        http.should_exit = True
        await serving


@pytest.fixture(params=["stdio", "http"])
async def server(request):
    async with over_http() if request.param == "http" else nullcontext([sys.executable, weather_server.__file__]) as it:
        yield it


async def test_every_page_of_tools_gives_whole_results(server):
    async with mcp_tools(server) as tools:
        model = ScriptedProvider(Reply(*(Call(tool.name, {"city": "Oslo"}) for tool in tools)), "Done.")
        outcome = await tw.Agent(model, tools=tools).run("Hi")
    results = dict(zip(weather_server.RESULTS, outcome.history[2]["content"], strict=True))
    assert results["long"]["text"] == "x" * 300_000
    assert results["empty"]["text"] == ""
    assert results["image"]["parts"] == [{"type": "image", "data": "iVBORw==", "media_type": "image/png"}]
    assert results["structured"]["text"] == 'Rain\n{"mm":3}'
    assert results["repeated"]["text"] == '{"mm": 3}'
    assert results["wrapped"]["text"] == results["image"]["text"] == "Rain"
    assert json.loads(results["link"]["text"])["uri"] == "maps://oslo"
    assert results["maps.pdf"]["parts"][0]["data"] == "JVBERg=="
    assert [name for name, result in results.items() if result.get("is_error")] == ["error"]
    assert (results["error"]["text"], results["error"]["parts"]) == ("Rain", results["image"]["parts"])


async def test_a_prefix_and_approval_apply_to_each_tool():
    async with mcp_tools(weather_server.make_server(), prefix="met_", approval=True) as tools:
        outcome = await tw.Agent(ScriptedProvider(Reply(Call("met_long", {}))), tools=tools).run("Hi")
    assert [waiting.kind for waiting in outcome.waiting] == ["approval"]


async def test_an_exception_leaves_the_block_as_itself(server):
    with pytest.raises(KeyError):
        async with mcp_tools(server):
            raise KeyError


async def test_a_command_in_one_string_is_refused():
    with pytest.raises(ValueError, match="as a list"):
        async with mcp_tools("python server.py"):
            pass


async def test_a_server_that_cannot_be_used_is_one_plain_error():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for server in (f"http://127.0.0.1:{deaf.getsockname()[1]}/mcp", [sys.executable, "-c", "pass"]):
            with pytest.raises(ConnectionError, match=r"(?i)MCP server.*connection"):
                async with mcp_tools(server):
                    pass


async def test_a_server_that_goes_away_fails_the_call_and_not_the_turn():
    async with AsyncExitStack() as running, mcp_tools(await running.enter_async_context(over_http())) as tools:
        await running.aclose()
        model = ScriptedProvider(Reply(Call("long", {"city": "Oslo"})), "It is down.")
        outcome = await tw.Agent(model, tools=tools).run("Hi")
    assert (outcome.history[2]["content"][0]["is_error"], outcome.text) == (True, "It is down.")


def listed(name, **fields):
    return types.Tool(name=name, input_schema={"type": "object"}, **fields)


def serving(pages, on_call=None):
    """`pages` has the tools and the next cursor, by cursor."""

    async def list_tools(context, params):
        tools, cursor = pages[params.cursor if params else None]
        return types.ListToolsResult(tools=tools, next_cursor=cursor)

    return Server("pages", on_list_tools=list_tools, on_call_tool=on_call)


@pytest.mark.parametrize(
    ("after_empty", "names"),
    [(([listed("two")], None), ["one", "two"]), (([listed("one")], ""), ["one"]), (([], ""), ["one"])],
    ids=["goes on", "begins again", "has no more"],
)
async def test_an_empty_cursor_is_followed_but_not_for_ever(after_empty, names):
    async with mcp_tools(serving({None: ([listed("one")], ""), "": after_empty})) as tools:
        assert [tool.name for tool in tools] == names


async def test_a_tool_for_an_app_alone_is_not_offered():
    audiences = {"both": ["app", "model"], "app": ["app"], "nobody": [], "unsaid": None}
    page = [listed(name, _meta={"ui": {"visibility": audience}}) for name, audience in audiences.items()]
    async with mcp_tools(serving({None: (page, None)})) as tools:
        assert [tool.name for tool in tools] == ["both", "unsaid"]


async def test_a_tool_that_needs_a_task_is_left_out_with_a_warning():
    page = [listed(need, execution=types.ToolExecution(task_support=need)) for need in ("optional", "required")]
    with pytest.warns(UserWarning, match="'required' is left out"):
        async with mcp_tools(Client(serving({None: (page, None)}), mode="legacy")) as tools:
            assert [tool.name for tool in tools] == ["optional"]


@pytest.mark.parametrize("trusted", [False, True])
async def test_hints_count_only_from_a_trusted_server(trusted):
    hints = {"look": {"read_only_hint": True}, "put": {"idempotent_hint": True}}
    page = [listed(name, annotations=types.ToolAnnotations(title=name, **hint)) for name, hint in hints.items()]
    async with mcp_tools(serving({None: (page, None)}), trusted=trusted) as tools:
        facts = [(tool.spec.description, tool.spec.read_only, tool.idempotent) for tool in tools]
    assert facts == [("look", trusted, trusted), ("put", False, trusted)]


async def test_progress_is_an_event_and_an_abort_cancels_the_call():
    server, cancelled = MCPServer("slow", log_level="WARNING"), asyncio.Event()

    @server.tool()
    async def index(context: Context) -> str:
        try:
            await context.report_progress(1, 4, "Reading")
            return await asyncio.Future()
        finally:
            cancelled.set()

    async with mcp_tools(server) as tools:
        async with tw.Agent(ScriptedProvider(Reply(Call("index", {}))), tools=tools).turn("Hi") as turn:
            async for event in turn:
                if event.type == "tool.progress":
                    reported = event.data
                    turn.abort()
        await cancelled.wait()
    assert reported == {"progress": 1, "total": 4, "message": "Reading"}
