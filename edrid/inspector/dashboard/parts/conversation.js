// Captured model messages, laid out as the conversation that they are.

import { h } from "../lib/dom.js";
import { isRecord } from "../lib/json.js";
import { gap, value } from "./values.js";

const NEWEST = 4; // the messages of a long history that are unfolded
const ARGUMENTS = "include_tool_arguments";
const RESULTS = "include_tool_results";
const SPEAKERS = new Map([
  ["user-prompt", ["user", "User"]],
  ["system-prompt", ["system", "System"]],
  ["text", ["assistant", "Assistant"]],
  ["thinking", ["system", "Thinking"]],
]);

export const turn = (role, speaker, ...body) => h("div.turn", { "data-role": role }, h("h4", speaker), body);

/** A prompt: text, or a list of text and attachments. */
export function prompt(content) {
  if (!Array.isArray(content)) return value(content);
  const attachment = (item) => gap(`Attachment: ${item.media_type ?? item.url ?? item.file_id ?? item.kind}`);
  return content.map((item) =>
    isRecord(item) && item.kind ? (item.content ? value(item.content) : attachment(item)) : value(item),
  );
}

function guarded(content, ...switches) {
  if (content !== "<withheld>") return value(content ?? null);
  return gap(
    "Withheld. It needs ",
    switches.map((name, index) => [index > 0 && " and ", h("code", name)]),
    ".",
  );
}

function part(each) {
  if (!isRecord(each) || typeof each.part_kind !== "string") return value(each);
  const { part_kind: kind, ...rest } = each;
  const tool = each.tool_name && h("code", String(each.tool_name));
  if ("args" in each) return turn("call", ["Calls ", tool], guarded(each.args, ARGUMENTS));
  if (kind.startsWith("retry") || each.outcome === "retried") {
    return turn("retry", ["Asked to retry ", tool], guarded(each.content, ARGUMENTS, RESULTS));
  }
  if (tool) {
    const succeeded = (each.outcome ?? "success") === "success";
    const heading = ["Result of ", tool, !succeeded && ` (${each.outcome})`];
    return turn(succeeded ? "result" : "retry", heading, guarded(each.content, RESULTS));
  }
  const [role, speaker] = SPEAKERS.get(kind) ?? ["system", kind];
  return turn(
    role,
    speaker,
    role === "user" ? prompt(each.content ?? null) : guarded(each.content ?? rest, RESULTS),
  );
}

/** One message or a list of them. A redactor may have left any shape, which is then shown as it is. */
export function conversation(captured) {
  const messages = [captured].flat();
  const instructions = messages.findLast((message) => message?.instructions)?.instructions;
  const draw = (message) => (Array.isArray(message?.parts) ? message.parts.map(part) : value(message));
  const earlier = messages.length > 2 * NEWEST ? messages.splice(0, messages.length - NEWEST) : [];
  return h(
    "div.conversation",
    instructions && turn("system", "Instructions", value(instructions)),
    earlier.length > 0 &&
      h(
        "details.earlier",
        h("summary", `${earlier.length} earlier messages`),
        h("div.conversation", earlier.map(draw)),
      ),
    messages.map(draw),
  );
}
