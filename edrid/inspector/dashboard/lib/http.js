// Calls to the daemon's HTTP routes. The session's cookie authenticates them.

import { parse } from "./json.js";

export class Refusal extends Error {
  constructor({ kind, message }) {
    super(message);
    this.kind = kind;
  }
}

export const disconnected = () =>
  new Refusal({ kind: "disconnected", message: "The daemon is not answering." });

export const withoutBlanks = (fields) =>
  Object.fromEntries(Object.entries(fields).filter(([, value]) => value || value === 0));

/** The answer's JSON. `body` is JSON text. Throws a `Refusal` for an error status or a lost connection. */
export async function http(method, path, { query = {}, body, headers } = {}) {
  const search = new URLSearchParams(withoutBlanks(query)).toString();
  let response, answer;
  try {
    response = await fetch(search ? `${path}?${search}` : path, {
      method,
      body,
      headers: {
        Accept: "application/json",
        ...(body && { "Content-Type": "application/json" }),
        ...headers,
      },
    });
    answer = parse((await response.text()) || "null");
  } catch {
    throw disconnected();
  }
  if (!response.ok) throw answer?.error ? new Refusal(answer.error) : disconnected();
  return answer;
}
