// The API's replies, as far as the page reads them. /openapi.json has them in full.

type Child = Node | string | false | null | undefined | Child[];
type Properties = Record<string, string | number | boolean | null | undefined | ((event: never) => unknown)>;

/** What has come of a GET so far. */
interface Loaded<T> {
  value?: T;
  error?: Error;
}

interface Session {
  user: string | null;
  role: "admin" | "read-only";
  version: string;
}
interface PluginPin {
  name: string;
  version: string;
  sha256: string;
  state_version: number;
}
interface Offered {
  reference: string;
  built_in: boolean;
  plugin: PluginPin | null;
  error: string | null;
}

interface Status {
  name: string;
  state: "STARTING" | "RUNNING" | "PAUSED" | "RESTARTING" | "FAILED" | "STOPPED";
  error: string | null;
  waiting: string[];
  why_no_output: string | null;
  lag: number | null;
  rate_read: number;
  rate_written: number;
  checkpoint_time: string | null;
  dead_letters: Record<string, number>;
  on_trial: boolean;
  failed_upgrade: string | null;
  memory_warning: string | null;
  operators: Operator[];
  tasks: Task[];
  activity?: Activity;
}

interface Task {
  id: number;
  host: string | null;
  state: Status["state"];
  lag: number | null;
  state_bytes: number | null;
}

interface Operator {
  id: string;
  plugin: PluginPin;
  state_bytes: number | null;
  counters: Record<string, number>;
  newer: PluginPin | null;
  unusable_file: string | null;
}

interface Activity {
  stages: Stage[];
  watermark: string | null;
  held_back_by: string | null;
  partitions: Partition[];
  checkpoints: Checkpoint[];
}

interface Stage {
  operator: string | null;
  detail: string;
  rate_in: number;
  rate_out: number;
  rate_removed: number;
  rate_dead: number;
  busy: number;
  is_busiest: boolean;
}

interface Partition {
  topic: string;
  partition: number;
  position: number | null;
  end: number;
  lag: number;
  watermark: string | null;
  idle?: boolean;
  paced?: boolean;
}
interface Checkpoint {
  id: string;
  time: string;
  seconds: number;
  read: number;
  written: number;
  state_bytes: number;
  stored_bytes: number;
}
interface Savepoint {
  id: string;
  path: string | null;
  reason: string;
  created: string;
  operators: { state_bytes: number }[];
}
type Point = { time: number } & Record<string, number | null>;
interface LogLine {
  time: string;
  level: string;
  operator?: string;
  user?: string;
  message: string;
}
interface DeadLetterCounts {
  topic: string;
  reasons: Record<string, { waiting: number; replayed: number }>;
}
interface DeadLetter {
  id: string;
  written: string;
  source: string | null;
  operator: string | null;
  reason: string;
  message: string;
  key: string | null;
  value: string | null;
}
interface Contents {
  key: string | null;
  value: string | null;
}
interface Sampled {
  operator: string | null;
  time: string;
  source: string | null;
  before: Contents | null;
  after: Contents | null;
  dead_letter: string | null;
}
interface Changed {
  name: string;
  plan: string[];
  outcome: string;
  swapped: string[];
  pause_ms: number | null;
}
