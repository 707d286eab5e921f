// What the page is given. src/output/html/mod.rs writes it.

interface TraceReport {
  title: string;
  /** The recording's path. */
  path: string;
  /** A part of what `summary --json` prints. */
  summary: {
    instructions: number;
    branches: number;
    errors: number;
    threads: number;
    recording: Record<"hardware" | "mode" | "host" | "arch" | "cpu" | "kernel" | "perf", string | null> & {
      events: string[];
      command: string[];
    };
    files: { path: string; status: string; verified: boolean | null }[];
  };
  losses: string[];
  /** Whether the trace has times. */
  timed: boolean;
  /** Times are ticks of a clock whose rate is unknown, and not nanoseconds. */
  inTicks: boolean;
  /** Whether options selected a part of the recording. */
  filtered: boolean;
  /** Hottest first. */
  files: { name: string; kernel: boolean }[];
  functions: PackedRoutine[];
  /** How many functions ran, including those too light to be listed. */
  functionCount: number;
  /** The call tree, callers before their callees. The first frame is its root. */
  stacks: PackedFrame[];
  /** How many frames were left out, and the share of the whole that each is at most. */
  pruned: {
    count: number;
    share: number;
    /** How many callers a stack keeps, if there were too many stacks to keep all. */
    depth: number | null;
  };
  activity: Activity;
  annotations: Annotation[];
}

/** Times are in nanoseconds. Totals include callees. */
interface Routine {
  name: string;
  file: number;
  /** Null where it stands for all of a file's code that has no symbol. */
  calls: number | null;
  instructions: number;
  totalInstructions: number;
  time: number;
  totalTime: number;
}

type PackedRoutine = [
  name: string,
  file: number,
  calls: number | null,
  instructions: number,
  totalInstructions: number,
  time: number,
  totalTime: number,
];

/** The root's function is -1. Instructions and time include callees. */
type PackedFrame = [depth: number, routine: number, instructions: number, time: number, calls: number];

interface Activity {
  /** What a column spans: nanoseconds or, with no times, instructions. */
  width: number;
  columns: number;
  /** The time at which the first column starts, in seconds as `--time` takes them. */
  start: string;
  /** From the first instruction to the last. */
  span: number;
  groups: { name: string; lanes: Lane[]; omitted: number }[];
}

/** Each list has an item for every column. */
interface Lane {
  name: string;
  instructions: number[];
  gaps: number[];
  /** The function that was sampled most, or -1. */
  routines: number[];
}

interface Annotation {
  routine: number;
  rows: (
    | { kind: "source"; place: string; text: string }
    | { kind: "instruction"; address: string; count: number; text: string; branch: string }
    | { kind: "target" | "fold"; text: string }
  )[];
}
