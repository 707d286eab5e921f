// The functions and the call tree, with the figures of the part that is shown.
/* exported root, narrowTo, firstFunction, functionsThatRan, relativesOf, slowestCalls */
"use strict";

/**
 * @typedef {object} Frame
 * @property {Routine | undefined} routine The root has none.
 * @property {Frame | undefined} parent
 * @property {Frame[]} children
 * @property {number} depth
 * @property {number} instructions
 * @property {number} time
 * @property {number} calls
 */

/** @typedef {{ routine: Routine, instructions: number, time: number, calls: number }} Relative */
/** @typedef {{ routine: Routine, start: number, length: number, tid: number, mean: number, count: number }} SlowCall */

/** @type {Routine[]} */
const functions = report.functions.map(([name, file, calls, , , , , short, scope, inlined]) => {
  const figures = { instructions: 0, totalInstructions: 0, time: 0, totalTime: 0 };
  return { name, short: short || name, scope, inlined: inlined === 1, file, calls, ...figures };
});

/** Callers come before their callees. */
const allFrames = (() => {
  /** @type {Frame[]} */
  const stack = [];
  return report.stacks.map(([depth, routine]) => {
    const parent = stack[depth - 1];
    stack[depth] = { routine: functions[routine], parent, children: [], depth, instructions: 0, time: 0, calls: 0 };
    parent?.children.push(stack[depth]);
    return stack[depth];
  });
})();
const root = allFrames[0];
let isNarrowed = false;

/** Those of the whole page, by function, hottest first. */
const slowestCalls = new Map(
  report.slowest.map(([number, count, mean, calls]) => {
    const routine = functions[number];
    return [routine, calls.map(([start, length, tid]) => ({ routine, start, length, tid, mean, count }))];
  }),
);

/** @param {string} packed @param {number} size How many figures a row has. @param {(index: number, figures: number[]) => void} visit */
function forEachRow(packed, size, visit) {
  const numbers = unpack(packed);
  for (let at = 0, index = 0; at < numbers.length; at += size + 1) {
    visit((index += numbers[at]), numbers.slice(at + 1, at + 1 + size));
  }
}

/** Gives every frame and function its figures in these parts or, without any, in the whole. @param {PackedPart[] | null} parts */
function narrowTo(parts) {
  isNarrowed = parts !== null;
  report.functions.forEach(([, , calls, ...figures], index) => {
    const [instructions, totalInstructions, time, totalTime] = parts ? [0, 0, 0, 0] : figures;
    Object.assign(functions[index], { calls: parts && calls ? 0 : calls, instructions, totalInstructions, time, totalTime });
  });
  report.stacks.forEach(([, , ...figures], index) => {
    const [instructions, time, calls] = parts ? [0, 0, 0] : figures;
    Object.assign(allFrames[index], { instructions, time, calls });
  });
  if (!parts) return;
  for (const [, frameRows, functionRows] of parts) {
    forEachRow(frameRows, 3, (index, [instructions, time, calls]) => {
      const frame = allFrames[index];
      frame.instructions += instructions;
      frame.time += time;
      frame.calls += calls;
    });
    forEachRow(functionRows, 5, (index, [instructions, time, calls, totalInstructions, totalTime]) => {
      const routine = functions[index];
      routine.instructions += instructions;
      routine.time += time;
      routine.totalInstructions += totalInstructions;
      routine.totalTime += totalTime;
      if (routine.calls !== null) routine.calls += calls;
    });
  }
  // A loop to a function's entry takes back a call that the next window counts.
  for (const routine of functions) routine.calls &&= Math.max(0, routine.calls);
  for (const { parent, instructions, time } of [...allFrames].reverse()) {
    if (!parent) continue;
    parent.instructions += instructions;
    parent.time += time;
  }
}

/** The one to show at first. Code without symbols is often the hottest, and seldom what the reader came for. */
function firstFunction() {
  const hottest = report.annotations.map(({ routine }) => functions[routine]);
  return hottest.find(({ name, calls }) => calls !== null && !name.includes("+0x")) ?? hottest[0] ?? functions[0];
}

function functionsThatRan() {
  return functions.filter(({ totalInstructions, calls }) => totalInstructions > 0 || calls);
}

/**
 * The callers and callees of a function over all its stacks, heaviest first. A stack counts once for each of them.
 * They are lower bounds unless `isExact`.
 * @param {Routine} routine
 */
function relativesOf(routine) {
  /** @type {Map<Routine, Relative>[]} */
  const [callers, callees] = [new Map(), new Map()];
  /** @param {Map<Routine, Relative>} sums @param {Routine} relative @param {number[]} figures */
  const add = (sums, relative, [instructions, time, calls]) => {
    const sum = sums.get(relative) ?? { routine: relative, instructions: 0, time: 0, calls: 0 };
    sums.set(relative, { ...sum, instructions: sum.instructions + instructions, time: sum.time + time, calls: sum.calls + calls });
  };
  /** @param {Routine} caller @param {Routine} callee @param {number[]} figures */
  const addPair = (caller, callee, figures) => {
    if (callee === routine) add(callers, caller, figures);
    if (caller === routine) add(callees, callee, figures);
  };
  if (report.pairs !== null && !isNarrowed) {
    const numbers = unpack(report.pairs);
    for (let at = 0; at < numbers.length; at += 5) {
      addPair(functions[numbers[at]], functions[numbers[at + 1]], numbers.slice(at + 2, at + 5));
    }
  } else {
    for (const frame of allFrames) {
      const [caller, callee] = [frame.parent?.routine, frame.routine];
      if (!caller || !callee || (caller !== routine && callee !== routine) || frame.instructions === 0) continue;
      let outer = frame.parent;
      while (outer && !(outer.routine === callee && outer.parent?.routine === caller)) outer = outer.parent;
      addPair(caller, callee, outer ? [0, 0, frame.calls] : [frame.instructions, frame.time, frame.calls]);
    }
  }
  /** @param {Map<Routine, Relative>} sums */
  const sorted = (sums) => [...sums.values()].sort((a, b) => b.instructions - a.instructions);
  return { callers: sorted(callers), callees: sorted(callees), isExact: report.pairs === null || !isNarrowed };
}

narrowTo(null);
