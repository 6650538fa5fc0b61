// JSON that shows exactly what the daemon holds, since people approve what they see.

/** Keeps the digits of integers that a JavaScript number would round. */
export const parse = (text) =>
  JSON.parse(text, (_, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) && context ? JSON.rawJSON(context.source) : value,
  );

export const isRecord = (value) => Boolean(value) && Object.getPrototypeOf(value) === Object.prototype;

const escapeUnits = (text) =>
  text
    .split("")
    .map((unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`)
    .join("");

/** Indented JSON, with escapes for the characters that are invisible or that reorder their neighbours. */
export const pretty = (value) =>
  JSON.stringify(value, null, 2).replace(/[\p{Cf}\p{Zl}\p{Zp}]/gu, escapeUnits);
