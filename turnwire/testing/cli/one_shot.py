"""The command lines of `codex` and `gemini`, and their runs that take one prompt, print one turn and exit."""

import json
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from turnwire.blocks.events import Json
from turnwire.testing.cli.arguments import Arguments, Grammar, Rejected, Unfaked, is_uuid
from turnwire.testing.cli.memory import FakeMemory
from turnwire.testing.cli.player import Player, frame_of
from turnwire.testing.cli.process import Invocation, RelayedProcess
from turnwire.testing.cli.rpc import CodexAppServer, GeminiAcp
from turnwire.testing.playlist import Playlist
from turnwire.testing.steps import End, Send

_CODEX_SHARED = """
    --config|-c= --enable= --disable= --strict-config --image|-i=... --model|-m= --oss --local-provider= --profile|-p=
    --sandbox|-s=read-only,workspace-write,danger-full-access --approve-for-me --dangerously-bypass-hook-trust
    --dangerously-bypass-approvals-and-sandbox|--yolo --cd|-C= --worktree --add-dir= --env= --remote-auth-token-env=
"""
CODEX = Grammar(
    f"{_CODEX_SHARED} --ask-for-approval|-a= --search --no-alt-screen --no-daemon",
    unfaked="--help -h --cloud --remote",
    unknown="error: unexpected argument '{argument}' found",
    missing="error: a value is required for '{name}' but none was supplied",
    invalid="error: invalid value '{value}' for '{name}'\n  [possible values: {choices}]",
    code=2,
)
CODEX_EXEC = replace(
    CODEX,
    table=f"""{_CODEX_SHARED} --thread-source= --cyber-access-program= --skip-git-repo-check --trust --ephemeral
    --ignore-user-config --ignore-rules --output-schema= --color=always,never,auto --json|--experimental-json
    --output-last-message|-o= --last --all""",
)
GEMINI = Grammar(
    """--debug|-d --model|-m= --prompt|-p= --skip-trust --worktree|-w=? --sandbox|-s --yolo|-y --policy= --admin-policy=
    --approval-mode=default,auto_edit,yolo,plan --acp|--experimental-acp --allowed-mcp-server-names= --allowed-tools=
    --extensions|-e= --resume|-r=? --session-id= --include-directories= --screen-reader --raw-output
    --output-format|-o=text,json,stream-json --accept-raw-output-risk""",
    unfaked="""--help -h --prompt-interactive -i --list-extensions -l --list-models --list-sessions --delete-session
    --session-file""",
    unknown="Unknown argument: {bare}",
    missing="Not enough arguments following: {name}",
    invalid='Invalid values:\n  Argument: {name}, Given: "{value}", Choices: {choices}',
    loose=True,
)
_GEMINI_COMMANDS = {"mcp", "extensions", "extension", "skills", "skill", "hooks", "hook", "gemma", "models"}
_GEMINI_BAD_INPUT = 42


def codex_player(process: RelayedProcess, playlist: Playlist[Invocation], memory: FakeMemory) -> Player:
    argv = process.invocation.argv
    at = next((index for index, word in enumerate(argv) if word in ("exec", "e", "app-server")), len(argv))
    before = CODEX.read(argv[:at], strict=memory.strict)
    if argv[at : at + 1] == ["app-server"]:
        return CodexAppServer("codex-app-server", process, playlist, memory)
    if memory.strict and (at == len(argv) or before.words):
        raise Unfaked("run any `codex` command but `exec` and `app-server`")
    arguments = CODEX_EXEC.read(argv[at + 1 :] if at < len(argv) else argv, strict=memory.strict)
    return CodexExec("codex-cli", process, playlist, memory, arguments)


def gemini_player(process: RelayedProcess, playlist: Playlist[Invocation], memory: FakeMemory) -> Player:
    arguments = GEMINI.read(process.invocation.argv, strict=memory.strict)
    if "--yolo" in arguments and "--approval-mode" in arguments:
        raise Rejected("Cannot use both --yolo (-y) and --approval-mode together. Use --approval-mode=yolo instead.")
    if "--acp" in arguments or (not memory.strict and "acp" in arguments.words):
        return GeminiAcp(process, playlist, memory)
    if _GEMINI_COMMANDS.intersection(arguments.words[:1]):
        raise Unfaked(f"run `gemini {arguments.words[0]}`")
    return GeminiPrompt("gemini-cli", process, playlist, memory, arguments)


