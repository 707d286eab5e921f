// What the page is given. src/output/html/mod.rs writes it.

interface TraceReport {
  title: string;
  /** The recording's path. */
  path: string;
  /** A part of what `summary --json` prints. */
  summary: {
    instructions: number;
    /** The same, had no option selected code. */
    inAllCode: number;
    errors: number;
    /** These two are null if an option selected code. */
    branches: number | null;
    threads: number | null;
    recording: Record<"hardware" | "mode" | "host" | "arch" | "cpu" | "kernel" | "perf", string | null> & {
      events: string[];
      command: string[];
    };
    files: { path: string; status: string; verified: boolean | null }[];
  };
  losses: string[];
  hasTimes: boolean;
  /** Whether the activity is over time, which needs some to pass. */
  timed: boolean;
  /** Times are ticks of a clock whose rate is unknown, and not nanoseconds. */
  inTicks: boolean;
  /** Those of the command that made the page. */
  options: { flag: string; value: string | null; selects: boolean }[];
  /** The first and last nanosecond of each range that they select. */
  times: [string, string][];
  /** Hottest first, each with the instructions that it ran without a symbol, and where to get those. */
  files: { name: string; kernel: boolean; unnamed: number; remedy: string | null }[];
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
  /** If frames were left out, packed rows of a caller, a callee, and their instructions, time and calls. */
  pairs: string | null;
  /** Those with the most instructions, with callees, come first. Only calls that were seen from start to end count. */
  slowest: [routine: number, calls: number, mean: number, slowest: PackedCall[]][];
  activity: Activity;
  annotations: Annotation[];
}

/** A function, with its figures in the part that is shown. Times are in nanoseconds. Totals include callees. */
interface Routine {
  name: string;
  short: string;
  /** The length of what comes before its own word in `short`. */
  scope: number;
  inlined: boolean;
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
  /** Empty if it is the name. */
  short: string,
  scope: number,
  inlined: 0 | 1,
];

/** It starts so long after the first column. */
type PackedCall = [start: number, duration: number, tid: number];

/**
 * What ran in a window: its first column and the one after its last, or null for what has no time. Each packed row
 * starts with the distance of its number from that of the row before. A frame has its own instructions, time and calls,
 * with those of callees that have no frame. A function has the same, and then its instructions and time with callees.
 */
type PackedPart = [columns: [number, number] | null, frames: string, functions: string];

/** The root's function is -1. Instructions and time include callees. */
type PackedFrame = [depth: number, routine: number, instructions: number, time: number, calls: number];

interface Activity {
  /** What a column spans: nanoseconds or, with no times, instructions. */
  width: number;
  columns: number;
  /** The time at which the first column starts, in nanoseconds. */
  start: string;
  /** From the first instruction to the last. */
  span: number;
  /** False if it counts all code, although an option selected some. */
  isSelected: boolean;
  groups: { name: string; lanes: Lane[]; omitted: number; isCharted: boolean }[];
  /** Those of all lanes together, or null if there is no room for them. */
  parts: PackedPart[] | null;
}

/** Each list has an item for every column. */
interface Lane {
  name: string;
  /** What selects it on the command line. */
  option: [flag: string, value: string] | null;
  /** "all" if nothing ran elsewhere. */
  parts: PackedPart[] | "all" | null;
  instructions: number[];
  gaps: number[];
  /** The function that was sampled most, or -1. */
  routines: number[];
  /** The threads that ran on a CPU, or the CPUs of a thread, as lanes of the other group. The busiest come first. */
  partners: number[][];
}

interface Annotation {
  routine: number;
  /** Those of the functions that are inlined in it are among them. */
  instructions: number;
  rows: (
    | { kind: "source"; place: string; text: string }
    | { kind: "instruction"; address: string; count: number; text: string; branch: string; inlined: number[] }
    | { kind: "target" | "fold"; text: string }
  )[];
}
