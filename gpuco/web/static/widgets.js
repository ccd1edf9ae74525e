// The small pieces that the views share.

import { element, withAttributes } from "./dom.js";

const AGE_SHOWN_FROM_S = 15;
const TONES = [
  [/failed|NaN|stalled|unreachable/, "bad"],
  [/starved|held|paused|suspended|slowed/, "warning"],
  [/running/, "active"],
  [/done/, "good"],
];

/** Show gpuco's own sentence, with what stands in backticks as code. */
export function prose(text) {
  return text.split("`").map((piece, index) => (index % 2 ? element("code", piece) : piece));
}

export function stateChip(state) {
  return element(`span.chip.${TONES.find(([pattern]) => pattern.test(state))?.[1] ?? "plain"}`, state);
}

export function progress(share) {
  if (share === null) return null;
  const bar = withAttributes(element("progress"), { value: share, max: 1 });
  return element("span.progress", bar, `${Math.round(share * 100)}%`);
}

/** Return what stands in for a part that has not arrived, or that could not be renewed. */
export function notice(feed) {
  if (feed.error) return element("p.error", prose(feed.error));
  return !feed.data && element("p.quiet", "Loading…");
}

/** Make a section whose `draw` gets the feed's data, and returns a note for the heading and the content. */
export function section(name, title, feed, draw) {
  const { note, content } = feed.data ? draw(feed.data) : {};
  const age = ageText("as of", feed);
  const heading = element("h2", title, element("span.note", [note, age].filter(Boolean).join(" · ")));
  return element(`section.${name}`, heading, element("div.notice", notice(feed)), content);
}

/** Say how old a feed's data is, unless it is recent. */
export function ageText(prefix, { data, builtAt }) {
  const ageS = Math.round((Date.now() - builtAt) / 1000);
  return data && ageS >= AGE_SHOWN_FROM_S && `${prefix} ${timeText(ageS)} ago`;
}

export function timeText(seconds) {
  if (seconds < 100) return `${Number(seconds.toPrecision(3))} s`;
  return seconds < 6000 ? `${Number((seconds / 60).toFixed(1))} min` : `${Number((seconds / 3600).toFixed(1))} h`;
}
