// A bar chart over time. Pointing at a bar, or tapping it, reads out its figures.

import { h, percent } from "../lib/dom.js";
import { seconds, time } from "../lib/format.js";

/** The smallest round number at or above `n` whose half is round too. */
function ceiling(n) {
  const unit = 10 ** Math.floor(Math.log10(n));
  return [1, 2, 4, 6, 8, 10].map((step) => step * unit).find((top) => top >= n);
}

/**
 * Each of `series` is `{label, tone, value(bucket)}`. They stack, unless `overlap` draws each from the axis.
 * Buckets that begin before `holesUntil` are hatched, since some of their runs are forgotten.
 */
export function chart({ title, buckets, series, format, overlap = false, least, holesUntil }) {
  const values = (bucket) => series.map(({ value }) => value(bucket) ?? 0);
  const height = (bucket) => (overlap ? Math.max(...values(bucket)) : values(bucket).reduce((a, b) => a + b));
  const top = ceiling(Math.max(least, ...buckets.map(height)));
  const column = (bucket) => {
    let floor = 0;
    const bar = (amount, index) => {
      const style = { bottom: percent(floor, top), height: percent(amount, top) };
      if (!overlap) floor += amount;
      return amount > 0 && h("span.piece", { "data-tone": series[index].tone, style });
    };
    const holes = Boolean(holesUntil) && seconds(bucket.start) <= seconds(holesUntil);
    const figures = series.map(({ label, value }) => `${format(value(bucket))} ${label}`);
    const readout = [time(bucket.start), ...figures, holes && "incomplete"].filter(Boolean).join(" · ");
    return h("div.column", { "data-holes": holes }, values(bucket).map(bar), h("span.readout", readout));
  };
  return h(
    "figure.card.chart",
    h(
      "figcaption",
      h("h2", title),
      series.map(({ label, tone }) => h("span.legend", { "data-tone": tone }, label)),
    ),
    h(
      "div.scale",
      [top, top / 2, 0].map((amount) => h("span", format(amount))),
    ),
    h("div.plot", buckets.map(column)),
    h("div.times", h("span", time(buckets[0].start)), h("span", "now")),
  );
}
