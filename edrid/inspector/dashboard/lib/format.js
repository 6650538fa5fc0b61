// Figures and times as people read them. What was not measured is a dash, never a zero.

export const UNKNOWN = "–";

const known = (format) => (value) => (typeof value === "number" ? format(value) : UNKNOWN);
const whole = new Intl.NumberFormat();
const short = new Intl.NumberFormat(undefined, { notation: "compact", maximumFractionDigits: 1 });
const CLOCK = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const timeOnly = new Intl.DateTimeFormat(undefined, CLOCK);
const withDate = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", ...CLOCK });
const relative = new Intl.RelativeTimeFormat("en");

export const count = known((n) => whole.format(n));
export const compact = known((n) => (n < 10_000 ? whole : short).format(n));
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
export const bytes = known((n) =>
  n < 2 ** 20 ? `${Math.ceil(n / 1024)} KiB` : `${(n / 2 ** 20).toFixed(1)} MiB`,
);

export const cost = known((dollars) => {
  if (dollars > 0 && dollars < 0.0001) return "<$0.0001";
  return `$${dollars.toFixed(dollars === 0 || dollars >= 1 ? 2 : 4)}`;
});

export const duration = known((seconds) => {
  if (seconds === 0) return "0";
  if (seconds < 0.0001) return "<0.1 ms";
  if (seconds < 0.00995) return `${(seconds * 1000).toFixed(1)} ms`;
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${seconds.toFixed(seconds < 10 ? 2 : 1)} s`;
  const minutes = Math.floor(seconds / 60);
  if (minutes < 60) return `${minutes} min ${Math.floor(seconds % 60)} s`;
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
});

export function tokens(usage) {
  if (usage?.input_tokens == null && usage?.output_tokens == null) return UNKNOWN;
  return `${compact(usage.input_tokens)} → ${compact(usage.output_tokens)}`;
}

export function time(iso) {
  if (!iso) return UNKNOWN;
  const date = new Date(iso);
  return (date.toDateString() === new Date().toDateString() ? timeOnly : withDate).format(date);
}

/** `[3, "day"]` for about three days' worth of seconds. */
export function largestUnit(seconds) {
  const units = [
    ["day", 86400],
    ["hour", 3600],
    ["minute", 60],
    ["second", 1],
  ];
  const [unit, size] = units.find(([, each]) => Math.abs(seconds) >= each) ?? units.at(-1);
  return [Math.round(seconds / size), unit];
}

/** "in 3 days", "5 minutes ago". */
export const fromNow = (iso) => relative.format(...largestUnit((Date.parse(iso) - Date.now()) / 1000));

/** Seconds since the epoch, with the microseconds that `Date` drops. */
export function seconds(iso) {
  if (!iso) return null;
  return Math.floor(Date.parse(iso) / 1000) + Number(iso.match(/\.\d+/)?.[0] ?? 0);
}
