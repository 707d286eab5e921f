// Command lines that go further than the page can.
/* exported commandFor, selectingOptions */
"use strict";

/** As a POSIX shell has to be given it. @param {string} word */
function quoted(word) {
  return /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

/** @param {{ flag: string, value: string | null }[]} options */
function spelled(options) {
  const words = options.map(({ flag, value }) => {
    return value === null ? flag : `${flag}${value.startsWith("-") ? "=" : " "}${quoted(value)}`;
  });
  return words.join(" ");
}

function selectingOptions() {
  return spelled(report.options.filter(({ selects }) => selects));
}

/** As `--time` takes it. @param {bigint} time */
function instant(time) {
  return report.inTicks ? `${time}t` : `${time / 10n ** 9n}.${String(time % 10n ** 9n).padStart(9, "0")}`;
}

/** What the page's own ranges of time have of a range on its axis. @param {Span} span */
function timeRanges({ from, to }) {
  const [first, last] = [from, to - 1].map((offset) => BigInt(report.activity.start) + BigInt(offset));
  const ranges = report.times.map((range) => range.map(BigInt)).filter(([start, end]) => start <= last && first <= end);
  const clipped = ranges.map(([start, end]) => [start > first ? start : first, end < last ? end : last]);
  return (report.times.length ? clipped : [[first, last]]).map((range) => range.map(instant).join(",")).join(" ");
}

/**
 * The command that makes a page of one lane and span, or null if no options select those.
 * @param {Lane["option"] | undefined} lane Undefined for all lanes.
 * @param {Span | null} span
 */
function commandFor(lane, span) {
  const times = span && timeRanges(span);
  if (lane === null || times === "") return null;
  const added = [...(times ? [{ flag: "--time", value: times }] : []), ...(lane ? [{ flag: lane[0], value: lane[1] }] : [])];
  const replaced = added.flatMap(({ flag }) => (flag === "--time" ? [flag, "--last"] : [flag]));
  return `unspool report ${spelled([...report.options.filter(({ flag }) => !replaced.includes(flag)), ...added])} --html closer.html`;
}
