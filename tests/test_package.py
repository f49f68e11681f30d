import ast
import importlib
import inspect
import itertools
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import is_typeddict

import pytest

import turnwire as tw
from turnwire.host import Client

SOURCE = Path(tw.__file__).parent
EXPORTS = """
Abort Agent Allow Approval AroundCall Ask AttemptEnd AttemptStart AttemptUpdate BaseEvent Batch BeforeHop BlockDelta
BlockEnd BlockStart BlocksWithdrawn Budget Call CallPart CallRecord Charge Compact Compacted Database Deny
DurableTurn Effort Entry Event EventFramer Failure Feedback Finding Framer HasSpec History Hop Input Json
LineFramer MediaPart Message MessageEnd MessageStart ModelInfo Native NativePart Notice OpenBlock Outcome Parser
Part Permission Permit Provider ProviderError ProviderOptions Reader ReasoningDelta ReasoningEnd ReasoningStart
RefusalDelta RefusalEnd RefusalStart Refused Release Request ResponseEvents ResultPart Retried Retry Runtime
Settings Snapshot StandingTurn Steered QueuedMessage
Stop StreamEnd Summary Supervisor TextDelta TextEnd TextPart TextStart TokenCount Tool
ToolCallDelta ToolCallEnd ToolCallStart ToolError ToolOptions ToolProgress ToolResult ToolSpec TrackedBlock
TrackedCall TrackedMessage Tracker Transaction Turn TurnEnd TurnFailed TurnRecord TurnStart Usage Waiting Wire
Worker calls_of classify classify_http detect events_of file fold from_dict from_openai image parser
partial_input parts_of provider text_of to_dict to_openai tool
"""
PUBLIC_MODULES = """turnwire turnwire.testing turnwire.host turnwire.host.ui.ag_ui turnwire.host.ui.ai_sdk"""
ALSO_PUBLIC = """turnwire.runtime.views turnwire.runtime.store turnwire.host.ui.run_request"""
MADE_BY_US = re.compile("Ask|CassetteCli|DurableTurn|Outcome|ResponseEvents|(Event|Line)Framer")
"""No user calls these constructors."""
NOT_DESCRIBED = re.compile(r"ProviderOptions|Track|(Batch|Entry|Finding|Outcome)$")
"""These do not yet describe all their fields and arguments in the docstring that `help` shows."""


def public_names():
    for module in map(importlib.import_module, PUBLIC_MODULES.split()):
        yield from (getattr(module, name) for name in module.__all__)
    for module in map(importlib.import_module, ALSO_PUBLIC.split()):
        yield from (
            each for each in vars(module).values() if inspect.isclass(each) and inspect.getmodule(each) is module
        )


def is_ours(value):
    return (inspect.isclass(value) or inspect.isfunction(value)) and value.__module__.startswith("turnwire.")


def methods_of(value):
    members = (getattr(each, "fget", getattr(each, "func", each)) for _, each in inspect.getmembers_static(value))
    members = (getattr(each, "__func__", each) for each in members) if inspect.isclass(value) else ()
    return [each for each in members if is_ours(each) and not re.match("_(?!_init__)", each.__name__)]


def test_the_exports_are_these_for_a_program_and_for_a_type_checker():
    typed = re.findall(r"^    from \S+ import \w+ as (\w+)", (SOURCE / "__init__.py").read_text(), re.M)
    assert sorted(EXPORTS.split()) == tw.__all__ == sorted(typed)
    assert all(getattr(tw, name) is not None for name in tw.__all__)
    with pytest.raises(AttributeError, match="nothing"):
        _ = tw.nothing


def unmentioned(names, doc):
    return [name for name in names if name[0] != "_" and not re.search(rf"\b{name}\b", doc)]


def fields_of(cls):
    for attribute in ("__struct_fields__", "__dataclass_fields__", "_fields", "model_fields"):
        if hasattr(cls, attribute):
            return list(getattr(cls, attribute))
    return list(cls.__annotations__) if is_typeddict(cls) else None


def hidden_docstrings(cls):
    """The attributes that have a docstring of their own, which `help` does not show."""
    bodies = [node.body for node in ast.walk(ast.parse(inspect.getsource(cls))) if hasattr(node, "decorator_list")]
    return [
        name
        for body in bodies
        for statement, following in itertools.pairwise(body)
        if isinstance(statement, ast.Assign | ast.AnnAssign) and isinstance(following, ast.Expr)
        if isinstance(following.value, ast.Constant)
        if (name := re.match(r"(?:self\.)?(\w+)", ast.unparse(statement))[1])[0] != "_"
    ]


