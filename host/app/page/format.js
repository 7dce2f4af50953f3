// Numbers and times for people. Times are in UTC, as the log's are.

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number | null} number */
export const exact = (number) => (number === null ? "–" : number.toLocaleString("en"));
/** @param {number | null} number */
export const count = (number) =>
  number === null ? "–" : COMPACT.format(number < 10 ? Number(number.toFixed(1)) : number);
/** @param {number} number */
export const rate = (number) => `${count(number)}/s`;

/** @param {number} number @param {[string, number][]} units Each with its size, the smallest first. */
function inUnits(number, units) {
  const [unit, size] = units.findLast(([, own]) => Math.abs(number) >= own) ?? units[0] ?? ["", 1];
  return `${(number / size).toLocaleString("en", { maximumFractionDigits: Math.abs(number) / size < 10 ? 1 : 0 })} ${unit}`;
}

/** @param {number} number */
export const bytes = (number) =>
  inUnits(
    number,
    ["B", "KiB", "MiB", "GiB", "TiB"].map((unit, power) => [unit, 1024 ** power]),
  );
/** @param {number} number */
export const seconds = (number) =>
  inUnits(number, [
    ["ms", 0.001],
    ["s", 1],
    ["min", 60],
    ["h", 3600],
    ["days", 86400],
  ]);
/** @param {string | null} time */
export const moment = (time) => (time === null ? "–" : time.slice(0, 19).replace("T", " "));
/** @param {string | number} time */
export const clock = (time) => new Date(time).toISOString().slice(11, 19);
/** @param {string | null} time */
export const age = (time) =>
  time === null ? "–" : `${seconds(Math.max(1, Math.round((Date.now() - Date.parse(time)) / 1000)))} ago`;
/** @param {PluginPin} plugin */
export const plugin = ({ name, version, sha256 }) => `${name} ${version} (${sha256.slice(0, 8)})`;
/** @param {number[]} numbers */
export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
/** @param {string} text */
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
/** A message of the host's, without its place in the file and its copy of that line. @param {string} text */
const unplaced = (text) => text.replace(/^\S+:\d+:\d+: /, "").replace(/\n *\d+ \|.*\n *\| *\^/, "");
/** @param {string} text */
export const sentence = (text) => (unplaced(text) === text ? capital(text) : unplaced(text));
