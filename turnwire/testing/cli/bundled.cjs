// Makes the TypeScript SDKs of Claude and Codex start a stand-in, where they would have started the real binary that
// npm installed with them. Node loads this through NODE_OPTIONS.
const processes = require("node:child_process");

const BUNDLED = {
  TURNWIRE_FAKE_CLAUDE: /\/@anthropic-ai\/claude-agent-sdk-[^/]+\/claude$/,
  TURNWIRE_FAKE_CODEX: /\/@openai\/codex[^/]*\/vendor\/.+\/codex$/,
};

// Codex's own launcher starts the same file, and whoever runs that has asked for the real program.
if (!/(^|\/)codex(\.js)?$/.test(process.argv[1] ?? "")) {
  const { spawn } = processes;
  processes.spawn = function (file, ...rest) {
    const variable = Object.keys(BUNDLED).find((name) => BUNDLED[name].test(file));
    return spawn.call(this, (variable && process.env[variable]) || file, ...rest);
  };
  require("node:module").syncBuiltinESMExports();
}