class OneShotPlayer(Player):
    """Scripts are in the CLI's JSON lines. Its other formats are made from those, once the turn is over."""

    def __init__(
        self, dialect: str, process: RelayedProcess, playlist: Playlist[Invocation], memory: FakeMemory, args: Arguments
    ) -> None:
        super().__init__(dialect, process, playlist, memory)
        self.args = args
        self.model = args.last("--model") or self.model
        self.frames: list[Json] = []
        self.streams = "--json" in args or args.last("--output-format") == "stream-json"

    @abstractmethod
    async def begin(self) -> str:
        """Choose the conversation to resume, if there is one, and give the prompt."""

    @abstractmethod
    async def finish(self) -> None:
        """Print and save what comes at the end."""

    async def run(self) -> End:
        self.invocation.prompt = await self.begin()
        self.conversation = self.conversation or self.new_conversation()
        end = await self.play(self.take().steps(self.cue())) or End()
        if not end.abrupt:
            await self.finish()
        return end

    async def send(self, step: Send) -> None:
        for text in self.lines_ended_by(step.data):
            self.frames.append(frame := frame_of(Send(text)))
            if isinstance(conversation := frame.get("thread_id") or frame.get("session_id"), str):
                self.memory.keep(conversation, self.invocation.cwd)
        if self.streams:
            await super().send(step)

    async def show(self, text: str, stream: str = "stdout") -> None:
        if not self.streams:
            await self.process.order(stream, f"{text}\n".encode(errors="replace"))

    def last(self, wanted: Callable[[Json], object]) -> Json:
        return next(filter(wanted, reversed(self.frames)), {})


class CodexExec(OneShotPlayer):
    async def begin(self) -> str:
        match self.args.words:
            case ["review" | "help" as command, *_]:
                raise Unfaked(f"run `codex exec {command}`")
            case ["resume", *words] if "--last" in self.args:
                self.conversation = self.memory.latest(self.invocation.cwd)
            case ["resume" | "fork" as command, source, *words]:
                if self.can_resume(source):
                    self.conversation = source if command == "resume" else None
                elif is_uuid(source):  # Anything else is a thread's name, and an unknown name starts a new thread.
                    raise Rejected(f"Error: thread/{command} failed: no rollout found for thread id {source}")
            case words:
                pass
        if words[1:] and self.memory.strict:
            raise Rejected(CODEX.unknown.format(argument=words[1]), CODEX.code)
        given = "" if words[-1:] in ([], ["-"]) else words[-1]
        piped = await self.piped(is_prompt=not given)
        if not (given or piped.strip()):
            raise Rejected("No prompt provided via stdin.")
        if given and piped.strip():
            return f"{given}\n\n<stdin>\n{piped.removesuffix(chr(10))}\n</stdin>"
        return given or piped

    async def finish(self) -> None:
        if failed := self.last(lambda frame: frame.get("type") == "turn.failed"):
            await self.show(f"ERROR: {failed['error']['message']}", "stderr")
        elif self.last(lambda frame: frame.get("type") == "turn.completed"):
            message = self.last(lambda frame: frame.get("item", {}).get("type") == "agent_message")
            if text := message.get("item", {}).get("text", ""):
                await self.show(text)
            if file := self.args.last("--output-last-message"):
                Path(self.invocation.cwd, file).write_text(text, "utf-8")  # noqa: ASYNC240


class GeminiPrompt(OneShotPlayer):
    async def begin(self) -> str:
        if self.args.words and "--prompt" in self.args and self.memory.strict:
            raise Rejected("Cannot use both a positional prompt and the --prompt (-p) flag together")
        self.conversation = self._resumed() if "--resume" in self.args else self.args.last("--session-id")
        given = self.args.last("--prompt") or " ".join(self.args.words)
        if prompt := "\n\n".join(filter(None, [await self.piped(is_prompt=not given), given])):
            return prompt
        raise Rejected("No input provided via stdin.", _GEMINI_BAD_INPUT)

    def _resumed(self) -> str | None:
        wanted = self.args.last("--resume") or "latest"
        if wanted == "latest":
            return self.memory.latest(self.invocation.cwd)
        numbered = {str(number): name for number, name in enumerate(self.memory.conversations, 1)}
        if not self.can_resume(conversation := numbered.get(wanted, wanted)):
            raise Rejected(f'Error resuming session: Invalid session identifier "{wanted}".', _GEMINI_BAD_INPUT)
        return conversation

    async def finish(self) -> None:
        result = self.last(lambda frame: frame.get("type") == "result")
        texts = [""]
        for frame in self.frames:
            if frame.get("role") == "assistant":
                texts[-1] += frame["content"]
            elif frame.get("type") == "tool_use":
                texts.append("")
        if self.args.last("--output-format") == "json":
            outcome = {"error": result["error"]} if "error" in result else {"response": texts[-1]}
            summary = {"session_id": self.conversation} | outcome | {"stats": _gemini_stats(result)}
            await self.show(json.dumps(summary, indent=2), "stderr" if "error" in result else "stdout")
            return
        if any(texts):
            await self.show("\n".join(text.removesuffix("\n") for text in texts if text))
        if "error" in result:
            await self.show(result["error"]["message"], "stderr")


def _gemini_stats(result: Json) -> Json:
    """The counts of `stream-json`, under the names that `json` gives them."""
    stats = result.get("stats", {})
    names = {"input": "input", "prompt": "input_tokens", "candidates": "output_tokens", "total": "total_tokens"}
    models = {
        model: {"tokens": {name: counts.get(source, 0) for name, source in (names | {"cached": "cached"}).items()}}
        for model, counts in stats.get("models", {}).items()
    }
    return {"models": models, "tools": {"totalCalls": stats.get("tool_calls", 0)}}