def undescribed(value, classes):
    """The arguments and fields that `help` says nothing of. A docstring may leave them to another that it names."""
    doc = inspect.getdoc(value)
    if inspect.isfunction(value):
        names = [name for name in inspect.signature(value).parameters if name not in ("self", "cls")]
        return [] if re.search("same arguments|arguments are those of", doc) else unmentioned(names, doc)
    named = [classes[name] for name in re.findall(r"`(\w+)`", doc) if name in classes]
    doc = "\n".join(map(inspect.getdoc, [value, *named]))
    if (fields := fields_of(value)) is not None:
        doc = " ".join(re.findall(r"`\w+`|^ +\w+:", doc, re.M))
    elif inspect.isfunction(init := vars(value).get("__init__")) and is_ours(init):
        fields = [] if MADE_BY_US.fullmatch(value.__name__) else list(inspect.signature(init).parameters)[1:]
    return unmentioned(fields or [], doc) + hidden_docstrings(value)


def test_every_public_name_has_a_docstring():
    names = [each for each in public_names() if is_ours(each)]
    methods = [method for each in names for method in methods_of(each) if method.__name__ != "__init__"]
    bare = [each for each in names if not each.__doc__ or each.__doc__.startswith(f"{each.__name__}(")]
    assert {each.__qualname__ for each in bare + [each for each in methods if not inspect.getdoc(each)]} == set()

    classes = {each.__name__: each for each in names if inspect.isclass(each)}
    checked = [each for each in {*names, *methods} if not NOT_DESCRIBED.match(each.__qualname__)]
    assert {each.__qualname__: gaps for each in checked if (gaps := undescribed(each, classes))} == {}


def test_the_clients_methods_have_their_names_and_signatures():
    methods = {name: each for name, each in vars(Client).items() if inspect.isfunction(each)}
    assert all(each.__qualname__ == f"Client.{name}" for name, each in methods.items())
    assert not any(": None" in (each.__doc__ or "") for each in methods.values())
    signature = str(inspect.signature(Client.fork)).replace("Optional[str]", "str | None")  # As before Python 3.14.
    assert signature.startswith("(self, *, session: str, new_session: str, at: str | None = None) -> ")
    assert "\n    new_session: The id of the copy." in Client.fork.__doc__
    assert "wait" not in inspect.signature(Client.stream_send).parameters


def test_every_class_in_a_public_signature_is_public():
    names = [each for each in public_names() if is_ours(each)]
    private = set(class_names()) - {each.__name__ for each in names}
    # Only the library itself calls these.
    inner = re.compile(r"(Outcome|DurableTurn|CassetteCli)\.__init__|Database\.write|\w+\.(frames|head|steps)")
    found = set()
    for each in {*names, *(method for name in names for method in methods_of(name))}:
        annotations = {key: value for key, value in getattr(each, "__annotations__", {}).items() if key[0] != "_"}
        text = re.sub(r"Literal\[[^\]]*\]|(?<![\w.])(?!turnwire)[a-z_]+(\.\w+)+", "", str(list(annotations.values())))
        if not inner.fullmatch(each.__qualname__):
            found |= {(each.__qualname__, word) for word in re.findall(r"\w+", text) if word in private}
    assert found == set()


def class_names():
    trees = (ast.parse(path.read_text()) for path in SOURCE.rglob("*.py"))
    return [node.name for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]


def test_only_public_classes_of_different_packages_share_a_name():
    counts = Counter(name.lstrip("_") for name in class_names())
    assert {name: count for name, count in counts.items() if count > 1} == {"Call": 2, "TurnwireModel": 2}


@pytest.mark.parametrize(
    ("program", "unneeded"),
    [
        ("import turnwire", {"msgspec", "asyncio"}),
        ("import turnwire; turnwire.parser('anthropic').close()", {"asyncio", "pydantic", "anthropic", "httpx"}),
        ("import turnwire; turnwire.Agent('anthropic:m')", {"pydantic", "anthropic", "openai", "sqlite3"}),
    ],
)
def test_a_program_imports_only_what_it_needs(program, unneeded):
    modules = subprocess.check_output([sys.executable, "-c", f"{program}; import sys; print(*sys.modules)"], text=True)
    assert not unneeded & set(modules.split())
