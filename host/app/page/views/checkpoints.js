import { pipelinePath, use } from "../api.js";
import { h } from "../dom.js";
import { bytes, exact, moment, seconds, sum } from "../format.js";
import { empty, section, table, when } from "../parts.js";

/** @param {Savepoint[]} all */
const saved = (all) =>
  all.length === 0
    ? empty("There are none yet.")
    : table("Savepoints", all.toReversed(), [
        ["Id", (own) => h("code", {}, own.id), "tight"],
        ["Taken (UTC)", (own) => moment(own.created), "tight"],
        [
          "What",
          (own) => (own.path ? ["Savepoint in ", h("code", {}, own.path)] : `Restore point, kept at: ${own.reason}`),
          "wide",
        ],
        ["State", (own) => bytes(sum(own.operators.map((operator) => operator.state_bytes))), "number"],
      ]);

/** @param {Checkpoint[]} all */
const recent = (all) =>
  all.length === 0
    ? empty("There has been none since it last started.")
    : table("Checkpoints", all, [
        ["Id", (own) => h("code", {}, own.id), "tight"],
        ["Committed (UTC)", (own) => moment(own.time), "tight"],
        ["Took", (own) => seconds(own.seconds), "number"],
        ["Read", (own) => exact(own.read), "number"],
        ["Written", (own) => exact(own.written), "number"],
        ["State", (own) => bytes(own.state_bytes), "number"],
        ["Of that, new", (own) => bytes(own.stored_bytes), "number"],
      ]);

/** @param {Status} status */
export const checkpoints = ({ name, activity }) => [
  section(
    "Savepoints and restore points",
    "To go back to one: `weir apply FILE --from-savepoint ID`.",
    when(use(`${pipelinePath(name)}/savepoints`, false), saved),
  ),
  section("Latest checkpoints", "While nothing changes, none is taken.", recent(activity?.checkpoints ?? [])),
];
