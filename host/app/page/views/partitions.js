import { pipelinePath, use } from "../api.js";
import { h } from "../dom.js";
import { exact, moment } from "../format.js";
import { empty, section, table, when } from "../parts.js";

/** @param {Status} status */
export function partitions({ name, activity }) {
  const label = (/** @type {Partition} */ own) => `${own.topic}:${own.partition}`;
  const note = (/** @type {Partition} */ own) => [
    label(own) === activity?.held_back_by && h("span.badge.info", {}, "Holds the watermark back"),
    own.idle && h("span.badge.idle", {}, "Idle"),
    own.paced && h("span.badge.idle", {}, "Waits for the others"),
  ];
  const show = (/** @type {Partition[]} */ all) =>
    all.length === 0
      ? empty("It has not read anything yet.")
      : table("Partitions", all, [
          ["Partition", (own) => [label(own), note(own)], "wide"],
          ["Position", (own) => exact(own.position), "number"],
          ["End", (own) => exact(own.end), "number"],
          ["Lag", (own) => exact(own.lag), "number"],
          ["Watermark (UTC)", (own) => moment(own.watermark), "number"],
        ]);
  // One that is not running has only what Kafka can tell.
  const content = activity ? show(activity.partitions) : when(use(`${pipelinePath(name)}/offsets`, false), show);
  return section("Partitions", "A position is the next offset to read, as of the last checkpoint.", content);
}
