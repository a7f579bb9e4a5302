// Records one grader's grades and times. It knows nothing of which version a code stands for.
"use strict";

const part = (id) => document.getElementById(id);
const study = JSON.parse(part("study").textContent);
const DAY_MS = 24 * 3600 * 1000;
let marks = {};
let startedMs = null;

const grader = () => part("grader").value.trim();
const storeName = () => `atlasseg ${study.id} ${grader().toLowerCase()}`;
const current = () => study.sets[part("sets").selectedIndex];
const markOf = (set, organ) => (marks[`${set.code} ${organ}`] ??= {});
const localTime = (ms) => new Date(ms - new Date(ms).getTimezoneOffset() * 60000).toISOString();

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// A week after this grader last saw another version of the same patient.
function opensMs(set) {
  const others = study.sets.filter((other) => other.patient === set.patient && other !== set);
  const seen = others.flatMap((other) => other.organs.map((organ) => markOf(other, organ).ms ?? 0));
  return Math.max(0, ...seen) + study.gapDays * DAY_MS;
}

function record(mark, values) {
  Object.assign(mark, values);
  localStorage.setItem(storeName(), JSON.stringify(marks));
}

function grade(mark, letter) {
  const now = Date.now();
  const seconds = (mark.grading_s ?? 0) + (now - startedMs) / 1000;
  record(mark, { grade: letter, grading_s: Math.round(10 * seconds) / 10, ms: now });
  startedMs = current().organs.every((organ) => markOf(current(), organ).grade) ? null : now;
  show();
}

function row(set, organ) {
  const mark = markOf(set, organ);
  const buttons = ["A", "B", "C"].map((letter) => {
    const state = { disabled: startedMs === null, ariaPressed: mark.grade === letter };
    return element("button", { ...state, onclick: () => grade(mark, letter) }, letter);
  });
  const times = ["editing_s", "scratch_s"].map((name) => {
    const onchange = (event) => record(mark, { [name]: event.target.value });
    const state = { value: mark[name] ?? "", disabled: !grader(), ariaLabel: `${organ} ${name}` };
    return element("input", { type: "number", min: 0, onchange, ...state });
  });
  const numbers = [mark.grading_s ?? "", ...times];
  return element(
    "tr",
    {},
    element("td", {}, organ),
    element("td", {}, ...buttons),
    ...numbers.map((content) => element("td", { className: "number" }, content)),
  );
}

function show() {
  const set = current();
  const early = Date.now() < opensMs(set);
  const graded = study.sets.filter((each) => each.organs.every((organ) => markOf(each, organ).grade));
  part("title").textContent = `Patient ${set.patient}, structure set ${set.code}`;
  part("wait").hidden = !early;
  part("wait").textContent = `You graded this patient recently. Wait until ${new Date(opensMs(set)).toLocaleString()}.`;
  part("clock").disabled = early || !grader();
  part("clock").textContent = startedMs === null ? "Start" : "Pause";
  part("done").textContent = grader() ? `${graded.length} of ${study.sets.length} graded` : "Enter your name first";
  part("organs").replaceChildren(...set.organs.map((organ) => row(set, organ)));
}

function open(index) {
  part("sets").selectedIndex = Math.min(index, study.sets.length - 1);
  startedMs = null;
  show();
}

function sheet() {
  // The apostrophe keeps a spreadsheet from running a name as a formula.
  const cell = (value) => `"${String(value ?? "").replace(/^[=+@-]/, "'$&").replaceAll('"', '""')}"`;
  const rows = study.sets.flatMap((set) =>
    set.organs.map((organ) => {
      const mark = markOf(set, organ);
      const when = mark.ms && localTime(mark.ms).slice(0, 19);
      const values = { ...mark, grader: grader(), code: set.code, organ, graded_at: when };
      return study.columns.map((name) => cell(values[name]));
    }),
  );
  return "\ufeff" + [study.columns, ...rows].map((cells) => cells.join(",") + "\r\n").join("");
}

part("sets").append(...study.sets.map((set) => new Option(`Sitting ${set.sitting}: ${set.code}`)));
part("sets").onchange = () => open(part("sets").selectedIndex);
part("next").onclick = () => open(part("sets").selectedIndex + 1);
part("grader").oninput = () => {
  marks = JSON.parse(localStorage.getItem(storeName()) ?? "{}");
  const todo = study.sets.findIndex((set) => set.organs.some((organ) => !markOf(set, organ).grade));
  open(Math.max(todo, 0));
};
part("clock").onclick = () => {
  startedMs = startedMs === null ? Date.now() : null;
  show();
};
part("save").onclick = () => {
  const href = URL.createObjectURL(new Blob([sheet()], { type: "text/csv" }));
  element("a", { href, download: `grades-${grader().replace(/\W+/g, "_")}.csv` }).click();
};
show();
