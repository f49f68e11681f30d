"""Build the page and serve the chat: python examples/chat [MODEL]"""

import argparse
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import uvicorn
from app import make_app
from replay import replay

HERE = Path(__file__).parent


def build(modules: Path | None, page: Path) -> None:
    if not modules:
        modules = HERE / "node_modules"
        if not modules.exists():
            subprocess.run(["npm", "install", "--no-package-lock", "--no-audit", "--no-fund"], cwd=HERE, check=True)
    shutil.copy(HERE / "index.html", page)
    options = ["--bundle", "--minify", "--jsx=automatic", "--log-level=error", f"--outfile={page / 'page.js'}"]
    esbuild = (modules / ".bin/esbuild").resolve()
    env = os.environ | {"NODE_PATH": str(modules.resolve())}
    subprocess.run([esbuild, HERE / "page.jsx", *options], env=env, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="A multi-user chat on the AI SDK's useChat.")
    parser.add_argument("model", nargs="?", help="such as anthropic:claude-sonnet-4-6; by default, a replay")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--db", default=":memory:", help="a SQLite file or a PostgreSQL URL, to keep the chats")
    parser.add_argument("--node-modules", type=Path, help="npm packages that are installed already")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as page, socket.create_server(("127.0.0.1", options.port)) as listener:
        build(options.node_modules, Path(page))
        app = make_app(options.model or replay(), options.db, Path(page))
        print(f"Open http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
        with suppress(KeyboardInterrupt):
            uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


main()
