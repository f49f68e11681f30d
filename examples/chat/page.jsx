import { useChat } from "@ai-sdk/react";
import { DefaultChatTransport, generateId, lastAssistantMessageIsCompleteWithApprovalResponses } from "ai";
import { useEffect, useRef, useState } from "react";
import { createRoot } from "react-dom/client";

const transport = new DefaultChatTransport({ api: "/api/ai-sdk" });
const textOf = (message) => message.parts.map((part) => (part.type === "text" ? part.text : "")).join("");
const at = (id) => encodeURIComponent(id);

async function api(path, body) {
  const post = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`/api${path}`, body && post);
  return response.ok ? response.json() : null;
}

function signIn(name) {
  document.cookie = `user=${at(name)}; SameSite=Strict`;
  location.assign("/");
}

function App({ user }) {
  const [id, setId] = useState(() => location.hash.slice(1) || generateId());
  const [sessions, setSessions] = useState([]);
  const [stored, setStored] = useState(null);
  const list = async () => setSessions((await api("/sessions?order=updated"))?.sessions ?? []);

  useEffect(() => {
    onhashchange = () => setId(location.hash.slice(1) || generateId());
    list();
  }, []);
  useEffect(() => {
    let isShown = true;
    history.replaceState(null, "", `#${id}`);
    api(`/ai-sdk/${at(id)}/messages`).then((page) => isShown && setStored({ id, messages: [], ...page }));
    return () => void (isShown = false);
  }, [id]);

  async function name(title) {
    await api(`/sessions/${at(id)}/update`, { metadata: { title: title.slice(0, 60) } });
    await list();
  }

  return (
    <>
      <nav>
        <button onClick={() => (location.hash = generateId())}>New chat</button>
        {sessions.map((session) => (
          <a key={session.id} href={`#${session.id}`} aria-current={session.id === id}>
            {session.metadata.title ?? "Untitled"}
          </a>
        ))}
        <footer>
          {user} <button onClick={() => signIn("")}>Sign out</button>
        </footer>
      </nav>
      {stored?.id === id && <Chat key={id} stored={stored} onTitle={name} />}
    </>
  );
}

function Chat({ stored, onTitle }) {
  const chat = useChat({
    id: stored.id,
    messages: stored.messages,
    resume: Boolean(stored.live_turn),
    transport,
    sendAutomaticallyWhen: lastAssistantMessageIsCompleteWithApprovalResponses,
    onFinish: ({ messages }) => onTitle(textOf(messages[0])),
  });
  const [draft, setDraft] = useState({ text: "" });
  const end = useRef();
  useEffect(() => void end.current.scrollIntoView(), [chat.messages]);
  const isBusy = chat.status === "submitted" || chat.status === "streaming";
  const failure = chat.error?.message ?? chat.messages.at(-1)?.metadata?.failure?.message;

  function send(event) {
    event.preventDefault();
    chat.sendMessage(draft);
    setDraft({ text: "" });
  }

  function stop() {
    chat.stop(); // This only hangs up. Without the abort, the turn would run until the next message.
    api(`/sessions/${at(stored.id)}/abort`, {});
  }

  return (
    <main>
      <section aria-live="polite">
        {chat.messages.map((message) => (
          <article key={message.id} className={message.role}>
            {message.parts.map((part, place) => (
              <Part key={place} part={part} answer={message === chat.messages.at(-1) && chat.addToolApprovalResponse} />
            ))}
            {message.role === "user" && !isBusy && (
              <button onClick={() => setDraft({ text: textOf(message), messageId: message.id })}>Edit</button>
            )}
          </article>
        ))}
        {failure && !isBusy && <p role="alert">{failure}</p>}
        {chat.messages.length > 0 && !isBusy && (
          <button onClick={() => chat.regenerate()}>{failure ? "Retry" : "Regenerate"}</button>
        )}
        <div ref={end} />
      </section>
      <form onSubmit={send}>
        <input
          aria-label="Message"
          autoFocus
          required
          value={draft.text}
          onChange={(event) => setDraft({ ...draft, text: event.target.value })}
        />
        <button disabled={isBusy}>{draft.messageId ? "Save" : "Send"}</button>
        <button type="button" disabled={!isBusy} onClick={stop}>
          Stop
        </button>
      </form>
    </main>
  );
}

function Part({ part, answer }) {
  if (part.type === "text") return <p>{part.text}</p>;
  if (!part.toolCallId) return null;
  return (
    <div className="call">
      <code>
        {part.type.replace("tool-", "")} {JSON.stringify(part.input)}
      </code>
      {part.state === "approval-requested" && answer && (
        <p>
          {part.approval.requestReason}{" "}
          <button onClick={() => answer({ id: part.approval.id, approved: true })}>Approve</button>{" "}
          <button onClick={() => answer({ id: part.approval.id, approved: false })}>Deny</button>
        </p>
      )}
      {part.state === "output-available" && <p>{JSON.stringify(part.output)}</p>}
      {part.state === "output-error" && <p>{part.errorText}</p>}
      {part.state === "output-denied" && <p>Denied.</p>}
    </div>
  );
}

const SignIn = () => (
  <form action={(form) => signIn(form.get("name"))}>
    <input name="name" aria-label="Name" placeholder="Any name" autoFocus required />
    <button>Sign in</button>
  </form>
);

const user = decodeURIComponent(document.cookie.match(/(?:^|; )user=([^;]*)/)?.[1] ?? "");
createRoot(document.getElementById("root")).render(user ? <App user={user} /> : <SignIn />);
