// The Chat view, over OpenAI's API.
import { readEvents, request } from "./api.js";
import * as saved from "./conversations.js";
import { byId, iconButton, make, messageOf, offer } from "./dom.js";
import { choicesOf, studio, watchStudio } from "./studio.js";

/**
 * @typedef {import("./conversations.js").Message} Message
 * @typedef {import("./conversations.js").Conversation} Conversation
 */

const model = byId("chat-model", HTMLSelectElement);
const system = byId("system", HTMLTextAreaElement);
const log = byId("messages", HTMLElement);
const say = byId("say", HTMLTextAreaElement);
const send = byId("send", HTMLButtonElement);
const problem = byId("chat-error", HTMLElement);
const notice = byId("chat-notice", HTMLElement);
const side = byId("chat-side", HTMLDetailsElement);
const isWide = matchMedia("(min-width: 761px)");

/** @type {Conversation} */
let current = { id: saved.newId(), system: "", messages: [] };
/** @type {AbortController | null} of the reply that is on its way */
let replying = null;
let hasHeard = false; // from any model

/** @param {unknown} error */
function complain(error) {
  problem.textContent = messageOf(error);
}

/**
 * Markdown's code and bold, as elements with text in them. All else stays as it was written.
 * @param {string} text
 */
function styled(text) {
  return text.split(/(```[^]*?(?:```|$)|`[^`\n]+`|\*\*[^*\n]+\*\*)/).map((part, i) => {
    if (i % 2 === 0) return part;
    if (part.startsWith("```")) return make("pre", {}, part.replace(/^```(\w*\n)?|```$/g, ""));
    return part[0] === "`" ? make("code", {}, part.slice(1, -1)) : make("b", {}, part.slice(2, -2));
  });
}

/** @param {Message} message */
function bubble({ role, content, remark }) {
  const element = make("div", { className: `message ${role}` });
  element.append(...(role === "user" ? [content] : styled(content)));
  if (remark) element.append(make("small", {}, remark));
  return element;
}

/** @param {import("./conversations.js").Summary} summary */
function listItem({ id, title, isLocal }) {
  const open = make("button", { className: "quiet line grow", title }, title);
  open.ariaPressed = String(id === current.id);
  open.onclick = () => saved.load(id).then(switchTo, complain);
  const remove = iconButton("trash", "Delete this conversation", async () => {
    if (!confirm("Delete this conversation?")) return;
    await saved.remove(id).catch(complain);
    if (id === current.id) startAnew();
    else refreshChat();
  });
  const badge = make("span", { className: "badge", title: "Only this browser has it" }, "here");
  return make("li", {}, open, isLocal ? badge : "", remove);
}

export async function refreshChat() {
  const summaries = await saved.list(complain);
  byId("conversations", HTMLElement).replaceChildren(...summaries.map(listItem));
}

function draw() {
  log.replaceChildren(...current.messages.map(bubble));
  log.scrollTop = log.scrollHeight;
  send.textContent = replying ? "Stop" : "Send";
}

/** @param {Conversation} conversation */
function switchTo(conversation) {
  replying?.abort();
  current = conversation;
  system.value = conversation.system ?? "";
  if (studio.chat_models.some(({ name }) => name === conversation.model)) {
    model.value = conversation.model ?? "";
  }
  problem.textContent = notice.textContent = "";
  side.open = isWide.matches;
  draw();
  refreshChat();
  say.focus();
}

function startAnew() {
  switchTo({ id: saved.newId(), system: system.value, messages: [] });
}

/**
 * @param {Conversation} conversation
 * @param {Message} reply its last message, which grows
 * @param {AbortSignal} signal
 */
async function stream(conversation, reply, signal) {
  const messages = [{ role: "system", content: conversation.system }, ...conversation.messages]
    .filter(({ content }) => content)
    .map(({ role, content }) => ({ role, content }));
  const body = {
    model: model.value,
    messages,
    stream: true,
    stream_options: { include_usage: true },
  };
  const element = log.lastElementChild;
  const isDefault = studio.chat_models.some(({ name, path }) => name === model.value && !path);
  if (isDefault && !hasHeard) {
    notice.textContent = "If this model is new here, it is downloaded first, which takes minutes.";
  }
  await readEvents(
    await request("v1/chat/completions", { method: "POST", body: JSON.stringify(body), signal }),
    ({ choices, usage, notices, error }) => {
      hasHeard = true;
      notice.textContent = notices?.join(" ") ?? "";
      if (error) throw new Error(error.message);
      if (usage) {
        reply.remark = `${usage.completion_tokens} tokens · ${
          usage.tokens_per_second.toFixed(1)
        } a second`;
      }
      const follows = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
      reply.content += choices[0]?.delta.content ?? "";
      element?.replaceChildren(...styled(reply.content));
      if (follows) log.scrollTop = log.scrollHeight;
    },
  );
}

async function ask() {
  const conversation = current;
  const content = say.value.trim();
  if (!content || replying) return;
  /** @type {Message} */
  const reply = { role: "assistant", content: "" };
  Object.assign(conversation, { system: system.value, model: model.value });
  conversation.messages.push({ role: "user", content }, reply);
  const { signal } = (replying = new AbortController());
  say.value = problem.textContent = "";
  draw();
  try {
    await stream(conversation, reply, signal);
  } catch (error) {
    notice.textContent = "";
    if (signal.aborted) reply.remark = "Stopped";
    else complain(error);
  }
  // A question that got no answer goes back into the box.
  if (reply.content) await saved.save(conversation).catch(complain);
  else {
    conversation.messages.splice(-2);
    say.value ||= content;
  }
  replying = null;
  draw();
  refreshChat();
}

export function startChat() {
  byId("composer", HTMLFormElement).onsubmit = (event) => {
    event.preventDefault();
    if (replying) replying.abort();
    else ask();
  };
  say.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    ask();
  };
  byId("new-chat", HTMLElement).onclick = startAnew;
  watchStudio(() => offer(model, choicesOf(studio.chat_models)));
  side.open = isWide.matches;
  isWide.onchange = () => (side.open = isWide.matches);
  draw();
}
