// Saved conversations. The server keeps them. Earlier releases kept them in the browser: those stay
// there, unseen by the server's other users, until they are continued.
import { get, post, request } from "./api.js";
import { recall, remember } from "./dom.js";

/**
 * @typedef {{role: "user" | "assistant", content: string, remark?: string}} Message
 * @typedef {{id: string, system?: string, model?: string, revision?: number, messages: Message[]}}
 *   Conversation
 * @typedef {{id: string, title: string, modified: number, isLocal?: boolean}} Summary
 */

/**
 * Newest first; an id is the time in milliseconds.
 * @returns {{id: number, system: string, messages: Message[]}[]}
 */
function local() {
  return recall("conversations", []);
}

/** @param {string} id */
function findLocal(id) {
  return local().find((conversation) => String(conversation.id) === id);
}

/** @param {string} id */
function forgetLocal(id) {
  if (findLocal(id)) remember("conversations", local().filter((other) => String(other.id) !== id));
}

/** @param {string} id */
function pathOf(id) {
  return `api/chats/${encodeURIComponent(id)}`;
}

export function newId() {
  return `${Date.now()}-${Math.random().toString(36).slice(2, 8)}`;
}

/**
 * @param {(error: unknown) => void} complain
 * @returns {Promise<Summary[]>} newest first
 */
export async function list(complain) {
  /** @type {Summary[]} */
  const chats = (await get("api/chats").catch(complain))?.chats ?? [];
  return [
    ...chats.reverse().sort((a, b) => b.modified - a.modified),
    ...local().map(({ id, messages }) => (
      { id: String(id), title: messages[0].content, modified: id / 1000, isLocal: true }
    )),
  ];
}

/**
 * @param {string} id
 * @returns {Promise<Conversation>}
 */
export async function load(id) {
  return { ...(findLocal(id) ?? await get(pathOf(id))), id };
}

/**
 * One that another window has added to meanwhile is saved beside it, under a new id.
 * @param {Conversation} conversation
 */
export async function save(conversation) {
  const { id, ...content } = conversation;
  const answer = await post(pathOf(id), content).catch((error) => {
    if (error.cause !== 409) throw error;
    conversation.id = newId();
    return post(pathOf(conversation.id), content);
  });
  conversation.revision = answer.revision;
  forgetLocal(id);
}

/** @param {string} id */
export async function remove(id) {
  if (findLocal(id)) forgetLocal(id);
  else await request(pathOf(id), { method: "DELETE" });
}
